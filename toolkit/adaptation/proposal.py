"""The teacher's labels for a round's windows, as the checks receive them."""

from dataclasses import dataclass

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.networks import Network

UNLABELED = -1


class RefusedError(Exception):
    """Carries the reason to change nothing."""


@dataclass(frozen=True)
class Proposal:
    """For each of `windows`: the teacher's label, the `present` model's, and the owner's.

    `known` is UNLABELED where the owner gave none. `distances` are squared, between the windows'
    descriptors, on a scale where two windows of one source class are usually 1 apart. `origin` is
    the source model, and `source` the windows that it was trained on, or their stand-ins.
    """

    windows: Windows
    labels: Indices
    present: Indices
    known: Indices
    distances: Floats
    origin: Network
    source: LabeledWindows
