"""The description of what a sensor measures and how it is cut."""

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Times = NDArray[np.float64]
Indices = NDArray[np.int64]

VIBRATION_RATE = 1000.0


class Signal(msgspec.Struct, frozen=True):
    """What a sensor measures, and how many samples make a window.

    Attributes:
        channels: Names in lower case, as `<sensor>_<axis>` where there is an axis (`acc_x`).
        rate: Samples a second.
        window: Samples in a window.
        units: One for each channel, or None where it is not known.

    Example:
        ```python
        signal = edgeda.Signal(("acc_x", "acc_y", "acc_z"), 50.0, 128, ("g", "g", "g"))
        ```
    """

    channels: tuple[str, ...]
    rate: float
    window: int
    units: tuple[str | None, ...] | None = None


def default_window(rate: float) -> int:
    """A few seconds of slow motion; for vibration, enough samples for a spectrum."""
    return 2048 if rate > VIBRATION_RATE else 128 if rate > 36 else 64 if rate > 18 else 32
