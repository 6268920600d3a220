"""Finds windows that a faulty sensor made: frozen or clipped."""

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats
from edgeda.runtime.conditioning.plausibility import SourceProfile

FROZEN, CLIPPED = 1, 2

_MIN_SAMPLES = 32  # shorter windows hold features, which may rightly be constant
_ROUNDING = 2e-6  # what resampling adds to a constant
_CLIPPED_SHARE = 0.1  # less takes about 1% off a wave, and is what footfalls do to a 4 g sensor
_COARSE_LEVELS = 24
_NEAR_LEVELS = 3.5  # a sensor at rest fills the levels beside its highest; a clipped one does not


def window_faults(x: Floats, profile: SourceProfile | None = None) -> NDArray[np.uint8]:
    """For each of (windows, channels, samples): 0, or the bits FROZEN and CLIPPED.

    With the source's `profile`, a channel that was often constant or at a limit there may be here.
    """
    faults = np.zeros(len(x), np.uint8)
    if x.shape[2] < _MIN_SAMPLES or not len(x):
        return faults
    # Both faults repeat values, and healthy sensors seldom do: one cheap pass clears most windows.
    repeats = np.abs(x[:, :, 1:] - x[:, :, :-1]) <= _ROUNDING * np.abs(x[:, :, 1:])
    if np.count_nonzero(repeats) < 2:
        return faults
    # A still sensor repeats values too, but not for long, nor mostly at the ends of its range.
    counts, quarter = repeats.sum(axis=2), repeats.shape[2] // 4
    if counts.max() < 2:
        return faults
    at_limit = (x == x.max(axis=2, keepdims=True)) | (x == x.min(axis=2, keepdims=True))
    piled = at_limit.sum(axis=2) >= _CLIPPED_SHARE * x.shape[2] + 2
    (suspects,) = (counts >= np.where(piled, 2, quarter)).any(axis=1).nonzero()
    if not len(suspects):
        return faults
    x, repeats, shares = x[suspects], repeats[suspects], counts[suspects] / (x.shape[2] - 1)
    judged = np.ones(x.shape[1], bool) if profile is None else ~np.array(profile.stepwise)

    halted = repeats.all(axis=1)[:, : 4 * quarter].reshape(len(x), 4, quarter).all(axis=2)
    stuck = ((shares == 1) & judged).any(axis=1) & (shares.min(axis=1) < 0.1)
    frozen = (halted.any(axis=1) & judged.any()) | stuck
    clipped = (_clipped(x, repeats, profile) & judged).any(axis=1)
    faults[suspects] = np.where(frozen, FROZEN, CLIPPED * clipped)
    return faults


def describe_faults(bits: int) -> str:
    names = [name for bit, name in ((FROZEN, "frozen"), (CLIPPED, "clipped")) if bits & bit]
    return " and ".join(names)


def _clipped(
    x: Floats, repeats: NDArray[np.bool_], profile: SourceProfile | None
) -> NDArray[np.bool_]:
    """Per window and channel: values pile up at an end of a wide range, again and again.

    An impact clips for a moment, and is no fault of the sensor.
    """
    top, bottom = x.max(axis=2, keepdims=True), x.min(axis=2, keepdims=True)
    at_limit = (x == top) | (x == bottom)
    if x.shape[1] > 1:
        at_limit &= x.any(axis=1, keepdims=True)  # some loggers fill a lost row with zeros
    piled: NDArray[np.bool_] = np.count_nonzero(at_limit, axis=2) >= _CLIPPED_SHARE * x.shape[2] + 2
    where = np.nonzero(piled)
    if not len(where[0]):
        return piled
    # A still sensor flickers between a few levels, and so is often at the highest.
    spread = (top - bottom)[where][:, 0]
    finest = np.where(repeats[where], np.inf, np.abs(np.diff(x[where]))).min(axis=1)
    wide = spread > _COARSE_LEVELS * finest
    if profile is not None:
        wide |= spread > np.array(profile.spread)[where[1]]
    x, at_limit, near = x[where], at_limit[where], _NEAR_LEVELS * finest[:, None]
    walls = np.zeros_like(at_limit)
    for distance in (top[where] - x, x - bottom[where]):
        at_end = at_limit & (distance == 0)
        beside = (distance > 0) & (distance < np.minimum(near, spread[:, None] / 10))
        walls |= at_end & (at_end.sum(axis=1) > beside.sum(axis=1))[:, None]
    samples = x.shape[1]
    many = walls.sum(axis=1) >= _CLIPPED_SHARE * samples + 2
    flat = np.count_nonzero(walls[:, 1:] & repeats[where], axis=1) >= 2
    quarters = walls[:, : samples // 4 * 4].reshape(len(x), 4, -1).any(axis=2).sum(axis=1)
    outside = walls.argmax(axis=1) + walls[:, ::-1].argmax(axis=1)
    piled[where] = wide & many & flat & (quarters >= 3) & (outside < samples / 2)
    return piled
