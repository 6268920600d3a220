"""When an unlabeled round may turn an alarm into the normal class."""

import numpy as np

from edgeda.core.signal import Indices
from edgeda.toolkit.adaptation.teacher import UNLABELED, Labelling, Teacher

# Healthy windows that spread wider than this many source classes are more than one state.
_ONE_STATE = 1.6


def guard_normal(
    teacher: Teacher,
    labelling: Labelling,
    present: Indices,
    known: Indices,
    normal: int,
    classes: int,
) -> Indices:
    """The labelling's labels, with alarms restored where clearing them could hide a fault.

    An alarm is cleared on the owner's word, or when every class is accounted for and the healthy
    windows are a single state. A growing fault, or one the source never had, fails that test.
    """
    healthy = labelling.labels == normal
    cleared = healthy & (present != normal) & (known == UNLABELED)
    if not cleared.any():
        return labelling.labels
    vouched = np.flatnonzero(known == normal)
    if len(vouched):
        cleared &= teacher.reach(vouched) > _ONE_STATE
    elif len(labelling.evidence.classes) == classes and teacher.width(healthy) <= _ONE_STATE:
        return labelling.labels
    return np.where(cleared, present, labelling.labels)
