"""Predictions as columns, and their compressed form."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.runtime.gateway.records import EPOCH, Prediction

# Columns that hold an index into a chunk's words.
WORDS = ("device", "label", "model", "flag")
# `number` is the order of arrival. `t` and `date` change steadily, so their steps are stored.
STEPPED = ("number", "t", "date")
ROW = np.dtype(
    [
        *((name, "<u4") for name in WORDS),
        *(("number", "<i8"), ("t", "<f8"), ("date", "<f8"), ("score", "<f4")),
        *(("confidence", "<u2"), ("unknown", "?"), ("approximate", "?")),
    ]
)
CONFIDENCE_STEPS = 10_000
# The year 9892. Later ones cannot be written as dates.
LATEST_DATE = 250e9

_decode = msgspec.msgpack.Decoder(tuple[list[str | None], bytes]).decode


@dataclass(frozen=True)
class PredictionTable:
    """`rows` are of type ROW. A `score` is NaN where the model gives none."""

    words: list[str | None]
    rows: NDArray[np.void]

    @classmethod
    def of(cls, predictions: Sequence[Prediction], wall: float) -> Self:
        """`wall` dates any prediction that has no date."""
        rows = np.zeros(len(predictions), ROW)
        words: defaultdict[str | None, int] = defaultdict(count().__next__)

        def column(name: str) -> list[Any]:
            return list(map(attrgetter(name), predictions))

        for name in WORDS:
            rows[name] = list(map(words.__getitem__, column(name)))
        for name in ("t", "unknown", "approximate"):
            rows[name] = column(name)
        rows["score"] = [np.nan if score is None else min(score, 1e30) for score in column("score")]
        confidence = np.nan_to_num(column("confidence")).clip(0, 1)
        rows["confidence"] = np.rint(confidence * CONFIDENCE_STEPS)
        date = np.array(column("date"))
        rows["date"] = np.where((date > EPOCH) & (date < LATEST_DATE), date, wall)
        return cls(list(words), rows)

    @classmethod
    def joined(cls, chunks: Sequence["PredictionTable"]) -> Self:
        words: defaultdict[str | None, int] = defaultdict(count().__next__)
        rows, start = np.empty(sum(len(chunk.rows) for chunk in chunks), ROW), 0
        for chunk in chunks:
            places = np.array([words[word] for word in chunk.words], np.uint32)
            part = rows[start : (start := start + len(chunk.rows))]
            part[:] = chunk.rows
            for name in WORDS:
                part[name] = places[part[name]]
        return cls(list(words), rows)

    def numbered(self) -> Self:
        self.rows["number"] = np.arange(len(self.rows))
        return self

    def only(self, which: NDArray[Any]) -> Self:
        """Some rows, with no word that only the others use."""
        rows = self.rows[which]
        used, places = np.unique(
            np.concatenate([rows[name] for name in WORDS]), return_inverse=True
        )
        for name, column in zip(WORDS, places.reshape(len(WORDS), len(rows)), strict=True):
            rows[name] = column
        return type(self)([self.words[index] for index in used.tolist()], rows)

    def texts(self, name: str) -> list[Any]:
        return [self.words[index] for index in self.rows[name].tolist()]

    def having(self, name: str, word: str | None) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = self.rows[name] == (
            self.words.index(word) if word in self.words else len(self.words)
        )
        return mask

    def pack(self) -> bytes:
        """Like bytes of like columns lie together, which is what makes them compress."""
        rows = self.rows.copy()
        rows["date"].view("<i8")[:] ^= rows["t"].view("<i8") * (rows["t"] > EPOCH)
        for name in STEPPED:
            bits = rows[name].view("<i8")
            bits[1:] = np.diff(bits)
        planes = rows.view(np.uint8).reshape(-1, ROW.itemsize).T.tobytes()
        return zlib.compress(msgspec.msgpack.encode((self.words, planes)), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        words, planes = _decode(zlib.decompress(packed))
        rows = np.frombuffer(planes, np.uint8).reshape(ROW.itemsize, -1).T.copy().view(ROW)[:, 0]
        for name in STEPPED:
            bits = rows[name].view("<i8")
            bits[:] = bits.cumsum()
        rows["date"].view("<i8")[:] ^= rows["t"].view("<i8") * (rows["t"] > EPOCH)
        return cls(words, rows)
