"""Band-limited resampling that keeps its state between messages.

Each output is a Kaiser-windowed sinc over the inputs around it, so it depends on no message
boundary and lags by only 16 samples. docs/results/streams.md says why this is not soxr.
"""

from array import array
from functools import lru_cache

import numpy as np

from edgeda.core.signal import Floats, Times

MIN_RATIO, MAX_RATIO = 0.25, 256.0  # input rate over output rate

_LOBES = 16
_KAISER_BETA = 6.0
_PHASES = 512
_BLOCK_VALUES = 1 << 16  # gathered at once: stays in the cache
_ROWS_TO_MEASURE = 64


@lru_cache(maxsize=64)
def _kernel(stretch: float) -> Floats:
    """(phases, 1, taps) weights, cut off at the Nyquist frequency of the slower side."""
    half, phases = int(np.ceil(_LOBES * stretch)), int(np.ceil(_PHASES / stretch))
    lobes = (np.arange(1 - half, half + 1) - np.arange(phases)[:, None] / phases) / stretch
    taper = np.i0(_KAISER_BETA * np.sqrt(np.clip(1 - (lobes / _LOBES) ** 2, 0, None)))
    weights = np.round(np.sinc(lobes), 12) * taper
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(weights[:, None, :], np.float32)


class Resampler:
    """Evenly spaced rows in, rows `ratio` times as far apart out. Rows travel as float32 bytes."""

    __slots__ = ("_first", "_half", "_rows", "_weights", "_width", "count", "made", "ratio")

    def __init__(self, channels: int, ratio: float) -> None:
        self._width = 4 * channels
        self._rows = bytearray()
        self._first = 0  # the input index of the first row kept
        self.count = 0
        self.made = 0
        self._tune(ratio)

    def add(self, data: bytes | memoryview, rows: int) -> None:
        self._rows += data
        self.count += rows

    def ready(self, ending: bool) -> int:
        """How many outputs can exist by now. Unless the segment is ending, they wait for inputs."""
        if ending:
            return round(self.count / self.ratio)
        return int((self.count - self._half - 2) / self.ratio)

    def make(self, stop: int) -> bytes:
        """The outputs from the last one made up to `stop`."""
        phases, _, taps = self._weights.shape
        positions = self._positions(np.arange(self.made, stop, dtype=np.float64))
        start, phase = np.divmod(np.rint(positions * phases).astype(np.int64), phases)
        start += 1 - self._half - self._first
        # A segment's first and last rows stand in for what lies beyond it.
        width, last = self._width, int(start[-1])
        before, after = max(0, -int(start[0])), max(0, last + taps + self._first - self.count)
        rows = self._rows
        padded = b"".join((rows[:width] * before, rows, rows[-width:] * after))
        shape = (len(padded) // width - taps + 1, taps, width // 4)
        spans: Floats = np.ndarray(shape, np.float32, padded, 0, (width, width, 4))
        start += before
        block = max(1, _BLOCK_VALUES // (taps * shape[2]))
        pieces = [
            (self._weights.take(phase[i : i + block], 0) @ spans[start[i : i + block]]).tobytes()
            for i in range(0, len(start), block)
        ]
        self.made = stop
        self._forget(max(0, last))
        return b"".join(pieces)

    def _tune(self, ratio: float) -> None:
        self.ratio = ratio
        self._weights = _kernel(min(max(1.0, round(ratio * 20) / 20), MAX_RATIO))
        self._half: int = self._weights.shape[2] // 2

    def _positions(self, outputs: Times) -> Times:
        return outputs * self.ratio

    def _forget(self, rows: int) -> None:
        del self._rows[: rows * self._width]
        self._first += rows


class TimedResampler(Resampler):
    """Rows that each have a time in, evenly spaced rows out."""

    __slots__ = ("_stamps", "_tuned")

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1.0)
        self._stamps = array("d")
        self._tuned = False

    def stamp(self, ticks: Times) -> None:
        """Give the next rows their times, in output samples since the segment began."""
        self._stamps.frombytes(ticks.tobytes())

    def stamp_one(self, tick: float) -> None:
        self._stamps.append(tick)

    def ready(self, ending: bool) -> int:
        stamps = self._stamps
        if not self._tuned:
            # A fixed count of rows sets the filter, so that it too ignores message boundaries.
            rows = min(len(stamps), _ROWS_TO_MEASURE)
            if rows < (2 if ending else _ROWS_TO_MEASURE):
                return 0
            self._tune((rows - 1) / stamps[rows - 1])
            self._tuned = True
        if ending:
            return round(stamps[-1] + 1 / self.ratio)
        return int(stamps[-self._half - 2]) if len(stamps) >= self._half + 2 else 0

    def _positions(self, outputs: Times) -> Times:
        rows = np.arange(self._first, self.count, dtype=np.float64)
        return np.asarray(np.interp(outputs, np.array(self._stamps), rows))

    def _forget(self, rows: int) -> None:
        del self._stamps[:rows]
        super()._forget(rows)
