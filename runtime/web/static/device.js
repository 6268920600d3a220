// One device: its facts, live signal, rounds, versions and buttons.

import { change, get } from "./api.js";
import { timeline, waveform } from "./charts.js";
import { refreshDay, resetDay } from "./day.js";
import { $, confirmed, fill, h } from "./dom.js";
import { refreshTrend, resetTrend, showReading } from "./machine.js";
import * as parts from "./parts.js";
import { resetQuestions, showLabels } from "./questions.js";

const PARTS = [
  "health", "device-notes", "facts", "waveform", "timeline", "rounds", "versions", "events",
  "labels",
];
const SWITCHES = ["promotion", "rollback", "install"];
const HELD = {
  paused: "Rounds are paused.",
  pinned: "The version is pinned, so no round changes it. `edgeda models unpin` ends that.",
  "rolled back": "After a rollback, no round starts by itself for a while.",
};

let id = null;
let detail, live;

$("adapt").onclick = () => change($("adapt"), { do: "adapt", device: id });
$("pause").onclick = () => change($("pause"), { do: "pause", device: id, paused: !detail.paused });
$("rollback").onclick = async () => {
  const { id: device, model: version, domain } = detail.device;
  const text = `${version} is retired, the version before it serves again, and rounds wait for a while.`;
  if (await confirmed(`Roll back ${domain}?`, text, "Roll back")) {
    change($("rollback"), { do: "rollback", device, version });
  }
};

export function openDevice(name) {
  if (name === id) return;
  [id, detail, live] = [name, null, null];
  clear();
  $("name").textContent = id;
  for (const reset of [resetQuestions, resetTrend, resetDay]) reset(id);
  $("device").scrollTop = 0;
}

function clear() {
  for (const part of PARTS) fill($(part));
  $("machine").hidden = $("wearer").hidden = true;
  for (const button of $("actions").children) button.disabled = true;
}

export async function refreshDevice(status) {
  const asked = id;
  if (!status.devices.some((device) => device.id === asked)) {
    clear();
    fill($("device-notes"), parts.note("The gateway knows no such device.", "warn"));
    return;
  }
  const answer = await get("device", { id });
  if (asked !== id) return;
  const news = answer.events.at(-1)?.t !== detail?.events.at(-1)?.t || !detail;
  show((detail = answer), status);
  if (news) refreshPast();
}

/** The trend or the day. They cost the gateway more to read, so they are asked for less often. */
export async function refreshPast() {
  // If this fails, so does the status, which says why.
  if (detail) await (detail.device.machine ? refreshTrend() : refreshDay()).catch(() => null);
}

export async function refreshLive() {
  const asked = id;
  // If this fails, so does the status, which says why.
  const answer = await get("live", { id, unless: live?.tag ?? "" }).catch(() => null);
  if (asked !== id || !answer) return;
  live = answer;
  if (live.x) fill($("waveform"), waveform(live.x, live.signal));
  else if (!live.tag) fill($("waveform"), h("p.empty", {}, "No window since the gateway started."));
  if (!detail) return;
  const switches = detail.events.filter((event) => SWITCHES.includes(event.kind));
  fill($("timeline"), timeline(live.timeline, switches, live.now, Number($("span").value)));
}

function show({ device, paused, versions, rounds, events, labels }, status) {
  const { count, fact, note } = parts;
  const adapting = parts.isAdapting(status, device);
  const frozen = ["paused", "pinned"].includes(device.held);
  const off = status.adaptation !== "on";
  const due = ["request", "labels"].includes(live?.wanted) && !frozen && !off;
  const refused = rounds.at(-1)?.outcome === "refused" && !adapting && !due;
  const stuck = device.drifting && refused && !device.alarm && !device.machine;
  const monitor = parts.isMonitor(status) && off;
  const own = versions.some((version) => version.domain && version.standing === "serving");

  fill($("health"), parts.healthPill(device));
  enable($("adapt"), (off && "Adaptation is off") || (frozen && HELD[device.held]));
  enable($("pause"), false);
  enable($("rollback"), !own && "It has no version of its own to retire");
  $("pause").textContent = paused ? "Resume rounds" : "Pause rounds";
  fill(
    $("device-notes"),
    note(device.problem, "warn"),
    note(adapting ? "A round is running." : due && "A round is waiting its turn.", "busy"),
    note(status.paused ? "Rounds are paused for all devices." : HELD[device.held]),
    note(stuck && "It has drifted, and the last round changed nothing. A few labels may help."),
    note(off && !monitor && `Adaptation is ${status.adaptation}`),
    note(device.domain !== device.id && `The model and these buttons are for all of ${device.domain}.`),
  );
  fill(
    $("facts"),
    fact("Label", parts.labelled(device.state)),
    fact("Drift", parts.driftBar(device)),
    fact("Model", device.model),
    fact("Buffered", count(device.buffered), h("small", {}, ` ${count(device.new_windows)} new`)),
    fact("Last seen", parts.when(device.last_seen)),
  );
  for (const part of [$("actions"), $("labelling"), $("rounds").parentNode]) part.hidden = monitor;
  $("machine").hidden = !device.machine;
  $("wearer").hidden = device.machine;
  if (device.machine) showReading(device);
  showLabels(labels);
  fill($("rounds"), parts.rounds(rounds));
  fill($("versions"), parts.newestFirst(versions, version, "None is installed."));
  fill($("events"), parts.events(events));

  function version({ name, domain, parent, standing, created, reason }) {
    const serving = name === device.model;
    const word = serving || standing === "rolled back" ? standing : "earlier";
    const heading = [h("b", {}, name), h("span.faint", {}, domain ? `from ${parent}` : "base")];
    const mark = parts.pill(serving && word === "earlier" ? "pinned" : word, serving ? "good" : "plain");
    return parts.entry(mark, heading, created, reason);
  }
}

function enable(button, obstacle) {
  button.disabled = Boolean(obstacle);
  button.title = obstacle || "";
}
