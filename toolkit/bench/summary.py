"""Trials to means, and their spread over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import msgspec

from edgeda.toolkit.bench.trials import Trial, TrialResult

MEAN = "mean"


class Row(msgspec.Struct, frozen=True):
    """`task` is `MEAN` for all of a set's. `spread` is macro-F1's standard deviation over seeds."""

    set: str
    task: str
    method: str
    seeds: int
    macro_f1: float
    spread: float | None
    accuracy: float
    float_macro_f1: float
    cpu_seconds: float


def summarise(trials: Sequence[Trial], outcomes: Sequence[TrialResult], by_task: bool) -> list[Row]:
    """A row for each set and method, after one for each of its tasks if `by_task`."""
    folders = list(dict.fromkeys(trial.folder for trial in trials))
    ambiguous = len({Path(folder).name for folder in folders}) < len(folders)
    groups: dict[tuple[str, str, str], dict[int, list[TrialResult]]] = {}
    for trial, outcome in zip(trials, outcomes, strict=True):
        for task in (":".join(trial.task), MEAN) if by_task else (MEAN,):
            key = trial.folder, task, trial.method
            groups.setdefault(key, defaultdict(list))[trial.seed].append(outcome)
    rows = []
    for key in sorted(groups, key=lambda key: (folders.index(key[0]), key[1] == MEAN)):
        folder, task, method = key
        by_seed = [fmean(it.macro_f1 for it in seed) for seed in groups[key].values()]
        every = [it for seed in groups[key].values() for it in seed]
        rows.append(
            Row(
                set=folder if ambiguous else Path(folder).name,
                task=task,
                method=method,
                seeds=len(by_seed),
                macro_f1=fmean(by_seed),
                spread=stdev(by_seed) if len(by_seed) > 1 else None,
                accuracy=fmean(it.accuracy for it in every),
                float_macro_f1=fmean(it.float_macro_f1 for it in every),
                cpu_seconds=fmean(it.cpu_seconds for it in every),
            )
        )
    return rows
