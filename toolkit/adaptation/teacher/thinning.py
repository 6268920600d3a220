"""Samples of a target in which no one state crowds out the rest."""

import numpy as np

from edgeda.core.signal import Floats, Indices

_FEWEST = 4


def evened(groups: Indices, rng: np.random.Generator) -> Indices:
    """Rows from every group, and from none more than the median group has."""
    members = [np.flatnonzero(groups == it) for it in np.unique(groups)]
    most = max(int(np.median([len(rows) for rows in members])), _FEWEST)
    return np.sort(np.concatenate([rng.permutation(rows)[:most] for rows in members]))


def cells(distances: Floats, count: int) -> Indices:
    """Farthest-point cells, which follow where windows lie and not how many lie there."""
    centres = [int(distances.sum(axis=1).argmin())]
    reach = distances[centres[0]]
    for _ in range(count - 1):
        centres.append(int(reach.argmax()))
        reach = np.minimum(reach, distances[centres[-1]])
    nearest: Indices = distances[centres].argmin(axis=0)
    return nearest
