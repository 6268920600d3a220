"""Field rounds summed up by set, buffer and method."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from edgeda.toolkit.adaptation.rehearsal import HARM
from edgeda.toolkit.bench.field import SITUATIONS, FieldTrial, Round, Rounds
from edgeda.toolkit.bench.suites import POOL

ALL = "all"


class FieldRow(msgspec.Struct, frozen=True):
    """`before` is the source model and `after` the last round's, as means over tasks and seeds.

    `set` is `ALL` for several together. `worst` is the largest loss of macro-F1 in one round, and
    `cpu_seconds` are the slowest round's.
    """

    buffer: str
    set: str
    method: str
    rounds: int
    promoted: int
    harmful: int
    before: dict[str, float]
    after: dict[str, float]
    pooled: bool
    worst: float
    cpu_seconds: float


def summarise_field(jobs: Sequence[FieldTrial], results: Sequence[Rounds]) -> list[FieldRow]:
    groups: dict[tuple[str, str, str, bool], list[list[Round]]] = defaultdict(list)
    several = len({job.trial.folder for job in jobs}) > 1
    for job, result in zip(jobs, results, strict=True):
        method = job.trial.method + ("" if job.gated else ", ungated")
        for name in (Path(job.trial.folder).name, *[ALL] * several) if result.rounds else ():
            groups[job.situation, name, method, POOL in job.trial.task[0]].append(result.rounds)
    rows = []
    for (buffer, name, method, pooled), series in groups.items():
        every = [it for rounds in series for it in rounds]
        losses = [it.before["macro-F1"] - it.after["macro-F1"] for it in every]
        counts = len(every), sum(it.promoted for it in every), sum(it > HARM for it in losses)
        before = _means([rounds[0].before for rounds in series])
        after = _means([rounds[-1].after for rounds in series])
        worst, seconds = max(0.0, *losses), max(it.cpu_seconds for it in every)
        rows.append(FieldRow(buffer, name, method, *counts, before, after, pooled, worst, seconds))
    return sorted(rows, key=lambda row: (SITUATIONS.index(row.buffer), row.pooled, row.set == ALL))


def _means(measures: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(it[name] for it in measures) for name in measures[0]}
