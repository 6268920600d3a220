"""Buffers as the field produces them, made from a benchmark's target.

Labels are used here only to build each situation. No round sees them.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation.teacher import Mounting

Buffer = Callable[[LabeledWindows, int, np.random.Generator], Floats]

_SKEWED_WINDOWS = 600
_BOUT = 8


def _skewed(share: float) -> Buffer:
    """The common class has too few windows for that share, so they repeat, slightly changed."""

    def make(target: LabeledWindows, common: int, rng: np.random.Generator) -> Floats:
        x, rare = target.windows.x, _others(target, common, rng)
        rare = rare[: round((1 - share) * _SKEWED_WINDOWS)]
        return np.concatenate(
            [x[rare], _repeated(x[target.y == common], _SKEWED_WINDOWS - len(rare), rng)]
        )

    return make


def _thinned(target: LabeledWindows, common: int, rng: np.random.Generator) -> Floats:
    rare = _others(target, common, rng)
    return target.windows.x[np.r_[np.flatnonzero(target.y == common), rare[: len(rare) * 3 // 100]]]


def _half(target: LabeledWindows, common: int, rng: np.random.Generator) -> Floats:
    others = rng.permutation(np.setdiff1d(target.y, common))
    return target.windows.x[np.isin(target.y, [common, *others[: len(others) // 2]])]


def _noise(target: LabeledWindows, _: int, rng: np.random.Generator) -> Floats:
    x = target.windows.x
    mean, spread = x.mean(axis=(0, 2))[:, None], x.std(axis=(0, 2))[:, None]
    noise: Floats = mean + spread * rng.standard_normal(x.shape, np.float32)
    return noise


def _dead_axis(target: LabeledWindows, _: int, rng: np.random.Generator) -> Floats:
    x = target.windows.x.copy()
    x[:, rng.integers(x.shape[1])] = 0
    return x


BUFFERS: dict[str, Buffer] = {
    "balanced": lambda target, *_: target.windows.x,
    "skew-90": _skewed(0.9),
    "skew-99": _skewed(0.99),
    "thinned": _thinned,
    "one-class": lambda target, common, _: target.windows.x[target.y == common],
    "half-missing": _half,
    "noise": _noise,
    "dead-axis": _dead_axis,
}


def blending(
    target: LabeledWindows, normal: int, fault: int, rounds: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """The buffer at each round, as healthy running fades into the fault."""
    healthy, faulty = (target.windows.x[target.y == it] for it in (normal, fault))
    seen = [healthy]
    for share in np.linspace(0, 1, rounds + 1, dtype=np.float32)[1:]:
        seen.append((1 - share) * _repeated(healthy, 30, rng) + share * _repeated(faulty, 30, rng))
        yield np.concatenate(seen)


def streaming(target: LabeledWindows, rounds: int, rng: np.random.Generator) -> Iterator[Floats]:
    """The buffer at each round, as the target arrives in short bouts of one class."""
    order = np.argsort(target.y, kind="stable")
    bouts = np.array_split(order, max(len(order) // _BOUT, 1))
    rows = np.concatenate([bouts[at] for at in rng.permutation(len(bouts))])
    for end in np.linspace(0, len(rows), rounds + 1).astype(int)[1:]:
        yield target.windows.x[rows[:end]]


def without_rarest(target: LabeledWindows) -> LabeledWindows:
    labels, counts = np.unique(target.y, return_counts=True)
    return target.take(np.flatnonzero(target.y != labels[counts.argmin()]))


def turned(data: LabeledWindows) -> LabeledWindows:
    """As read by a sensor that is turned 115 degrees about z, and then 40 about x."""
    turn = Rotation.from_euler("zx", (115, 40), degrees=True).as_matrix()
    x = Mounting(turn.astype(np.float32)).matrix(data.windows.signal) @ data.windows.x
    return replace(data, windows=replace(data.windows, x=x))


def _others(target: LabeledWindows, common: int, rng: np.random.Generator) -> Indices:
    return rng.permutation(np.flatnonzero(target.y != common))


def _repeated(x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` windows: real ones first, then copies with another start, gain and noise."""
    x = rng.permutation(x)[:count]
    copies = x[rng.integers(len(x), size=count - len(x))]
    margin = x.shape[2] // 8
    padded = np.pad(copies, ((0, 0), (0, 0), (margin, margin)), "reflect")
    for copy, window, start in zip(
        copies, padded, rng.integers(2 * margin, size=len(copies)), strict=True
    ):
        copy[:] = window[:, start : start + x.shape[2]]
    mean = copies.mean(axis=2, keepdims=True)
    noise = 0.05 * copies.std(axis=2, keepdims=True) * rng.standard_normal(copies.shape)
    changed = mean + (copies - mean) * rng.normal(1, 0.05, (len(copies), 1, 1)) + noise
    return np.concatenate([x, changed], dtype=np.float32)
