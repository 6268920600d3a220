// A machine's trend with its limits, its spectrum against its baseline, and its healthy periods.

import { change, get } from "./api.js";
import { digits } from "./charts.js";
import { $, confirmed, fill, h, toast } from "./dom.js";
import { localText, note, tick, when } from "./parts.js";

const HEIGHT = 220;
const CHANNELS = ["#3b7ddd", "#8e6bd1", "#45bcd6", "#9a6a4c"];
const [GREEN, AMBER, RED] = ["#2ea67b", "#e09a1f", "#d22f2f"];
const plots = new Map();

let id = null;
let past = null;

$("measure").onchange = $("channel").onchange = draw;
$("trend-span").onchange = () => refreshTrend().catch((error) => toast(error.message, true));
new ResizeObserver(draw).observe($("reading"));
matchMedia("(prefers-color-scheme: dark)").onchange = draw;

$("healthy").onsubmit = async (event) => {
  event.preventDefault();
  const device = id;
  const [start, stop] = ["from", "to"].map((end) => new Date($(`healthy-${end}`).value) / 1000);
  const worse = past?.t.filter((t, at) => t >= start && t <= stop && past.score[at] > 1).length;
  const text =
    `From ${when(start)} to ${when(stop)} becomes what healthy means for this machine, and alarms ` +
    `raised in that period are withdrawn.` +
    (worse ? " Part of it scores worse than today's baseline: a fault in it would be hidden." : "");
  if (await confirmed(`Was ${device} healthy?`, text, "It was healthy")) {
    if (await change($("vouch"), { do: "healthy", device, start, stop })) $("healthy").reset();
  }
};

export function resetTrend(device) {
  [id, past] = [device, null];
  $("healthy").reset();
  fill($("reading"));
  for (const box of [$("trend"), $("spectrum")]) plot(box, "");
}

export function showReading({ reading, alarm }) {
  const learning = !reading || reading.score === null;
  const tone = { warning: "warn", danger: "bad" }[reading?.level] ?? "plain";
  const score = () => `Health score ${digits.format(reading.score)}; over 1 is worse than healthy.`;
  const advice = "Its baseline comes from its first data. If you know when it was healthy, say so below.";
  fill(
    $("reading"),
    note(learning ? "It is learning its baseline." : `${score()} ${reading.cause ?? ""}`, tone),
    note(!learning && !reading.vouched && !alarm && advice),
  );
}

export async function refreshTrend() {
  const asked = { id, span: $("trend-span").value };
  const answer = await get("trend", asked);
  if (asked.id !== id || asked.span !== $("trend-span").value) return;
  // Drawing anew would end a drag.
  if (JSON.stringify(answer) === JSON.stringify(past)) return;
  past = answer;
  const names = Object.keys(past.spectra?.channels ?? {});
  fill($("channel"), names.map((name) => new Option(name, name)));
  $("channel").hidden = names.length < 2;
  draw();
}

function draw() {
  if (!past || !$("reading").clientWidth) return;
  drawTrend($("measure").value);
  drawSpectrum(past.spectra, $("channel").value);
}

function drawTrend(measure) {
  const { t, healthy, score } = past;
  const during = (label, stroke) => [
    { label, stroke, points: { show: true, size: 5, fill: stroke }, paths: () => null },
    score.map((value, at) => (past.level[at] === label ? value : null)),
  ];
  const limit = [{ label: "limit", stroke: AMBER, dash: [6, 4] }, t.map(() => 1)];
  const lines =
    measure === "score"
      ? [[{ label: "score", stroke: CHANNELS[0], width: 2 }, score], limit, during("warning", AMBER), during("danger", RED)]
      : Object.entries(past.channels).map(([label, values], at) => [
          { label, stroke: CHANNELS[at % CHANNELS.length], width: 1.5 },
          values[measure],
        ]);
  if (t.length < 2) return plot($("trend"), "No trend yet.");
  if (lines.every(([, values]) => values.every((value) => value === null)) && measure !== "score") {
    return plot($("trend"), "This sensor's rate or units do not give that measure.");
  }
  const shadeHealthy = (chart) => {
    const { left, top, width, height } = chart.bbox;
    const x = (time) => Math.min(Math.max(chart.valToPos(time, "x", true), left), left + width);
    chart.ctx.fillStyle = `${GREEN}30`;
    for (const [from, to] of healthy) chart.ctx.fillRect(x(from), top, x(to) - x(from), height);
  };
  const choosePeriod = (chart) => {
    const { left, width } = chart.select;
    if (!width) return;
    $("healthy-from").value = localText(Math.floor(chart.posToVal(left, "x")));
    $("healthy-to").value = localText(Math.ceil(chart.posToVal(left + width, "x")));
  };
  plot($("trend"), null, [{ label: "time", value: (_, v) => (v === null ? "–" : when(v)) }, t], lines, {
    cursor: { drag: { setScale: false } },
    scales: { y: { range: (_, low, high) => [Math.min(low, 0), 1.05 * high || 1] } },
    hooks: { drawClear: [shadeHealthy], setSelect: [choosePeriod] },
  });
}

function drawSpectrum(spectra, channel) {
  const levels = spectra?.channels[channel];
  if (!levels) return plot($("spectrum"), "There is no baseline yet.");
  const lines = [
    [{ label: `now (dB re 1 ${spectra.unit ?? "unit"})`, stroke: CHANNELS[0], width: 2 }, levels.now],
    [{ label: "baseline", stroke: GREEN, width: 1.5 }, levels.baseline],
    [{ label: "limit", stroke: AMBER, dash: [6, 4] }, levels.limit],
  ];
  const scales = { x: { time: false, distr: 3, range: (_, low, high) => [low, high] } };
  plot($("spectrum"), null, [{ label: "Hz" }, spectra.hz], lines, { scales });
}

/** Put a chart in `box`, or else the `excuse`. `x` and each line are [description, values]. */
function plot(box, excuse, x, lines, options) {
  plots.get(box)?.destroy();
  plots.delete(box);
  if (excuse !== null) return fill(box, h("p.empty", {}, excuse));
  const style = getComputedStyle(box);
  const rule = { stroke: style.getPropertyValue("--line"), width: 1 };
  const axis = { stroke: style.getPropertyValue("--faint"), grid: rule, ticks: rule };
  const value = (_, number) => (number === null ? "–" : digits.format(number));
  const series = [x, ...lines].map(([about]) => ({ value, points: { show: false }, ...about }));
  const size = { width: box.clientWidth, height: HEIGHT };
  const data = [x, ...lines].map(([, values]) => values);
  const dated = box === $("trend") && { space: 70, values: (_, times) => times.map(tick) };
  const axes = [{ ...axis, size: 32, ...dated }, { ...axis, size: 44 }];
  fill(box);
  plots.set(box, new uPlot({ ...size, series, axes, ...options }, data, box));
}
