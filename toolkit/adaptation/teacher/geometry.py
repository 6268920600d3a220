"""Descriptors as points: their scale, distances, neighbours and groups."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.descriptors import Views

# Posture is three numbers among hundreds, and all that tells sitting from standing.
_WEIGHTS = {"posture": 2.0}
_NEIGHBOURS = 10
_SHRINKAGE = 0.3


def side_by_side(views: Views) -> Floats:
    return np.hstack(list(views.values()))


def column_scale(views: Views, evenness: float) -> Floats:
    """The factors that give the columns a variance of about 1.

    At an `evenness` of 0.5 every view then counts the same; at 0, every column does.
    """
    factors, weights = [], []
    for name, values in views.items():
        spread = values.std(axis=0)
        weight = _WEIGHTS.get(name, 1.0) / values.shape[1] ** evenness
        factors.append(weight / (spread + 0.1 * spread.mean() + 1e-6))
        weights += [weight] * values.shape[1]
    scale: Floats = np.concatenate(factors) / np.float32(np.sqrt(np.mean(np.square(weights))))
    return scale


def squared_distances(a: Floats, b: Floats) -> Floats:
    squared: Floats = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * (a @ b.T)
    return squared.clip(min=0)


def one_hot(y: Indices, classes: int) -> Floats:
    return np.eye(classes, dtype=np.float32)[y]


def neighbour_means(points: Floats) -> csr_array:
    """The matrix that averages a value over each point's nearest others, mutual ones most."""
    size = len(points)
    count = int(np.clip(size / 15, 2, _NEIGHBOURS))
    distances = squared_distances(points, points)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, range(count))[:, :count]
    closeness = np.tile(np.arange(1, count + 1, dtype=np.float32) ** -0.5, size)
    links = csr_array((closeness, nearest.ravel(), count * np.arange(size + 1)), (size, size))
    links = (links * links.T).sqrt() + 0.1 * (links + links.T)
    return diags_array(1 / links.sum(axis=1)) @ links


def groups(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Which of at most `count` groups each point is in, one-hot: a few steps of k-means++."""
    centres = points[rng.integers(len(points), size=1)]
    for _ in range(min(count, len(points)) - 1):
        far = squared_distances(points, centres).min(axis=1).astype(np.float64) + 1e-9
        centres = np.vstack([centres, points[rng.choice(len(points), p=far / far.sum())]])
    for _ in range(5):
        _, group = np.unique(squared_distances(points, centres).argmin(axis=1), return_inverse=True)
        members = one_hot(group, group.max() + 1)
        centres = means(members, points)
    return members


def means(members: Floats, values: Floats) -> Floats:
    """The mean of `values` over each column of `members`."""
    averaged: Floats = np.tensordot((members / (members.sum(axis=0) + 1e-6)).T, values, 1)
    return averaged


def shrunk(scatter: Floats) -> Floats:
    """A covariance drawn toward the identity, as few windows estimate it in many dimensions."""
    return (1 - _SHRINKAGE) * scatter + _SHRINKAGE * np.eye(len(scatter), dtype=np.float32)
