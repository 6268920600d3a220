"""The source's classes and the target's windows, side by side in a few dimensions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.teacher.descriptors import Views
from edgeda.toolkit.adaptation.teacher.geometry import (
    column_scale,
    neighbour_means,
    shrunk,
    side_by_side,
    squared_distances,
)
from edgeda.toolkit.adaptation.teacher.source import SourceStatistics

_DIMENSIONS = 110
# Windows within about this share of a class's width repeat one state.
_SAME_STATE = 0.3


@dataclass(frozen=True)
class Space:
    """The `points` are the target's. `opinion` is the source model's probabilities for them.

    `neighbours` averages over windows that look alike, and `pairs` are rows that follow each other
    in time. `rarity` weighs each window so that every state counts alike, however long it lasted.
    `apart[a, b]` is how cleanly the source tells two classes apart: their squared distance in
    standard deviations, for each dimension.
    """

    points: Floats
    classes: Indices
    means: Floats
    scatter: Floats
    counts: Indices
    breadths: Floats
    opinion: Floats
    neighbours: csr_array
    pairs: Indices
    rarity: Floats
    apart: Floats

    @classmethod
    def of(cls, source: SourceStatistics, views: Views, opinion: Floats, pairs: Indices) -> Self:
        values, points = side_by_side(views), source.points(views)
        values = values - values.mean(axis=0)
        own = values * column_scale(views, 0.25)
        between = (source.means.T * source.counts) @ source.means / source.counts.sum()
        _, axes = np.linalg.eigh(source.scatter + between + own.T @ own / len(own))
        axes = np.ascontiguousarray(axes[:, -_DIMENSIONS:], np.float32)
        points, scatter = points @ axes, axes.T @ source.scatter @ axes
        width = _SAME_STATE * (2 * scatter.trace() + 1e-6)
        rarity = 1 / np.exp(-squared_distances(points, points) / width).sum(axis=1).clip(min=1)
        means = source.means @ axes
        whitened = np.linalg.solve(np.linalg.cholesky(shrunk(scatter)), means.T).T
        apart: Floats = squared_distances(whitened, whitened) / np.float32(len(scatter))
        opinion = opinion[:, source.classes] + 1e-6
        return cls(
            points,
            source.classes,
            means,
            scatter,
            source.counts,
            source.breadths,
            opinion / opinion.sum(axis=1, keepdims=True),
            neighbour_means(values * column_scale(views, 0.5)),
            pairs,
            rarity / rarity.sum(),
            apart,
        )


def consecutive(windows: Windows) -> Indices:
    """(2, pairs): rows that adjoin in time. With no clock, their stored order stands for it."""
    rows = np.arange(len(windows))
    if windows.t is None:
        return np.stack([rows[:-1], rows[1:]])
    origins = [it for it in (windows.recording, windows.domain) if it is not None]
    rows = np.lexsort((windows.t, *origins))
    adjoin = np.diff(windows.t[rows]) <= 2 * windows.signal.window / windows.signal.rate
    for it in origins:
        adjoin &= it[rows[1:]] == it[rows[:-1]]
    return np.stack([rows[:-1], rows[1:]])[:, adjoin]
