// Pieces that several views share.

import { h } from "./dom.js";

const COLOURS = 10;
const ALARM_COLOURS = 4;
// The colours that suggest neither health nor trouble.
const NEUTRAL = [0, 4, 6, 7];
const MOST_DRIFT = 2;
const ANOMALY = "anomaly";
const GROUP = "group/";
const OUTCOMES = { promoted: "good", refused: "plain", failed: "bad" };
const EVENTS = {
  alarm: "bad", failure: "bad", sensor_fault: "warn", unknown: "warn", drift: "warn",
  promotion: "good", cleared: "good",
};
export const HEALTHS = {
  alarm: "bad", fault: "warn", offline: "plain", unknown: "warn", drifting: "warn", ok: "good",
};

const dates = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const minutes = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export const count = (number) => number.toLocaleString();
export const percent = (share) => `${Math.round(100 * share)}%`;
export const linkTo = (id) => `#${new URLSearchParams({ device: id })}`;
export const isMonitor = ({ classes, normal }) => classes.join() === `${normal},${ANOMALY}` && normal === "normal";
export const isAdapting = (status, device) => status.adapting?.split(", ").includes(device.domain);

/** For an axis: the day at midnight, and the time otherwise. */
export function tick(seconds) {
  const date = new Date(seconds * 1000);
  if (date.getSeconds()) return times.format(date);
  return (date.getHours() || date.getMinutes() ? minutes : dates).format(date);
}

/** `length` is in minutes. */
export function duration(length) {
  if (length < 1) return `${Math.round(60 * length)} s`;
  const whole = Math.round(length);
  return whole < 60 ? `${whole} min` : `${Math.floor(whole / 60)} h ${whole % 60} min`;
}

/** As a date input spells it: local time, with no zone. */
export function localText(seconds) {
  const date = new Date(seconds * 1000);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

/** The time, with the day unless that is today. */
export function when(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return "no date";
  const today = date.toDateString() === new Date().toDateString();
  return today ? times.format(date) : `${dates.format(date)}, ${times.format(date)}`;
}

export const pill = (text, tone = "plain") => h(`span.pill.${tone}`, {}, text.replace("_", " "));
export const healthPill = (device) => pill(device.health, HEALTHS[device.health]);
export const note = (text, tone = "plain") => text && h(`p.note.${tone}`, {}, text);
export const fact = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, ...value));

let palette = new Map();

/** Where there are alarm classes they are reds, and green is kept for the normal class. */
export function setPalette(status) {
  const { classes, normal } = status;
  const alarms = isMonitor(status) ? [ANOMALY] : status.alarm_classes;
  const others = classes.filter((name) => name !== normal && !alarms.includes(name));
  const plain = (at) => (alarms.length ? NEUTRAL[at % NEUTRAL.length] : at % COLOURS);
  palette = new Map([
    [normal, "c2"],
    ...others.map((name, at) => [name, `c${plain(at)}`]),
    ...alarms.map((name, at) => [name, `a${at % ALARM_COLOURS}`]),
    ["offline", "blank"],
  ]);
}

/** The gateway's own states are grey, and offline is blank. */
export const colourOf = (state) => (state && palette.get(state)) || "grey";

export function labelled(state, colour = colourOf(state)) {
  return h("span.label", { title: state ?? "" }, h(`i.swatch.${colour}`, {}), state ?? "starting");
}

export function driftBar(device) {
  const bar = h(device.drifting ? "i.drifting" : "i", {});
  bar.style.width = percent((device.drift ?? 0) / MOST_DRIFT);
  return h("span.drift", {}, h("span", {}, bar), (device.drift ?? 0).toFixed(2));
}

export function entry(mark, heading, t, text, action) {
  const head = h("div", {}, mark, h("span", {}, ...heading), h("time", {}, when(t)), action);
  return h("article", {}, head, text && h("p", {}, text));
}

const owner = (name) => h(name.startsWith(GROUP) ? "b" : "a", { href: linkTo(name) }, name);

export function newestFirst(records, make, empty) {
  return records.length ? records.map(make).reverse() : h("p.empty", {}, empty);
}

export function rounds(records, named) {
  const make = (round) => {
    const result = round.outcome === "promoted" ? `now ${round.model}` : `${round.model} stays`;
    const about = `${round.cause} · ${count(round.windows)} windows · ${round.seconds} s`;
    const heading = [named && owner(round.domain), h("b", {}, result), h("span.faint", {}, about)];
    return entry(pill(round.outcome, OUTCOMES[round.outcome]), heading, round.t, round.reason);
  };
  return newestFirst(records, make, "No round has run yet.");
}

export function events(records, named) {
  const make = ({ kind, device, t, at, message }) =>
    entry(pill(kind, EVENTS[kind]), [named && owner(device)], at ?? t, message);
  return newestFirst(records, make, "Nothing has happened yet.");
}
