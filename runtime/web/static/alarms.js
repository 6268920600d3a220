// Standing alarms, above every screen: those that nobody has seen first, then the gravest.

import { change } from "./api.js";
import { $, fill, h } from "./dom.js";
import { count, linkTo, pill, when } from "./parts.js";

const MOST = 50;
const rank = ({ standing }) => 2 * standing.acknowledged + (standing.level !== "danger");
const start = ({ standing }) => standing.at ?? standing.since;

// `fill` keeps an equal old button in place of a new one, so the handler sits on their parent.
$("alarms").onclick = ({ target }) => {
  if (target.matches("button")) change(target, { do: "acknowledge", device: target.value });
};

export function showAlarms(status) {
  const devices = status.devices.filter((device) => device.standing);
  devices.sort((a, b) => rank(a) - rank(b) || start(b) - start(a));
  const rest = devices.length - MOST;
  const more = rest > 0 && h("p.alarm.bad", {}, `And ${count(rest)} more: see the list of devices.`);
  fill($("alarms"), devices.slice(0, MOST).map(row), more);
}

function row(device) {
  const { level, cause, acknowledged, cleared } = device.standing;
  const tone = level === "danger" ? "bad" : "warn";
  const remarks = [`since ${when(start(device))}`, cleared && "over now", acknowledged && "acknowledged"];
  const text = h(
    "p",
    {},
    pill(level, tone),
    h("a", { href: linkTo(device.id) }, device.id),
    h("span", {}, cause),
    h("span.faint", {}, remarks.filter(Boolean).join(" · ")),
  );
  const button = !acknowledged && h("button", { value: device.id }, "Acknowledge");
  return h(`div.alarm.${tone}${acknowledged ? ".seen" : ""}`, {}, text, button);
}
