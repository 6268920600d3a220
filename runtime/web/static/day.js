// A wearer's day, in the browser's time zone: what was done when, and for how long.

import { get } from "./api.js";
import { bands } from "./charts.js";
import { $, fill, h, toast } from "./dom.js";
import { count, duration, fact, labelled } from "./parts.js";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let id = null;
// Until a day is chosen, the gateway answers with the device's latest.
let chosen = "";

$("date").onchange = () => {
  chosen = $("date").value;
  refreshDay().catch((error) => toast(error.message, true));
};

export function resetDay(device) {
  [id, chosen, $("date").value] = [device, "", ""];
  fill($("day"));
}

export async function refreshDay() {
  const asked = { id, date: chosen, zone };
  const { date, start, stop, bouts, totals } = await get("day", asked);
  if (asked.id !== id || asked.date !== chosen) return;
  if (!chosen && document.activeElement !== $("date")) $("date").value = date;
  if (!totals) return fill($("day"), h("p.empty", {}, "Nothing was recorded that day."));
  const cells = (tag, ...texts) => h("tr", {}, texts.map((text) => h(tag, {}, text)));
  const rows = Object.entries(totals.minutes)
    .sort((a, b) => b[1] - a[1])
    .map(([name, minutes]) => cells("td", labelled(name), duration(minutes), totals.bouts[name] ?? 0));
  fill(
    $("day"),
    bands(bouts, start, stop),
    h("div.ticks", {}, ["0:00", "6:00", "12:00", "18:00", "24:00"].map((text) => h("span", {}, text))),
    h("table", {}, cells("th", "Activity", "Time", "Bouts"), rows),
    h(
      "dl.facts",
      {},
      fact("Worn", duration(totals.wear_minutes)),
      fact("Gaps", count(totals.gaps), h("small", {}, ` ${duration(totals.gap_minutes)}`)),
      fact("Alarms", count(Object.values(totals.events).reduce((a, b) => a + b, 0))),
      fact("Time zone", zone),
    ),
  );
}
