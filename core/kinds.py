"""Which physics a signal obeys. That decides the front end, the augmentation and the teacher."""

from typing import Literal

import numpy as np

from edgeda.core.channels import triads
from edgeda.core.errors import UsageError
from edgeda.core.signal import VIBRATION_RATE, Floats, Signal

Kind = Literal["motion", "vibration", "other"]

# The shortest windows that have a useful waveform, and a useful spectrogram.
MIN_WAVEFORM = 32
MIN_SPECTRUM = 64
# The shortest window that is taken for vibration by its rate or its names alone.
_USUAL_SPECTRUM = 128

# Bodies move at under 10 Hz. Footfalls put up to half of their power above that, but come as
# blows (a high kurtosis) while the limb tilts, whereas a machine hums and stays where it is.
_BODY_HZ = 10.0
_SURELY_FAST, _PARTLY_FAST = 0.8, 1 / 3
_HUMS, _STAYS = 6.0, 0.2
_LOOKED_AT = 512


def signal_kind(signal: Signal, chosen: Kind | None = None) -> Kind:
    """`chosen` if the signal allows it; with none, what the rate and the channel names suggest."""
    moves = bool(triads(signal.channels)) and signal.window >= MIN_WAVEFORM
    if chosen == "motion" and not moves:
        raise UsageError(
            f"Motion needs x, y and z channels, and windows of at least {MIN_WAVEFORM} samples.",
            "Name the channels with --channels, or use --kind other.",
        )
    if chosen == "vibration" and signal.window < MIN_SPECTRUM:
        raise UsageError(
            f"Vibration needs windows of at least {MIN_SPECTRUM} samples.", "Use a longer --window."
        )
    if chosen:
        return chosen
    named = any("vib" in name for name in signal.channels)
    if signal.window >= _USUAL_SPECTRUM and (named or signal.rate >= VIBRATION_RATE):
        return "vibration"
    return "motion" if moves else "other"


def guess_kind(signal: Signal, x: Floats, chosen: Kind | None = None) -> tuple[Kind, str]:
    """The kind that windows `x` show, unless one is `chosen`; and a sentence that says why."""
    kind = signal_kind(signal, chosen)
    if chosen:
        return kind, f"The signal is treated as '{kind}', as asked."
    why = "from its rate and channel names"
    if kind != "vibration" and signal.window >= MIN_SPECTRUM and len(x):
        sensors, _ = sensor_axes(signal)
        x = x[:: -(-len(x) // _LOOKED_AT), sensors[0] if sensors else slice(None)]
        fast, steady = _shaking(x, signal.rate)
        if fast >= _SURELY_FAST or (fast >= _PARTLY_FAST and steady):
            kind = "vibration"
            why = f"as on a machine: {fast:.0%} of its power lies above {_BODY_HZ:g} Hz"
        elif kind == "motion":
            why = "as on a person or an animal, from its channels and how it moves"
    return kind, f"The signal is treated as '{kind}', {why} (--kind overrides)."


def _shaking(x: Floats, rate: float) -> tuple[float, bool]:
    """The share of the power that is too fast for a body, and whether it hums in one place."""
    means = x.mean(axis=2, keepdims=True, dtype=np.float64)
    motion = x - means
    energy = np.square(motion).mean(axis=2).sum(axis=1) + 1e-30
    power = np.square(np.abs(np.fft.rfft(motion * np.hanning(x.shape[2])))).sum(axis=1) + 1e-30
    shares = power[:, np.fft.rfftfreq(x.shape[2], 1 / rate) > _BODY_HZ].sum(axis=1) / power.sum(1)
    # Rest shows only the sensor's noise, and a few knocks must not outweigh everything else.
    weights = energy.clip(max=np.quantile(energy, 0.95))
    kurtosis = (motion**4).mean(axis=2).sum(axis=1) / (np.square(motion.var(axis=2)).sum(1) + 1e-60)
    hums = np.median(kurtosis[energy >= np.quantile(energy, 0.75)]) < _HUMS
    stays = means.var(axis=0).sum() < _STAYS**2 * energy.mean()
    return float(np.average(shares, weights=weights)), bool(hums and stays)


def sensor_axes(signal: Signal) -> tuple[list[list[int]], list[bool]]:
    """The x, y, z positions of each sensor, the one that feels gravity first; and if a gyro."""
    found = triads(signal.channels)
    names = sorted(found, key=lambda name: (name != "acc", "gyr" in name, "acc" not in name))
    return [found[name] for name in names], ["gyr" in name for name in names]
