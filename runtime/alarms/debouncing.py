"""Turns one device's windows into a steady state, and each burst into one verdict."""

from collections import Counter, deque
from collections.abc import Collection

from edgeda.core.signal import Signal
from edgeda.runtime.alarms.results import SENSOR_FAULT

SPAN_SECONDS = 2.0
MIN_SPAN, MAX_SPAN = 5, 15
LONGEST_BURST = 60.0


class Debouncer:
    """`state` follows the majority of the latest windows, or of a whole burst once it ends.

    `pooled` classes vote together, so that several faults cannot lose to one normal class.
    `push` and `end` say whether `state` is now to be announced. It began at `since`.
    """

    def __init__(self, signal: Signal, hop: int, pooled: Collection[str] = ()) -> None:
        self.state: str | None = None
        self.since = 0.0
        self.pooled = pooled
        self.span = min(max(round(SPAN_SECONDS * signal.rate / hop), MIN_SPAN), MAX_SPAN)
        self._window, self._step = signal.window / signal.rate, hop / signal.rate
        self._recent: deque[str] = deque(maxlen=self.span)
        # A segment's verdicts while its state is withheld, which lasts until `_hold` seconds in.
        self._tally: Counter[str] | None = None
        self._hold = 0.0
        self._start = self._last = float("-inf")
        self._announced = False

    @property
    def withheld(self) -> bool:
        """Whether the state awaits the end of a burst."""
        return self._tally is not None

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
        # States may alternate so that none has a majority, yet the old one is plainly over.
        gone = len(recent) == self.span and votes > 1 and self.state not in recent
        if votes <= self.span // 2 and not gone:
            if verdict not in self.pooled or self.state in self.pooled:
                return False
            faults = [each for each in recent if each in self.pooled]
            if (votes := len(faults)) <= self.span // 2:
                return False
            verdict = self._winner(Counter(faults))
        self.state, self._announced = verdict, True
        self.since = max(t - (votes - 1) * self._step, self._start)
        return True

    def end(self, final: bool) -> bool:
        """The segment is over, or if not `final` has gone silent and might go on."""
        tally, announce = self._tally, False
        if tally is None and self.state is None:
            tally = Counter(self._recent)
        if tally:
            verdict = self._winner(tally)
            announce = verdict != self.state or not self._announced
            self.state, self._announced, self.since = verdict, True, self._start
        if final:
            self._tally, self._announced = None, False
        return announce

    def forget(self, state: str | None = None) -> None:
        self.state = state
        self._recent.clear()

    def _winner(self, tally: Counter[str]) -> str:
        ranked = tally.most_common()
        faults = [(name, votes) for name, votes in ranked if name in self.pooled]
        return faults[0][0] if sum(votes for _, votes in faults) >= ranked[0][1] else ranked[0][0]
