"""Field rounds summed up by set, buffer and method."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from edgeda.toolkit.bench.field import SITUATIONS, FieldTrial, Round, Rounds

# A round that loses more macro-F1 than this did harm.
HARM = 0.03


class FieldRow(msgspec.Struct, frozen=True):
    """`before` is the source model and `after` the last round's, as means over tasks and seeds."""

    buffer: str
    set: str
    method: str
    rounds: int
    promoted: int
    harmful: int
    before: dict[str, float]
    after: dict[str, float]


def summarise_field(jobs: Sequence[FieldTrial], results: Sequence[Rounds]) -> list[FieldRow]:
    groups: dict[tuple[str, str, str], list[list[Round]]] = defaultdict(list)
    for job, result in zip(jobs, results, strict=True):
        if result.rounds:
            method = job.trial.method + ("" if job.gated else ", ungated")
            groups[job.situation, Path(job.trial.folder).name, method].append(result.rounds)
    rows = []
    for key, series in groups.items():
        every = [it for rounds in series for it in rounds]
        harmful = sum(it.before["macro-F1"] - it.after["macro-F1"] > HARM for it in every)
        before = _means([rounds[0].before for rounds in series])
        after = _means([rounds[-1].after for rounds in series])
        promoted = sum(it.promoted for it in every)
        rows.append(FieldRow(*key, len(every), promoted, harmful, before, after))
    return sorted(rows, key=lambda row: SITUATIONS.index(row.buffer))


def _means(measures: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(it[name] for it in measures) for name in measures[0]}
