"""Unattended rounds on field buffers, each scored against the model as it was before."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import normal_class, read_manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.adaptation.rehearsal import present_f1
from edgeda.toolkit.bench.buffers import BUFFERS, blending, streaming, turned, without_rarest
from edgeda.toolkit.bench.suites import POOL, load_domain, load_source, read_tasks
from edgeda.toolkit.bench.trials import Trial, use_one_thread
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.training import fit_run

# These keep the order in which the wearer lived.
LIVED = ("natural", "rarest-missing", "turned")
NEED_NORMAL = ("new-fault", "growing-fault", "commissioning")
MADE_UP = (*BUFFERS, "no-shift", *NEED_NORMAL, "twenty-rounds", "five-labels")
SITUATIONS = (*LIVED, "shuffled", *MADE_UP)
_VARIED_TARGETS = 3


class FieldTrial(msgspec.Struct, frozen=True):
    trial: Trial
    situation: str
    gated: bool = True


class Round(msgspec.Struct, frozen=True):
    """`before` and `after` hold macro-F1 on the target's test split, and the situation's rates."""

    promoted: bool
    reason: str
    before: dict[str, float]
    after: dict[str, float]
    cpu_seconds: float = 0.0


class Rounds(msgspec.Struct, frozen=True):
    """Empty where the situation needs a normal class and the data has none."""

    rounds: list[Round] = []


def plan_field(trials: Iterable[Trial], situations: Sequence[str], gated: bool) -> list[FieldTrial]:
    """With no `situations`, wearers get their own buffers, and the first pooled ones harder too."""
    for situation in situations:
        if situation not in SITUATIONS:
            raise UsageError(f"There is no buffer '{situation}'.", f"Use {', '.join(SITUATIONS)}.")
    planned, pooled = [], Counter[tuple[str, str, int]]()
    for trial in trials:
        usual: Sequence[str] = LIVED[:1] if read_tasks(Path(trial.folder)).pooled else MADE_UP
        if POOL in trial.task[0]:
            key = trial.folder, trial.method, trial.seed
            pooled[key] += 1
            usual = LIVED if pooled[key] <= _VARIED_TARGETS else usual
        planned += [FieldTrial(trial, it, gated) for it in situations or usual]
    return planned


def run_field_trial(job: FieldTrial) -> Rounds:
    use_one_thread()
    trial, situation = job.trial, job.situation
    folder = Path(trial.folder)
    first = trial.task[0].split(POOL)[0]
    domain = first if situation == "no-shift" else trial.task[-1]
    signal = load_domain(folder, first, "train").windows.signal
    target, test = (load_domain(folder, domain, it, signal) for it in ("train", "test"))
    name = normal_class(target.classes)
    if name is None and situation in NEED_NORMAL:
        return Rounds()
    rng = np.random.default_rng([trial.seed, *":".join(trial.task).encode()])
    common = target.classes.index(name) if name else int(rng.choice(np.unique(target.y)))
    others = np.setdiff1d(target.y, common)
    fault = int(rng.choice(others)) if len(others) else common
    withheld = fault if situation == "new-fault" else None
    source = _source_model(folder, trial.task[0], trial.seed, trial.device, withheld)
    model = Path(source.name, "model")
    if read_manifest(model).classes != target.classes:
        raise DataError(f"The domains of {folder} differ in their classes.", "List them alike.")

    labels = None
    if situation == "turned":
        target, test = turned(target), turned(test)
    elif situation == "rarest-missing":
        target = without_rarest(target)
    elif situation == "five-labels":
        members = (np.flatnonzero(target.y == it) for it in np.unique(target.y))
        labels = target.take(np.concatenate([rng.permutation(it)[:5] for it in members]))
    buffers: Iterable[Windows] = [target.windows]
    if situation not in LIVED and not (labels and read_tasks(folder).pooled):
        made = _buffers(situation, target, common, fault, rng)
        buffers = (Windows(rng.permutation(x), signal) for x in made)

    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        before = _measure(model, test, situation, common, fault)
        for number, buffer in enumerate(buffers):
            new, began = Path(scratch, str(number)), time.process_time()
            try:
                verdict = adapt(
                    model,
                    buffer,
                    new,
                    labels=labels,
                    known=name if situation == "commissioning" else None,
                    method=trial.method,
                    seed=trial.seed + number,
                    device=trial.device,
                    gated=job.gated,
                )
                promoted, reason = verdict.promoted, verdict.reason
            except DataError as error:
                promoted, reason, new = False, error.message, model
            seconds = time.process_time() - began
            after = _measure(new, test, situation, common, fault) if promoted else before
            rounds.append(Round(promoted, reason, before, after, seconds))
            model, before = new, after
    return Rounds(rounds)


def _buffers(
    situation: str, target: LabeledWindows, common: int, fault: int, rng: np.random.Generator
) -> Iterable[Floats]:
    if situation == "growing-fault":
        return blending(target, common, fault, 10, rng)
    if situation == "twenty-rounds":
        return streaming(target, 20, rng)
    name = "one-class" if situation == "commissioning" else situation
    return [BUFFERS.get(name, BUFFERS["balanced"])(target, common, rng)]


@lru_cache(maxsize=2)
def _source_model(
    folder: Path, domains: str, seed: int, device: str, withheld: int | None
) -> "tempfile.TemporaryDirectory[str]":
    """A folder with the source model in `model`. It is removed when it leaves the cache."""
    source = load_source(folder, domains)
    source = source.take(np.flatnonzero(source.y != withheld))
    scratch = tempfile.TemporaryDirectory()
    export_run(fit_run(source, (), Recipe(), seed=seed, device=device), Path(scratch.name, "model"))
    return scratch


def _measure(
    folder: Path, test: LabeledWindows, situation: str, normal: int, fault: int
) -> dict[str, float]:
    model = Model.load(folder, "int8")
    probabilities, embedding = model.run(test.windows.x)
    guess: Indices = probabilities.argmax(axis=1)
    healthy, faulty = test.y == normal, test.y == fault
    unknown = model.novelty(embedding) > 1
    scored = ~faulty if situation == "new-fault" else slice(None)
    rates = {
        "new-fault": {
            "called healthy": guess[faulty] == normal,
            "flagged unknown": unknown[faulty],
            "others flagged": unknown[~faulty],
        },
        "growing-fault": {"fault recall": guess[faulty] == fault},
        "commissioning": {
            "false alarms": guess[healthy] != normal,
            "alarm or unknown": ((guess != normal) | unknown)[healthy],
            "faults called healthy": guess[~healthy] == normal,
            "faults not flagged": ((guess == normal) & ~unknown)[~healthy],
        },
    }.get(situation, {})
    return {
        "macro-F1": present_f1(test.y[scored], guess[scored]),
        **{name: float(hits.mean()) for name, hits in rates.items()},
    }
