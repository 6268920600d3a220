"""Decides what a candidate is taught: the teacher's labels, the owner's alone, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.conditioning import SourceProfile, profile_source
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.field import MOST_WINDOWS, Field, sound_rows
from edgeda.toolkit.adaptation.health import guard_machine
from edgeda.toolkit.adaptation.proposal import Proposal, RefusedError
from edgeda.toolkit.adaptation.teacher import UNLABELED, Labelling, Predictor, Teacher, remount
from edgeda.toolkit.methods.holdout import sample
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.networks import Network

NewTeacher = Callable[[LabeledWindows, Floats], Teacher]

_MIN_LABELS = 3
_LABELS_HELP = " A few labels would help: `edgeda label`, or `adapt --labels`."
_IF_HEALTHY = " If the machine was healthy throughout, say so: `edgeda label`, or `adapt --known`."


@dataclass(frozen=True)
class PseudoLabels:
    """`taught` are field windows with their labels; `names` and `mounting` as in `Labelling`."""

    taught: LabeledWindows
    reason: str
    names: Indices
    mounting: int = 0

    def as_field(self, source: LabeledWindows) -> LabeledWindows:
        """Source windows as the field's sensor would read them."""
        x = remount(source.windows.x, source.windows.signal, self.mounting)
        return LabeledWindows(replace(source.windows, x=x), self.names[source.y], source.classes)


def check(refusal: str | None) -> None:
    if refusal:
        raise RefusedError(refusal)


def prepare(
    job: TrainingJob, kind: Kind, field: Field, origin: Network, current: Predictor, gated: bool
) -> PseudoLabels:
    def teacher(source: LabeledWindows, x: Floats) -> Teacher:
        return Teacher(source, x, kind, lambda x: origin.predict(x)[0], job.seed)

    source = _joined(sample(job.source, MOST_WINDOWS, job.seed), sample(job.holdout, 200))
    profile = profile_source(source.windows.x, source.windows.signal)
    labels = field.labels and field.labels.take(sound_rows(field.labels.windows, profile))
    try:
        return _from_teacher(
            teacher, source, profile, replace(field, labels=labels), origin, current, gated
        )
    except RefusedError:
        if not labels or len(labels) < _MIN_LABELS:
            raise
    reason = f"It learned your {len(labels)} labelled windows."
    return PseudoLabels(labels, reason, np.arange(len(source.classes)))


def _from_teacher(
    new_teacher: NewTeacher,
    source: LabeledWindows,
    profile: SourceProfile,
    field: Field,
    origin: Network,
    current: Predictor,
    gated: bool,
) -> PseudoLabels:
    signal, classes = source.windows.signal, len(np.unique(source.y))
    x = field.target.x[sound_rows(field.target, profile)]
    check(gate.too_little(len(x), min(len(field.target), MOST_WINDOWS), classes))
    known = np.full(len(x), UNLABELED)
    if field.labels:
        given = sample(field.labels, MOST_WINDOWS // 4)
        x, known = np.concatenate([x, given.windows.x]), np.concatenate([known, given.y])
    teacher = new_teacher(source, x)
    labelling = teacher.teach(known)
    if nearest := _last_intermediate(new_teacher, source, field.via, profile):
        nearer = new_teacher(nearest, x)
        if nearer.score(theirs := nearer.teach(known)) > teacher.score(labelling):
            teacher, labelling = nearer, theirs
    mounting = labelling.mounting
    present = current(x).argmax(axis=1)
    labels = labelling.labels
    if gated:
        its = teacher.evidence(present, mounting)
        refusal = gate.too_uniform(labelling, classes, its)
        check(refusal and refusal + (_IF_HEALTHY if field.normal else _LABELS_HELP))
        if not field.labels:
            check(gate.unstable(labels[labelling.rows], teacher.second_opinions(labelling)))
            check(gate.no_better(labels, labelling.evidence, present, its, bool(field.earlier)))
        if field.normal is not None:
            normal = source.classes.index(field.normal)
            if not field.labels:
                check(gate.splits_a_fault(labelling.evidence, normal))
            found = (labels, present, known, teacher.distances, origin, source)
            labels = guard_machine(Proposal(Windows(x, signal), *found), normal)
    taught = LabeledWindows(Windows(x, signal), labels, source.classes)
    taught = taught.take(np.flatnonzero(labels != UNLABELED))
    return PseudoLabels(
        taught, _reason(labelling, labels, present, mounting), labelling.names, mounting
    )


def _last_intermediate(
    new_teacher: NewTeacher,
    source: LabeledWindows,
    via: tuple[Windows, ...],
    profile: SourceProfile,
) -> LabeledWindows | None:
    """The last intermediate domain in which every class was found, labelled along the chain.

    It is turned back to the source's mounting, so that later mountings refer to the source too.
    """
    nearest, classes = None, len(np.unique(source.y))
    for windows in via:
        usable = windows.take(sound_rows(windows, profile))
        if gate.too_little(len(usable), len(usable), classes):
            continue
        labelling = new_teacher(nearest or source, usable.x).teach()
        if len(labelling.evidence.classes) == classes and not gate.too_uniform(labelling, classes):
            x = remount(usable.x, usable.signal, labelling.mounting, back=True)
            nearest = LabeledWindows(replace(usable, x=x), labelling.labels, source.classes).take(
                labelling.rows
            )
    return nearest


def _joined(first: LabeledWindows, second: LabeledWindows) -> LabeledWindows:
    windows = Windows(np.concatenate([first.windows.x, second.windows.x]), first.windows.signal)
    return LabeledWindows(windows, np.concatenate([first.y, second.y]), first.classes)


def _reason(labelling: Labelling, labels: Indices, present: Indices, mounting: int) -> str:
    turned = ", from a sensor that is turned or mirrored" if mounting else ""
    return (
        f"The {len(labels)} windows fall into {len(labelling.evidence.classes)} of the classes"
        f"{turned}. The new model relabels about {np.mean(labels != present):.0%} of them."
    )
