"""Labels the target from each first guess and mounting, and keeps the labels with most evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.proposal import UNLABELED
from edgeda.toolkit.adaptation.teacher.descriptors import Describer
from edgeda.toolkit.adaptation.teacher.evidence import Evidence, recall
from edgeda.toolkit.adaptation.teacher.geometry import squared_distances
from edgeda.toolkit.adaptation.teacher.labelling import FROM_LABELS, GUESSES, Guess, label
from edgeda.toolkit.adaptation.teacher.mounting import UNTURNED, Mounting, find_mountings
from edgeda.toolkit.adaptation.teacher.source import SourceStatistics, free_points
from edgeda.toolkit.adaptation.teacher.space import Space, consecutive

Predictor = Callable[[Floats], Floats]

# Some turn always fits a little better, since no two people move alike. A turn is tried from the
# first gain, and counts against its labels up to the second.
_TRIED_GAIN, _EVEN_GAIN = 1.2, 1.6
# The evidence that a gain e times larger is worth.
_GAIN_WORTH = 0.12
# The evidence that a careful round asks for each step away from the source model.
_CAREFUL_MARGIN = 0.05
# With no rehearsal, rounds are careful if the source's classes are usually less far `apart`.
_OVERLAPPING = 0.28
# Overruling the source model on this share of the windows needs groups of this cohesion.
_MUCH, _TIGHT = 1 / 3, 0.86
_FOLDS = 3


class Boldness(IntEnum):
    """How far a round may depart from the source model."""

    TURNS_ONLY = 0
    CAREFUL = 1
    BOLD = 2


@dataclass(frozen=True)
class Labelling:
    """A label for every target window, from `guess`; with no guess they are the source model's.

    Source class c goes by the label `names[c]` in the target, which differs only where the owner's
    labels say so.
    """

    labels: Indices
    mounting: Mounting
    guess: Guess | None
    evidence: Evidence
    names: Indices


class Teacher:
    """Holds one target. `model` was trained on the source."""

    def __init__(
        self, source: SourceStatistics, target: Windows, kind: Kind, model: Predictor
    ) -> None:
        self._source = source
        describe, pairs = Describer(source.scale, target.signal, kind), consecutive(target)
        views, opinion = describe(target.x), model(target.x)
        self._count = opinion.shape[1]
        self._spaces = {UNTURNED: Space.of(source, views, opinion, pairs)}
        if kind == "motion":
            free = free_points(views, source.points(views))
            for mounting in find_mountings(source, free, describe.directions(target.x)):
                if mounting.gain > _TRIED_GAIN:
                    mended = mounting.matrix(target.signal) @ target.x
                    self._spaces[mounting] = Space.of(
                        source, describe(mended), model(mended), pairs
                    )

    @cached_property
    def distances(self) -> Floats:
        """Squared, between all windows, where two of one source class are usually 1 apart."""
        space = self._spaces[UNTURNED]
        width = np.float32(2 * space.scatter.trace() + 1e-6)
        return squared_distances(space.points, space.points) / width

    def score(self, labelling: Labelling, boldness: Boldness | None) -> float:
        """Its evidence, less what it asks one to believe. With no boldness, the source decides."""
        score = labelling.evidence.strength
        if labelling.mounting.turned:
            score += _GAIN_WORTH * np.log(labelling.mounting.gain / _EVEN_GAIN)
        overlap = np.median(np.sort(self._spaces[UNTURNED].apart)[:, 1]) < _OVERLAPPING
        if labelling.guess and (overlap if boldness is None else boldness < Boldness.BOLD):
            score -= _CAREFUL_MARGIN * labelling.guess.steps
        return float(score)

    def teach(self, boldness: Boldness | None, known: Indices | None = None) -> Labelling:
        """`known` has the owner's label for each window, or UNLABELED."""
        if known is None or (known == UNLABELED).all():
            best = max(self._unaided, key=lambda it: self.score(it, boldness))
            seen = self._source.classes[self._spaces[best.mounting].opinion.argmax(axis=1)]
            loose = best.evidence.cohesion < _TIGHT and np.mean(best.labels != seen) > _MUCH
            if loose or boldness == Boldness.TURNS_ONLY:
                return self._labelling(seen, best.mounting, None)
            return best
        vouched = known != UNLABELED
        best = max(
            self._unaided,
            key=lambda it: self.score(it, boldness) + recall(known[vouched], it.labels[vouched]),
        )
        names = self._names(best, known)
        unnamed = np.where(vouched, np.argsort(names)[known], UNLABELED)
        guesses = {FROM_LABELS, best.guess or FROM_LABELS}
        again = [self._attempt(best.mounting, guess, unnamed) for guess in sorted(guesses)]
        best = max(again, key=lambda it: self.score(it, boldness))
        return replace(best, labels=np.where(vouched, known, names[best.labels]), names=names)

    def cross_validate(self, boldness: Boldness | None, known: Indices) -> Indices:
        """For each window that the owner labelled, the label that it gets while that is hidden."""
        rows = np.flatnonzero(known != UNLABELED)
        rows, found = rows[np.argsort(known[rows], kind="stable")], known.copy()
        for fold in range(_FOLDS):
            hidden, rest = rows[fold::_FOLDS], known.copy()
            rest[hidden] = UNLABELED
            found[hidden] = self.teach(boldness, rest).labels[hidden]
        return found

    def evidence(self, labels: Indices, mounting: Mounting = UNTURNED) -> Evidence:
        """For any labels. Windows that are UNLABELED belong to no class."""
        return Evidence.of(self._spaces[mounting], labels)

    @cached_property
    def _unaided(self) -> list[Labelling]:
        nothing = np.full(len(self._spaces[UNTURNED].points), UNLABELED)
        return [self._attempt(it, guess, nothing) for it in self._spaces for guess in GUESSES]

    def _attempt(self, mounting: Mounting, guess: Guess, known: Indices) -> Labelling:
        return self._labelling(label(self._spaces[mounting], guess, known), mounting, guess)

    def _labelling(self, labels: Indices, mounting: Mounting, guess: Guess | None) -> Labelling:
        evidence = self.evidence(labels, mounting)
        return Labelling(labels, mounting, guess, evidence, np.arange(self._count))

    def _names(self, labelling: Labelling, known: Indices) -> Indices:
        """Swaps the names of whole groups where the owner's labels of both clearly say so."""
        vouched, names = known != UNLABELED, np.arange(self._count)
        votes = 1.5 * np.eye(len(names))
        np.add.at(votes, (labelling.labels[vouched], known[vouched]), 1)
        given = np.intersect1d(known[vouched], self._source.classes)
        names[given] = given[linear_sum_assignment(votes[np.ix_(given, given)], maximize=True)[1]]
        return names
