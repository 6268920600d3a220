"""The one signal that several recordings share: channels, units, rate and window."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from edgeda.core.channels import AXES, unnamed_channels
from edgeda.core.signal import VIBRATION_RATE, Floats, default_window
from edgeda.firmware_bridge.files import Recording
from edgeda.firmware_bridge.stated_units import Units
from edgeda.runtime.conditioning.plausibility import infer_units
from edgeda.runtime.conditioning.segment import SAME_RATE
from edgeda.runtime.data.stored import no_rate

_ROWS_FOR_UNITS = 128
_MOST_TOO_SHORT = 0.25  # of the recordings; if more would give no window, it is halved
_SHORTEST_WINDOW = {False: 32, True: 256}  # for motion, and for vibration


class Outline(NamedTuple):
    """What a recording's first piece shows. `units` includes those that gravity shows."""

    name: str
    channels: tuple[str, ...]
    stated: Units
    units: Units
    rate: float | None
    rows: int

    @classmethod
    def of(cls, piece: Recording) -> Self:
        values, length = piece.values, min(_ROWS_FOR_UNITS, len(piece.values)) or 1
        blocks = values[: len(values) // length * length].reshape(-1, length, values.shape[1])
        x = blocks[:: len(blocks) // 1000 + 1].transpose(0, 2, 1)
        units = shown_units(x[np.isfinite(x).all(axis=(1, 2))], piece.channels, piece.units)
        rows = round(len(values) / (1 if piece.last else max(piece.done, 1e-6)))
        return cls(piece.name, piece.channels, piece.units, units, piece.rate, rows)


def shown_units(x: Floats, channels: tuple[str, ...], declared: Units) -> Units:
    with np.errstate(over="ignore", invalid="ignore"):
        shown = infer_units(x, channels)
    return tuple(own or other for own, other in zip(declared, shown, strict=True))


def common_channels(outlines: Sequence[Outline]) -> tuple[tuple[str, ...], Units]:
    """The channels that all recordings share, each in the first unit that one of them gives."""
    known = [dict(zip(o.channels, o.units, strict=True)) for o in outlines]
    shared = tuple(name for name in known[0] if all(name in units for units in known))
    channels = shared or outlines[0].channels  # with none shared, cutting names the misfit
    return channels, tuple(next((u[c] for u in known if u.get(c)), None) for c in channels)


def named_by_gravity(channels: tuple[str, ...], outlines: Sequence[Outline]) -> tuple[str, ...]:
    """Three axes with no sensor's name are an accelerometer's, if gravity shows in them."""
    if channels not in (AXES, unnamed_channels(len(AXES))):
        return channels
    shown = any(o.units[0] != o.stated[0] for o in outlines)
    shown &= channels == AXES or all(o.channels == channels for o in outlines)
    return tuple(f"acc_{axis}" for axis in AXES) if shown else channels


def common_rate(outlines: Sequence[Outline]) -> float:
    """The rate of the median row."""
    if clockless := next((o for o in outlines if o.rate is None), None):
        raise no_rate(clockless.name)
    by_rate = sorted(outlines, key=lambda outline: outline.rate or 0)
    rows = np.cumsum([outline.rows for outline in by_rate])
    rate = by_rate[int(np.searchsorted(rows, rows[-1] / 2))].rate or 0.0
    return float(round(rate) if abs(round(rate) / rate - 1) < SAME_RATE / 2 else f"{rate:.5g}")


def fitting_window(outlines: Sequence[Outline], rate: float) -> int:
    """The default for the rate, or less where a study's recordings are shorter than that."""
    lengths = np.array([outline.rows * rate / (outline.rate or rate) for outline in outlines])
    window = default_window(rate)
    while (
        len(outlines) > 1
        and window > _SHORTEST_WINDOW[rate > VIBRATION_RATE]
        and np.mean(lengths < window - 0.5) > _MOST_TOO_SHORT
    ):
        window //= 2
    return window
