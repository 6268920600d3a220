"""One round: label the field data, train a candidate from the source model, and check it."""

import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as amend

from edgeda.core.signal import Indices
from edgeda.export import export_model
from edgeda.runtime.conditioning import profile_source, window_faults
from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.field import Field, digests, round_windows
from edgeda.toolkit.adaptation.health import with_unnamed
from edgeda.toolkit.adaptation.proposal import UNLABELED, RefusedError
from edgeda.toolkit.adaptation.pseudo_labels import PseudoLabels, RoundData, Source, prepare
from edgeda.toolkit.adaptation.rehearsal import Rehearsal
from edgeda.toolkit.adaptation.teacher import UNTURNED, Predictor, SourceStatistics
from edgeda.toolkit.adaptation.transplant import transplanted
from edgeda.toolkit.methods.holdout import join, sample
from edgeda.toolkit.methods.job import Arrays, Fitted, TrainingJob
from edgeda.toolkit.methods.student import refine
from edgeda.toolkit.networks import Network
from edgeda.toolkit.verdict import ClassChange, Verdict

_REPLAYED = 4096
_REMEMBERED = 512
# The digests of what the last promoted round learned, among the run's arrays.
_LEARNED = "learned"


@dataclass(frozen=True)
class RoundResult:
    """`fitted` is None when nothing should change. `taught` are the windows that it learned."""

    verdict: Verdict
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

    `method` trains the candidate in place of the teacher's student. `gated=False` is for
    benchmarks, which measure what the gate costs.
    """
    rehearsal = Rehearsal.from_arrays(job.arrays)
    source = _source(job, origin, field, rehearsal)
    windows, known = round_windows(field, source.profile)
    present = current(windows.x).argmax(axis=1) if windows else known
    marks = digests(windows.x) + (known - UNLABELED).astype(np.uint64)
    new = ~np.isin(marks, job.arrays.get(_LEARNED, marks[:0]))
    fresh = bool(new[known != UNLABELED].any())
    data = RoundData(windows, present, known, fresh, field.recognised, field.earlier is not None)
    try:
        faulty = int(np.count_nonzero(window_faults(field.target.x, source.profile)))
        gate.too_little(len(windows), faulty, len(data.vouched), len(source.statistics.classes))
        if gated and not fresh and method is None:
            gate.nothing_new(int(new.sum()), len(windows), len(data.vouched))
        pseudo = prepare(source, data, field.via, gated)
        taught = LabeledWindows(windows, pseudo.labels, job.source.classes)
        taught = taught.take(np.flatnonzero(pseudo.labels != UNLABELED))
        if method is None:
            fitted = _student(job, source, data, pseudo, taught, field.protect, current)
        else:
            fitted = method(replace(job, unlabeled=(*field.via, taught.windows), origin=origin))
            pseudo = replace(pseudo, mounting=UNTURNED)
        candidate = _as_int8(fitted.network, job.source, taught.windows)
        learned = candidate(windows.x).argmax(axis=1)
        if gated:
            _check_labels(data, pseudo, taught, learned)
            _check_memory(source, field, pseudo, taught, candidate, current)
            if method is not None:
                rows = pseudo.labels != UNLABELED
                gate.strays(taught.y, learned[rows], present[rows])
    except RefusedError as refusal:
        return RoundResult(_verdict(str(refusal), data, present, job.source.classes))
    changed = np.count_nonzero(learned != present)
    reason = f"{pseudo.reason} The new model relabels {changed} of the {len(windows)}."
    verdict = _verdict(reason, data, learned, job.source.classes)
    evidence = (*pseudo.evidence, rehearsal.account)
    verdict = amend(verdict, promoted=True, evidence=evidence, checked=gated)
    arrays: Arrays = {**job.arrays, **source.statistics.arrays(), _LEARNED: marks}
    arrays = with_unnamed(arrays, windows, pseudo.labels, pseudo.guarded)
    return RoundResult(verdict, replace(fitted, before=origin, arrays=arrays), taught.windows)


def _source(job: TrainingJob, origin: Network, field: Field, rehearsal: Rehearsal) -> Source:
    windows = sample(join([job.source, job.holdout]), _REPLAYED, job.seed)
    statistics = SourceStatistics.from_arrays(job.arrays) or SourceStatistics.of(windows, job.kind)
    profile = field.profile or profile_source(windows.windows.x, origin.spec.signal)
    normal = None if job.normal is None else windows.classes.index(job.normal)
    return Source(windows, origin, statistics, profile, job.kind, rehearsal.boldness, normal)


def _student(
    job: TrainingJob,
    source: Source,
    data: RoundData,
    pseudo: PseudoLabels,
    taught: LabeledWindows,
    protect: Windows | None,
    current: Predictor,
) -> Fitted:
    """A copy of the source model, trained on `taught`. Replay fills in for unseen classes."""
    replay = pseudo.as_field(source.windows)
    unseen = replay.take(np.flatnonzero(~np.isin(replay.y, taught.y)))
    lacking = len(np.unique(unseen.y)) / len(np.unique(replay.y))
    owners = LabeledWindows(data.windows, data.known, taught.classes).take(data.vouched)
    parts = [(taught, 2.3 - 1.5 * lacking), (replay, 1.0), (unseen, lacking), (owners, 0.5)]
    if (normal := source.normal) is not None:
        if protect:
            alarms = _as_labelled(protect, current, taught.classes)
            parts.append((alarms.take(np.flatnonzero(alarms.y != normal)), 0.3))
        healthy = taught.windows.x[taught.y == normal]
        if unseen and source.kind == "vibration" and len(healthy):
            rng = np.random.default_rng(job.seed)
            parts.append((transplanted(replay, healthy, normal, rng), 2 * lacking))
    network = copy.deepcopy(source.network).to(job.device)
    if pseudo.mounting.turned:
        network.absorb(pseudo.mounting.matrix(network.spec.signal))
    parts = [(part, share) for part, share in parts if part]
    start = network.predict(taught.windows.x)[0].argmax(axis=1)
    change = float(np.average(start != taught.y, weights=np.bincount(taught.y)[taught.y] ** -0.5))
    return Fitted(network, refine(job, network, source.kind, parts, change))


def _as_labelled(windows: Windows, model: Predictor, classes: tuple[str, ...]) -> LabeledWindows:
    some = windows.take(np.arange(0, len(windows), -(-len(windows) // _REMEMBERED)))
    return LabeledWindows(some, model(some.x).argmax(axis=1), classes)


def _as_int8(network: Network, source: LabeledWindows, target: Windows) -> Predictor:
    """The gate checks what a gateway would run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "candidate")
        export_model(network, folder, source, target, method="candidate")
        model = Model.load(folder, "int8")
    return lambda x: model.run(x).probabilities


