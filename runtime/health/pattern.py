"""How unlike every healthy state a spectrum is, taking all its bands together.

This sees what no single band shows, and falls as well as rises: an imbalance can quieten a fan.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.health import thresholds

_FOLDS = 5
# No level is taken to be steadier than this, in dB.
_STEADIEST = 0.1
_LEAST_SHRINKAGE = 0.02


@dataclass(frozen=True)
class Pattern:
    """A Gaussian for each state. `whitening` is scaled so that a distance over 1 is unhealthy."""

    centres: Floats
    whitening: Floats

    @classmethod
    def fit(cls, levels: Floats, states: list[Indices]) -> Self:
        """The limit is set on whole stretches left out, since neighbours resemble each other."""
        points = levels.reshape(len(levels), -1).astype(np.float64)
        folds = [np.array_split(rows, _FOLDS) for rows in states]
        distances = []
        for fold in range(_FOLDS):
            rest = [np.concatenate(parts[:fold] + parts[fold + 1 :]) for parts in folds]
            left_out = np.concatenate([parts[fold] for parts in folds])
            distances.append(cls._unscaled(points, rest).distance(levels[left_out]))
        limit = np.quantile(np.concatenate(distances), thresholds.PATTERN_QUANTILE)
        whole = cls._unscaled(points, states)
        limit = max(float(limit), 1.0) * thresholds.PATTERN_MARGIN
        return cls(whole.centres, whole.whitening / limit)

    @classmethod
    def _unscaled(cls, points: np.ndarray, states: list[Indices]) -> Self:
        """A state of few rows borrows its covariance from the others, and from its diagonal."""
        size = points.shape[1]
        centres = np.array([points[rows].mean(axis=0) for rows in states])
        residuals = [points[rows] - centre for rows, centre in zip(states, centres, strict=True)]
        scatters = [it.T @ it for it in residuals]
        total = sum(map(len, states))
        pooled = np.sum(scatters, axis=0) / (total - len(states))
        shrinkage = max(size / (size + total) / 2, _LEAST_SHRINKAGE)
        whitening = []
        for rows, scatter in zip(states, scatters, strict=True):
            covariance = (scatter + size / 2 * pooled) / (len(rows) - 1 + size / 2)
            diagonal = np.diag(shrinkage * covariance.diagonal() + _STEADIEST**2)
            root = np.linalg.cholesky((1 - shrinkage) * covariance + diagonal)
            whitening.append(np.linalg.inv(root).T / np.sqrt(size))
        return cls(centres.astype(np.float32), np.array(whitening, np.float32))

    def distance(self, levels: Floats) -> Floats:
        points = levels.reshape(1, len(levels), self.centres.shape[1])
        gaps = (points - self.centres[:, None]) @ self.whitening
        nearest: Floats = np.sqrt(np.einsum("knd,knd->kn", gaps, gaps).min(axis=0))
        return nearest
