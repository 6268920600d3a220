"""What a sender's timestamps say: its true rate, and where its stream breaks."""

from array import array
from itertools import pairwise
from typing import Literal

import numpy as np

from edgeda.core.signal import Signal
from edgeda.firmware_bridge.rates import measure_rate, with_lost_rows
from edgeda.firmware_bridge.samples import Samples

ON_TIME = 0.02  # of a message's duration
MAX_RATE_ERROR = 4.5  # a clock further than this from the rate shows bursts or a backlog
RATE_TOLERANCE = 0.04

_STAMP_JITTER = 0.1  # seconds forgiven when `seq` shows that nothing is missing
_MIN_STEPS, _MAX_STEPS = 3, 4096
_COARSE_SPAN = 10.0
_AGREEING_SPANS = 3
# A clock whose messages come less early than this share of their length shows each lost one.
_PUNCTUAL = 0.4
_JITTER_MEMORY, _LAG_MEMORY = 0.99, 0.999  # what is left of each after one more message


def gap_seconds(signal: Signal) -> float:
    """A longer hole ends a segment. A shorter one is jitter."""
    return max(signal.window / 16, 4) / signal.rate


def whole_seconds(first: float, second: float = 0.0) -> bool:
    """Whether these may come from a clock that only counts seconds."""
    return first % 1 == 0 and second % 1 == 0


class Spans:
    """Gathers steps, each the time that some rows took, until there are enough to measure."""

    __slots__ = ("_elapsed", "_found", "_rows", "_seconds", "_span")

    def __init__(self, span: float) -> None:
        self._span = span
        self._found: list[float] = []
        self.restart()

    def restart(self) -> None:
        self._seconds, self._rows, self._elapsed = array("d"), array("q"), 0.0

    @property
    def rows(self) -> int:
        return sum(self._rows)

    def add(self, seconds: float, rows: int) -> bool:
        """Add a step, and say whether the span is long enough to measure."""
        self._seconds.append(seconds)
        self._rows.append(rows)
        self._elapsed += seconds
        span = max(self._span, _COARSE_SPAN) if whole_seconds(self._elapsed) else self._span
        steps = len(self._rows)
        return steps >= _MAX_STEPS or (steps >= _MIN_STEPS and self._elapsed >= span)

    def measure(self, assumed: float, tolerance: float) -> float:
        """The span's rate; `assumed` unless it clearly differs from that."""
        if self._elapsed <= 0 or abs(self.rows / self._elapsed / assumed - 1) <= tolerance:
            return assumed
        if all(map(whole_seconds, self._seconds)) and len(set(self._seconds)) > 1:
            tolerance += 1 / self._elapsed
        seconds, rows = np.array(self._seconds), np.array(self._rows)
        pace = measure_rate(seconds, with_lost_rows(seconds, rows), fitted=True)
        differs = pace and abs(pace.rate / assumed - 1) > tolerance
        return float(f"{pace.rate:.5g}") if pace and differs else assumed

    def confirm(self, rate: float) -> bool:
        """Close the span with its rate, and say whether the last few spans agree."""
        self.restart()
        self._found = [*self._found, rate][-_AGREEING_SPANS:]
        return len(self._found) == _AGREEING_SPANS and max(self._found) < 1.03 * min(self._found)


