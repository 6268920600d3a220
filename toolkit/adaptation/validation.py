"""What to expect on someone new: each person or machine of the source is left out in turn."""

import tempfile
from pathlib import Path

import msgspec
import numpy as np
from rich.console import Console
from rich.progress import track

from edgeda.core.errors import DataError
from edgeda.runtime.data import ReadOptions
from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.adaptation.rehearsal import HARM, present_f1
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.methods.holdout import domains, split_in_time
from edgeda.toolkit.recipes import Recipe, parse_recipe
from edgeda.toolkit.training import check_data, check_recipe, fit_run, read_domains, read_source

# The later part of each class is scored, and the round sees only the rest.
_SCORED_SHARE = 0.35


class DomainScore(msgspec.Struct, frozen=True):
    """Macro-F1 `before` and `after` one round, on `windows` later windows that it did not see."""

    domain: str
    before: float
    after: float
    windows: int
    promoted: bool
    reason: str


class Validation(msgspec.Struct, frozen=True):
    """`before` and `after` are means over `domains`, and `worst` has the lowest score after.

    `harmed` lost over 0.03 by adapting. `skipped` had too few windows to score.
    """

    domains: list[DomainScore]
    before: float
    after: float
    worst: DomainScore
    harmed: list[str]
    skipped: list[str]


def validate(
    source: LabeledWindows | Path | str,
    *,
    method: str | Recipe = "auto",
    normal: str | None = None,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Validation:
    """Leave out each person or machine in turn, and score the int8 model before and after a round.

    Each turn trains on the others as `train` would, and adapts without labels as `adapt` would.

    Args:
        source: Labelled data that names the domain of each window.
        method: "auto" or another adapting method, with any settings.
        normal: The class that means all is well, as for `train`.
        window: Samples in a window, as for `train`.
        rate: The model's rate in Hz, as for `train`.
        hop: Samples between windows, as for `train`.
        options: How to read files, and where they name the domain.
        seed: The same seed gives the same scores on the same CPU.
        device: auto, cpu, cuda, cuda:N or mps.
        progress: Whether to show a progress bar.

    Returns:
        Each domain's macro-F1 over the classes that it has, their means, and the worst case.

    Example:
        ```python
        found = edgeda.validate("people.npz")
        print(found.before, found.after, found.worst.domain)
        ```
    """
    recipe = parse_recipe(method) if isinstance(method, str) else method.changed()
    check_recipe(recipe, True, 0)
    data, _ = read_domains(read_source(source, window, rate, hop, options), ())
    names = domains(data).tolist()
    if len(names) < 2:
        raise DataError(
            f"The data names {len(names)} people or machines, and leaving one out needs two.",
            "Say whose each recording is, with a column or --layout '{domain}/{label}_*.csv'.",
        )
    shared = {it: getattr(recipe, it) for it in ("kind", "encoder")}
    training = recipe if recipe.method == "auto" else Recipe().changed(**shared)
    scores, skipped = [], []
    console = Console(stderr=True, quiet=not progress)
    for name in track(names, "validate", console=console):
        own = data.windows.domain == name
        others = data.take(np.flatnonzero(~own))
        buffer, later = split_in_time(data.take(np.flatnonzero(own)), _SCORED_SHARE)
        if not later:
            skipped.append(name)
            continue
        check_data(others, ())
        with tempfile.TemporaryDirectory() as scratch:
            old, new = Path(scratch, "old"), Path(scratch, "new")
            export_run(fit_run(others, (), training, None, normal, seed, device), old)
            verdict = adapt(old, buffer.windows, new, method=str(recipe), seed=seed, device=device)
            before, after = _score(old, later), _score(new, later)
        scores.append(
            DomainScore(name, before, after, len(later), verdict.promoted, verdict.reason)
        )
    if not scores:
        raise DataError("No person or machine has enough windows to score.", "Record for longer.")
    return Validation(
        scores,
        float(np.mean([it.before for it in scores])),
        float(np.mean([it.after for it in scores])),
        min(scores, key=lambda it: it.after),
        [it.domain for it in scores if it.before - it.after > HARM],
        skipped,
    )


def _score(model: Path, data: LabeledWindows) -> float:
    found = Model.load(model, "int8").run(data.windows.x)
    return present_f1(data.y, found.probabilities.argmax(axis=1))
