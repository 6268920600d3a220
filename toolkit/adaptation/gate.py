"""The checks that stand between a candidate and the field.

Each raises `RefusedError` with the reason to change nothing, in plain words.
The shares that they quote are agreements between models, never accuracy.
"""

from collections.abc import Sequence

import numpy as np

from edgeda.core.signal import Indices
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.proposal import UNLABELED, RefusedError
from edgeda.toolkit.adaptation.teacher import Evidence, Predictor, Teacher, recall

MIN_LABELS = 3
_MIN_WINDOWS, _WINDOWS_A_CLASS = 24, 6
# Labels that follow no groups at all, as on noise, stay well under this.
_MIN_COHESION = 0.6
# One state cut in two keeps under this share of the source's gap; two classes keep the second.
_ONE_STATE_GAP, _TWO_STATES_GAP = 0.16, 0.6
# Among real classes, at least one pair keeps this share.
_MIN_WIDEST_GAP = 0.26
# The halves of one state also touch: this share of one's neighbours are in the other.
_TOUCHING = 0.03
# A second state among windows that have one label is a mistake if it holds this share of them.
_MIXED_SHARE, _MIXED_WINDOWS = 0.15, 8
# From this many labels on, they must predict each other better than chance does.
_TESTABLE, _OVER_CHANCE = 12, 0.08
# How much must be relabelled to be worth a new model. An adapted one has had the easy gains.
_MIN_GAIN, _MIN_FURTHER_GAIN = 0.01, 0.04
# A source model that calls more of the data unknown gains by meeting it, even if its labels hold.
_MIN_RECOGNISED = 0.75
_MIN_NEW = 0.1
_MIN_FIDELITY = 0.6
# The share of its recall that a class keeps, if the data lacks it.
_KEPT = 0.7
# The share of windows that may newly get the normal class, or a class that the data lacks.
_SLACK = 0.01


def needed_windows(classes: int) -> int:
    return max(_MIN_WINDOWS, _WINDOWS_A_CLASS * classes)


def too_little(usable: int, faulty: int, labelled: int, classes: int) -> None:
    if usable < needed_windows(classes) and labelled < MIN_LABELS:
        unsound = f" ({faulty} more were frozen or clipped)" if faulty else ""
        raise RefusedError(
            f"Too little data: {usable} usable windows{unsound}. "
            f"A round needs {needed_windows(classes)}, or {MIN_LABELS} with labels."
        )


def nothing_new(new: int, windows: int, labelled: int) -> None:
    """For a round whose labels, if it has any, the current model has learned."""
    if new < _MIN_NEW * windows:
        what = f"your {labelled} labelled windows, and " * bool(labelled)
        raise RefusedError(
            f"The current model has already learned {what}{windows - new} of the {windows} windows."
        )


def mixed_labels(teacher: Teacher, known: Indices, seen: Indices, classes: Sequence[str]) -> None:
    """`seen` are the labels that the windows get without the owner's."""
    for label in np.unique(known[known != UNLABELED]):
        counts = np.bincount(seen[known == label])
        large = np.flatnonzero(counts >= max(_MIXED_SHARE * counts.sum(), _MIXED_WINDOWS))
        groups = np.where((known == label) & np.isin(seen, large), seen, UNLABELED)
        evidence = teacher.evidence(groups)
        if evidence.widest_gap > _TWO_STATES_GAP:
            first, second = evidence.found[np.argwhere(evidence.gaps == evidence.widest_gap)[0]]
            raise RefusedError(
                f"Your labels contradict the data: the {counts.sum()} windows labelled "
                f"'{classes[label]}' are not one state. {counts[first]} look like "
                f"'{classes[first]}' and {counts[second]} like '{classes[second]}'."
            )


