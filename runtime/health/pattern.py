"""How unlike every healthy state a spectrum is, taking all its bands together.

This sees what no single band shows, and falls as well as rises: an imbalance can quieten a fan.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.health import thresholds

# Among a run's arrays, those of the states that fit no class begin with this.
UNNAMED_PREFIX = "unnamed_"
# Ways in which a state's bands move together, and the rows that it takes to learn each.
_FACTORS, _ROWS_A_FACTOR = 12, 6
# A state's spreads count as much as those of all states once it has this many rows.
_BORROWED_ROWS = 10
# No feature is taken to be steadier than this: a tenth of a dB, or a hundredth of a band.
_STEADIEST = 0.1
# The limit is at least this many times the usual distance.
_TIGHTEST = 1.1


@dataclass(frozen=True)
class Pattern:
    """A Gaussian of a few factors for each state. A distance over 1 is unhealthy.

    `weights` scale each feature, and what lies along `factors` (states, features, factors) is
    then discounted. `usual` is the distance of a typical healthy row.
    """

    centres: Floats
    weights: Floats
    factors: Floats
    usual: float = 0.0

    @classmethod
    def fit(
        cls, rows: NDArray[np.void], states: list[Indices], stretches: int = thresholds.STRETCHES
    ) -> Self:
        """The limit is set on whole stretches left out, since neighbours resemble each other."""
        points = _points(rows)
        folds = [np.array_split(members, stretches) for members in states]
        left_out: list[list[Floats]] = [[] for _ in states]
        for fold in range(stretches):
            rest = [np.concatenate(parts[:fold] + parts[fold + 1 :]) for parts in folds]
            trial = cls._unscaled(points, rest)
            for state, parts in enumerate(folds):
                left_out[state].append(trial._distances(points[parts[fold]])[state])
        distances = [np.concatenate(parts) for parts in left_out]
        usual = np.array([max(np.median(it), 1.0) for it in distances], np.float32)
        relative = np.concatenate([it / scale for it, scale in zip(distances, usual, strict=True)])
        limit = max(float(np.quantile(relative, thresholds.PATTERN_QUANTILE)), _TIGHTEST)
        limit *= thresholds.PATTERN_MARGIN
        whole = cls._unscaled(points, states)
        weights = whole.weights / (usual[:, None] * limit)
        return cls(whole.centres, weights, whole.factors, 1 / limit)

    @classmethod
    def _unscaled(cls, points: Floats, states: list[Indices]) -> Self:
        size = points.shape[1]
        centres = np.array([points[members].mean(axis=0) for members in states])
        residuals = [points[it] - centre for it, centre in zip(states, centres, strict=True)]
        pooled = np.square(np.concatenate(residuals)).mean(axis=0)
        weights = np.zeros_like(centres)
        factors = np.zeros((len(states), size, _FACTORS), np.float32)
        for state, own in enumerate(residuals):
            scatter = np.square(own).sum(axis=0) + _BORROWED_ROWS * pooled
            spread = np.sqrt(scatter / (len(own) + _BORROWED_ROWS) + _STEADIEST**2)
            standard = (own / spread).astype(np.float64)
            variances, axes = np.linalg.eigh(standard.T @ standard / len(own))
            count = min(_FACTORS, len(own) // _ROWS_A_FACTOR, size // 2)
            rest = max(variances[: size - count].mean(), 0.05)
            along = variances[size - count :].clip(min=rest)
            factors[state, :, :count] = axes[:, size - count :] * np.sqrt(1 - rest / along)
            weights[state] = 1 / (spread * np.sqrt(rest * size))
        return cls(centres, weights, factors)

    def arrays(self, prefix: str = "") -> dict[str, NDArray[np.float32]]:
        return {prefix + name: np.asarray(it, np.float32) for name, it in asdict(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str = "") -> Self | None:
        if prefix + "centres" not in arrays:
            return None
        centres, weights, factors, usual = (arrays[prefix + it.name] for it in fields(cls))
        return cls(centres, weights, factors, float(usual))

    def widened(self, times: float) -> Self:
        """With the limit so many times as far from the usual distance."""
        limit = self.usual + (1 - self.usual) * times
        return replace(self, weights=self.weights / limit, usual=self.usual / limit)

    def distance(self, rows: NDArray[np.void]) -> Floats:
        nearest: Floats = self._distances(_points(rows)).min(axis=0)
        return nearest

    def _distances(self, points: Floats) -> Floats:
        gaps = (points - self.centres[:, None]) * self.weights[:, None]
        along = gaps @ self.factors
        squared = np.einsum("knd,knd->kn", gaps, gaps) - np.einsum("knf,knf->kn", along, along)
        distances: Floats = np.sqrt(np.maximum(squared, 0))
        return distances


def _points(rows: NDArray[np.void]) -> Floats:
    both = np.concatenate([rows["levels"], rows["tilts"]], axis=2, dtype=np.float32)
    return both.reshape(len(rows), both.shape[1] * both.shape[2])