def _check_labels(
    data: RoundData, pseudo: PseudoLabels, taught: LabeledWindows, learned: Indices
) -> None:
    """The candidate's labels for the round's own windows."""
    rows = pseudo.labels != UNLABELED
    gate.collapsed(taught.y, learned[rows])
    gate.invents(taught, learned[rows], data.present[rows])
    gate.against_labels(int(np.sum(learned == data.known)), data.right, len(data.vouched))


def _check_memory(
    source: Source,
    field: Field,
    pseudo: PseudoLabels,
    taught: LabeledWindows,
    candidate: Predictor,
    current: Predictor,
) -> None:
    """What the candidate must still know, though the data may not show it."""
    known = sample(source.windows, _REMEMBERED)
    before = pseudo.names[source.probabilities(known.windows.x).argmax(axis=1)]
    gate.forgets(pseudo.as_field(known), before, taught.y, candidate)
    if field.earlier:
        earlier = _as_labelled(field.earlier, current, taught.classes)
        gate.forgets(earlier, earlier.y, taught.y, candidate)
    if source.normal is not None:
        faults = taught.windows.take(np.flatnonzero(taught.y != source.normal))
        gate.hides_faults([faults, field.protect], source.normal, candidate, current)


def _verdict(reason: str, data: RoundData, after: Indices, classes: tuple[str, ...]) -> Verdict:
    counts = (np.bincount(it, minlength=len(classes)).tolist() for it in (data.present, after))
    return Verdict(
        False,
        reason,
        created=time.time(),
        windows=len(data.windows),
        labelled=len(data.vouched),
        classes=tuple(ClassChange(*row) for row in zip(classes, *counts, strict=True)),
    )
