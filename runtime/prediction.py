"""Predictions and scores for recordings or windows, through the gateway's loader. No torch."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Floats, Indices, Times
from edgeda.firmware_bridge.files.recording import with_last
from edgeda.runtime.alarms import AlarmRules, score_events
from edgeda.runtime.conditioning import check_plausible, find_mismatch
from edgeda.runtime.data import NoLabelsError, ReadOptions
from edgeda.runtime.data.cutting import Cutter
from edgeda.runtime.data.file_windows import EvenSample, FileWindows, in_batches, join_labeled
from edgeda.runtime.data.misfits import without_misfits
from edgeda.runtime.data.stored import from_memory, stored_files
from edgeda.runtime.data.window_reader import TooShortError, WindowReader
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.runtime.scoring import EventScore, Scores, score
from edgeda.runtime.windows import LabeledWindows, Windows

log = logging.getLogger("edgeda")

# Bounds the embeddings held at once.
CHUNK = 2048
_CHECKED_WINDOWS = 256  # spread over long data, for a last look at its units

Data = Windows | LabeledWindows | Path | str


@dataclass(frozen=True)
class Predictions:
    """A row for each window, in order. `t` and `recording` are those of the windows.

    A monitor gives a `score` too: over 1 is an anomaly.
    """

    classes: tuple[str, ...]
    probabilities: Floats
    novelty: Floats
    t: Times | None
    recording: Indices | None
    score: Floats | None = None

    @property
    def y(self) -> Indices:
        best: Indices = self.probabilities.argmax(axis=1)
        return best

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.y.tolist()]

    @property
    def confidence(self) -> Floats:
        best: Floats = self.probabilities.max(axis=1)
        return best

    @property
    def unknown(self) -> list[bool]:
        return [distance > 1 for distance in self.novelty.tolist()]


def predict(
    model: Model | Path | str,
    data: Windows | Path | str,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> Predictions:
    """Label every window of some data. A path is cut as the gateway cuts a stream.

    Args:
        model: A model, or its folder.
        data: A recording of any length, a folder of them, an npz, or windows. It is brought to the
            model's channels, units and rate.
        hop: Samples between windows. The default is half a window.
        options: How to read files that do not describe themselves.

    Returns:
        Each window's `labels`, `confidence`, `unknown` and start `t`; from a monitor, its `score`.

    Example:
        ```python
        found = edgeda.predict("model", "today.csv")
        print(found.t[0], found.labels[0], found.confidence[0])
        ```
    """
    return _joined(list(predict_in_batches(model, data, hop=hop, options=options)))


def predict_in_batches(
    model: Model | Path | str,
    data: Windows | Path | str,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> Iterator[Predictions]:
    """As `predict`, but a few thousand windows at a time, so that memory stays bounded."""
    if isinstance(data, LabeledWindows):
        raise UsageError("These windows must be unlabeled.", "Pass their `.windows`.")
    model = load_model(model)
    return (_run(model, batch.windows) for batch in _batches(model, data, hop, options, False))


def evaluate(
    model: Model | Path | str,
    data: LabeledWindows | Path | str,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
    alarms: Sequence[str] | None = None,
) -> Scores:
    """Score a model on labelled data. Classes are matched by name, whatever their order.

    For a monitor, every class but the normal one counts as an anomaly.

    Args:
        model: A model, or its folder.
        data: A labelled recording of any length, a folder of them, an npz, or windows.
        hop: Samples between windows. The default is half a window.
        options: How to read files, and where their labels are.
        alarms: The alarm classes, each as `CLASS` or `CLASS=THRESHOLD`, as the gateway takes them.

    Returns:
        `macro_f1`, `accuracy`, `per_class` and `confusion`. For each class that alarms on one
        window, such as a fall, `events` has the share found and the false alarms an hour.

    Example:
        ```python
        scores = edgeda.evaluate("model", "later.csv")
        print(scores.macro_f1, scores.per_class["walking"].recall)
        ```
    """
    return scored_labels(load_model(model), data, hop, options, alarms)[0]


def scored_labels(
    model: Model,
    data: LabeledWindows | Path | str,
    hop: int | None,
    options: ReadOptions | None,
    alarms: Sequence[str] | None,
) -> tuple[Scores, Indices, Indices]:
    """The scores, with each window's true and predicted class."""
    if isinstance(data, Windows):
        raise UsageError("These windows have no labels.", "Pass LabeledWindows, or a path.")
    rules, classes = AlarmRules.of(model.manifest, alarms), list(model.manifest.classes)
    # A brief event may be shorter than a window, so it is sought in windows cut as a stream's are.
    recorded = not isinstance(data, LabeledWindows) and not stored_files(Path(data))
    stream = None
    if rules.brief and recorded:
        stream = _labelled(model, _batches(model, data, hop, options, True, rules.brief), classes)
    try:
        y, found = _labelled(model, _batches(model, data, hop, options, True), classes)
    except TooShortError:
        if stream is None or stream[0].max() < 0:
            raise
        y, found = stream
    events = _events(model, rules, classes, *(stream or (y, found))) if rules.brief else {}
    y, guess = y[y >= 0], found.y[y >= 0]
    if not len(y):
        raise NoLabelsError.at("The data" if isinstance(data, LabeledWindows) else data)
    known = len(model.manifest.classes)
    strangers = ", ".join(classes[index] for index in np.unique(y[y >= known]))
    if y.min() >= known:
        raise DataError(
            f"None of the data's classes ({strangers}) is one of the model's "
            f"({', '.join(classes[:known])}).",
            "Name the labels as they were named for training, if need be with --rename-class.",
        )
    if strangers:
        log.warning("The model has no class %s: those windows count as errors.", strangers)
    return msgspec.structs.replace(score(y, guess, classes), events=events), y, guess


