"""What the teacher knows of the source: statistics, from which no window can be read back."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation.teacher.descriptors import Describer, Views, sensor_scale
from edgeda.toolkit.adaptation.teacher.geometry import (
    column_scale,
    groups,
    means,
    one_hot,
    side_by_side,
)
from edgeda.toolkit.methods.holdout import sample

# Change this with the descriptors, so that statistics of the old ones are not read as the new.
_PREFIX = "teacher2_"
_MOST_WINDOWS = 2000
_MODES_A_CLASS, _WINDOWS_A_MODE = 12, 10


@dataclass(frozen=True)
class SourceStatistics:
    """A window's point is its descriptors, less `centre`, times `factor`. `scale` is the sensor's.

    `classes` have `counts` windows, whose points lie about their `means` with the covariance
    `scatter`. `breadths` compare each class's variance with the median class's. A worn sensor's
    classes also have modes, small groups of like windows: `mode_points` and `mode_directions` are
    their means, by which a turn is found.
    """

    scale: Floats
    centre: Floats
    factor: Floats
    classes: Indices
    counts: Indices
    means: Floats
    scatter: Floats
    breadths: Floats
    mode_points: Floats
    mode_directions: Floats

    @classmethod
    def of(cls, source: LabeledWindows, kind: Kind) -> Self:
        classes, counts = np.unique(source.y, return_counts=True)
        source = sample(source, _MOST_WINDOWS)
        x, signal = source.windows.x, source.windows.signal
        describe = Describer(sensor_scale(x, signal, kind), signal, kind)
        views = describe(x)
        values, factor = side_by_side(views), column_scale(views, 0.25)
        points = (values - values.mean(axis=0)) * factor
        members = one_hot(np.searchsorted(classes, source.y), len(classes))
        centres = means(members, points)
        spread = points - members @ centres
        modes = [np.empty(0, np.float32)] * 2
        if kind == "motion":
            free, directions = free_points(views, points), describe.directions(x)
            found = [find_modes(free[it], directions[it]) for it in members.T > 0]
            modes = [np.concatenate([it[part] for it in found]) for part in (0, 1)]
        scatter = spread.T @ spread / len(x)
        variances = means(members, np.square(spread).sum(axis=1)) + 1e-9
        breadths = variances / np.median(variances)
        standard = describe.scale, values.mean(axis=0), factor
        return cls(*standard, classes, counts, centres, scatter, breadths, *modes)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self | None:
        """None for a run that has none, as those of 0.1.0 and of named methods."""
        names = [_PREFIX + it.name for it in fields(cls)]
        return cls(*(arrays[name] for name in names)) if set(names) <= set(arrays) else None

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {_PREFIX + name: array for name, array in vars(self).items()}

    def points(self, views: Views) -> Floats:
        return (side_by_side(views) - self.centre) * self.factor


def free_points(views: Views, points: Floats) -> Floats:
    """The part of `points` that no turn of the sensor changes, at a length of about 1."""
    width = sum(values.shape[1] for name, values in views.items() if name.startswith("free"))
    free: Floats = points[:, -width:] / np.float32(np.sqrt(width))
    return free


def find_modes(
    free: Floats, directions: Floats, count: int | None = None
) -> tuple[Floats, Floats, Floats]:
    """Each small group of like windows: its mean of both, and its size."""
    count = count or min(_MODES_A_CLASS, max(len(free) // _WINDOWS_A_MODE, 1))
    both = np.hstack([free, directions.reshape(len(free), -1)])
    members = groups(both, count, np.random.default_rng(0))
    return means(members, free), means(members, directions), members.sum(axis=0)
