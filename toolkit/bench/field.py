"""Unattended rounds on field buffers, each scored against the model as it was before."""

import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.bench.buffers import BUFFERS, blending, streaming
from edgeda.toolkit.bench.suites import load_domain
from edgeda.toolkit.bench.trials import Trial, use_one_thread
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.runs import Run
from edgeda.toolkit.training import train

NEED_NORMAL = ("new-fault", "growing-fault", "commissioning")
SITUATIONS = (*BUFFERS, "no-shift", *NEED_NORMAL, "twenty-rounds", "five-labels")


class FieldTrial(msgspec.Struct, frozen=True):
    trial: Trial
    situation: str
    gated: bool = True


class Round(msgspec.Struct, frozen=True):
    """`before` and `after` hold macro-F1 on the balanced test split, and the situation's rates."""

    promoted: bool
    reason: str
    before: dict[str, float]
    after: dict[str, float]


class Rounds(msgspec.Struct, frozen=True):
    """Empty where the situation needs a normal class and the data has none."""

    rounds: list[Round] = []


def plan_field(trials: Iterable[Trial], situations: Sequence[str], gated: bool) -> list[FieldTrial]:
    for situation in situations:
        if situation not in SITUATIONS:
            raise UsageError(f"There is no buffer '{situation}'.", f"Use {', '.join(SITUATIONS)}.")
    return [FieldTrial(trial, it, gated) for trial in trials for it in situations or SITUATIONS]


def run_field_trial(job: FieldTrial) -> Rounds:
    use_one_thread()
    trial, situation = job.trial, job.situation
    folder = Path(trial.folder)
    domain = trial.task[0 if situation == "no-shift" else -1]
    signal = load_domain(folder, trial.task[0], "train").windows.signal
    target, test = (load_domain(folder, domain, it, signal) for it in ("train", "test"))
    name = normal_class(target.classes)
    if name is None and situation in NEED_NORMAL:
        return Rounds()
    rng = np.random.default_rng([trial.seed, *":".join(trial.task).encode()])
    common = target.classes.index(name) if name else int(rng.choice(np.unique(target.y)))
    fault = int(rng.choice(np.setdiff1d(target.y, common)))
    withheld = fault if situation == "new-fault" else None
    run = _source_run(folder, trial.task[0], trial.seed, trial.device, withheld)
    if run.classes != target.classes:
        raise DataError(f"The domains of {folder} differ in their classes.", "List them alike.")

    labels = None
    buffers: Iterable[Floats] = [BUFFERS.get(situation, BUFFERS["balanced"])(target, common, rng)]
    if situation == "growing-fault":
        buffers = blending(target, common, fault, 10, rng)
    elif situation == "twenty-rounds":
        buffers = streaming(target, 20, rng)
    elif situation == "commissioning":
        buffers = [target.windows.x[target.y == common]]
    elif situation == "five-labels":
        members = (np.flatnonzero(target.y == it) for it in np.unique(target.y))
        labels = target.take(np.concatenate([rng.permutation(it)[:5] for it in members]))

    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "source")
        export_run(run, model)
        before = _measure(model, test, situation, common, fault)
        for number, x in enumerate(buffers):
            new = Path(scratch, str(number))
            try:
                verdict = adapt(
                    model,
                    Windows(rng.permutation(x), signal),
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
            after = _measure(new, test, situation, common, fault) if promoted else before
            rounds.append(Round(promoted, reason, before, after))
            model, before = new, after
    return Rounds(rounds)


@lru_cache(maxsize=2)
def _source_run(folder: Path, domain: str, seed: int, device: str, withheld: int | None) -> Run:
    source = load_domain(folder, domain, "train")
    return train(source.take(np.flatnonzero(source.y != withheld)), seed=seed, device=device)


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
        },
    }.get(situation, {})
    return {
        "macro-F1": macro_f1(test.y[scored], guess[scored]),
        **{name: float(hits.mean()) for name, hits in rates.items()},
    }
