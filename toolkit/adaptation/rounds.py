"""One round: label the field data, train a candidate from the source model, and judge it."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeda.core.kinds import Kind, signal_kind
from edgeda.export import export_model
from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.field import Field, split_labels
from edgeda.toolkit.adaptation.proposal import RefusedError
from edgeda.toolkit.adaptation.pseudo_labels import PseudoLabels, check, prepare
from edgeda.toolkit.adaptation.teacher import Predictor
from edgeda.toolkit.adaptation.transplant import transplanted
from edgeda.toolkit.methods.holdout import sample
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.student import FIELD_STEPS, study
from edgeda.toolkit.networks import Network

_REPLAYED = 4096
_REMEMBERED = 512


@dataclass(frozen=True)
class RoundResult:
    """`fitted` is None when nothing should change. `taught` are the windows that it learned."""

    reason: str
    fitted: Fitted | None = None
    taught: Windows | None = None


def run_round(
    job: TrainingJob,
    origin: Network,
    current: Predictor,
    field: Field,
    method: Callable[[TrainingJob], Fitted] | None = None,
    gated: bool = True,
) -> RoundResult:
    """Try to improve on `current`, starting from the source model `origin`.

    `method` trains a new network in place of the teacher's student. `gated=False` is for
    benchmarks, which measure what the gate costs.
    """
    kind = signal_kind(origin.spec.signal, job.recipe.kind)
    given, checked = split_labels(field.labels) if field.labels else (None, None)
    try:
        pseudo_labels = prepare(job, kind, replace(field, labels=given), origin, current, gated)
        target = pseudo_labels.taught.windows
        if method is None:
            network = copy.deepcopy(origin).to(job.device)
            parts = _parts(job, kind, pseudo_labels, field, current)
            history = study(job, network, kind, parts, FIELD_STEPS)
            fitted = Fitted(network, history, origin)
        else:
            fitted = method(replace(job, unlabeled=(*field.via, target)))
            pseudo_labels = replace(pseudo_labels, mounting=0)
        if gated:
            candidate = _as_int8(fitted.network, job.source, target)
            if checked:
                check(gate.against_labels(checked, candidate, current, field.recognised))
            _check_candidate(job, origin, candidate, current, field, pseudo_labels)
    except RefusedError as refusal:
        return RoundResult(str(refusal))
    return RoundResult(pseudo_labels.reason, fitted, target)


def _parts(
    job: TrainingJob, kind: Kind, pseudo_labels: PseudoLabels, field: Field, current: Predictor
) -> list[tuple[LabeledWindows, float]]:
    """What the student trains on, with each part's share. Replay fills in for unseen classes."""
    taught = pseudo_labels.taught
    replay = pseudo_labels.as_field(sample(job.source, _REPLAYED, job.seed))
    unseen = replay.take(np.flatnonzero(~np.isin(replay.y, taught.y)))
    lacking = len(np.unique(unseen.y)) / len(np.unique(replay.y))
    parts = [(taught, 2.3 - 1.5 * lacking), (replay, 1.0), (unseen, lacking)]
    if field.normal is not None:
        normal = taught.classes.index(field.normal)
        if field.protect:
            alarms = _as_labelled(field.protect, current, taught.classes)
            parts.append((alarms.take(np.flatnonzero(alarms.y != normal)), 0.3))
        healthy = taught.windows.x[taught.y == normal]
        if unseen and kind == "vibration" and len(healthy):
            rng = np.random.default_rng(job.seed)
            parts.append((transplanted(replay, healthy, normal, rng), 2 * lacking))
    return [(data, share) for data, share in parts if data]


def _as_labelled(windows: Windows, model: Predictor, classes: tuple[str, ...]) -> LabeledWindows:
    some = windows.take(np.arange(0, len(windows), -(-len(windows) // _REMEMBERED)))
    return LabeledWindows(some, model(some.x).argmax(axis=1), classes)


def _as_int8(network: Network, source: LabeledWindows, target: Windows) -> Predictor:
    """The gate judges what a gateway would run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "candidate")
        export_model(network, folder, source, target, method="candidate")
        model = Model.load(folder, "int8")
    return lambda x: model.run(x).probabilities


def _check_candidate(
    job: TrainingJob,
    origin: Network,
    candidate: Predictor,
    current: Predictor,
    field: Field,
    pseudo_labels: PseudoLabels,
) -> None:
    taught = pseudo_labels.taught
    check(gate.unfaithful(taught, candidate, current, field.recognised))
    # A hold-out can lack a small class; the source never does.
    complete = np.array_equal(np.unique(job.holdout.y), np.unique(job.source.y))
    known = sample(job.holdout if complete else job.source, _REMEMBERED)
    before = pseudo_labels.names[origin.predict(known.windows.x)[0].argmax(axis=1)]
    check(gate.forgetful(pseudo_labels.as_field(known), before, taught.y, candidate))
    if field.earlier:
        earlier = _as_labelled(field.earlier, current, taught.classes)
        if earlier := earlier.take(np.flatnonzero(~np.isin(earlier.y, taught.y))):
            check(gate.forgetful(earlier, earlier.y, taught.y, candidate))
    if field.normal is not None:
        normal = taught.classes.index(field.normal)
        faults = taught.windows.take(np.flatnonzero(taught.y != normal))
        check(gate.hides_faults([faults, field.protect], normal, candidate, current))
