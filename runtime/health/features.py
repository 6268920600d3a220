"""Physical features that keep the level: band powers, the envelope's spectrum and trend values."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import VIBRATION_RATE, Floats, Signal
from edgeda.core.units import quantity, unit_factor
from edgeda.runtime.health.reading import Trend

# Band edges grow with the square of their number, so they are narrow where shaft orders lie.
_BANDS, _NARROWEST = 24, 3
# Only a window's ends are tapered: a full taper would waste half of a short burst.
_TAPERED = 0.075
# Further under a channel's total than this lie only rounding and leakage.
_DYNAMIC_RANGE = 1e-7
_SILENCE = 1e-24
_VELOCITY_HZ = (10.0, 1000.0)
_COARSEST_VELOCITY_BIN = 25.0
# Impacts ring well above the shaft orders. Their rates lie under 1 kHz, and slip by a few percent.
_ENVELOPE_FROM, _DEFECT_HZ, _CELL = 0.25, 1000.0, 1.04
_CHUNK_VALUES = 1 << 18


class Sums(NamedTuple):
    """Powers added up over `windows` windows. `moments` is (fourth, envelope, velocity)."""

    windows: int
    power: Floats
    envelope: Floats
    moments: NDArray[np.float64]
    peak: Floats

    def joined(self, other: "Sums") -> "Sums":
        return Sums(
            self.windows + other.windows,
            self.power + other.power,
            self.envelope + other.envelope,
            self.moments + other.moments,
            np.maximum(self.peak, other.peak),
        )


class Analyser:
    """Measures windows of one signal.

    A summary is a record of `dtype`. Its `levels` are (channels, bands + 1) in dB, with the
    channel's overall level last, and `envelope` has the levels of the envelope's spectrum.
    """

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        size, bins = signal.window, signal.window // 2 + 1
        self._hz = signal.rate / size
        ramp = np.minimum(np.arange(size) + 0.5, np.arange(size, 0, -1) - 0.5) / (_TAPERED * size)
        taper = np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2
        # Scaled so that the bins' powers add up to the window's variance.
        self._taper = (taper * np.sqrt(2 / size / (taper @ taper))).astype(np.float32)
        wanted = np.rint(bins * (np.arange(1, _BANDS) / _BANDS) ** 2)
        self._edges = _spaced(1, wanted[wanted <= bins - _NARROWEST], _NARROWEST)
        self.edges_hz = np.append((self._edges - 0.5) * self._hz, signal.rate / 2)

        self._rings = round(_ENVELOPE_FROM * (bins - 1))
        self.hears_bearings = signal.rate >= VIBRATION_RATE and size >= 64
        self._cells_end = min(int(_DEFECT_HZ / self._hz), (bins - 1 - self._rings) // 2)
        steps = np.rint(2 * _CELL ** np.arange(300))
        self._cells = _spaced(2, steps[steps < self._cells_end], 1)
        if not self.hears_bearings or self._cells_end <= 2:
            self._cells = self._cells[:0]
        self.cells_hz = (np.append(self._cells, self._cells_end) - 0.5) * self._hz
        self._velocity = self._velocity_weights()
        self.dtype = np.dtype(
            [
                ("t", "<f8"),
                ("rpm", "<f4"),
                ("windows", "<u2"),
                ("burst", "?"),
                ("levels", "<f2", (len(signal.channels), len(self._edges) + 1)),
                ("envelope", "<f2", (len(self._cells),)),
            ]
        )

    def levels(self, x: Floats) -> Floats:
        """Each window's own levels, (windows, channels, bands + 1)."""
        step = max(_CHUNK_VALUES // (x.shape[1] * x.shape[2]), 1)
        parts = []
        for at in range(0, max(len(x), 1), step):
            _, spectrum, variance = self._transform(x[at : at + step])
            parts.append(_decibels(self._banded(_power(spectrum), variance)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def summaries(self, x: Floats) -> NDArray[np.void]:
        """A summary of each window by itself, without its envelope."""
        rows = np.zeros(len(x), self.dtype)
        rows["t"], rows["rpm"], rows["windows"] = np.arange(len(x)), np.nan, 1
        rows["levels"], rows["envelope"] = self.levels(x), np.nan
        return rows

    def measure(self, x: Floats) -> Sums:
        motion, spectrum, variance = self._transform(x)
        power = self._banded(_power(spectrum).sum(axis=0), variance.sum(axis=0))
        squares = np.square(motion, out=motion)
        peak = np.sqrt(squares.max(axis=(0, 2)))
        # Relative to the peak, so that neither counts nor volts leave the range of a float32.
        squares /= np.maximum(peak**2, _SILENCE)[:, None]
        moments = np.zeros((3, len(peak)))
        moments[0] = np.einsum("ncs,ncs->c", squares, squares) * peak.astype(float) ** 4
        moments[0] /= x.shape[2]

        swings = np.abs(np.fft.ifft(spectrum[..., self._rings : -1], norm="forward"))
        lines = _power(np.fft.rfft(swings, norm="forward")).sum(axis=0)
        moments[1] = 4 * lines[:, 1:].sum(axis=1)
        cells = lines[:, : self._cells_end].sum(axis=0)
        envelope = np.maximum.reduceat(cells, self._cells) if len(self._cells) else cells[:0]
        if self._velocity is not None:
            # Dividing by frequency magnifies leakage, so these bins get a Hann taper as well.
            low = spectrum[..., : self._velocity.shape[1] + 2]
            hann = low[..., 1:-1] - 0.5 * (low[..., :-2] + low[..., 2:])
            moments[2] = (_power(hann).sum(axis=0) * self._velocity).sum(axis=1)
        return Sums(len(x), power, envelope, moments, peak)

    def summary(self, sums: Sums, t: float, rpm: float | None, burst: bool) -> NDArray[np.void]:
        """One record, in an array of its own."""
        levels = _decibels(sums.power / sums.windows)
        envelope = 10 * np.log10(sums.envelope / sums.windows + _SILENCE)
        speed = np.nan if rpm is None else rpm
        return np.array([(t, speed, min(sums.windows, 9999), burst, levels, envelope)], self.dtype)

    def trend(self, sums: Sums) -> dict[str, Trend]:
        variances = (sums.power[:, -1] / sums.windows).tolist()
        moments = (sums.moments / sums.windows).tolist()
        trends = {}
        for name, variance, peak, fourth, envelope, velocity in zip(
            self.signal.channels, variances, sums.peak.tolist(), *moments, strict=True
        ):
            variance = max(variance, _SILENCE)
            figures = variance**0.5, peak, peak / variance**0.5, fourth / variance**2, envelope**0.5
            trends[name] = Trend(
                *map(_rounded, figures), _rounded(velocity**0.5) if velocity > 0 else None
            )
        return trends

    def parse(self, stored: Iterable[bytes]) -> NDArray[np.void]:
        """Stored summaries as records. Those of another signal are left out."""
        size = self.dtype.itemsize
        return np.frombuffer(b"".join(it for it in stored if len(it) == size), self.dtype)

    def _transform(self, x: Floats) -> tuple[Floats, NDArray[np.complex64], Floats]:
        motion = x - (np.einsum("ncs->nc", x) * (1 / x.shape[2]))[:, :, None]
        variance = np.einsum("ncs,ncs->nc", motion, motion) * (1 / x.shape[2])
        return motion, np.fft.rfft(motion * self._taper), variance

    def _banded(self, power: Floats, variance: Floats) -> Floats:
        bands = np.add.reduceat(power, self._edges, axis=-1)
        return np.concatenate([bands, variance[..., None]], axis=-1)

    def _velocity_weights(self) -> Floats | None:
        """What turns the powers of bins 1 and up into (mm/s)², for each channel."""
        low, high = _VELOCITY_HZ
        hz = np.arange(1, int(high / self._hz) + 1) * self._hz
        if len(hz) + 1 > self.signal.window // 2 or self._hz > _COARSEST_VELOCITY_BIN:
            return None
        weights = np.zeros((len(self.signal.channels), len(hz)), np.float32)
        for row, unit in enumerate(self.signal.units or ()):
            if quantity(unit) == "acceleration":
                weights[row] = ((unit_factor(unit, "mm/s^2") or 0) / (2 * np.pi * hz)) ** 2
            elif quantity(unit) == "velocity":
                weights[row] = (unit_factor(unit, "mm/s") or 0) ** 2
        hann = 1 - np.cos(2 * np.pi * np.arange(self.signal.window) / self.signal.window)
        gain = np.square(self._taper * hann).sum() / np.square(self._taper).sum()
        return (weights * (hz >= low) / gain).astype(np.float32) if weights.any() else None


@lru_cache(maxsize=64)
def analyser_of(signal: Signal) -> Analyser:
    return Analyser(signal)


def _spaced(first: int, wanted: Iterable[float], step: int) -> NDArray[np.int64]:
    edges = [first]
    for edge in wanted:
        if edge - edges[-1] >= step:
            edges.append(int(edge))
    return np.array(edges)


def _power(spectrum: NDArray[np.complex64]) -> Floats:
    power: Floats = np.square(spectrum.real) + np.square(spectrum.imag)
    return power


def _decibels(power: Floats) -> Floats:
    floor = np.maximum(_DYNAMIC_RANGE * power[..., -1:], _SILENCE)
    levels: Floats = 10 * np.log10(np.fmin(np.maximum(power, floor), 1e38))
    return levels


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