def load_model(model: Model | Path | str) -> Model:
    if isinstance(model, Model):
        return model
    model = Model.load(model)
    if model.notice:
        log.warning(model.notice)
    return model


def _batches(
    model: Model,
    data: Data,
    hop: int | None,
    options: ReadOptions | None,
    labelled: bool,
    events: Iterable[str] = (),
) -> Iterator[LabeledWindows]:
    """In the model's signal. The first and the last come only once all before looks plausible."""
    signal, profile = model.manifest.signal, model.manifest.profile
    parts: Iterator[FileWindows]
    if isinstance(data, Windows | LabeledWindows):
        if not len(data):
            raise DataError("There are no windows to label.")
        parts = Cutter(signal, hop).stored(from_memory(data))
    else:
        reader = WindowReader(Path(data), signal, hop, options, labelled)
        parts = reader.with_events(events) if events else iter(reader)
        if reader.several:
            parts = without_misfits(parts, signal, profile, quiet=bool(events))
    sample = EvenSample(_CHECKED_WINDOWS)
    for number, (batch, last) in enumerate(with_last(in_batches(parts))):
        joined = join_labeled(batch, signal, keep_order=True)
        if not number:
            check_plausible(joined.windows, profile)
        if number or not last:
            sample.add(FileWindows("", joined.windows.x, None, None))
        if number and last:
            x = np.concatenate([part.x for part in sample.parts])
            if error := find_mismatch(x, signal, profile):
                raise error
        yield joined


def _run(model: Model, windows: Windows) -> Predictions:
    found = []
    for at in range(0, len(windows), CHUNK):
        probabilities, embedding = model.run(windows.x[at : at + CHUNK])
        scores = embedding[:, 0] if model.is_monitor else None
        novelty = model.novelty(embedding)
        found.append(
            Predictions(model.manifest.classes, probabilities, novelty, None, None, scores)
        )
    return replace(_joined(found), t=windows.t, recording=windows.recording)


def _joined(parts: list[Predictions]) -> Predictions:
    def joined(key: str) -> Any:
        arrays = [getattr(part, key) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    keys = ("probabilities", "novelty", "t", "recording", "score")
    return Predictions(parts[0].classes, *map(joined, keys))


def _labelled(
    model: Model, batches: Iterable[LabeledWindows], classes: list[str]
) -> tuple[Indices, Predictions]:
    """True classes as indices into `classes`, which gains those that the model lacks, or -1."""
    labels, found = [], []
    for batch in batches:
        lookup = []
        for name in batch.classes:
            if model.is_monitor:
                name = classes[normal_class((name,)) is None]
            keys = list(map(class_key, classes))
            lookup.append(keys.index(class_key(name)) if class_key(name) in keys else len(keys))
            classes += [name] * (lookup[-1] == len(keys))
        labels.append(np.array([*lookup, -1], np.int64)[batch.y])
        found.append(_run(model, batch.windows))
    return np.concatenate(labels), _joined(found)


def _events(
    model: Model, rules: AlarmRules, classes: list[str], y: Indices, found: Predictions
) -> dict[str, EventScore]:
    span = model.manifest.signal.window / model.manifest.signal.rate
    # Windows with no times may have been sorted by class, so each stands alone.
    t = np.zeros(len(y)) if found.t is None else found.t
    whose = np.zeros(len(y), np.int64) if found.recording is None else found.recording
    whose = np.arange(len(y)) if found.t is None else whose
    order, names = np.lexsort((t, whose)), np.array([*classes, None], object)
    columns = (names[found.y], found.confidence, names[y], whose)
    return score_events(rules, t[order].tolist(), span, *(c[order].tolist() for c in columns))
