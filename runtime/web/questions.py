"""Which few buffered windows are most worth a person's label.

A label helps most where many windows look alike and the model is unsure of them. So each question
is the window that brings the most doubt closer to an answer (greedy facility location), and what
is labelled already counts as answered.
"""

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.gateway.records import DeviceStatus
from edgeda.runtime.gateway.store.buffer import Buffer, read_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import squared_distances, summarise
from edgeda.runtime.gateway.store.summary import read_timeline
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.model import Model
from edgeda.runtime.web.pictures import Picture, draw

QUESTIONS = 6
CANDIDATES, ANSWERED = 384, 128
# A shifted model is often sure and wrong, so no window counts for nothing.
LEAST_DOUBT = 0.25
AROUND_SECONDS = 60.0


class Question(Picture):
    """`serial` and `t` name the window, and `at` is its date. `label` is today's model's guess.

    It is typical of `share` of the buffer. `earlier` and `later` are the activities on either side.
    """

    serial: int
    t: float
    at: float
    label: str
    confidence: float
    share: float
    earlier: str | None
    later: str | None


class Example(Picture):
    """`yours`: the owner gave it this label. Otherwise the model is surest of this one."""

    label: str
    yours: bool


def read_questions(folder: StateFolder, device: DeviceStatus) -> list[Question]:
    """The most useful first."""
    if (found := _candidates(folder, device)) is None:
        return []
    buffer, classes, rows, probabilities = found
    x = buffer.x[np.concatenate([rows, buffer.sample(ANSWERED, labelled=True)])]
    questions = []
    for chosen, share in choose_questions(x, probabilities.max(axis=1)):
        row = int(rows[chosen])
        earlier, later = _either_side(folder, device, buffer, row)
        questions.append(
            Question(
                *draw(buffer, row, device.machine),
                serial=int(buffer.serials[row]),
                t=float(buffer.t[row]),
                at=float(buffer.at[row]),
                label=classes[int(probabilities[chosen].argmax())],
                confidence=round(float(probabilities[chosen].max()), 3),
                share=round(share, 3),
                earlier=earlier,
                later=later,
            )
        )
    return questions


def read_examples(folder: StateFolder, device: DeviceStatus) -> list[Example]:
    """One of the device's own windows for each class that it has shown."""
    if (found := _candidates(folder, device)) is None:
        return []
    buffer, classes, rows, probabilities = found
    examples = []
    for index, name in enumerate(classes):
        sureness = np.where(probabilities.argmax(axis=1) == index, probabilities[:, index], 0)
        if (yours := name in buffer.labels) or sureness.any():
            row = buffer.labels.index(name) if yours else int(rows[sureness.argmax()])
            x, *_, spectrum = draw(buffer, row, device.machine)
            examples.append(Example(x, None, None, spectrum, name, yours))
    return examples


def _either_side(
    folder: StateFolder, device: DeviceStatus, buffer: Buffer, row: int
) -> tuple[str | None, str | None]:
    """What went on just before a window and just after it. A machine's bursts may be hours away."""
    if device.machine:
        earlier, later = list(buffer.guesses[:row]), list(buffer.guesses[row + 1 :])
    else:
        start = float(buffer.at[row])
        stop = start + (buffer.signal.window + 1) / buffer.signal.rate
        bouts = read_timeline(folder, device.id, start - AROUND_SECONDS, stop + AROUND_SECONDS)
        earlier = [bout.label for bout in bouts if bout.start < start]
        later = [bout.label for bout in bouts if bout.stop > stop]
    return earlier[-1] if earlier else None, later[0] if later else None


def _candidates(
    folder: StateFolder, device: DeviceStatus
) -> tuple[Buffer, tuple[str, ...], Indices, Floats] | None:
    """The buffer, the classes, some unlabeled rows, and what today's model says of those."""
    versions, buffer = Versions(folder), read_buffer(folder, device.id)
    version = versions.read().current(device.domain)
    if version is None or buffer is None or not len(rows := buffer.sample(CANDIDATES)):
        return None
    model = Model.load(versions.path(version))
    return buffer, model.manifest.classes, rows, model.run(buffer.x[rows]).probabilities


def choose_questions(x: Floats, confidence: Floats) -> list[tuple[int, float]]:
    """Rows to ask about, and the share of rows nearest each.

    `confidence` covers the first rows of `x`; the rest are labelled.
    """
    count, summaries = len(confidence), summarise(x)
    gaps = np.sqrt(squared_distances(summaries[:count], summaries))
    doubt = LEAST_DOUBT + 1 - np.nan_to_num(confidence)
    nearest = gaps[:, count:].min(axis=1, initial=gaps.max() + 1)
    chosen: list[int] = []
    while len(chosen) < QUESTIONS:
        gains = doubt @ np.maximum(nearest[:, None] - gaps[:, :count], 0)
        if not gains.max() > 0:
            break
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, gaps[:, chosen[-1]])
    return [(row, float(np.mean(gaps[:, row] <= nearest))) for row in chosen]
