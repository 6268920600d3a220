// The list of devices, and the overview beside it.

import { $, fill, h } from "./dom.js";
import * as parts from "./parts.js";

const ROWS = 100;
const LATEST = 30;
const RANKS = Object.keys(parts.HEALTHS);
const names = new Intl.Collator(undefined, { numeric: true });
const ORDERS = {
  name: () => 0,
  health: (a, b) => RANKS.indexOf(a.health) - RANKS.indexOf(b.health),
  drift: (a, b) => b.drift - a.drift,
};

let status, chosen;
let health = "all";
let limit = ROWS;
let links = new Map();

const filters = new Map(
  ["all", ...RANKS].map((word) => {
    const onclick = () => narrow((health = word));
    return [word, h(`button.${parts.HEALTHS[word] ?? "all"}`, { onclick, hidden: true })];
  }),
);
$("filters").append(...filters.values());
$("search").oninput = $("order").onchange = narrow;
$("more").onclick = () => showList((limit += 4 * ROWS));

export function showFleet(latest, id) {
  [status, chosen] = [latest, id];
  showList();
  if (chosen === null) showOverview();
}

function narrow() {
  limit = ROWS;
  if (status) showList();
}

function showList() {
  const having = (word) => status.devices.filter((d) => word === "all" || d.health === word);
  for (const [word, button] of filters) {
    const number = having(word).length;
    button.hidden = !number && word !== health && word !== "all";
    button.ariaPressed = word === health;
    fill(button, h("b", {}, parts.count(number)), ` ${word}`);
  }
  const sought = $("search").value.trim().toLowerCase();
  const order = ORDERS[$("order").value];
  const found = having(health)
    .filter((d) => [d.id, d.state, d.model, d.domain].some((t) => t?.toLowerCase().includes(sought)))
    .sort((a, b) => order(a, b) || names.compare(a.id, b.id));

  // Each device keeps its link, so that a refresh takes no click or focus away.
  links = new Map(found.slice(0, limit).map((device) => [device.id, row(device)]));
  const [list, kept] = [$("devices"), new Set(links.values())];
  for (const old of [...list.children]) if (!kept.has(old)) old.remove();
  [...kept].forEach((link, at) => {
    if (list.children[at] !== link) list.insertBefore(link, list.children[at] ?? null);
  });

  $("more").hidden = found.length <= limit;
  $("more").textContent = `Show more (${parts.count(found.length - limit)} left)`;
  $("no-devices").hidden = found.length > 0;
  $("no-devices").textContent = status.devices.length
    ? "No device matches."
    : "No device has sent data yet. `edgeda replay FILE` plays a recording as one.";
}

function row(device) {
  const link = links.get(device.id) ?? h("a.row", { href: parts.linkTo(device.id) });
  const remark = parts.isAdapting(status, device) ? "adapting" : device.held;
  link.ariaCurrent = device.id === chosen ? "true" : null;
  fill(
    link,
    h("b", { title: device.id }, device.id),
    parts.healthPill(device),
    device.health === "offline" ? h("span.label", {}) : parts.labelled(device.state),
    parts.driftBar(device),
    h("span.model", {}, device.model, remark && h("small", {}, remark)),
  );
  return link;
}

function showOverview() {
  const { count, fact, note } = parts;
  const listed = (title, counts) => {
    const items = Object.entries(counts).filter(([, number]) => number);
    const text = items.map(([reason, number]) => `${count(number)} ${reason}`).join(", ");
    return note(text && `${title}: ${text}`);
  };
  const on = status.adaptation === "on";
  const online = status.devices.filter((device) => device.online).length;
  fill(
    $("totals"),
    fact("Online", `${count(online)} of ${count(status.devices.length)}`),
    fact("Base model", `${status.model} (${status.precision})`),
    fact("Adaptation", on ? (status.paused ? "paused" : "on") : "off"),
    fact("Windows served", count(status.windows)),
    fact("Buffered", count(status.buffered)),
    fact("Started", parts.when(status.started)),
  );
  fill(
    $("notes"),
    note(status.adapting && `Now adapting ${status.adapting}.`, "busy"),
    note(!on && `Adaptation is ${status.adaptation}`),
    Object.entries(status.transports).map(([name, up]) =>
      note(`${name}: ${up ? "connected" : "not connected"}`, up ? "plain" : "bad"),
    ),
    listed("Samples dropped", status.samples.dropped),
    listed("Lost before the gateway", { "gaps in seq": status.samples.gaps }),
    listed("Messages rejected", status.rejected),
    listed("Outgoing messages", { waiting: status.unsent, dropped: status.unpublished }),
  );
  fill($("all-rounds"), parts.rounds(status.rounds.slice(-LATEST), true));
  fill($("all-events"), parts.events(status.events.slice(-LATEST), true));
}
