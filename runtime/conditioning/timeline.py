"""Lays messages that are in order on one time axis, and ends a segment wherever it breaks."""

from itertools import pairwise

import numpy as np

from edgeda.core.signal import Floats, Signal, Times
from edgeda.runtime.conditioning.clock import Clock, whole_seconds
from edgeda.runtime.conditioning.cut import EndReason, Ledger
from edgeda.runtime.conditioning.resample import MAX_RATIO
from edgeda.runtime.conditioning.segment import Segment

LARGEST_VALUE = 2e19  # a larger one cannot be squared in float32, so no model can scale it
ROW_JITTER = 0.25  # of a step: a row that is no further from its place is on time

_SHORT_SEGMENTS_TO_REPORT = 3
# Lost rows are filled in while they stay under this share of all. More is no signal, or no loss:
# a `seq` that counts in twos looks like half.
_MOST_FILLED = 1 / 3
_LOSS_TO_REPORT, _ROWS_TO_JUDGE_LOSS = 0.05, 256


class Timeline:
    """Takes rows in the model's channels and units. `rate` is the input rate in force.

    `gaps` counts the holes in a stream, whether they were filled in or ended a segment.
    """

    __slots__ = (
        "_excess",
        "_filled",
        "_hop",
        "_missing",
        "_phase",
        "_rows_then",
        "_short",
        "_signal",
        "clock",
        "gaps",
        "ledger",
        "rate",
        "segment",
    )

    def __init__(self, signal: Signal, hop: int, ledger: Ledger) -> None:
        self._signal, self._hop, self.ledger = signal, hop, ledger
        self._short = self._missing = self._filled = self._rows_then = self.gaps = 0
        self._excess = self._phase = 0.0
        self.clock = Clock(signal)
        self.rate = signal.rate
        self.segment: Segment | None = None

    def add_even(self, values: Floats, t: float) -> None:
        """Add rows that start at `t` and are evenly spaced."""
        clock = self.clock
        # A stamp of whole seconds only says in which second the rows began.
        coarse = self.segment and whole_seconds(t, clock.last_t)
        self._phase = min(max(clock.next_t + self._phase - t, 0.0), 1.0) if coarse else 0.0
        clock.last_t, clock.last_rows = t, len(values)
        for start, stop, valid in _runs(values):
            if valid:
                self._extend(values[start:stop], None, t + self._phase + stop / self.rate)
            else:
                self._skip_invalid(stop - start)
        self.clock.next_t = t + len(values) / self.rate

    def lose(self, rows: int) -> None:
        """So many rows are missing here. A few are filled in, so that time is never squeezed."""
        self.gaps += 1
        clock, segment = self.clock, self.segment
        if segment and segment.rate and 0 < rows <= round(clock.gap * self.rate):
            since, self._rows_then = segment.rows - self._rows_then, segment.rows
            self._excess = max(0, self._excess - _MOST_FILLED * since) + rows
            if self._excess <= 2 * clock.gap * self.rate + 1:
                self._missing += rows
                self._filled += rows
                clock.next_t += rows / self.rate
                if self._filled > _LOSS_TO_REPORT * max(segment.rows, _ROWS_TO_JUDGE_LOSS):
                    self.ledger.say(
                        "lost",
                        f"Over {_LOSS_TO_REPORT:.0%} of the samples are lost on the way, and are "
                        "filled in from their neighbours. Check the radio link.",
                    )
                return
        self.end("lost")
        clock.last_rows = 0

    def jump(self, seconds: float) -> None:
        """The clock leaps ahead. A leap far longer than what came before only parts two bursts."""
        before = self.segment.rows / self.rate if self.segment else 0.0
        self.gaps += seconds < max(before, self._signal.window / self._signal.rate)
        self.end("gap")

    def add_timed(self, values: Floats, times: Times, even: bool) -> None:
        """Add rows that each have a time. If they are `even`, the times only show the holes."""
        clock = self.clock
        if not (stamped := np.isfinite(times)).all():
            self.ledger.drop("invalid", int((~stamped).sum()))
            values, times = values[stamped], times[stamped]
        steps = times - np.concatenate(([clock.last_t], times[:-1]))[: len(times)]
        breaks = np.flatnonzero(np.abs(steps) > clock.gap).tolist()
        losses = self._find_losses(steps) if even else {}
        for start, stop in pairwise(sorted({0, *breaks, *losses, len(times)})):
            if start in losses:
                self.lose(losses[start])
            if abs(step := float(steps[start])) > clock.gap:
                if step > 0:
                    self.jump(step)
                else:
                    self.end("reset")
                clock.last_t = float("-inf")
            rows, stamps = values[start:stop], times[start:stop]
            if not even and steps[start:stop].min() <= 0:
                fresh = stamps > np.maximum.accumulate(np.append(clock.last_t, stamps[:-1]))
                self.ledger.drop("late", int((~fresh).sum()))
                rows, stamps = rows[fresh], stamps[fresh]
            for first, last, valid in _runs(rows):
                if valid:
                    next_t = float(stamps[last - 1]) + 1 / self.rate
                    self._extend(rows[first:last], None if even else stamps[first:last], next_t)
                else:
                    self._skip_invalid(last - first)
                clock.last_t = float(stamps[last - 1])
        clock.last_rows, clock.next_t = 1, clock.last_t + 1 / self.rate

    def pause(self, reason: EndReason) -> None:
        """Cut what can be cut and report an end, but let the segment go on if its clock does."""
        if (segment := self.segment) is None:
            return
        if segment.drain():
            segment.cut(self.ledger, self.clock.next_t + self._phase)
        if segment.windows > segment.reported:
            segment.reported = segment.windows
            self.ledger.end(reason)

    def end(self, reason: EndReason) -> None:
        if (segment := self.segment) is None:
            return
        self.pause(reason)
        self.segment = None
        self._missing = self._filled = self._rows_then = 0
        self._excess = 0.0
        self.ledger.drop("tail" if segment.windows else "short", segment.uncovered)
        self._short = 0 if segment.windows else self._short + 1
        if self._short >= _SHORT_SEGMENTS_TO_REPORT and reason != "flush":
            seconds = self._signal.window / self._signal.rate
            self.ledger.say(
                "short",
                f"The stream keeps breaking before one window ({seconds:.3g} s) is full, so "
                "nothing is predicted. Send longer bursts, and check that `t` is in seconds "
                "(name milliseconds `t_ms`) and that `seq` counts messages.",
            )

    def _find_losses(self, steps: Times) -> dict[int, int]:
        """How many rows are missing before each row that follows a short hole."""
        late, before = steps * self.rate - 1, self.segment.rows if self.segment else 0
        odd = np.flatnonzero((np.abs(late) > ROW_JITTER) & (np.abs(steps) <= self.clock.gap))
        lost = {i: self.clock.lost_messages(float(late[i]), 1, before + i) for i in odd.tolist()}
        return {row: count for row, count in lost.items() if count}

    def _extend(self, values: Floats, times: Times | None, next_t: float) -> None:
        rate = self.rate if times is None else None
        if self.segment is not None and self.segment.rate != rate:
            self.end("changed")
        if self.segment is None:
            self.segment = Segment(self._signal, self._hop, rate)
        segment = self.segment
        self.clock.next_t = next_t
        if self._missing:
            segment.fill(self._missing, values[0])
            self._missing = 0
        if times is not None:
            segment.stamp(times)
        if segment.add(np.ascontiguousarray(values).data, len(values)):
            segment.cut(self.ledger, next_t)
        elif times is not None and segment.uncovered > 2 * MAX_RATIO * self._signal.window:
            self.ledger.say("rate", "The rows' times hardly advance. Send them in seconds.")
            self.end("invalid")

    def _skip_invalid(self, rows: int) -> None:
        self.end("invalid")
        self.ledger.drop("invalid", rows)
        self.ledger.say("invalid", "Some rows hold NaN or infinite values. No window spans one.")


def _runs(values: Floats) -> list[tuple[int, int, bool]]:
    """(start, stop, valid) for each run of rows that are all valid or all invalid."""
    if np.vdot(values, values) < np.inf:
        return [(0, len(values), True)] if len(values) else []
    valid = np.asarray((np.abs(values) < LARGEST_VALUE).all(axis=1))
    edges = [0, *(np.flatnonzero(valid[1:] != valid[:-1]) + 1).tolist(), len(values)]
    return [(start, stop, bool(valid[start])) for start, stop in pairwise(edges)]