class Clock:
    """Follows one stream's time. `next_t` is when its next row is due."""

    __slots__ = (
        "_early",
        "_hole",
        "_lag",
        "_meter",
        "_noted",
        "_since",
        "_span",
        "gap",
        "last_rows",
        "last_t",
        "next_t",
    )

    def __init__(self, signal: Signal) -> None:
        self.gap = gap_seconds(signal)
        self._span = signal.window / signal.rate
        self._hole = (0.0, 0.0)
        self._meter: Spans | None = None
        self._since = self._noted = 0
        self._early = self._lag = (
            0.0  # in messages: the most that one came early; the sum of delays
        )
        self.last_t = self.next_t = float("-inf")
        self.last_rows = 0

    def find_break(self, t: float, numbered: bool) -> Literal["gap", "late", "reset"] | None:
        """Why a message that starts at `t` does not follow the one before, if it does not."""
        allowed = max(self.gap, _STAMP_JITTER) if numbered else self.gap
        if whole_seconds(t, self.last_t):
            allowed = max(allowed, 0.999)
        if t - self.next_t > allowed:
            self._hole = (self.next_t - self.gap, t) if self.last_rows else self._hole
            return "gap"
        if t >= self.last_t:
            return None
        slightly = self.last_t - t <= allowed
        if numbered:
            return None if slightly else "reset"
        if slightly or (self._hole[0] <= t < self._hole[1] and self.last_t - t < 8 * self._span):
            return "late"
        self._hole = (0.0, 0.0)
        return "reset"

    def overlaps(self, t: float) -> bool:
        """Whether a message at `t` would begin before the last one had ended."""
        allowed = 1.0 if whole_seconds(t, self.last_t) else self.gap
        return t <= self.last_t or t < self.next_t - allowed

    def lost_rows(self, t: float, rate: float, received: int) -> int:
        """How many rows are missing before a message that is not on time, by the clock alone."""
        rows = self.last_rows
        if not rows or (rate > 1 and whole_seconds(t, self.last_t)):
            return 0
        return rows * self.lost_messages((t - self.next_t) * rate / rows, rows, received)

    def lost_messages(self, late: float, rows: int, received: int) -> int:
        """Jitter makes messages early as well as `late`, but a loss puts all that follow behind."""
        since, self._noted = max(0, received - self._noted) / rows, received
        self._early = max(-late, self._early * _JITTER_MEMORY**since)
        lost = max(0, round(late))
        if self._early < _PUNCTUAL:
            self._lag = 0.0
            return lost if abs(late - lost) < 0.15 + self._early else 0
        self._lag = self._lag * _LAG_MEMORY**since + late
        lost = max(0, min(lost, round(self._lag - self._early)))
        self._lag -= lost
        return lost

    def first_rate(self, messages: list[Samples], assumed: float, stated: bool) -> float:
        """The rate that a stream's first messages show. A stated rate is trusted further."""
        meter = Spans(self._span)
        steps = [((b.t or 0.0) - (a.t or 0.0), len(a.values)) for a, b in pairwise(messages)]
        steps = [step for step in steps if self._is_step(*step, assumed)]
        for step in steps:
            meter.add(*step)
        rate = assumed
        if not stated or len(messages) > _MIN_STEPS:
            rate = meter.measure(assumed, 0.15 if stated else RATE_TOLERANCE)
        self._early = max([0.0, *(1 - seconds * rate / rows for seconds, rows in steps)])
        return rate

    def enough_to_measure(self, messages: list[Samples], assumed: float) -> bool:
        first, last = messages[0].t or 0.0, messages[-1].t or 0.0
        if len(messages) == 2:
            return abs((last - first) * assumed / len(messages[0].values) - 1) < ON_TIME
        span = max(self._span, _COARSE_SPAN) if whole_seconds(first, last) else self._span
        too_many = len(messages) >= _MAX_STEPS or (len(messages) > 64 and last == first != 0)
        return too_many or (len(messages) > _MIN_STEPS and not 0 <= last - first < span)

    def watch(self, t: float, rate: float, received: int) -> float:
        """Note a message that is not on time. Returns the rate that the clock keeps showing."""
        if not self._is_step(t - self.last_t, self.last_rows, rate):
            return rate
        if self._meter is None:
            self._meter, self._since = Spans(self._span), received
        meter = self._meter
        if not meter.add(t - self.last_t, self.last_rows):
            return rate
        # Holes among messages that are on time say nothing about the rate.
        mostly_off = meter.rows >= 0.75 * (received - self._since)
        measured = meter.measure(rate, RATE_TOLERANCE) if mostly_off else rate
        self._since = received
        return measured if meter.confirm(measured) else rate

    @staticmethod
    def _is_step(seconds: float, rows: int, rate: float) -> bool:
        longest = MAX_RATE_ERROR * rows / rate
        return rows > 0 and (0 <= seconds <= longest or (seconds == 1 and rows < rate))


class ArrivalPace:
    """How fast a stream with neither clock nor rate arrives. It may only be a backlog."""

    __slots__ = ("_arrived", "_meter", "_received")

    def __init__(self, arrived: float, received: int) -> None:
        self._meter = Spans(_COARSE_SPAN)
        self._arrived, self._received = arrived, received

    def watch(self, arrived: float, received: int, rate: float) -> float:
        """Returns the rate at which rows have steadily arrived for half a minute, or `rate`."""
        if arrived - self._arrived < 1:
            return rate
        full = self._meter.add(arrived - self._arrived, received - self._received)
        self._arrived, self._received = arrived, received
        if not full:
            return rate
        measured = self._meter.measure(rate, RATE_TOLERANCE)
        return measured if self._meter.confirm(measured) else rate
