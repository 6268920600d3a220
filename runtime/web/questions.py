"""Which few buffered windows are most worth a person's label.

A label helps most where many windows look alike and the model is unsure of them. So each question
is the window that brings the most doubt closer to an answer (greedy facility location), and what
is labelled already counts as answered.
"""

import msgspec
import numpy as np

from edgeda.core.signal import Floats
from edgeda.runtime.gateway.records import DeviceStatus
from edgeda.runtime.gateway.store.buffer import read_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import squared_distances, summarise
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.model import Model

QUESTIONS = 6
CANDIDATES, ANSWERED = 384, 128
# A shifted model is often sure and wrong, so no window counts for nothing.
LEAST_DOUBT = 0.25


class Question(msgspec.Struct):
    """`serial` and `t` name the window, and `at` is its date. `label` is today's model's guess.

    It is typical of `share` of the buffer. `x` is (channels, samples).
    """

    serial: int
    t: float
    at: float
    label: str
    confidence: float
    share: float
    x: list[list[float]]


def read_questions(folder: StateFolder, device: DeviceStatus) -> list[Question]:
    """The most useful first."""
    versions = Versions(folder)
    if (version := versions.read().current(device.domain)) is None:
        return []
    if (buffer := read_buffer(folder, device.id)) is None or not len(
        rows := buffer.sample(CANDIDATES)
    ):
        return []
    model = Model.load(versions.path(version))
    x = buffer.x[np.concatenate([rows, buffer.sample(ANSWERED, labelled=True)])]
    probabilities = model.run(x[: len(rows)]).probabilities
    return [
        Question(
            int(buffer.serials[rows[row]]),
            float(buffer.t[rows[row]]),
            float(buffer.at[rows[row]]),
            model.manifest.classes[int(probabilities[row].argmax())],
            round(float(probabilities[row].max()), 3),
            round(share, 3),
            plain(x[row]),
        )
        for row, share in choose_questions(x, probabilities.max(axis=1))
    ]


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


def plain(window: Floats) -> list[list[float]]:
    """For drawing: five digits of the largest value, which keeps JSON short."""
    largest = float(np.abs(window).max())
    digits = 4 - int(np.floor(np.log10(largest))) if 0 < largest < np.inf else 0
    values: list[list[float]] = window.astype(np.float64).round(digits).tolist()
    return values
