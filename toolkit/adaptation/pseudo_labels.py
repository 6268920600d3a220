"""Decides what a candidate is taught: the teacher's labels, the owner's alone, or nothing."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.conditioning import SourceProfile
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.field import sound_rows
from edgeda.toolkit.adaptation.health import guard_machine
from edgeda.toolkit.adaptation.proposal import UNLABELED, Proposal, RefusedError
from edgeda.toolkit.adaptation.teacher import (
    UNTURNED,
    Boldness,
    Labelling,
    Mounting,
    SourceStatistics,
    Teacher,
)
from edgeda.toolkit.networks import Network


@dataclass(frozen=True)
class Source:
    """The source as a round knows it: `windows` may be stand-ins, and `network` is its model."""

    windows: LabeledWindows
    network: Network
    statistics: SourceStatistics
    profile: SourceProfile
    kind: Kind
    boldness: Boldness | None
    normal: int | None

    def probabilities(self, x: Floats) -> Floats:
        return self.network.predict(x)[0]


@dataclass(frozen=True)
class RoundData:
    """A round's windows, with the `present` model's labels and those `known` to the owner.

    The owner's are `fresh` unless the present model has learned them all. That model is `adapted`
    unless it is the source model, and calls all but the share `recognised` unknown.
    """

    windows: Windows
    present: Indices
    known: Indices
    fresh: bool
    recognised: float
    adapted: bool

    @property
    def vouched(self) -> Indices:
        return np.flatnonzero(self.known != UNLABELED)

    @property
    def right(self) -> float:
        """How many of the owner's labels the present model gives. An unknown window has none."""
        return self.recognised * np.count_nonzero(self.present == self.known)


@dataclass(frozen=True)
class PseudoLabels:
    """`labels` are UNLABELED where nothing is taught. `names` and `mounting` are the teacher's."""

    labels: Indices
    reason: str
    names: Indices
    mounting: Mounting
    evidence: tuple[str, ...] = ()
    guarded: bool = False  # whether a window without a label was found to fit no class

    def as_field(self, source: LabeledWindows) -> LabeledWindows:
        """Source windows as the field's sensor would read them."""
        x = self.mounting.matrix(source.windows.signal).T @ source.windows.x
        return LabeledWindows(replace(source.windows, x=x), self.names[source.y], source.classes)


def prepare(source: Source, data: RoundData, via: tuple[Windows, ...], gated: bool) -> PseudoLabels:
    """The teacher's labels if they pass, or else the owner's if there are new ones."""
    count, vouched = len(source.statistics.classes), data.vouched
    reason = f"It learned your {len(vouched)} labelled windows."
    owners = PseudoLabels(data.known, reason, np.arange(len(source.windows.classes)), UNTURNED)
    if len(data.windows) < gate.needed_windows(count):
        return _if_fresh(owners, data)
    teacher = Teacher(source.statistics, data.windows, source.kind, source.probabilities)
    tested = _check_owners(source, data, teacher) if gated and len(vouched) else ()
    owners = replace(owners, evidence=tested)
    if len(vouched) == len(data.windows):
        return _if_fresh(owners, data)
    labelling = teacher.teach(source.boldness, data.known)
    if (nearest := _last_intermediate(source, via)) is not None:
        other = Teacher(nearest, data.windows, source.kind, source.probabilities)
        theirs = other.teach(source.boldness, data.known)
        if other.score(theirs, source.boldness) > teacher.score(labelling, source.boldness):
            teacher, labelling = other, theirs
    if not gated:
        return _described(labelling, labelling.labels, data, count)
    try:
        passed = _checked(source, data, teacher, labelling)
    except RefusedError:
        if not data.fresh or len(vouched) < gate.MIN_LABELS:
            raise
        return owners
    return replace(passed, evidence=(*tested, *passed.evidence))


def _check_owners(source: Source, data: RoundData, teacher: Teacher) -> tuple[str, ...]:
    """Refuses labels that contradict the data, and says what the rest show."""
    unaided, given = teacher.teach(Boldness.CAREFUL).labels, data.known[data.vouched]
    gate.mixed_labels(teacher, data.known, unaided, source.windows.classes)
    if len(np.unique(given)) == 1:
        return ()
    hidden = teacher.cross_validate(source.boldness, data.known)[data.vouched]
    gate.scattered_labels(given, hidden)
    right = int(np.sum(hidden == given))
    gate.against_labels(right, data.right, len(given))
    return (
        f"With each hidden in turn, the round gets {right} of your {len(given)} labelled windows "
        f"right. The current model gets {data.right:.0f}.",
    )


def _if_fresh(owners: PseudoLabels, data: RoundData) -> PseudoLabels:
    if not data.fresh:
        raise RefusedError(
            f"The current model has already learned your {len(data.vouched)} labelled windows."
        )
    return owners


def _checked(
    source: Source, data: RoundData, teacher: Teacher, labelling: Labelling
) -> PseudoLabels:
    labels, vouched = labelling.labels, data.vouched
    gate.ungrouped(labelling.evidence)
    if source.normal is not None and source.kind != "motion":
        if source.kind == "vibration" and not len(vouched):
            gate.splits_a_fault(labelling.evidence, source.normal)
        found = labels, data.present, data.known, teacher.distances
        proposal = Proposal(data.windows, *found, source.network, source.windows)
        labels = guard_machine(proposal, source.normal)
    present = teacher.evidence(np.argsort(labelling.names)[data.present], labelling.mounting)
    # A source model gains by learning that a state fits no class. An adapted one has been told.
    counted = (labels != UNLABELED) | (not data.adapted)
    if not data.fresh:
        gate.nothing_to_gain(labels[counted], data.present[counted], data.adapted, data.recognised)
        if data.adapted:
            gate.no_better(labelling.evidence, present)
    evidence = (
        f"Like windows get the same label {labelling.evidence.cohesion:.0%} of the time, against "
        f"{present.cohesion:.0%} with the current model. That is not a measure of accuracy."
    )
    described = _described(labelling, labels, data, len(source.statistics.classes))
    return replace(described, evidence=(evidence,), guarded=True)


def _described(labelling: Labelling, labels: Indices, data: RoundData, count: int) -> PseudoLabels:
    found = len(labelling.evidence.found)
    reason = f"The {len(labels)} windows show {found} of the {count} classes"
    if labelling.mounting.turned:
        reason += f", from a sensor that is {labelling.mounting}"
    if len(data.vouched):
        reason += f". You labelled {len(data.vouched)} of them"
    if strange := np.count_nonzero(labels == UNLABELED):
        reason += f". {strange} fit no class, and stay unknown"
    return PseudoLabels(labels, f"{reason}.", labelling.names, labelling.mounting)


def _last_intermediate(source: Source, via: tuple[Windows, ...]) -> SourceStatistics | None:
    """The last intermediate domain in which every class was found, labelled along the chain.

    It is turned back to the source's mounting, so that later mountings refer to the source too.
    """
    nearest, count = None, len(source.statistics.classes)
    for windows in via:
        usable = windows.take(sound_rows(windows, source.profile))
        with suppress(RefusedError):
            gate.too_little(len(usable), 0, 0, count)
            teacher = Teacher(
                nearest or source.statistics, usable, source.kind, source.probabilities
            )
            found = teacher.teach(source.boldness)
            gate.ungrouped(found.evidence)
            if len(found.evidence.found) == count:
                mended = replace(usable, x=found.mounting.matrix(usable.signal) @ usable.x)
                labelled = LabeledWindows(mended, found.labels, source.windows.classes)
                nearest = SourceStatistics.of(labelled, source.kind)
    return nearest
