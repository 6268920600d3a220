"""Turns one device's windows into a steady state, and each burst into one verdict."""

from collections import Counter, deque

from edgeda.core.signal import Signal
from edgeda.runtime.gateway.records import SENSOR_FAULT

SPAN_SECONDS = 2.0
MIN_SPAN, MAX_SPAN = 5, 15
LONGEST_BURST = 60.0


class Debouncer:
    """`state` follows the majority of the latest windows, or of a whole burst once it ends.

    `push` and `end` say whether `state` is now to be announced.
    """

    __slots__ = (
        "_announced",
        "_hold",
        "_last",
        "_recent",
        "_span",
        "_start",
        "_tally",
        "_window",
        "state",
    )

    def __init__(self, signal: Signal, hop: int) -> None:
        self.state: str | None = None
        self._window = signal.window / signal.rate
        self._span = min(max(round(SPAN_SECONDS * signal.rate / hop), MIN_SPAN), MAX_SPAN)
        self._recent: deque[str] = deque(maxlen=self._span)
        # A segment's verdicts while its state is withheld, which lasts until `_hold` seconds in.
        self._tally: Counter[str] | None = None
        self._hold = 0.0
        self._start = self._last = float("-inf")
        self._announced = False

    def begin(self, t: float, numbered: bool) -> None:
        """The first window after an end starts at `t`. `numbered`: its sender counts bursts."""
        pause, duration = t - self._last - self._window, self._last - self._start + self._window
        if -self._window <= pause <= 0 and not (numbered and not self._announced):
            return  # Only the messages paused, not the signal.
        self._recent.clear()
        self._start, self._announced = t, False
        if numbered:
            self._hold = LONGEST_BURST
        elif self.state in (None, SENSOR_FAULT):
            self._hold = 0.0
        elif duration <= LONGEST_BURST and pause > max(duration / 2, 1.0):
            # It may only be a stream with a hole in it, whose alarm must not wait long.
            self._hold = 1.5 * duration
        else:
            self._hold = 0.0
        self._tally = Counter() if self._hold else None

    def push(self, verdict: str, t: float) -> bool:
        self._last = t
        recent = self._recent
        recent.append(verdict)
        if self._tally is not None:
            self._tally[verdict] += 1
            if t - self._start < self._hold:
                return False
            self._tally = None
        if verdict == self.state:
            return False
        votes = recent.count(verdict)
        # Faults may alternate so that none has a majority, yet the old state is plainly over.
        gone = len(recent) == self._span and votes > 1 and self.state not in recent
        if votes > self._span // 2 or gone:
            self.state, self._announced = verdict, True
            return True
        return False

    def end(self, final: bool) -> bool:
        """The segment is over, or if not `final` has gone silent and might go on."""
        tally, announce = self._tally, False
        if tally is None and self.state is None:
            tally = Counter(self._recent)
        if tally:
            ((verdict, _),) = tally.most_common(1)
            announce = verdict != self.state or not self._announced
            self.state, self._announced = verdict, True
        if final:
            self._tally, self._announced = None, False
        return announce

    def forget(self) -> None:
        self.state = None
        self._recent.clear()
