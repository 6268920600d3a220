"""Tries guesses about the target (its skew, mounting and missing classes) and keeps the best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation.teacher.descriptors import Describer, Views, take
from edgeda.toolkit.adaptation.teacher.evidence import Evidence, EvidenceScorer, recall
from edgeda.toolkit.adaptation.teacher.geometry import nearest, points, squared_distances
from edgeda.toolkit.adaptation.teacher.labelling import UNLABELED, Trust, label
from edgeda.toolkit.adaptation.teacher.mounting import MountingSearch, remount
from edgeda.toolkit.adaptation.teacher.thinning import cells, evened

Predictor = Callable[[Floats], Floats]

# The last suits a real stream, whose classes are all there but in uneven numbers.
_WHOLE = (Trust(), Trust(model=1), Trust(unshifted=0.5, balance=0.6))
# A sample's mean says less about the shift than a whole balanced target's does.
_THINNED = Trust(unshifted=0.5)
_PARTIAL = Trust(unshifted=0.5, model=1, balance=0.5)
_MOUNTINGS_TRIED = 2
# A sample that keeps more than this share of the windows is no different from the whole.
_THIN = 0.6
MIN_CLASS_WINDOWS = 3


@dataclass(frozen=True)
class Labelling:
    """A label for every target window. `rows` were labelled directly, the rest by a neighbour.

    Source class c goes by the label `names[c]` in the target, which differs only where the owner's
    labels say so.
    """

    labels: Indices
    rows: Indices
    mounting: int
    trust: Trust
    names: Indices
    evidence: Evidence


class Teacher:
    """Holds the descriptors of one source and one target. `model` was trained on the source."""

    def __init__(
        self, source: LabeledWindows, target: Floats, kind: Kind, model: Predictor, seed: int = 0
    ) -> None:
        self._source, self._classes = source, np.unique(source.y)
        self._rng = np.random.default_rng(seed)
        x, signal = source.windows.x, source.windows.signal
        describe = Describer(x, signal, kind)
        self._target = describe(target)
        self._mounted = cache(lambda mounting: describe(remount(x, signal, mounting)))
        self._opinion = cache(lambda mounting: model(remount(target, signal, mounting, back=True)))
        self._scorer = cache(
            lambda mounting: EvidenceScorer(
                self._mounted(mounting), source.y, self._target, self._neighbours
            )
        )
        ours, theirs = points(self._mounted(0)), points(self._target, self._mounted(0))
        groups = (ours[source.y == it] for it in self._classes)
        class_width = np.median([np.median(squared_distances(it, it)) for it in groups])
        self.distances = squared_distances(theirs, theirs) / (class_width + np.float32(1e-6))
        self._neighbours = nearest(self.distances)
        self._search = (
            MountingSearch(source.windows, describe, self._rng) if kind == "motion" else None
        )

    def teach(self, known: Indices | None = None) -> Labelling:
        """`known` has the owner's label for each target window, or UNLABELED."""
        everything = np.arange(len(self.distances))
        mountings = self._mountings(everything)
        labellings = [
            self._attempt(everything, self._classes, mounting, trust)
            for mounting in mountings
            for trust in _WHOLE
        ]
        labellings += self._if_skewed()
        for mounting in dict.fromkeys((mountings[0], 0)):
            labellings += self._if_partial(mounting)
        if known is None or (known == UNLABELED).all():
            return max(labellings, key=self.score)
        vouched = known != UNLABELED
        # The owner's labels know better than any guess.
        best = max(
            labellings,
            key=lambda it: self.score(it) + 2 * recall(known[vouched], it.labels[vouched]),
        )
        return self._corrected(best, known)

    def score(self, labelling: Labelling) -> float:
        """Its evidence, and how little it asks: no turn, no thinning, no quarrel with the model."""
        return float(
            np.log(labelling.evidence.strength + 1e-6)
            + 0.05 * (labelling.mounting == 0)
            + 0.12 * (len(labelling.rows) == len(labelling.labels))
            + 0.6 * recall(labelling.labels, self._opinion(0).argmax(axis=1))
            + 0.3 * recall(self._guesses(labelling.mounting), labelling.labels)
        )

    def evidence(self, labels: Indices, mounting: int) -> Evidence:
        evidence: Evidence = self._scorer(mounting)(labels)
        return evidence

    def second_opinions(self, labelling: Labelling) -> list[Indices]:
        """Labels for the labelling's rows from each half of the descriptors alone."""
        used = np.flatnonzero(np.isin(self._source.y, labelling.evidence.classes))
        source = take(self._mounted(labelling.mounting), used)
        target = take(self._target, labelling.rows)
        y, trust = self._source.y[used], labelling.trust._replace(model=0)
        return [label(_half(source, side), y, _half(target, side), trust) for side in (0, 1)]

    def _if_skewed(self) -> Iterator[Labelling]:
        """Every class is there, but some are rare: label samples that even out the states."""
        count, size = len(self._classes), len(self.distances)
        samples = [evened(cells(self.distances, it), self._rng) for it in (count, 2 * count)]
        for mounting in self._mountings(samples[1]):
            by_model = evened(self._opinion(mounting).argmax(axis=1), self._rng)
            for rows in (*samples, by_model):
                if 2 * count <= len(rows) <= _THIN * size:
                    labelling = self._attempt(rows, self._classes, mounting, _THINNED)
                    yield labelling
                    if 2 * count <= len(again := evened(labelling.labels, self._rng)) < size:
                        yield self._attempt(again, self._classes, mounting, _THINNED)

    def _if_partial(self, mounting: int) -> Iterator[Labelling]:
        """Only the classes that the source model sees are there."""
        guesses = self._guesses(mounting)
        seen = np.flatnonzero(np.bincount(guesses) >= MIN_CLASS_WINDOWS)
        seen = np.intersect1d(seen, self._classes)
        if 0 < len(seen) < len(self._classes):
            yield self._attempt(evened(guesses, self._rng), seen, mounting, _PARTIAL)

    def _mountings(self, rows: Indices) -> list[int]:
        """Those that fit these windows best, and the source's own."""
        best = self._search.rank(take(self._target, rows)) if self._search else []
        return list(dict.fromkeys([*best[:_MOUNTINGS_TRIED], 0]))

    def _guesses(self, mounting: int) -> Indices:
        """The source model's labels, with strays outvoted by their neighbours."""
        opinion = self._opinion(mounting)
        guesses: Indices = (opinion + opinion[self._neighbours[:, :5]].sum(axis=1)).argmax(axis=1)
        return guesses

    def _attempt(
        self,
        rows: Indices,
        classes: Indices,
        mounting: int,
        trust: Trust,
        known: Indices | None = None,
    ) -> Labelling:
        used = np.flatnonzero(np.isin(self._source.y, classes))
        source, target = take(self._mounted(mounting), used), take(self._target, rows)
        opinion = self._opinion(mounting)[rows]
        labels = label(source, self._source.y[used], target, trust, opinion, known)
        labels = labels[self.distances[rows].argmin(axis=0)]
        names = np.arange(len(self._source.classes))
        return Labelling(labels, rows, mounting, trust, names, self.evidence(labels, mounting))

    def _corrected(self, labelling: Labelling, known: Indices) -> Labelling:
        """Rename whole groups as the owner's labels say, then label again with those held fixed."""
        vouched = np.flatnonzero(known != UNLABELED)
        votes = np.eye(len(labelling.names)) / 2
        np.add.at(votes, (labelling.labels[vouched], known[vouched]), 1)
        _, names = linear_sum_assignment(votes, maximize=True)
        unnamed = np.where(known == UNLABELED, UNLABELED, np.argsort(names)[known])
        # A few of each label steer the rest; hundreds of one would bring the skew back.
        few = [vouched[known[vouched] == it] for it in np.unique(known[vouched])]
        rows = np.union1d(labelling.rows, np.concatenate([it[:: -(-len(it) // 10)] for it in few]))
        classes = np.union1d(labelling.evidence.classes, unnamed[vouched])
        again = self._attempt(rows, classes, labelling.mounting, labelling.trust, unnamed[rows])
        labels = np.where(known == UNLABELED, names[again.labels], known)
        return replace(again, labels=labels, names=names)


def _half(views: Views, side: int) -> Views:
    return {name: it[:, side::2] if it.shape[1] > 3 else it for name, it in views.items()}
