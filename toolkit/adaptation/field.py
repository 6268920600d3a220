"""What is known about the place that a model is adapted to."""

from dataclasses import dataclass

import numpy as np

from edgeda.core.signal import Indices
from edgeda.runtime.conditioning import SourceProfile, window_faults
from edgeda.runtime.gateway.store.reservoir import choose
from edgeda.runtime.windows import LabeledWindows, Windows

# The teacher's cost is cubic in this, and more windows would not label any better.
MOST_WINDOWS = 1200
_GATE_SHARE = 0.4


@dataclass(frozen=True)
class Field:
    """`labels` come from the owner, and use the model's classes. `normal` names the healthy class.

    `protect` must never be adapted into that class. `earlier` is what the current model was adapted
    on, which a new one must not forget. `recognised` is the share of `labels` that the current
    model does not call unknown.
    """

    target: Windows
    via: tuple[Windows, ...] = ()
    labels: LabeledWindows | None = None
    protect: Windows | None = None
    earlier: Windows | None = None
    normal: str | None = None
    recognised: float = 1.0


def sound_rows(windows: Windows, profile: SourceProfile) -> Indices:
    """The windows that are neither frozen nor clipped, thinned to a sample that keeps variety."""
    rows = np.flatnonzero(window_faults(windows.x, profile) == 0)
    if len(rows) <= MOST_WINDOWS:
        return rows
    x = windows.x if len(rows) == len(windows) else windows.x[rows]
    return rows[choose(x, np.zeros(len(x), np.int64), MOST_WINDOWS)]


def split_labels(labels: LabeledWindows) -> tuple[LabeledWindows, LabeledWindows]:
    """(for training, for the gate). The gate gets the last windows of each class."""
    checked = np.zeros(len(labels), bool)
    for label in np.unique(labels.y):
        rows = np.flatnonzero(labels.y == label)
        checked[rows[len(rows) - int(_GATE_SHARE * len(rows)) :]] = True
    return labels.take(np.flatnonzero(~checked)), labels.take(np.flatnonzero(checked))
