"""Reverse validation: choosing among recipes with no target label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgeda.core.errors import DataError
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.holdout import split
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.runs import Run
from edgeda.toolkit.trainer import Schedule
from edgeda.toolkit.training import WITHOUT_VIA, check_data, check_recipe, train

_VALIDATION = 0.3


def learning_rates(recipe: Recipe) -> list[Recipe]:
    """The recipe's rate, or else the usual one; then a tenth of it, and ten times it."""
    usual = recipe.learning_rate or Schedule.learning_rate
    rates = dict.fromkeys(min(float(f"{usual * factor:g}"), 1) for factor in (1, 0.1, 10))
    return [recipe.changed(learning_rate=rate) for rate in rates]


def _route(recipe: Recipe, via: Sequence[Windows]) -> Sequence[Windows]:
    """`via`, unless this candidate goes straight to the target."""
    return () if recipe.method in WITHOUT_VIA else via


def train_best(
    source: LabeledWindows,
    target: Windows,
    candidates: Sequence[Recipe],
    *,
    via: Sequence[Windows] = (),
    **options: Any,
) -> Run:
    """Train the winner of `reverse_validation`. `options` are `train`'s, such as `seed`."""
    scores = reverse_validation(source, target, candidates, via=via, **options)
    best = next(iter(scores))
    run = train(source, target, via=_route(best, via), method=best, **options)
    ranking = "; ".join(f"{recipe} {score:.3f}" for recipe, score in scores.items())
    note = f"Reverse validation chose the first of these (no score is an accuracy): {ranking}."
    return replace(run, notes=(note, *run.notes))


def reverse_validation(
    source: LabeledWindows,
    target: Windows,
    candidates: Sequence[Recipe],
    *,
    via: Sequence[Windows] = (),
    **options: Any,
) -> dict[Recipe, float]:
    """Each candidate's score, best first; a tie goes to the one listed first.

    A candidate labels the target, a fresh network learns those labels and adapts back along the
    chain, and the score is its macro-F1 on held-out source windows. It is no target accuracy.
    """
    for recipe in candidates:
        check_recipe(recipe, True, len(_route(recipe, via)))
    check_data(source, (*via, target))
    training, validation = split(source, _VALIDATION)
    if len(np.unique(validation.y)) < 2:
        raise DataError(
            "The source is too small to keep a part for validation.",
            "Record for longer, or leave out --tune.",
        )
    scores = {}
    for recipe in candidates:
        whole, route = recipe.changed(holdout=0), _route(recipe, via)
        forward = train(training, target, via=route, method=whole, **options)
        guess = forward.network.predict(target.x)[0].argmax(axis=1)
        if guess.min() == guess.max():
            # Taught one class, the reverse network could only repeat it.
            answer = np.full(len(validation), guess[0])
        else:
            taught = LabeledWindows(target, guess, source.classes)
            reverse = train(taught, training.windows, via=route[::-1], method=whole, **options)
            answer = reverse.network.predict(validation.windows.x)[0].argmax(axis=1)
        scores[recipe] = macro_f1(validation.y, answer)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))