def scattered_labels(given: Indices, hidden: Indices) -> None:
    """`hidden` are the labels that the owner's windows get from the rest of the `given` ones."""
    count = len(np.unique(given))
    if len(given) >= _TESTABLE and recall(given, hidden) < 1 / count + _OVER_CHANCE:
        raise RefusedError(
            f"Your labels contradict the data: among your {len(given)} labelled windows, those "
            "that look alike have different labels. Check their times."
        )


def ungrouped(evidence: Evidence) -> None:
    """One state cannot show a shift or a turn, however it is cut up: it fits many classes."""
    if (
        evidence.widest_gap < _MIN_WIDEST_GAP
        or np.median(evidence.separations[1:]) < _ONE_STATE_GAP
        or evidence.cohesion < _MIN_COHESION
    ):
        raise RefusedError(
            "The data is too uniform: it does not fall into groups that match the classes."
        )


def splits_a_fault(evidence: Evidence, normal: int) -> None:
    """Health lies far from every fault, which can hide that two faults are one state cut up."""
    faults = evidence.found != normal
    alike = (evidence.gaps < _ONE_STATE_GAP) & (evidence.mixing > _TOUCHING)
    if alike[np.ix_(faults, faults)].any():
        raise RefusedError(
            "Two faults in the data are too alike: they may be one fault that is growing."
        )


def nothing_to_gain(labels: Indices, present: Indices, adapted: bool, recognised: float) -> None:
    """`present` are the current model's labels, of which it calls all but some share unknown."""
    if not adapted and recognised < _MIN_RECOGNISED:
        return
    if np.mean(labels != present) < (_MIN_FURTHER_GAIN if adapted else _MIN_GAIN):
        raise RefusedError("Nothing to gain: the data gives no good reason for other labels.")


def no_better(evidence: Evidence, present: Evidence) -> None:
    if evidence.strength <= present.strength:
        raise RefusedError("The new labels would not fit the data better than the current model's.")


def against_labels(right: int, right_now: float, labelled: int) -> None:
    """How many of the owner's labels the round gets right, and the current model. One is chance."""
    if right + 1 < right_now:
        raise RefusedError(
            f"The round gets {right} of your {labelled} labelled windows right, and the current "
            f"model {right_now:.0f}."
        )


def collapsed(taught: Indices, learned: Indices) -> None:
    if recall(taught, learned) < _MIN_FIDELITY:
        raise RefusedError(
            "The candidate collapsed: it does not keep the groups in the data apart."
        )


def strays(taught: Indices, learned: Indices, present: Indices) -> None:
    """For a method that did not train on the teacher's labels, which are then a second opinion."""
    if recall(taught, learned) < recall(taught, present) + _MIN_GAIN:
        raise RefusedError("The candidate fits the groups no better than the current model.")


def invents(taught: LabeledWindows, learned: Indices, present: Indices) -> None:
    for label in np.setdiff1d(learned, taught.y):
        if np.mean(learned == label) > np.mean(present == label) + _SLACK:
            name = taught.classes[label]
            raise RefusedError(f"The candidate finds more '{name}', a class that the data lacks.")


def forgets(known: LabeledWindows, before: Indices, shown: Indices, candidate: Predictor) -> None:
    """`known` were labelled `before` by an earlier model; the target has `shown` some classes."""
    after = candidate(known.windows.x).argmax(axis=1)
    for label in np.setdiff1d(known.y, shown):
        rows = known.y == label
        kept, had = (np.count_nonzero(guesses[rows] == label) for guesses in (after, before))
        if kept + 1 < _KEPT * had:
            name = known.classes[label]
            raise RefusedError(f"The candidate lost '{name}', a class that the data lacks.")


def hides_faults(
    suspects: Sequence[Windows | None], normal: int, candidate: Predictor, current: Predictor
) -> None:
    for windows in filter(None, suspects):
        new, old = (np.mean(it(windows.x).argmax(axis=1) == normal) for it in (candidate, current))
        if new > old + _SLACK:
            raise RefusedError("The candidate would call possible faults healthy.")
