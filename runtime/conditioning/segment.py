"""One unbroken run of samples, cut into windows as it grows."""

import numpy as np

from edgeda.core.signal import Floats, Signal, Times
from edgeda.runtime.conditioning.cut import Ledger
from edgeda.runtime.conditioning.resample import Resampler, TimedResampler

SAME_RATE = 0.002  # nearer than this, resampling would change nothing that a model can see

_FLOAT32 = np.dtype(np.float32)


class Segment:
    """Takes rows in the model's channels and units, at `rate` Hz or, if that is None, with times.

    Rows are kept as bytes: appending to a bytearray costs a tenth of any numpy call.
    """

    __slots__ = (
        "_buffer",
        "_channels",
        "_filled",
        "_full",
        "_hop",
        "_last",
        "_origin",
        "_period",
        "_resampler",
        "_window",
        "rate",
        "reported",
        "rows",
        "windows",
    )

    def __init__(self, signal: Signal, hop: int, rate: float | None) -> None:
        self._window, self._hop, self._channels = signal.window, hop, len(signal.channels)
        self._full = 4 * self._channels * signal.window
        self._buffer = bytearray()
        self._last: bytes | memoryview = b""
        self._filled: list[int] = []  # the places of the newest rows that stand in for lost ones
        self._origin = 0.0
        self._period = 1 / signal.rate
        self._resampler: Resampler | None = None
        if rate is None:
            self._resampler = TimedResampler(self._channels)
        elif abs(rate / signal.rate - 1) > SAME_RATE:
            self._resampler = Resampler(self._channels, rate / signal.rate)
        else:
            self._period = 1 / rate
        self.rate = rate
        self.rows = 0
        self.windows = 0
        self.reported = 0  # how many windows there were when an end was last reported

    @property
    def uncovered(self) -> int:
        """Input rows that no window has covered yet."""
        covered = self._covered()
        return self.rows - covered - sum(place >= covered for place in self._filled)

    def fill(self, rows: int, following: Floats) -> None:
        """Stand in for lost rows with a straight line to the row that follows them."""
        last = np.frombuffer(self._last, _FLOAT32)[-self._channels :]
        line = last + (following - last) * (np.arange(1, rows + 1) / (rows + 1))[:, None]
        covered = self._covered()
        self._filled = [place for place in self._filled if place >= covered]
        self._filled += range(self.rows, self.rows + rows)
        self.add(line.astype(_FLOAT32).tobytes(), rows)

    def add(self, data: bytes | memoryview, rows: int) -> bool:
        """Append rows, and say whether a window can now be cut."""
        self.rows += rows
        self._last = data
        if self._resampler is None:
            self._buffer += data
            return len(self._buffer) >= self._full
        self._resampler.add(data, rows)
        return self._resample(ending=False)

    def stamp(self, times: Times) -> None:
        """Give the times of the rows that are added next."""
        if isinstance(self._resampler, TimedResampler):
            if not self.rows:
                self._origin = float(times[0])
            self._resampler.stamp((times - self._origin) / self._period)

    def stamp_one(self, t: float) -> None:
        """The same for one row that is not the first, without the cost of numpy."""
        if isinstance(self._resampler, TimedResampler):
            self._resampler.stamp_one((t - self._origin) / self._period)

    def drain(self) -> bool:
        """Stop waiting for the rows that the filter wants; say whether that completes a window."""
        return self._resample(ending=True)

    def cut(self, ledger: Ledger, next_t: float) -> None:
        """Move every complete window to the ledger. `next_t` is when the next row is due."""
        width, hop, buffer = 4 * self._channels, self._hop, self._buffer
        count = (len(buffer) - self._full) // (hop * width) + 1
        shape = (count, self._channels, self._window)
        x: Floats = np.ndarray(shape, _FLOAT32, buffer, 0, (hop * width, 4, width)).copy()
        del buffer[: count * hop * width]
        # Counting back from the newest message follows a clock that drifts.
        origin = self._origin if self.rate is None else next_t - self.rows / self.rate
        step, first = hop * self._period, self.windows
        if count == 1:
            ledger.add(x, [round((origin + first * step) * 1e6) / 1e6])
        else:
            starts = origin + np.arange(first, first + count) * step
            ledger.add(x, (np.rint(starts * 1e6) / 1e6).tolist())
        self.windows += count

    def _covered(self) -> int:
        covered = self.windows and (self.windows - 1) * self._hop + self._window
        if covered and self._resampler:
            return round(self.rows * covered / max(covered, self._resampler.ready(True)))
        return covered

    def _resample(self, ending: bool) -> bool:
        if self._resampler is None:
            return False
        stop = self._resampler.ready(ending)
        if stop < self.windows * self._hop + self._window:
            return False
        if stop > self._resampler.made:
            self._buffer += self._resampler.make(stop)
        return True
