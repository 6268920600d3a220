"""Scores of predicted labels against true ones, as scikit-learn defines them."""

from collections.abc import Sequence

import msgspec
import numpy as np

from edgeda.core.signal import Indices


class ClassScore(msgspec.Struct, frozen=True):
    precision: float
    recall: float
    f1: float
    support: int


class EventScore(msgspec.Struct, frozen=True):
    """How many of a brief class's `events` raised an alarm, over `hours` of data."""

    events: int
    found: int
    recall: float | None
    false_alarms: int
    false_per_hour: float
    hours: float
    threshold: float


class Scores(msgspec.Struct, frozen=True):
    """`per_class` has each class that is true or predicted for some window.

    `confusion` counts windows, a row for each true class and a column for each predicted one, in
    the order of `per_class`. `events` has each alarm class that fires on one window.
    """

    macro_f1: float
    accuracy: float
    windows: int
    per_class: dict[str, ClassScore]
    confusion: list[list[int]]
    events: dict[str, EventScore] = {}


def score(y: Indices, guess: Indices, classes: Sequence[str]) -> Scores:
    """`y` and `guess` index `classes`, and hold at least one window."""
    size = len(classes)
    confusion = np.bincount(y.astype(np.int64) * size + guess, minlength=size * size)
    confusion = confusion.reshape(size, size)
    seen = np.flatnonzero(confusion.sum(axis=0) + confusion.sum(axis=1))
    confusion = confusion[np.ix_(seen, seen)]
    hits, support, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    f1 = 2 * hits / (support + called)
    columns = (hits / np.maximum(called, 1), hits / np.maximum(support, 1), f1, support)
    rows = zip(seen, *(column.tolist() for column in columns), strict=True)
    per_class = {classes[index]: ClassScore(*row) for index, *row in rows}
    accuracy = float(hits.sum() / len(y))
    return Scores(float(f1.mean()), accuracy, len(y), per_class, confusion.tolist())


def macro_f1(y: Indices, guess: Indices) -> float:
    size = int(max(y.max(), guess.max())) + 1
    return score(y, guess, [str(index) for index in range(size)]).macro_f1
