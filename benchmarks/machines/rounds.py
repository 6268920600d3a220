"""Unattended rounds on machines that a classifier must not explain away.

python benchmarks/machines/rounds.py DATA [new-fault] [other-rig] [worn] [kind]
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgeda

DATA = Path(sys.argv[1])


def load(name, split="train", signal=None):
    return edgeda.load_labeled(DATA / name / f"{split}.npz", signal)


def one_round(source, target, scratch):
    """The model before and after a round on `target`, shuffled, and what the round decided."""
    if not (before := scratch / "before").exists():
        edgeda.export_run(edgeda.train(source), before)
    target = target.take(np.random.default_rng(0).permutation(len(target)))
    verdict = edgeda.adapt(before, target, scratch / "after", overwrite=True)
    return (before, scratch / "after"), "promoted" if verdict.promoted else verdict.reason[:60]


def unknown(model, windows):
    return np.array(edgeda.predict(model, windows).unknown)


def new_fault():
    for name in ("cwru", "uestc"):
        pairs = json.loads((DATA / name / "tasks.json").read_text())["pairs"]
        for number, (first, second) in enumerate(pairs):
            source, test = load(f"{name}/{first}"), load(f"{name}/{second}", "test")
            lacking = 1 + (4 * number + 3) % (len(source.classes) - 1)
            source, new = source.take(np.flatnonzero(source.y != lacking)), test.y == lacking
            with tempfile.TemporaryDirectory() as scratch:
                models, outcome = one_round(source, load(f"{name}/{second}").windows, Path(scratch))
                before, after = (unknown(model, test.windows) for model in models)
            yield (
                f"{name} {first} to {second}, without {test.classes[lacking]}: unknown "
                f"{before[new].mean():.0%} -> {after[new].mean():.0%}, of the other classes "
                f"{before[~new].mean():.0%} -> {after[~new].mean():.0%} ({outcome})"
            )


def other_rig():
    cwru = load("cwru/de_0hp")
    parts = ("normal", "ball", "inner", "outer")
    merged = np.array([parts.index(name.split("_")[0]) for name in cwru.classes])[cwru.y]
    for title, source in (("ten", cwru), ("four", replace(cwru, y=merged, classes=parts))):
        with tempfile.TemporaryDirectory() as scratch:
            signal = source.windows.signal
            targets = {
                it: load(f"uestc/{it}", signal=signal).windows for it in ("800rpm", "1400rpm")
            }
            targets["ims2_1"] = edgeda.load_windows(DATA / "lives" / "ims2_1.npz", signal)
            for name, target in targets.items():
                models, outcome = one_round(source, target, Path(scratch))
                before, after = (unknown(model, target).mean() for model in models)
                change = f"unknown {before:.0%} -> {after:.0%}"
                yield f"cwru in {title} classes to {name}: {change} ({outcome})"


def worn():
    """The source is one life's first fifth and last third; the target another's last half."""
    lives = {it.stem: edgeda.load_windows(it) for it in sorted(DATA.glob("lives/femto*.npz"))}
    for first in ("femto1_1", "femto2_2"):
        age = np.linspace(0, 1, len(lives[first]))
        rows = np.flatnonzero((age < 0.2) | (age > 0.67))
        y = (age[rows] > 0.5).astype(np.int64)
        source = edgeda.LabeledWindows(lives[first].take(rows), y, ("normal", "worn"))
        with tempfile.TemporaryDirectory() as scratch:
            for name in sorted({"femto1_1", "femto1_3", "femto2_2"} - {first}):
                target = lives[name].take(np.arange(len(lives[name]) // 2, len(lives[name])))
                models, outcome = one_round(source, target, Path(scratch))
                before, after = ((edgeda.predict(it, target).y == 0).sum() for it in models)
                yield f"{first} to {name}: {before} -> {after} of {len(target)} normal ({outcome})"


def kind():
    with tempfile.TemporaryDirectory() as scratch:
        models, outcome = one_round(load("fan/low"), load("fan/med").windows, Path(scratch))
        before, after = (edgeda.evaluate(it, load("fan/med", "test")).macro_f1 for it in models)
        guessed = edgeda.Model.load(models[0]).manifest.kind
    yield f"fan low to med, as {guessed}: macro-F1 {before:.2f} -> {after:.2f} ({outcome})"


if __name__ == "__main__":
    cases = {"new-fault": new_fault, "other-rig": other_rig, "worn": worn, "kind": kind}
    for case in sys.argv[2:] or cases:
        for line in cases[case]():
            print(line, flush=True)
