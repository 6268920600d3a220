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
# A slow sensor hears little but lines, so it gets more bands.
_BANDS, _SLOW_BANDS, _NARROWEST = 24, 64, 3
# Load moves a machine's lines by about this share of their frequency.
_SLIP = 0.02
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

# The columns of a channel's levels.
BANDS, KURTOSIS, RMS = slice(0, -2), -2, -1


class Sums(NamedTuple):
    """Powers added up over `windows` windows. `moments` has a column for each channel, and
    the rows variance, fourth moment, envelope and velocity.
    """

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

    A summary is a record of `dtype`. Its `levels` are (channels, bands + 2) in dB: the bands,
    the kurtosis and the RMS. `nearby` is what each band would read if the lines just outside it
    moved in. `envelope` has the levels of the envelope's spectrum. For a slow sensor,
    `tilts` say where in each band its power lies, from -5 to 5: a line's exact place.
    """

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        size, bins = signal.window, signal.window // 2 + 1
        self._hz = signal.rate / size
        ramp = np.minimum(np.arange(size) + 0.5, np.arange(size, 0, -1) - 0.5) / (_TAPERED * size)
        taper = np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2
        # Scaled so that the bins' powers add up to the window's variance.
        self._taper = (taper * np.sqrt(2 * size / (taper @ taper))).astype(np.float32)
        self.hears_bearings = signal.rate >= VIBRATION_RATE
        count = _BANDS if self.hears_bearings else _SLOW_BANDS
        wanted = np.rint(bins * (np.arange(count) / count) ** 2).astype(int)
        edges = np.maximum(wanted, 1 + _NARROWEST * np.arange(count))
        self._edges = edges[edges <= max(bins - _NARROWEST, 1)]
        widths = np.diff(self._edges, append=bins)
        low = np.floor(self._edges * (1 - _SLIP)).clip(min=1)
        bin_numbers, high = np.arange(bins)[:, None], np.ceil((self._edges + widths) * (1 + _SLIP))
        within = (low <= bin_numbers) & (bin_numbers < high)
        self._widened = (within * widths / within.sum(axis=0)).astype(np.float32)
        places = [10 * ((np.arange(width) + 0.5) / width - 0.5) for width in widths]
        self._places = np.concatenate([[0], *places]).astype(np.float32)
        self.edges_hz = np.append((self._edges - 0.5) * self._hz, signal.rate / 2)

        self._rings = round(_ENVELOPE_FROM * (bins - 1))
        self._cells_end = min(int(_DEFECT_HZ / self._hz), (bins - 1 - self._rings) // 2)
        cells = np.unique(np.rint(2 * _CELL ** np.arange(300)).astype(int))
        self._cells = cells[(cells < self._cells_end) & self.hears_bearings]
        self.cells_hz = (np.append(self._cells, self._cells_end) - 0.5) * self._hz
        self._velocity = self._velocity_weights()
        self.dtype = np.dtype(
            [
                ("t", "<f8"),
                ("rpm", "<f4"),
                ("windows", "<u2"),
                ("burst", "?"),
                ("levels", "<f2", (len(signal.channels), len(self._edges) + 2)),
                ("nearby", "<f2", (len(signal.channels), len(widths))),
                ("tilts", "<f2", (len(signal.channels), len(widths) * (not self.hears_bearings))),
                ("envelope", "<f2", (len(self._cells),)),
            ]
        )

    def summaries(self, x: Floats) -> NDArray[np.void]:
        """A summary of each window by itself, without its envelope."""
        rows = np.zeros(len(x), self.dtype)
        rows["t"], rows["rpm"], rows["windows"] = np.arange(len(x)), np.nan, 1
        rows["envelope"] = np.nan
        step = max(_CHUNK_VALUES // (x.shape[1] * x.shape[2]), 1)
        for at in range(0, len(x), step):
            spectrum, _, variance, fourth = self._transform(x[at : at + step])
            part = rows[at : at + step]
            part["levels"], part["nearby"], part["tilts"] = self._banded(
                _power(spectrum), variance, fourth
            )
        return rows

    def measure(self, x: Floats) -> Sums:
        spectrum, squares, variance, fourth = self._transform(x)
        peak = np.sqrt(squares.max(axis=(0, 2)))
        moments = np.zeros((4, len(peak)))
        moments[0], moments[1] = variance.sum(axis=0), fourth.sum(axis=0)
        swings = np.abs(np.fft.ifft(spectrum[..., self._rings : -1], norm="forward"))
        lines = _power(np.fft.rfft(swings, norm="forward")).sum(axis=0)
        moments[2] = 4 * lines[:, 1:].sum(axis=1)
        cells = lines[:, : self._cells_end].sum(axis=0)
        envelope = np.maximum.reduceat(cells, self._cells) if len(self._cells) else cells[:0]
        if self._velocity is not None:
            # Dividing by frequency magnifies leakage, so these bins get a Hann taper as well.
            low = spectrum[..., : self._velocity.shape[1] + 2]
            hann = low[..., 1:-1] - 0.5 * (low[..., :-2] + low[..., 2:])
            moments[3] = (_power(hann).sum(axis=0) * self._velocity).sum(axis=1)
        return Sums(len(x), _power(spectrum).sum(axis=0), envelope, moments, peak)

    def summary(self, sums: Sums, t: float, rpm: float | None, burst: bool) -> NDArray[np.void]:
        """One record, in an array of its own."""
        variance, fourth = sums.moments[:2] / sums.windows
        banded = self._banded(sums.power / np.float32(sums.windows), variance, fourth)
        envelope = 10 * np.log10(sums.envelope / sums.windows + _SILENCE)
        speed = np.nan if rpm is None else rpm
        return np.array([(t, speed, min(sums.windows, 9999), burst, *banded, envelope)], self.dtype)

    def trend(self, sums: Sums) -> dict[str, Trend]:
        moments = (sums.moments / sums.windows).tolist()
        trends = {}
        for name, peak, variance, fourth, envelope, velocity in zip(
            self.signal.channels, sums.peak.tolist(), *moments, strict=True
        ):
            variance = max(variance, _SILENCE)
            trends[name] = Trend(
                rms=_rounded(variance**0.5),
                peak=_rounded(peak),
                crest=_rounded(peak / variance**0.5),
                kurtosis=_rounded(fourth / variance**2),
                envelope=_rounded(envelope**0.5),
                velocity=_rounded(velocity**0.5) if velocity > 0 else None,
            )
        return trends

    def parse(self, stored: Iterable[bytes]) -> NDArray[np.void]:
        """Stored summaries as records. Those of another signal are left out."""
        size = self.dtype.itemsize
        return np.frombuffer(b"".join(it for it in stored if len(it) == size), self.dtype)

    def _transform(self, x: Floats) -> tuple[NDArray[np.complexfloating], Floats, Floats, Floats]:
        """The spectrum, the squared samples, and the second and fourth moments."""
        scale = 1 / x.shape[2]
        motion = x - (np.einsum("ncs->nc", x) * scale)[:, :, None]
        # Unscaled, numpy would do this transform in double precision.
        spectrum = np.fft.rfft(motion * self._taper, norm="forward")
        squares = np.square(motion, out=motion)
        variance = np.einsum("ncs->nc", squares) * scale
        return spectrum, squares, variance, np.einsum("ncs,ncs->nc", squares, squares) * scale

    def _banded(self, power: Floats, variance: Floats, fourth: Floats) -> tuple[Floats, ...]:
        """Levels, nearby levels and tilts, from the power in each bin."""
        bands = np.add.reduceat(power, self._edges, axis=-1)
        variance = np.maximum(variance[..., None], _SILENCE, dtype=np.float64)
        bands = np.maximum(bands, _DYNAMIC_RANGE * variance)
        kurtosis = np.maximum(fourth[..., None] / variance**2, 1)
        powers = np.concatenate([bands, kurtosis, variance], axis=-1)
        levels = 10 * np.log10(np.fmin(powers, 1e38))
        nearby = 10 * np.log10(np.fmin(np.maximum(power @ self._widened, bands), 1e38))
        if self.hears_bearings:
            return levels, nearby, bands[..., :0]
        return levels, nearby, np.add.reduceat(power * self._places, self._edges, axis=-1) / bands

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


def _power(spectrum: NDArray[np.complexfloating]) -> Floats:
    power: Floats = np.square(spectrum.real) + np.square(spectrum.imag)
    return power


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
