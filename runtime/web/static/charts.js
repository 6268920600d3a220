// Waveforms and timelines, as SVG that stretches with its box.

import { h, svg } from "./dom.js";
import { colourOf, labelled, percent, when } from "./parts.js";

const [WIDTH, HEIGHT] = [1000, 100];
export const digits = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });

function canvas(name, label, shapes) {
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return svg("svg", { ...box, class: name, role: "img", "aria-label": label }, shapes);
}

/** Channels of one sensor share a scale: `acc_x` goes with `acc_y`, but not with `gyro_x`. */
export function sensors(signal) {
  const found = new Map();
  signal.channels.forEach((name, index) => {
    const sensor = name.replace(/_[xyz]$/, "");
    found.set(sensor, [...(found.get(sensor) ?? []), index]);
  });
  return [...found.values()];
}

export function extent(rows) {
  const ends = (pick) => pick(...rows.map((row) => row.reduce((a, b) => pick(a, b))));
  return [ends(Math.min), ends(Math.max)];
}

/** `marked` is the share of the width, [from, to], that stands out from its surroundings. */
function traces(rows, [low, high], marked) {
  const y = (value) => HEIGHT * (high > low ? 0.95 - (0.9 * (value - low)) / (high - low) : 0.5);
  const lines = rows.map((row, axis) => {
    const step = WIDTH / (row.length - 1 || 1);
    const points = row.map((value, at) => `${(at * step).toFixed(1)},${y(value).toFixed(1)}`);
    return svg("polyline", { points: points.join(" "), class: `c${axis}` });
  });
  const [from, to] = marked ?? [0, 1];
  const veil = (a, b) =>
    b > a && svg("rect", { x: WIDTH * a, width: WIDTH * (b - a), height: HEIGHT, class: "veil" });
  return canvas("traces", "Waveform", [...lines, veil(0, from), veil(to, 1)]);
}

/** Lines with both axes: the scale at the side, and `ticks` spread along the foot. */
export function graph(rows, { scale = extent(rows), unit, ticks, marked }) {
  const spans = (texts) => texts.map((text) => h("span", {}, text));
  const side = spans([digits.format(scale[1]), unit ?? "", digits.format(scale[0])]);
  const foot = h("div.ticks", {}, spans(ticks));
  return h("div.graph", {}, h("div.scale", {}, side), traces(rows, scale, marked), foot);
}

export const axesLegend = (channels, signal) =>
  h("figcaption", {}, channels.map((at, axis) => labelled(signal.channels[at], `c${axis}`)));

export function waveform(x, signal) {
  const ticks = [`−${digits.format(signal.window / signal.rate)} s`, "latest"];
  return sensors(signal).map((channels) => {
    const rows = channels.map((channel) => x[channel]);
    const unit = signal.units?.[channels[0]];
    return h("figure", {}, graph(rows, { unit, ticks }), axesLegend(channels, signal));
  });
}

/** `bouts` have a start, a stop and a label. `marks` are more shapes, given the scale of time. */
export function bands(bouts, start, stop, marks = () => []) {
  const x = (t) => (WIDTH * (Math.max(t, start) - start)) / (stop - start);
  const shapes = bouts.map(({ start: from, stop: to, label }) => {
    const box = { x: x(from), width: Math.max(x(to) - x(from), 0.5), height: HEIGHT };
    const title = svg("title", {}, `${label}, from ${when(from)}`);
    return svg("rect", { ...box, class: colourOf(label) }, title);
  });
  return canvas("bands", "Timeline", [...shapes, ...marks(x)]);
}

/** `changes` are [time, state] pairs and `switches` events. At most `span` seconds are drawn. */
export function timeline(changes, switches, now, span) {
  if (!changes.length) return h("p.empty", {}, "No state yet.");
  const start = Math.min(Math.max(changes[0][0], now - span), now - 1);
  const bouts = changes
    .map(([since, label], at) => ({ start: since, stop: changes[at + 1]?.[0] ?? now, label }))
    .filter((bout) => bout.stop >= start);
  const shares = new Map();
  for (const bout of bouts) {
    const share = (bout.stop - Math.max(bout.start, start)) / (now - start);
    shares.set(bout.label, (shares.get(bout.label) ?? 0) + share);
  }
  const legend = [...shares]
    .sort((a, b) => b[1] - a[1])
    .map(([state, share]) => h("span", {}, labelled(state), ` ${percent(share)}`));
  const shown = switches.filter((event) => event.t > start);
  const marks = (x) =>
    shown.map(({ t, message }) => {
      const at = x(Math.min(t, now));
      return svg("line", { x1: at, x2: at, y2: HEIGHT }, svg("title", {}, message));
    });
  if (shown.length) legend.push(h("span", {}, h("i.mark", {}), "model changed"));
  const ticks = [start, (start + now) / 2, now].map((t) => h("span", {}, when(t)));
  return [bands(bouts, start, now, marks), h("div.ticks", {}, ticks), h("div.legend", {}, legend)];
}
