"""A classifier is commissioned on another machine's healthy windows; then each fault arrives.

python benchmarks/machines/commissioning.py DATA [SET...]

"Silent" is the share of faulty windows that are called normal, are not unknown, and come while no
alarm stands. Each fault starts on a machine without an alarm, so the wait for one counts.
"""

import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgeda
from edgeda.runtime.alarms import AlarmRules, Assessor
from edgeda.runtime.conditioning import Cut
from edgeda.runtime.health import MachineHealth

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from support.fields import bearing


def synthetic():
    """A machine that hums in the outer race fault's band; and a loud tone that no class has."""
    test = bearing(100, seed=2, hum=1.0)
    healthy = test.windows.x[test.y == 0]
    tone = np.sin(2 * np.pi * 0.07 * np.arange(healthy.shape[2]), dtype=np.float32)
    x = np.concatenate([healthy, healthy + 3 * healthy.std() * tone])
    toned = edgeda.LabeledWindows(replace(test.windows, x=x), np.repeat([0, 1], 100), test.classes)
    in_band = test.take(np.flatnonzero(np.isin(test.y, (0, test.classes.index("outer")))))
    yield "a fault in the machine's own band", bearing(), bearing(200, 1, hum=1.0), in_band
    yield "a loud new tone", bearing(), bearing(200, 1, hum=1.0), toned


def pairs(folder):
    for source, target in json.loads((folder / "tasks.json").read_text())["pairs"]:
        paths = (source, "train"), (target, "train"), (target, "test")
        data = (edgeda.load_labeled(folder / it / f"{split}.npz") for it, split in paths)
        yield f"{folder.name} {source} to {target}", *data


def alarmed(model, healthy, x):
    """For each of `x`, streamed after the healthy period: whether an alarm stands at its end."""
    signal = model.manifest.signal
    assessor = Assessor(signal, signal.window, AlarmRules.of(model.manifest), MachineHealth(signal))
    span, standing = signal.window / signal.rate, []
    for number, window in enumerate([*healthy, *x]):
        if number == len(healthy):
            guesses = edgeda.predict(model, edgeda.Windows(healthy, signal)).labels
            assessor.set_healthy([(-math.inf, (number - 0.5) * span)], (), guesses)
        assessor.feed(Cut(window[None], [number * span]), model, numbered=False)
        standing.append(assessor.alarm.level != "none")
    return np.array(standing[len(healthy) :])


def measure(source, target, test, scratch):
    healthy = target.windows.take(np.flatnonzero(target.y == 0))
    edgeda.export_run(edgeda.train(source), scratch / "source")
    edgeda.adapt(scratch / "source", healthy, scratch / "model", known=source.classes[0])
    model = edgeda.Model.load(scratch / "model")
    found = edgeda.predict(model, test.windows)
    passed, faulty = (found.y == 0) & ~np.array(found.unknown), test.y != 0
    standing = np.zeros(len(test), bool)
    for label in np.unique(test.y):
        standing[test.y == label] = alarmed(model, healthy.x, test.windows.x[test.y == label])
    rates = ~passed[~faulty], standing[~faulty], passed[faulty], ~standing[faulty]
    return [np.mean(it) for it in (*rates, (passed & ~standing)[faulty])]


if __name__ == "__main__":
    print(
        "| | healthy: flagged | in alarm | faulty: passed as normal | before the alarm | silent |"
    )
    print("|---" * 6 + "|")
    for name in sys.argv[2:] or ("synthetic", "fan", "cooler", "cwru", "uestc"):
        for title, *data in synthetic() if name == "synthetic" else pairs(Path(sys.argv[1], name)):
            with tempfile.TemporaryDirectory() as scratch:
                rates = measure(*data, Path(scratch))
            print(f"| {title} | {' | '.join(f'{it:.1%}' for it in rates)} |", flush=True)
