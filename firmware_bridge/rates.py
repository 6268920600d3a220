"""The rate that a clock shows, for files, streams and serial ports alike."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Indices, Times

_HOLE_ROWS = 7  # a step is a hole if it is late by this many rows, and by half of its own
_LARGEST_BUNCH = 32  # holes that come more often than every so many rows only part radio packets
_SAMPLED_STEPS = 16_384


class Pace(NamedTuple):
    """`holes` marks the steps that were left out: too long, or backwards.

    If rows are `bunched` they share stamps, from a coarse clock or a radio packet.
    """

    rate: float
    holes: NDArray[np.bool_]
    bunched: bool


def measure_rate(steps: Times, rows: Indices | int = 1, fitted: bool = False) -> Pace | None:
    """The pace of `steps`, each the seconds that its `rows` took. None if time stands still.

    A `fitted` one is the slope through all stamps, so that the rounding of the first and the last
    does not decide it. That matters over a few seconds.
    """
    if not len(steps):
        return None
    counts = np.broadcast_to(rows, steps.shape)
    some = slice(None, None, len(steps) // _SAMPLED_STEPS | 1)
    usual = float(np.median(np.abs(steps[some]) / counts[some]))
    late = usual * np.maximum(rows / 2, _HOLE_ROWS)
    if usual and not (steps[some] % 1).any():
        late = np.maximum(late, 1.5)  # a clock of whole seconds
    holes = steps > usual * rows + late
    if usual == 0 or np.count_nonzero(holes) > max(8, counts.sum() / _LARGEST_BUNCH):
        return _measure_bunched(steps, counts, np.flatnonzero(holes))
    holes |= steps < 0
    weights = ~holes * (
        np.arange(1.0, len(steps) + 1) * np.arange(len(steps), 0, -1) if fitted else 1.0
    )
    seconds = float(steps @ weights)
    return Pace(float((counts * weights).sum()) / seconds, holes, False) if seconds else None


def with_lost_rows(steps: Times, rows: Indices) -> Indices:
    """`rows`, and those lost with them where steps are all small multiples of the usual one."""
    if not len(steps) or not (steps % 1).any():
        return rows
    lengths = steps / (rows * (np.median(steps / rows) or np.inf))
    whole = np.rint(lengths).clip(1, _HOLE_ROWS + 1)
    punctual = np.mean(np.abs(lengths - whole) < 0.3) > 0.9
    return rows * whole.astype(np.int64) if punctual else rows


def shortest_rate(rate: float, rows: int) -> float:
    """The shortest number that is off by under half a sample in `rows`."""
    tolerance = min(0.5 / max(rows, 1), 1e-3)
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 12))
    return next((short for short in rounded if abs(short / rate - 1) < tolerance), rate)


def _measure_bunched(steps: Times, counts: Indices, ticks: Indices) -> Pace | None:
    """Only the steps between bunches, at `ticks`, tell the time."""
    if len(ticks) < 2:
        return None
    seconds, rows = np.diff(steps.cumsum()[ticks]), np.diff(counts.cumsum()[ticks])
    longest = np.median(steps[ticks]) * max(1.5, (_HOLE_ROWS + 1) / float(np.median(rows)))
    holes = (steps < 0) | (steps > longest)
    whole = np.diff(holes.cumsum()[ticks]) == 0
    if not whole.any():
        return None
    return Pace(float(rows[whole].sum() / seconds[whole].sum()), holes, True)
