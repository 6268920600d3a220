"""Reverse validation: choosing among recipes with no target label."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.holdout import split
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.runs import Run
from edgeda.toolkit.trainer import Schedule
from edgeda.toolkit.training import WITHOUT_VIA, check_recipe, fit_run, read_domains, read_source

Domain = TypeVar("Domain")

_VALIDATION = 0.3


def learning_rates(recipe: Recipe) -> list[Recipe]:
    """The recipe as it is; then with a tenth and ten times its rate, or else those of 0.001."""
    usual = recipe.learning_rate or Schedule.learning_rate
    rates = (min(float(f"{usual * factor:g}"), 1) for factor in (0.1, 10))
    return list(dict.fromkeys([recipe, *(recipe.changed(learning_rate=rate) for rate in rates)]))


def _route(recipe: Recipe, chain: Sequence[Domain]) -> tuple[Domain, ...]:
    """The unlabeled domains that this candidate reads: all, or the target alone."""
    return tuple(chain[-1:] if recipe.method in WITHOUT_VIA else chain)


def train_best(
    source: LabeledWindows | Path | str,
    target: Windows | Path | str | None,
    candidates: Sequence[Recipe],
    *,
    via: Sequence[Windows | Path | str] = (),
    **options: Any,
) -> Run:
    """Train the winner of `reverse_validation`. `options` are `train`'s, such as `seed`."""
    labelled, chain, options = _read(source, target, candidates, via, options)
    scores = _scores(labelled, chain, candidates, options)
    best = next(iter(scores))
    run = fit_run(labelled, _route(best, chain), best, **options)
    ranking = "; ".join(f"{recipe} {score:.3f}" for recipe, score in scores.items())
    note = f"Reverse validation chose the first of these (no score is an accuracy): {ranking}."
    return replace(run, notes=(note, *run.notes))


def reverse_validation(
    source: LabeledWindows | Path | str,
    target: Windows | Path | str,
    candidates: Sequence[Recipe],
    *,
    via: Sequence[Windows | Path | str] = (),
    **options: Any,
) -> dict[Recipe, float]:
    """Each candidate's score, best first; a tie goes to the one listed first.

    A candidate labels the target, a fresh network learns those labels and adapts back along the
    chain, and the score is its macro-F1 on held-out source windows. It is no target accuracy.
    """
    labelled, chain, options = _read(source, target, candidates, via, options)
    return _scores(labelled, chain, candidates, options)


def _read(
    source: LabeledWindows | Path | str,
    target: Windows | Path | str | None,
    candidates: Sequence[Recipe],
    via: Sequence[Windows | Path | str],
    options: dict[str, Any],
) -> tuple[LabeledWindows, tuple[Windows, ...], dict[str, Any]]:
    """The checked data, and the options that are left for training."""
    if target is None:
        raise UsageError("Tuning needs a target to adapt to.", "Give unlabeled data with --target.")
    for recipe in candidates:
        check_recipe(recipe, True, len(_route(recipe, (*via, target))) - 1)
    window, rate, *reading = (options.pop(it, None) for it in ("window", "rate", "hop", "options"))
    data = read_source(source, window, rate, *reading)
    return *read_domains(data, (*via, target), *reading), options


def _scores(
    source: LabeledWindows,
    chain: tuple[Windows, ...],
    candidates: Sequence[Recipe],
    options: dict[str, Any],
) -> dict[Recipe, float]:
    training, validation = split(source, _VALIDATION)
    if len(np.unique(validation.y)) < 2:
        raise DataError(
            "The source is too small to keep a part for validation.",
            "Record for longer, or leave out --tune.",
        )
    scores = {}
    for recipe in candidates:
        whole, (*via, target) = recipe.changed(holdout=0), _route(recipe, chain)
        forward = fit_run(training, (*via, target), whole, **options)
        guess = forward.network.predict(target.x)[0].argmax(axis=1)
        if guess.min() == guess.max():
            # Taught one class, the reverse network could only repeat it.
            answer = np.full(len(validation), guess[0])
        else:
            taught = LabeledWindows(target, guess, source.classes)
            reverse = fit_run(taught, (*via[::-1], training.windows), whole, **options)
            answer = reverse.network.predict(validation.windows.x)[0].argmax(axis=1)
        scores[recipe] = macro_f1(validation.y, answer)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))
