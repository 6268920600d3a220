"""People and machines to adapt between: real smartwatch wearers, and made-up bearings."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from edgeda.core.signal import Signal
from edgeda.runtime.model import Model
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.demo.exercises import EXERCISES, Wearer, read_exercises

WATCH = Signal(tuple(f"{it}_{axis}" for it in ("acc", "gyro") for axis in "xyz"), 50.0, 128)
BEARING = Signal(("vibration",), 12_000.0, 512)
STATES = ("normal", "inner", "outer", "ball")
# Samples between impacts, and the resonance that they ring in cycles a sample.
_FAULTS = {"inner": (37, 0.3), "outer": (61, 0.16), "ball": (90, 0.41)}

_exercises = cache(read_exercises)


def wearer(person, wrist):
    """(the first 60% of each recording, the rest)."""
    classes = tuple(EXERCISES.values())
    recordings = [_exercises()[Wearer(person, wrist)][name] for name in classes]
    parts = []
    for side in (0, 1):
        rows = [np.split(it, [len(it) * 6 // 10])[side] for it in recordings]
        x = [sliding_window_view(it, WATCH.window, axis=0)[::32] for it in rows]
        y = np.repeat(np.arange(len(classes)), [len(it) for it in x])
        parts.append(LabeledWindows(Windows(np.concatenate(x), WATCH), y, classes))
    return parts


def bearing(per_class=40, seed=0, hum=0.0):
    """`hum` adds a resonance of the machine's own, near that of an outer race fault."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(STATES)), per_class)
    x = rng.normal(0, 0.1, (len(y), BEARING.window))
    x += hum * _ringing(rng.normal(0, 0.1, x.shape), 0.17)
    for window, state in zip(x, y, strict=True):
        if state:
            period, resonance = _FAULTS[STATES[state]]
            impacts = np.zeros(len(window))
            impacts[rng.integers(period) :: period] = rng.uniform(0.9, 1.2)
            window += _ringing(impacts, resonance)
    return LabeledWindows(Windows(x[:, None].astype(np.float32), BEARING), y, STATES)


def _ringing(x, frequency):
    return lfilter([1], [1, -1.8 * np.cos(2 * np.pi * frequency), 0.81], x)


def only(data, *labels):
    return data.take(np.flatnonzero(np.isin(data.y, labels)))


def unlabeled(data):
    """Shuffled, since the order gives the labels away."""
    return data.windows.take(np.random.default_rng(0).permutation(len(data)))


def guesses(folder, data):
    return Model.load(folder, "int8").run(data.windows.x).probabilities.argmax(axis=1)


def f1(folder, data):
    return macro_f1(data.y, guesses(folder, data))
