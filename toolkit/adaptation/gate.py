"""The checks that stand between a candidate and the field. None needs a target label.

Each returns the reason to change nothing, in plain words, or None. The shares that they quote are
agreements between models, never accuracy.
"""

from collections.abc import Sequence

import numpy as np

from edgeda.core.signal import Indices
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.teacher import (
    MIN_CLASS_WINDOWS,
    Evidence,
    Labelling,
    Predictor,
    recall,
)

MIN_WINDOWS = 24
_WINDOWS_A_CLASS = 6
# The least (separation, cohesion): groups may lie closer if each is tighter.
_GROUPED = ((0.16, 0.7), (0.12, 0.88))
_MIN_COVERAGE = 0.7
# A model whose own labels fit this many times worse has little to lose on the missing classes.
_BROKEN, _BROKEN_COVERAGE = 2.5, 0.5
_CLEAR, _BLURRED = 0.25, 0.6
# How much stronger the new labels' evidence must be. It is measured along the source's own
# directions, which flatters a source model.
_LEAD_OVER_SOURCE, _LEAD_OVER_ADAPTED, _LEAD_ON_SCANT_DATA = 1 / 1.15, 1.05, 1.5
_FAULT_GAP = 0.16
_MIN_STABILITY = 0.5
_MIN_GAIN = 0.01
_MIN_FIDELITY = 0.7
_KEPT_SEEN, _KEPT_UNSEEN = 0.5, 0.7
_HEALTHY_SLACK = 0.01


def too_little(usable: int, given: int, classes: int) -> str | None:
    needed = max(MIN_WINDOWS, _WINDOWS_A_CLASS * classes)
    if usable >= needed:
        return None
    faulty = f" ({given - usable} more were frozen or clipped)" if given > usable else ""
    return f"Too little data: {usable} usable windows{faulty}, and {needed} are needed."


def too_uniform(labelling: Labelling, classes: int, its: Evidence | None = None) -> str | None:
    """Judges the teacher's labels before any training. `its` is the current model's evidence."""
    evidence = labelling.evidence
    if not any(evidence.separation >= gap and evidence.cohesion >= it for gap, it in _GROUPED):
        return "The data is too uniform: it does not fall into groups that match the classes."
    found = np.count_nonzero(np.bincount(labelling.labels) >= MIN_CLASS_WINDOWS)
    broken = its is not None and evidence.strength > _BROKEN * its.strength
    if found < max(2, (_BROKEN_COVERAGE if broken else _MIN_COVERAGE) * classes):
        return f"The data is too uniform: it shows only about {found} of the {classes} classes."
    return None


def splits_a_fault(evidence: Evidence, normal: int) -> str | None:
    """Health lies far from every fault, which can hide that the faults are one state cut up."""
    gaps = evidence.gaps.min(axis=1)[evidence.classes != normal]
    if gaps.mean() < _FAULT_GAP:
        return "The faults in the data are too alike: they may be one fault that is growing."
    return None


def unstable(labels: Indices, second_opinions: Sequence[Indices]) -> str | None:
    if np.mean([recall(labels, opinion) for opinion in second_opinions]) < _MIN_STABILITY:
        return "The result is unstable: different views of the data group it differently."
    return None


def no_better(
    labels: Indices, evidence: Evidence, present: Indices, its: Evidence, adapted: bool
) -> str | None:
    """`present` are the current model's labels for the same windows, and `its` their evidence."""
    if recall(labels, present) >= 1 - _MIN_GAIN:
        return "Nothing to gain: the current model already separates the groups in this data."
    blurred = evidence.separation < min(_CLEAR, _BLURRED * its.separation)
    scant = len(labels) < 2 * _WINDOWS_A_CLASS * len(evidence.classes)
    lead = _LEAD_ON_SCANT_DATA if scant else _LEAD_OVER_ADAPTED if adapted else _LEAD_OVER_SOURCE
    if blurred or evidence.strength < lead * its.strength:
        return "The new labels would not fit the data clearly better than the current model's."
    return None


def unfaithful(
    taught: LabeledWindows, candidate: Predictor, current: Predictor, recognised: float
) -> str | None:
    """A right label is worth nothing on a window that is not `recognised`, but called unknown."""
    new, old = (model(taught.windows.x).argmax(axis=1) for model in (candidate, current))
    if recall(taught.y, new) < _MIN_FIDELITY:
        return "The candidate collapsed: it does not keep the groups in the data apart."
    if recall(taught.y, new) < recognised * recall(taught.y, old) + _MIN_GAIN:
        return "The candidate separates the groups in the data no better than the current model."
    return None


def forgetful(
    known: LabeledWindows, before: Indices, shown: Indices, candidate: Predictor
) -> str | None:
    """`known` were labelled `before` by an earlier model; the target has `shown` some classes."""
    after = candidate(known.windows.x).argmax(axis=1)
    for label in np.setdiff1d(known.y, shown):
        rows = known.y == label
        kept, had = (np.count_nonzero(guesses[rows] == label) for guesses in (after, before))
        if kept + 1 < _KEPT_UNSEEN * had:
            return f"The candidate lost '{known.classes[label]}', a class that the data lacks."
    if recall(known.y, after) < _KEPT_SEEN * recall(known.y, before):
        return "The candidate lost the classes that were known before."
    return None


def hides_faults(
    suspects: Sequence[Windows | None], normal: int, candidate: Predictor, current: Predictor
) -> str | None:
    for windows in filter(None, suspects):
        new, old = (np.mean(it(windows.x).argmax(axis=1) == normal) for it in (candidate, current))
        if new > old + _HEALTHY_SLACK:
            return "The candidate would call possible faults healthy."
    return None


def against_labels(
    labels: LabeledWindows, candidate: Predictor, current: Predictor, recognised: float
) -> str | None:
    """`labels` are the owner's, and were not trained on."""
    new, old = (
        recall(labels.y, it(labels.windows.x).argmax(axis=1)) for it in (candidate, current)
    )
    if new < recognised * old:
        return "The candidate gets more of your labelled windows wrong than the current model."
    return None
