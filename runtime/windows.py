"""Sets of windows. Unlabeled data has no label field, so no method can read target labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices, Signal, Times


@dataclass(frozen=True)
class Windows:
    """`x` is (windows, channels, samples), in the order and units of `signal`.

    `t` is each window's start in seconds, and `recording` numbers the recording that it was cut
    from. `domain` names the person, animal or machine that it came from. Each is None where the
    data does not say.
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
    """Windows with `y`, an index into `classes` for each."""

    windows: Windows
    y: Indices
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> Self:
        return type(self)(self.windows.take(rows), self.y[rows], self.classes)
