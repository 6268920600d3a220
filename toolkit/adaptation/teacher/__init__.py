"""Labels an unlabeled target from statistics of a labelled source.

Within one person or machine the classes form tight groups, even when they lie far from the
source's. The teacher mends a turned sensor, labels the windows from a few first guesses, and keeps
the labels that follow those groups best.
"""

from edgeda.toolkit.adaptation.teacher.evidence import Evidence, recall
from edgeda.toolkit.adaptation.teacher.mounting import UNTURNED, Mounting
from edgeda.toolkit.adaptation.teacher.search import Boldness, Labelling, Predictor, Teacher
from edgeda.toolkit.adaptation.teacher.source import SourceStatistics

__all__ = [
    "UNTURNED",
    "Boldness",
    "Evidence",
    "Labelling",
    "Mounting",
    "Predictor",
    "SourceStatistics",
    "Teacher",
    "recall",
]
