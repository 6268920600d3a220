"""Which physics a signal obeys. That decides the front end, the augmentation and the teacher."""

from typing import Literal

from edgeda.core.channels import triads
from edgeda.core.errors import UsageError
from edgeda.core.signal import VIBRATION_RATE, Signal

Kind = Literal["motion", "vibration", "other"]

# The shortest windows that have a useful waveform, and a useful spectrogram.
MIN_WAVEFORM = 32
MIN_SPECTRUM = 128


def signal_kind(signal: Signal, chosen: Kind | None = None) -> Kind:
    """`chosen` if the signal allows it; with none, what the rate and the channel names suggest."""
    moves = bool(triads(signal.channels)) and signal.window >= MIN_WAVEFORM
    vibrates = signal.window >= MIN_SPECTRUM
    if chosen == "motion" and not moves:
        raise UsageError(
            f"Motion needs x, y and z channels, and windows of at least {MIN_WAVEFORM} samples.",
            "Name the channels with --channels, or use --kind other.",
        )
    if chosen == "vibration" and not vibrates:
        raise UsageError(
            f"Vibration needs windows of at least {MIN_SPECTRUM} samples.", "Use a longer --window."
        )
    if chosen:
        return chosen
    named = any("vib" in name for name in signal.channels)
    if vibrates and (named or signal.rate >= VIBRATION_RATE):
        return "vibration"
    return "motion" if moves else "other"


def sensor_axes(signal: Signal) -> tuple[list[list[int]], list[bool]]:
    """The x, y, z positions of each sensor, the one that feels gravity first; and if a gyro."""
    found = triads(signal.channels)
    names = sorted(found, key=lambda name: (name != "acc", "gyr" in name, "acc" not in name))
    return [found[name] for name in names], ["gyr" in name for name in names]
