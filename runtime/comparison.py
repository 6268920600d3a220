"""Two models on the same labelled data, and whether the gap between them is more than chance."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.core.errors import UsageError
from edgeda.core.signal import Indices
from edgeda.runtime.data import ReadOptions
from edgeda.runtime.model import Model
from edgeda.runtime.prediction import load_model, scored_labels
from edgeda.runtime.scoring import Scores
from edgeda.runtime.windows import LabeledWindows

# Neighbouring windows overlap and err together, so whole blocks of them are resampled.
_BLOCK_WINDOWS, _FEWEST_BLOCKS, _MOST_BLOCKS = 8, 4, 200
_DRAWS = 2000


class Comparison(msgspec.Struct, frozen=True):
    """`gain` is the macro-F1 of `scores` less that of `against`, and `interval` its 95% range."""

    verdict: str
    gain: float
    interval: tuple[float, float] | None
    scores: Scores
    against: Scores


def compare(
    model: Model | Path | str,
    against: Model | Path | str,
    data: LabeledWindows | Path | str,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
    alarms: Sequence[str] | None = None,
) -> Comparison:
    """Score two models on the same labelled data, and say whether the first is better.

    Args:
        model: A model, or its folder; usually the newer.
        against: The model to compare it with.
        data: A labelled recording, a folder of them, an npz, or windows.
        hop: Samples between windows. The default is half a window.
        options: How to read files, and where their labels are.
        alarms: The alarm classes, as for `evaluate`.

    Returns:
        A `verdict` in words, the `gain` in macro-F1 with its `interval`, and both sets of scores.

    Example:
        ```python
        print(edgeda.compare("adapted", "model", "later.csv").verdict)
        ```
    """
    models = load_model(model), load_model(against)
    if models[0].is_monitor != models[1].is_monitor:
        raise UsageError(
            "A monitor and a classifier are scored on different classes.",
            "Evaluate each by itself.",
        )
    ours, theirs = (scored_labels(each, data, hop, options, alarms) for each in models)
    gain = ours[0].macro_f1 - theirs[0].macro_f1
    blocks = min(min(len(ours[1]), len(theirs[1])) // _BLOCK_WINDOWS, _MOST_BLOCKS)
    change = f"macro-F1 is {ours[0].macro_f1:.3f} against {theirs[0].macro_f1:.3f}"
    if blocks < _FEWEST_BLOCKS:
        verdict = f"There are too few windows to tell the models apart: {change}."
        return Comparison(verdict, gain, None, ours[0], theirs[0])
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _DRAWS)
    gains = _resampled(*ours[1:], draws) - _resampled(*theirs[1:], draws)
    low, high = np.percentile(gains, (2.5, 97.5)).tolist()
    verdict = "is better" if low > 0 else "is worse" if high < 0 else "is not clearly different"
    verdict = (
        f"On this data the model {verdict}: {change}, a change of {gain:+.3f} "
        f"(95% range {low:+.3f} to {high:+.3f})."
    )
    return Comparison(verdict, gain, (low, high), ours[0], theirs[0])


def _resampled(y: Indices, guess: Indices, draws: NDArray[np.int64]) -> NDArray[np.float64]:
    """The macro-F1 of each draw, which counts how often it takes each block."""
    blocks, size = draws.shape[1], int(max(y.max(), guess.max())) + 1
    first = np.arange(len(y)) * blocks // len(y) * size
    hits, true, called = (
        draws @ np.bincount(cells, minlength=blocks * size).reshape(blocks, size)
        for cells in ((first + y)[y == guess], first + y, first + guess)
    )
    seen = true + called
    return np.asarray((2 * hits / seen.clip(1)).sum(axis=1) / (seen > 0).sum(axis=1))
