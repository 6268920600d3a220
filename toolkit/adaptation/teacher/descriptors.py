"""Physical descriptors of windows, in named views that each see one side of the signal."""

from functools import cache

import numpy as np
from scipy import fft

from edgeda.core.kinds import MIN_WAVEFORM, Kind, sensor_axes
from edgeda.core.signal import Floats, Signal

Views = dict[str, Floats]

# Movement under this share of a sensor's usual reading is noise.
_STILL = 0.02
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_WIDEST_VIEW = 192
_CHUNK_VALUES = 1 << 18
_ENVELOPE_BANDS = 7
_ENVELOPE_BINS = 48
_LOW_BINS = 24


def sensor_scale(source: Floats, signal: Signal, kind: Kind) -> Floats:
    """The usual size of each channel, (channels, 1). The axes of a worn sensor share theirs."""
    size = source.var(axis=(0, 2), dtype=np.float64)
    for axes in sensor_axes(signal)[0] if kind == "motion" else ():
        size[axes] = np.square(source[:, axes], dtype=np.float64).sum(axis=1).mean()
    scale: Floats = np.where(size > 0, np.sqrt(size), 1).astype(np.float32)[:, None]
    return scale


class Describer:
    """Describes any windows on the source's `scale`. Turns do not change the views named free."""

    def __init__(self, scale: Floats, signal: Signal, kind: Kind) -> None:
        self.scale, self.kind = scale, kind
        self.sensors, self.gyros = sensor_axes(signal) if kind == "motion" else ([], [])

    def __call__(self, x: Floats) -> Views:
        step = max(1, _CHUNK_VALUES // x[0].size)
        parts = [self._views(x[at : at + step] / self.scale) for at in range(0, len(x), step)]
        return {name: _narrow([part[name] for part in parts]) for name in parts[0]}

    def directions(self, x: Floats) -> Floats:
        """What turns with the sensor, (windows, 3, 1 + axes, axes): three vectors, each over a
        matrix. The axes are those of the sensor that feels gravity, then of the first gyro.
        """
        gyros = [axes for axes, gyro in zip(self.sensors, self.gyros, strict=True) if gyro]
        reading = (x / self.scale)[:, np.array([self.sensors[0], *gyros[:1]])]
        gravity = reading.mean(axis=3)
        motion = _unit_vectors(reading - gravity[..., None], 1.5 * _STILL)
        slope = _unit_vectors(np.gradient(motion, axis=3), 0.1)
        gravity[:, 1:] = 0
        lean = np.stack([(it * (it * it).sum(2, keepdims=True)).mean(3) for it in (motion, slope)])
        lean *= 0.7 / np.sqrt(1 + (lean * lean).sum(axis=3, keepdims=True))
        vectors = np.stack([gravity, *lean], axis=1).reshape(len(x), 3, 1, -1)
        motion, slope = (it.reshape(len(x), -1, x.shape[2]) for it in (motion, slope))
        pairs = ((motion, motion), (motion, slope), (slope, slope))
        matrices = np.stack([a @ b.transpose(0, 2, 1) / x.shape[2] for a, b in pairs], axis=1)
        return np.concatenate([vectors, matrices], axis=2, dtype=np.float32)

    def _views(self, x: Floats) -> Views:
        if self.kind == "vibration":
            return _vibration(x)
        if x.shape[2] < MIN_WAVEFORM:
            return {"values": x}
        level, shape, spectrum = _waveform(x, _STILL)
        views = {"level": level, "shape": shape, "spectrum": spectrum}
        if x.shape[1] > 1:
            views["coupling"] = _coupling(x)
        turning = np.array(self.sensors[1:], int)[self.gyros[1:]]
        views["posture"] = np.delete(x.mean(axis=2), turning.ravel(), axis=1)
        if not self.sensors:
            return views
        series, spread = self._without_mounting(x)
        level, shape, spectrum = _waveform(series, _STILL)
        return views | {
            "free level": np.concatenate([level[:, :, 0], *spread], axis=1),
            "free shape": shape,
            "free spectrum": spectrum,
        }

    def _without_mounting(self, x: Floats) -> tuple[Floats, list[Floats]]:
        """Series that no turn of the sensor changes, and the spread along its principal axes."""
        gravity = x[:, self.sensors[0]].mean(axis=2, keepdims=True)
        down = gravity / (_length(gravity)[:, None] + 1e-6)
        series, spread = [], []
        for axes, gyro in zip(self.sensors, self.gyros, strict=True):
            reading = x[:, axes]
            motion = reading if gyro else reading - reading.mean(axis=2, keepdims=True)
            along = (motion * down).sum(axis=1)
            power, directions = np.linalg.eigh(motion @ motion.transpose(0, 2, 1) / x.shape[2])
            main = (motion * directions[:, :, 2:]).sum(axis=1)
            main *= np.sign((main * main * main).sum(axis=1, keepdims=True))
            series += [along, _length(motion - along[:, None] * down), main, _length(reading)]
            spread.append(np.log(np.maximum(power, 0) + 1e-4))
        return np.stack(series, axis=1), spread


def _narrow(parts: list[Floats]) -> Floats:
    """One matrix. Many channels would make it too wide to invert, so columns are then skipped."""
    values = np.concatenate([part.reshape(len(part), -1) for part in parts], dtype=np.float32)
    width = values.shape[1]
    return values[:, np.linspace(0, width - 1, min(width, _WIDEST_VIEW)).astype(int)]


def _length(vectors: Floats) -> Floats:
    length: Floats = np.sqrt((vectors * vectors).sum(axis=1))
    return length


def _unit(series: Floats, floor: float) -> tuple[Floats, Floats]:
    """Each series without its mean and at unit size, and that size."""
    centred = series - series.mean(axis=2, keepdims=True)
    size = np.sqrt((centred * centred).mean(axis=2, keepdims=True) + floor**2)
    return centred / size, size


def _unit_vectors(series: Floats, floor: float) -> Floats:
    """Each sensor of (windows, sensors, 3, samples) at unit size, in the direction that it had."""
    power = (series * series).sum(axis=2, keepdims=True).mean(axis=3, keepdims=True)
    unit: Floats = series / np.sqrt(power + floor**2)
    return unit


def _power(series: Floats) -> Floats:
    spectrum = fft.rfft(series * np.hanning(series.shape[2]).astype(np.float32))
    power: Floats = (spectrum.real**2 + spectrum.imag**2) / series.shape[2]
    return power


@cache
def _bands(bins: int, count: int, logarithmic: bool = False) -> Floats:
    """Overlapping triangular filters, (bins, about count)."""
    spaced = np.geomspace(1.5, bins, count + 2) if logarithmic else np.linspace(0, bins, count + 2)
    edges, at = np.unique(spaced.round()), np.arange(bins)[:, None]
    rising = (at - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - at) / (edges[2:] - edges[1:-1])
    filters: Floats = np.maximum(0, np.minimum(rising, falling)).astype(np.float32)
    return filters


def _waveform(series: Floats, floor: float) -> tuple[Floats, Floats, Floats]:
    """Each series' log size, the shape of its values and slopes, and its relative spectrum."""
    unit, size = _unit(series, floor)
    slope, roughness = _unit(np.diff(unit), 0.03)
    quantiles = np.sort(unit)[:, :, (_QUANTILES * unit.shape[2]).astype(int)]
    unit2, slope2 = unit * unit, slope * slope
    powers = (unit2 * unit, unit2 * unit2, slope2 * slope, slope2 * slope2, slope > 0)
    moments = np.stack([power.mean(axis=2, dtype=np.float32) for power in powers], axis=2)
    shape = np.concatenate([quantiles, np.arcsinh(moments), np.log(roughness)], axis=2)
    power = _power(unit)
    return np.log(size), shape, np.log(power @ _bands(power.shape[2], 14, True) + 0.02)


def _coupling(x: Floats) -> Floats:
    """How each pair of channels moves together, in phase and a quarter of a cycle apart."""
    unit, _ = _unit(x, _STILL)
    slope, _ = _unit(np.gradient(unit, axis=2), 0.1)
    first, second = np.triu_indices(x.shape[1], 1)
    pairs = [(unit @ other.transpose(0, 2, 1))[:, first, second] for other in (unit, slope)]
    return np.concatenate(pairs, axis=1) / np.float32(x.shape[2])


def _vibration(x: Floats) -> Views:
    """Spectra show resonances. Envelopes show impacts, whichever path they took to the sensor."""
    x = x - x.mean(axis=2, keepdims=True)
    power = _power(x) + 1e-9
    fine, coarse = (np.log(power @ _bands(power.shape[2], count)) for count in (128, 24))
    spectrum = fft.rfft(x)[:, :, 1:]
    eighth = spectrum.shape[2] // (_ENVELOPE_BANDS + 1)
    bands = [spectrum[:, :, at * eighth : (at + 2) * eighth] for at in range(_ENVELOPE_BANDS)]
    envelopes = np.abs(fft.ifft(np.concatenate(bands, axis=1), 4 * eighth)) + 1e-12
    envelopes /= envelopes.mean(axis=2, keepdims=True)
    depth, shape, _ = _waveform(envelopes, 1e-3)
    beats = _power(envelopes - 1) + 1e-12
    beats = (beats / beats.mean(axis=2, keepdims=True)).mean(axis=1)
    return {
        "fine spectrum": fine - fine.mean(axis=2, keepdims=True),
        "spectrum": coarse,
        "shaft orders": np.log(power[:, :, 1 : _LOW_BINS + 1] + power[:, :, 2 : _LOW_BINS + 2]),
        "impacts": np.concatenate([depth, shape[:, :, [1, 3, 5, 7, 8]]], axis=2),
        "envelope spectrum": np.log(beats[:, 1 : _ENVELOPE_BINS + 1]),
    }
