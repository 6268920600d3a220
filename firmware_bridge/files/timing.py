"""A file's clock: its unit, its order, its true rate and its holes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Times
from edgeda.firmware_bridge.clocks import TICKS_A_SECOND, epoch_unit
from edgeda.firmware_bridge.rates import measure_rate, shortest_rate

_RESTART_STEPS = 32  # a step back by this many is a restart; a shorter one is rows out of order


@dataclass(frozen=True)
class Timing:
    times: Times
    rate: float
    breaks: tuple[int, ...]
    even: bool


def advance(stamps: Times) -> float:
    """The share of steps in which a clock moves, which is highest for the finest clock."""
    steps = np.diff(stamps[:20_000])
    return float(max(np.mean(steps > 0), np.mean(steps < 0))) if len(steps) else 0.0


def one_way(stamps: Times) -> bool:
    """Whether these could be times: some may be out of order, but a temperature `T` is none."""
    steps = np.diff(stamps[:20_000].astype(np.float64))
    moves = sorted((np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))
    return bool(moves[0] <= moves[1] / 2)


def only_rises(stamps: Times, coarse: bool) -> bool:
    """Whether a column of any name is a clock. A `coarse` one may stand still for many rows."""
    steps = np.diff(stamps[:20_000].astype(np.float64))
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return len(steps) >= 16 and bool(
        rises > 0.95 * len(steps) or (coarse and rises > 2 and not falls)
    )


def within_a_second(stamps: Times) -> bool:
    """Whether these are only the milliseconds of another clock's seconds."""
    head = stamps[:20_000]
    return bool(head.max(initial=0) < 1000 and (np.diff(head) < -500).any())


def to_seconds(stamps: Times, unit: str | None, where: str, notes: list[str]) -> Times:
    """Without a unit, a date shows it; else it is the one that gives a sensor's usual rate."""
    if unit is None:
        size, step = abs(float(stamps[len(stamps) // 2])), _usual_step(stamps, moving=True)
        dated = epoch_unit(size)
        uptime = dated != "ns" and 5e5 <= step < 5e8  # in ns, which may be as large as a date
        if dated and step < 1e4 * TICKS_A_SECOND[dated] and not uptime:
            unit = dated
        elif step < 1 or (step == 1 and advance(stamps) < 0.25):
            unit = "s"
        elif step == 1 and advance(stamps) > 0.9:
            raise DataError(
                f"{where} counts in ones: it may be seconds, milliseconds or a row number.",
                "Pass --time-unit s or ms, or --time-column none with --data-rate.",
            )
        else:
            unit = "ms" if step < 500 or step == 1000 else "us" if step < 5e5 else "ns"
            notes.append(f"Times are read as {unit}. If they are not, pass --time-unit.")
    return stamps if unit == "s" else stamps / TICKS_A_SECOND[unit]


def tidy_order(times: Times, values: Floats, notes: list[str]) -> Indices | None:
    """The rows to keep, in time order and without repeats; None if that is all of them as is."""
    steps = np.diff(times)
    if steps.min() > 0:
        return None
    rows = np.arange(len(times))
    if np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0):  # newest first
        rows, steps = rows[::-1], -steps[::-1]
    restarts = steps < -_RESTART_STEPS * _usual_step(times, moving=True)
    restarts |= (steps < 0) & (times[rows[1:]] <= times.min()) & (rows[1:] > _RESTART_STEPS)
    if disordered := np.count_nonzero((steps < 0) & ~restarts):
        rows = rows[np.lexsort((times[rows], np.cumsum(np.append(False, restarts))))]
        notes.append(f"Rows were out of order in {disordered:,} places, and are sorted by time.")
    ties = np.flatnonzero(np.diff(times[rows]) == 0)
    same = (values[rows[ties]] == values[rows[ties + 1]]).all(axis=1)
    if len(ties) and same.mean() > 0.9:  # else the clock is coarse, and equal rows are chance
        rows = np.delete(rows, ties[same] + 1)
        notes.append(f"{same.sum():,} repeated rows are left out.")
    return rows


def measure(times: Times) -> Timing | None:
    """What times that are in order show. None if they never advance."""
    if (pace := measure_rate(np.diff(times))) is None:
        return None
    edges = _edges(pace.holes)
    breaks, longest = tuple(edges[1:-1].tolist()), int(np.diff(edges).max())
    rate = shortest_rate(pace.rate, longest // 2 if pace.bunched else longest - 1)
    if pace.bunched:
        even = np.empty_like(times)
        for start, stop in pairwise(edges):
            even[start:stop] = times[start] + np.arange(stop - start) / rate
        return Timing(even, rate, breaks, True)
    # How many samples each row is from where an even rate would put it.
    drift = times * rate
    drift -= np.arange(len(times), dtype=np.float64)
    spread = np.maximum.reduceat(drift, edges[:-1]) - np.minimum.reduceat(drift, edges[:-1])
    return Timing(times, rate, breaks, bool(spread.max() < 1.75))


def _edges(holes: NDArray[np.bool_]) -> Indices:
    return np.concatenate(([0], np.flatnonzero(holes) + 1, [len(holes) + 1]))


def _usual_step(times: Times, moving: bool = False) -> float:
    """The median step, judged from blocks spread over the file."""
    block = 2048
    starts = range(0, len(times) - 1, max(block, len(times) // 8))
    steps = np.abs(np.concatenate([np.diff(times[start : start + block + 1]) for start in starts]))
    if moving and not len(steps := steps[steps > 0]):
        steps = np.array([np.abs(np.diff(times)).max()])
    return float(np.median(steps))
