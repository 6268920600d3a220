"""A file's rows in time: their order, their true rate and their holes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from edgeda.core.signal import Indices, Times
from edgeda.firmware_bridge.files.recording import Recording, concatenate, with_last
from edgeda.firmware_bridge.rates import measure_rate, shortest_rate

ROWS_LEFT_OUT = "Rows are left out"

_RESTART_STEPS = 32  # a clock that falls back by this many, and stays there, has restarted
_LATE_ROWS = 256  # rows that are late by fewer are put in their place
_SAME_RATE = 0.01
_OTHER_RATE = 0.05  # a clock that differs more from a stated rate is worth a note
_EVEN = 1.75  # samples by which rows may stray from an even rate
_NOTES = {
    "timeless": ROWS_LEFT_OUT + " because they have no time: {:,}.",
    "repeated": ROWS_LEFT_OUT + " because they repeat the one before: {:,}.",
    "disordered": "Rows that were out of order are sorted by time. Places: {:,}.",
}


def put_in_time(
    blocks: Iterable[Recording], period: float | None, forced: bool
) -> Iterator[Recording]:
    """The pieces of one recording, from blocks whose `times` are as they were stamped.

    The clock wraps after `period` seconds. A `forced` rate is the user's, and wins over it.
    """
    rest = iter(blocks)
    first = next(rest)
    pieces: Iterator[Recording] = chain([first], rest)
    if first.times is not None:
        pieces = _measured(_ordered(pieces, period), forced)
    rows = 0
    for piece, last in with_last(pieces):
        breaks = piece.breaks[1:] if not rows and piece.breaks[:1] == (0,) else piece.breaks
        yield replace(piece, first_row=rows, last=last, breaks=breaks)
        rows += len(piece.values)


def usual_step(times: Times) -> float:
    """The median of the steps in which the clock moves, from blocks spread over these times."""
    block = 2048
    starts = range(0, len(times) - 1, max(block, len(times) // 8))
    steps = np.abs(np.concatenate([np.diff(times[start : start + block + 1]) for start in starts]))
    return float(np.median(steps[steps > 0]) if steps.any() else np.abs(np.diff(times)).max())


def _ordered(blocks: Iterator[Recording], period: float | None) -> Iterator[Recording]:
    """The end of each block waits for the next, which may hold rows that belong before it."""
    counts: Counter[str] = Counter()
    held: list[Recording] = []
    latest, turns, newest_first = None, 0, None
    for block, last in with_last(blocks):
        times = np.asarray(block.times)
        if not (stamped := np.isfinite(times)).all():
            counts["timeless"] += int(np.isfinite(block.values[~stamped]).any(axis=1).sum())
            block, times = block.take(stamped), times[stamped]
        if period and len(times):
            steps = np.diff(times, prepend=times[0] if latest is None else latest)
            wraps = turns + np.cumsum(steps < -period / 2)
            latest, turns, times = times[-1], wraps[-1], times + period * wraps
            block = replace(block, times=times)
        if newest_first is None:
            steps = np.diff(times)
            newest_first = np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0)
        held.append(block)
        if not last and (newest_first or sum(len(b.values) for b in held) < 8 * _LATE_ROWS):
            continue
        block = concatenate(held)
        block = _tidied(block.take(slice(None, None, -1)) if newest_first else block, counts)
        if last:
            block.notes.extend(_NOTES[kind].format(n) for kind, n in counts.items() if n)
            yield block
        else:
            end = len(block.values) - 4 * _LATE_ROWS
            held = [replace(block.take(slice(end, None)), notes=[])]
            yield block.take(slice(end))


def _tidied(block: Recording, counts: Counter[str]) -> Recording:
    """In time order between restarts, and without repeats."""
    times, values = np.asarray(block.times), block.values
    if (steps := np.diff(times)).min(initial=1) > 0:
        return block
    rows: Indices = np.arange(len(times))
    if len(back := np.flatnonzero(steps < 0)):
        step = usual_step(times)
        before, after = (back - _LATE_ROWS).clip(0), (back + _LATE_ROWS).clip(0, len(times) - 1)
        # A hole nearby can hide how far the clock fell, but not that the rows after it stay behind.
        behind = (times[after] - times[before]) / step < after - before - _RESTART_STEPS
        stays = np.minimum(back + _RESTART_STEPS, len(times) - 1)
        from_start = (times[back + 1] <= times.min()) & (times[stays] < times[back])
        far = steps[back] < -_RESTART_STEPS * step
        restarts = back[(behind & far) | (from_start & (back > _RESTART_STEPS))]
        if len(restarts) < len(back):
            rows = np.lexsort((times, np.searchsorted(restarts, rows)))
            counts["disordered"] += len(back) - len(restarts)
    ties = np.flatnonzero(np.diff(times[rows]) == 0)
    same = (values[rows[ties]] == values[rows[ties + 1]]).all(axis=1)
    if (
        len(ties) and same.mean() > 0.9 and steps.any()
    ):  # else the clock is coarse, and equal rows are chance
        rows = np.delete(rows, ties[same] + 1)
        counts["repeated"] += int(same.sum())
    return block.take(rows)


def _measured(pieces: Iterator[Recording], forced: bool) -> Iterator[Recording]:
    """The first piece gives the rate. The others are measured from the row before them."""
    rate, even = None, True
    stamped: list[float] = []  # the row before, as it was stamped and as it was placed
    placed: list[float] = []
    for piece in pieces:
        times = np.concatenate((stamped, np.asarray(piece.times)))
        if (pace := measure_rate(np.diff(times))) is None:
            if rate is None:
                piece.notes.append("Its times hardly advance, so they are not used as a clock.")
                yield replace(piece, times=None)
                yield from (replace(later, times=None) for later in pieces)
                return
            edges, shown, bunched = np.array([0, len(times)]), rate, True
        else:
            edges = np.concatenate(([0], np.flatnonzero(pace.holes) + 1, [len(times)]))
            shown, bunched = pace.rate, pace.bunched
        if rate is None:
            longest = int(np.diff(edges).max())
            rate = shortest_rate(shown, longest // 2 if bunched else longest - 1)
            error = abs(shown / (piece.rate or shown) - 1)
            if piece.rate and error > _OTHER_RATE:
                used = "stated rate" if forced else "clock"
                piece.notes.append(
                    f"The clock shows {rate:.4g} Hz, and {piece.rate:g} Hz is stated. "
                    f"The {used} is followed."
                )
            # A file's own rate is only nominal, so it yields to a clock that tells more.
            if piece.rate and (forced or error * longest < (16 if bunched else _EVEN)):
                rate = piece.rate
            shown = shown if forced else rate
        elif not forced and abs(shown / rate - 1) > _SAME_RATE:
            rate = shortest_rate(shown, len(times))
        stamped, skip = [float(times[-1])], len(stamped)
        if bunched or forced:
            if forced and abs(shown / rate - 1) > _OTHER_RATE:
                times = (placed or times)[0] + (times - times[0]) * shown / rate
            times[:skip] = placed
            for start, stop in pairwise(edges):
                times[start:stop] = times[start] + np.arange(stop - start) / (
                    rate if forced else shown
                )
        elif even:
            drift = times * shown - np.arange(len(times))
            spread = np.maximum.reduceat(drift, edges[:-1]) - np.minimum.reduceat(drift, edges[:-1])
            even = bool(spread.max() < _EVEN)
        placed, breaks = [float(times[-1])], tuple((edges[1:-1] - skip).tolist())
        yield replace(piece, times=times[skip:], rate=rate, breaks=breaks, even=even)
