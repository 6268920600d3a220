"""How believable a labelling of the target is, judged without any target label."""

from dataclasses import dataclass

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.descriptors import Views
from edgeda.toolkit.adaptation.teacher.geometry import discriminant, one_hot, points


@dataclass(frozen=True)
class Evidence:
    """What the target's windows say about a labelling that uses `classes`.

    `gaps[a, b]` is how far apart the target's classes a and b lie, along the direction that
    separates them in the source, as a share of the source's gap. Real classes keep a good part of
    it; one state cut in two keeps almost none. `cohesion` is the share of a window's neighbours
    that have its label, averaged over classes.
    """

    classes: Indices
    gaps: Floats
    cohesion: float

    @property
    def separation(self) -> float:
        """The gap from a class to its nearest rival, averaged over classes."""
        return float(self.gaps.min(axis=1).clip(max=1).mean()) if len(self.classes) > 1 else 0.0

    @property
    def strength(self) -> float:
        """Ranks labellings of one target: many classes, far apart, each in one piece."""
        return float(max(self.separation, 0.02) ** 0.5 * self.cohesion * len(self.classes) ** 1.4)


class EvidenceScorer:
    """Weighs labellings of one target against one source."""

    def __init__(self, source: Views, y: Indices, target: Views, neighbours: Indices) -> None:
        ours = points(source, evenness=0.25)
        self._members = one_hot(y, y.max() + 1)
        directions, _ = discriminant(ours, self._members)
        self._ours = ours @ directions
        self._theirs = points(target, source, evenness=0.25) @ directions
        self._neighbours = neighbours

    def __call__(self, labels: Indices) -> Evidence:
        classes = np.intersect1d(labels, np.flatnonzero(self._members.any(axis=0)))
        members = (labels[:, None] == classes).astype(np.float32)
        ours = _gaps(self._ours[:, classes], self._members[:, classes])
        gaps = _gaps(self._theirs[:, classes], members) / (ours + 1e-6)
        np.fill_diagonal(gaps, np.inf)
        # A class of four windows cannot have ten neighbours of its own.
        asked = np.maximum(np.bincount(labels)[labels] // 2, 1)
        counted = np.arange(self._neighbours.shape[1]) < asked[:, None]
        alike = ((labels[self._neighbours] == labels[:, None]) & counted).sum(axis=1)
        cohesions = (alike / counted.sum(axis=1)) @ members / members.sum(axis=0)
        return Evidence(classes, gaps, float(cohesions.mean()) if len(classes) else 0.0)


def recall(truth: Indices, guesses: Indices) -> float:
    """The share of each class that is matched, averaged over classes, so rare ones count."""
    return float(np.mean([np.mean(guesses[truth == it] == it) for it in np.unique(truth)]))


def _gaps(scores: Floats, members: Floats) -> Floats:
    means = members.T @ scores / members.sum(axis=0)[:, None]
    lead = means.diagonal()[:, None] - means
    gaps: Floats = lead + lead.T
    return gaps
