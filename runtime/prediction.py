"""Predictions and scores for recordings or windows, through the gateway's loader. No torch."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Times
from edgeda.runtime.conditioning import check_plausible
from edgeda.runtime.data import ReadOptions, as_labeled, as_windows
from edgeda.runtime.model import Model
from edgeda.runtime.scoring import Scores, score
from edgeda.runtime.windows import LabeledWindows, Windows

log = logging.getLogger("edgeda")

# Bounds the embeddings held at once.
CHUNK = 2048


@dataclass(frozen=True)
class Predictions:
    """A row for each window, in order. `t` and `recording` are those of the windows."""

    classes: tuple[str, ...]
    probabilities: Floats
    novelty: Floats
    t: Times | None
    recording: Indices | None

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
    """Label every window of `data`. A path is cut as the gateway cuts a stream."""
    model = _loaded(model)
    manifest = model.manifest
    data = as_windows(data, manifest.signal, hop=hop, options=options)
    if not len(data):
        raise DataError("There are no windows to label.")
    check_plausible(data, manifest.profile)
    probabilities, novelty = [], []
    for at in range(0, len(data), CHUNK):
        outputs = model.run(data.x[at : at + CHUNK])
        probabilities.append(outputs.probabilities)
        novelty.append(model.novelty(outputs.embedding))
    return Predictions(
        manifest.classes,
        np.concatenate(probabilities),
        np.concatenate(novelty),
        data.t,
        data.recording,
    )


def evaluate(
    model: Model | Path | str,
    data: LabeledWindows | Path | str,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> Scores:
    """Score `model` on labelled `data`. Classes are matched by name, whatever their order."""
    model = _loaded(model)
    data = as_labeled(data, model.manifest.signal, hop=hop, options=options)
    y, classes = _match_classes(data, model.manifest.classes)
    return score(y, predict(model, data.windows).y, classes)


def _loaded(model: Model | Path | str) -> Model:
    if isinstance(model, Model):
        return model
    model = Model.load(model)
    if model.notice:
        log.warning(model.notice)
    return model


def _match_classes(data: LabeledWindows, known: tuple[str, ...]) -> tuple[Indices, list[str]]:
    """The labels as indices into the model's classes, followed by those that it lacks."""
    classes = list(known)
    places = {class_key(name): index for index, name in enumerate(known)}
    mapping = np.zeros(len(data.classes), np.int64)
    for label in np.unique(data.y):
        name = data.classes[label]
        mapping[label] = places.setdefault(class_key(name), len(classes))
        if mapping[label] == len(classes):
            classes.append(name)
    y, strangers = mapping[data.y], ", ".join(classes[len(known) :])
    if len(y) and y.min() >= len(known):
        raise DataError(
            f"None of the data's classes ({strangers}) is one of the model's ({', '.join(known)}).",
            "Name the labels as they were named for training; in an npz, `classes` names them.",
        )
    if strangers:
        log.warning("The model has no class %s: those windows count as errors.", strangers)
    return y, classes
