"""Descriptors as points: their scale, distances, and the directions that tell classes apart."""

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.descriptors import Views

# Posture is three numbers among hundreds, and all that tells sitting from standing.
_WEIGHTS = {"posture": 2.0}
_SHRINKAGE = 0.3


def points(views: Views, like: Views | None = None, evenness: float = 0.5) -> Floats:
    """The views side by side, standardised by `like`, or else by themselves.

    At an `evenness` of 0.5 every view counts the same; at 0, every column does.
    """
    columns, weights = [], []
    for name, values in views.items():
        reference = values if like is None else like[name]
        spread = reference.std(axis=0)
        weight = _WEIGHTS.get(name, 1.0) / values.shape[1] ** evenness
        floor = 0.1 * spread.mean() + 1e-6
        columns.append((values - reference.mean(axis=0)) * (weight / (spread + floor)))
        weights += [weight] * values.shape[1]
    joined: Floats = np.hstack(columns) / np.float32(np.sqrt(np.mean(np.square(weights))))
    return joined


def squared_distances(a: Floats, b: Floats) -> Floats:
    squared: Floats = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * (a @ b.T)
    return squared


def nearest(distances: Floats, count: int = 10) -> Indices:
    """Each row's closest other rows, closest first."""
    distances = distances.copy()
    np.fill_diagonal(distances, np.inf)
    count = min(count, len(distances) - 1)
    rows = np.argpartition(distances, count)[:, :count]
    return np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(), 1)


def one_hot(y: Indices, classes: int) -> Floats:
    return np.eye(classes, dtype=np.float32)[y]


def discriminant(x: Floats, members: Floats) -> tuple[Floats, Floats]:
    """Shrunk linear discriminant analysis: class scores are x @ directions + offsets.

    `members` weighs each row's membership of each class.
    """
    sizes = members.sum(axis=0)
    means = members.T @ x / (sizes[:, None] + 1e-6)
    weighted = x * np.sqrt(members.sum(axis=1, keepdims=True))
    scatter = (weighted.T @ weighted - (means.T * sizes) @ means) * ((1 - _SHRINKAGE) / sizes.sum())
    scatter.flat[:: len(scatter) + 1] += _SHRINKAGE
    directions = np.linalg.solve(scatter, means.T).astype(np.float32)
    return directions, -0.5 * (means.T * directions).sum(axis=0)
