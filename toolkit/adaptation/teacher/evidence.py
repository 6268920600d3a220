"""How believable labels for the target are, judged without knowing any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.geometry import means, shrunk
from edgeda.toolkit.adaptation.teacher.space import Space

MIN_CLASS_WINDOWS = 3
# Classes that keep this share of the source's gap are wholly distinct.
_DISTINCT = 0.35
# What finding every class is worth, against the share of neighbours that must be cut for it.
_CLASSES_WORTH = 0.45


@dataclass(frozen=True)
class Evidence:
    """What the target's windows say of some labels.

    `cohesion` is the share of a window's neighbours that have its label. `gaps[a, b]` is how far
    apart the target's classes a and b lie, along the direction that separates them in the source,
    as a share of the source's gap. Real classes keep a good part of it; one state cut in two keeps
    almost none. `mixing[a, b]` is the share of a's neighbours that are in b. Rows and columns are
    the classes that were `found`, largest first, of `classes` in all.
    """

    cohesion: float
    found: Indices
    gaps: Floats
    mixing: Floats
    classes: int

    @classmethod
    def of(cls, space: Space, labels: Indices) -> Self:
        members = (labels[:, None] == space.classes).astype(np.float32)
        around = space.neighbours @ members
        cohesion = (around * members).sum(axis=1) @ space.rarity
        sizes = members.sum(axis=0)
        found = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_CLASS_WINDOWS)]
        directions = np.linalg.solve(shrunk(space.scatter), space.means.T)
        theirs, ours = (
            _gaps(it @ directions) for it in (means(members, space.points), space.means)
        )
        gaps = (theirs / (ours + 1e-6))[np.ix_(found, found)]
        np.fill_diagonal(gaps, np.inf)
        mixing = means(members, around)[np.ix_(found, found)]
        return cls(float(cohesion), space.classes[found], gaps, mixing, len(space.classes))

    @property
    def separations(self) -> Floats:
        """Each class's gap to the nearest larger one. The largest class's is infinite."""
        larger = np.tri(len(self.found), k=-1, dtype=bool)
        nearest: Floats = self.gaps.min(axis=1, initial=np.inf, where=larger)
        return nearest

    @property
    def widest_gap(self) -> float:
        return float(self.gaps.max(initial=0, where=np.isfinite(self.gaps)))

    @property
    def strength(self) -> float:
        """Good labels cut few windows off from their neighbours, and name distinct classes."""
        distinct = (self.separations / _DISTINCT).clip(0, 1)
        return self.cohesion + _CLASSES_WORTH * float(distinct.sum()) / self.classes


def recall(truth: Indices, guesses: Indices) -> float:
    """The share of each class that is matched, averaged over classes, so rare ones count."""
    return float(np.mean([np.mean(guesses[truth == it] == it) for it in np.unique(truth)]))


def _gaps(scores: Floats) -> Floats:
    lead = scores.diagonal()[:, None] - scores
    gaps: Floats = lead + lead.T
    return gaps
