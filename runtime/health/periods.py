"""Gathers windows into what is judged as one: a whole burst, or about a second of a stream."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats
from edgeda.runtime.health.features import Analyser, Sums

# In seconds, and at most in windows: more would hardly be steadier, and would come later.
STREAM_PERIOD, LONGEST_BURST = 1.0, 5.0
_PERIOD_WINDOWS, _BURST_WINDOWS = 10, 24
# A window that mostly repeats the one before adds cost and no knowledge.
_FRESH = 0.75
# Windows are measured together, which is quicker, but no more than these are held.
_HELD_VALUES = 1 << 15


class MeasuredPeriod(NamedTuple):
    summary: NDArray[np.void]
    sums: Sums


class Periods:
    def __init__(self, analyser: Analyser) -> None:
        signal = analyser.signal
        self._analyser = analyser
        self._span = signal.window / signal.rate
        self._batch = max(_HELD_VALUES // (signal.window * len(signal.channels)), 1)
        self._a_period = min(max(round(STREAM_PERIOD / self._span), 1), _PERIOD_WINDOWS)
        # A sensor too slow for bearings fills no more than a window or two in a second.
        longest = LONGEST_BURST if analyser.hears_bearings else STREAM_PERIOD
        self._a_burst = min(max(round(longest / self._span), 1), _BURST_WINDOWS)
        self._held: list[Floats] = []
        self._sums: Sums | None = None
        self._count = 0
        self._start = self._used = self._seen = -np.inf
        self._rpm: float | None = None
        self._streaming = False

    def push(self, x: Floats, t: Sequence[float], rpm: float | None) -> list[MeasuredPeriod]:
        done: list[MeasuredPeriod] = []
        span = self._span
        for row, start in enumerate(t):
            if not 0 < start - self._seen < 1.5 * span:
                done += self.end()
                self._used = -np.inf
            self._seen = start
            if start - self._used < _FRESH * span:
                continue
            if not self._count:
                self._start, self._rpm = start, rpm
            self._used = start
            self._count += 1
            self._held.append(x[row].copy())
            if self._count >= (self._a_period if self._streaming else self._a_burst):
                self._streaming = True
                done.append(self._close())
            elif len(self._held) >= self._batch:
                self._measure()
        return done

    def end(self) -> list[MeasuredPeriod]:
        """A stream's last scrap is dropped, since it is noisier than the periods before it."""
        whole = self._count > (self._a_period // 2 if self._streaming else 0)
        done = [self._close()] if whole else []
        self._held, self._sums, self._count, self._streaming = [], None, 0, False
        return done

    def _measure(self) -> Sums:
        if self._held or self._sums is None:
            sums = self._analyser.measure(np.array(self._held, np.float32))
            self._sums = sums if self._sums is None else self._sums.joined(sums)
            self._held = []
        return self._sums

    def _close(self) -> MeasuredPeriod:
        sums = self._measure()
        self._sums, self._count = None, 0
        summary = self._analyser.summary(sums, self._start, self._rpm, not self._streaming)
        return MeasuredPeriod(summary, sums)
