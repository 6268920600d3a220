"""Sets of windows. Unlabeled data has no label field, so no method can read target labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices, Signal, Times


@dataclass(frozen=True)
class Windows:
    """Windows without labels.

    Attributes:
        x: The samples, as (windows, channels, samples), in the order and units of `signal`.
        signal: Their channels, rate, length and units.
        t: Each window's start in seconds, if known.
        recording: The number of the recording that each was cut from, if known.
        domain: The person, animal or machine that each came from, if known. "" is unknown.

    Example:
        ```python
        windows = edgeda.Windows(x, edgeda.Signal(("acc_x", "acc_y", "acc_z"), 50.0, 128))
        edgeda.predict("model", windows)
        ```
    """

    x: Floats
    signal: Signal
    t: Times | None = None
    recording: Indices | None = None
    domain: NDArray[np.str_] | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Indices) -> Self:
        return type(self)(
            self.x[rows],
            self.signal,
            None if self.t is None else self.t[rows],
            None if self.recording is None else self.recording[rows],
            None if self.domain is None else self.domain[rows],
        )


@dataclass(frozen=True)
class LabeledWindows:
    """Windows with a label each.

    Attributes:
        windows: The windows themselves.
        y: For each, an index into `classes`.
        classes: The names of the classes.

    Example:
        ```python
        source = edgeda.LabeledWindows(windows, y, ("sitting", "walking"))
        edgeda.train(source)
        ```
    """

    windows: Windows
    y: Indices
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> Self:
        return type(self)(self.windows.take(rows), self.y[rows], self.classes)
