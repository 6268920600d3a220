// Labelling the few windows that would help most. Nothing is preselected: a guess is no label.

import { change, get } from "./api.js";
import { axesLegend, digits, extent, graph, sensors } from "./charts.js";
import { $, fill, h, toast } from "./dom.js";
import { entry, labelled, newestFirst, percent, when } from "./parts.js";

const INTRO = "Say what a few windows were, and the next round learns from them. Skip any you do not know.";

let id = null;
let asked = [];

const answers = () =>
  asked
    .filter(({ choice }) => choice.value)
    .map(({ question: { serial, t }, choice }) => ({ serial, t, label: choice.value }));

export function resetQuestions(device, text = INTRO) {
  [id, asked] = [device, []];
  $("questions").replaceChildren(h("p.empty", {}, text));
  $("examples").replaceChildren();
  $("save").hidden = true;
}

$("ask").onclick = async () => {
  const device = id;
  $("ask").ariaBusy = "true";
  try {
    const found = await Promise.all(["questions", "examples", "live"].map((name) => get(name, { id })));
    if (device === id) show(...found);
  } catch (error) {
    toast(error.message, true);
  }
  $("ask").ariaBusy = null;
};

$("save").onclick = async () => {
  const device = id;
  const saved = await change($("save"), { do: "label", device, answers: answers() });
  if (saved && device === id) resetQuestions(id);
};

$("labels").onclick = ({ target }) => {
  if (target.matches("button")) change(target, { do: "unlabel", device: id, id: Number(target.value) });
};

export function showLabels(labels) {
  const row = ({ id: value, label, start, stop, given, serial }) => {
    const period = `from ${start === null ? "the start" : when(start)} to ${stop === null ? "the end" : when(stop)}`;
    const what = h("span.faint", {}, serial === null ? period : `the window at ${when(start)}`);
    return entry(labelled(label), [what], given, null, h("button", { value }, "Undo"));
  };
  fill($("labels"), newestFirst(labels, row, "No label has been given."));
}

function show(questions, examples, { signal, classes }) {
  if (!questions.length) return resetQuestions(id, "The buffer holds no unlabeled window.");
  const [channels] = sensors(signal);
  const pick = (rows) => channels.map((channel) => rows[channel]);
  const unit = signal.units?.[channels[0]];
  // One scale for all, since how strong a movement is tells as much as its shape.
  const all = [...questions, ...examples];
  const scale = extent(all.flatMap(({ x }) => pick(x)));
  const decibels = all[0].spectrum && extent(all.flatMap(({ spectrum }) => pick(spectrum)));

  const pictures = ({ x, before, after, spectrum }) => {
    const rows = channels.map((at) => [...(before?.[at] ?? []), ...x[at], ...(after?.[at] ?? [])]);
    const [lead, length] = [before?.[0].length ?? 0, rows[0].length];
    const seconds = (samples) => `${digits.format(samples / signal.rate)} s`;
    const marked = [lead / length, (lead + signal.window) / length];
    const hertz = [0, 0.25, 0.5].map((share) => `${digits.format(share * signal.rate)} Hz`);
    return [
      graph(rows, { scale, unit, marked, ticks: [seconds(-lead || 0), seconds(length - lead)] }),
      spectrum && graph(pick(spectrum), { scale: decibels, unit: "dB", ticks: hertz }),
    ];
  };
  const example = (it) =>
    h("figure", {}, h("p", {}, labelled(it.label), h("small", {}, it.yours ? " labelled" : " guessed")), pictures(it));
  const unseen = classes.filter((name) => !examples.some(({ label }) => label === name));
  fill(
    $("examples"),
    h("h3", {}, "An example of each class"),
    examples.map(example),
    unseen.length > 0 && h("p.empty", {}, `Not seen on this device yet: ${unseen.join(", ")}.`),
    axesLegend(channels, signal),
  );

  const onchange = () => ($("save").disabled = !answers().length);
  asked = questions
    .toSorted((a, b) => a.at - b.at)
    .map((question) => {
      const options = [new Option("Skip", ""), ...classes.map((name) => new Option(name, name))];
      const ariaLabel = `Label for the window at ${when(question.at)}`;
      return { question, choice: h("select", { ariaLabel, onchange }, options) };
    });
  const cards = asked.map(({ question: it, choice }) =>
    h(
      "figure",
      {},
      h("p", {}, h("b", {}, when(it.at)), h("span.faint", {}, ` like ${percent(it.share)} of the buffer`)),
      pictures(it),
      h("p.faint", {}, `Guess: ${it.label}, ${percent(it.confidence)}`),
      h("p.faint", {}, `Before it: ${it.earlier ?? "no data"}. After it: ${it.later ?? "no data"}.`),
      choice,
    ),
  );
  $("questions").replaceChildren(h("h3", {}, "What were these?"), ...cards);
  $("save").hidden = false;
  onchange();
}
