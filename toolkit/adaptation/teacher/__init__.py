"""Labels an unlabeled target from a labelled source.

Within one person or machine the classes form tight clusters, even when they lie far from the
source's. The teacher finds those clusters in physical descriptors and matches them to the classes.
"""

from edgeda.toolkit.adaptation.teacher.evidence import Evidence, recall
from edgeda.toolkit.adaptation.teacher.labelling import UNLABELED
from edgeda.toolkit.adaptation.teacher.mounting import remount
from edgeda.toolkit.adaptation.teacher.search import (
    MIN_CLASS_WINDOWS,
    Labelling,
    Predictor,
    Teacher,
)

__all__ = [
    "MIN_CLASS_WINDOWS",
    "UNLABELED",
    "Evidence",
    "Labelling",
    "Predictor",
    "Teacher",
    "recall",
    "remount",
]
