"""The bounded history of predictions, oldest dropped first.

Predictions are first appended to `recent`, all devices together, which costs the disk little.
Every few minutes they are sorted into a chunk for each device and day, which a query can find
without reading the others.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

import numpy as np

from edgeda.runtime.gateway.records import EPOCH
from edgeda.runtime.gateway.store.chunks import PredictionTable
from edgeda.runtime.gateway.store.database import insert, transaction, trusting_nothing

# What a chunk's row and its place in the index take.
ROW_OVERHEAD = 100
# `recent` is read whole by every query, and takes thirty times this in memory as it is sorted.
RECENT_BYTES = 120_000
DAY = 86400


def append(db: sqlite3.Connection, chunks: Sequence[bytes]) -> None:
    insert(db, "recent", [(chunk,) for chunk in chunks])


@trusting_nothing()
def sort_recent(db: sqlite3.Connection, cap: int) -> None:
    store(db, _recent(db), cap)
    db.execute("DELETE FROM recent")


def store(db: sqlite3.Connection, chunk: PredictionTable, cap: float) -> None:
    """A chunk's key is the count of bytes written up to its end, so trimming needs no sums."""
    (batch,) = db.execute("SELECT coalesce(max(position), 0) FROM history").fetchone()
    position, rows = batch, []
    for device, first, last, part in _by_device_and_day(chunk):
        packed = part.pack()
        position += len(packed) + ROW_OVERHEAD
        rows.append((position, batch, device, first, last, packed))
    insert(db, "history", rows)
    db.execute("DELETE FROM history WHERE position <= ?", (position - cap,))


@trusting_nothing()
def erase(db: sqlite3.Connection, device: str) -> None:
    db.execute("DELETE FROM history WHERE device = ?", (device,))
    if device in (recent := _recent(db)).words:
        db.execute("DELETE FROM recent")
        append(db, [recent.only(~recent.having("device", device)).pack()])


class DeviceSpan(NamedTuple):
    """One device's predictions from `first` to `last`. `source` is their chunk, or its key."""

    batch: float
    device: str
    first: float
    last: float
    source: PredictionTable | int


class StoredPredictions:
    """The predictions of a period, as they stand now. Only that period's chunks are ever read.

    Bounds that are no dates are compared with `t`. No read lasts long, so the gateway's journal
    can always be folded in.
    """

    def __init__(
        self, db: sqlite3.Connection, device: str | None, start: float | None, stop: float | None
    ) -> None:
        self._db = db
        self._start, self._stop = -inf if start is None else start, inf if stop is None else stop
        first = self._start if self._start > EPOCH else -inf
        last = self._stop if self._stop > EPOCH else inf
        query = (
            "SELECT batch, device, first, last, position FROM history "
            "WHERE device = ? AND last >= ? AND first < ?"
        )
        with transaction(db, writing=False), trusting_nothing():
            names = _devices(db) if device is None else [device]
            self.parts = [
                DeviceSpan(*row) for name in names for row in db.execute(query, (name, first, last))
            ]
            recent = _recent(db)
        if device is not None:
            recent = recent.only(recent.having("device", device))
        self.parts += [
            DeviceSpan(inf, name, early, late, chunk)
            for name, early, late, chunk in _by_device_and_day(recent)
            if late >= first and early < last
        ]

    def read(self, parts: Sequence[DeviceSpan]) -> PredictionTable:
        """The period's predictions among `parts`."""
        chunk = PredictionTable.joined(
            [found for part in parts if (found := self._load(part.source))]
        )
        rows, start, stop = chunk.rows, self._start, self._stop
        inside = rows["date" if start > EPOCH else "t"] >= start
        inside &= rows["date" if stop > EPOCH else "t"] < stop
        return PredictionTable(chunk.words, rows[inside])

    def in_order(self) -> Iterator[PredictionTable]:
        """All of them, in the order that they were made."""
        for _, parts in groupby(sorted(self.parts, key=_batch), _batch):
            chunk = self.read(list(parts))
            yield PredictionTable(chunk.words, chunk.rows[chunk.rows["number"].argsort()])

    def _load(self, source: PredictionTable | int) -> PredictionTable | None:
        if isinstance(source, PredictionTable):
            return source
        row = self._db.execute("SELECT chunk FROM history WHERE position = ?", (source,)).fetchone()
        with trusting_nothing():
            return PredictionTable.unpack(row[0]) if row else None


def _batch(part: DeviceSpan) -> float:
    return part.batch


def _devices(db: sqlite3.Connection) -> list[str]:
    """One step in the index for each, where DISTINCT would walk all of it."""
    names, query = [""], "SELECT min(device) FROM history WHERE device > ?"
    while (name := db.execute(query, names[-1:]).fetchone()[0]) is not None:
        names.append(name)
    return names[1:]


def _recent(db: sqlite3.Connection) -> PredictionTable:
    rows = db.execute("SELECT chunk FROM recent ORDER BY rowid").fetchall()
    return PredictionTable.joined([PredictionTable.unpack(packed) for (packed,) in rows]).numbered()


def _by_device_and_day(
    chunk: PredictionTable,
) -> Iterator[tuple[str, float, float, PredictionTable]]:
    """Each with its device, and its first and last date."""
    keys = (chunk.rows["date"] // DAY).astype(np.int64) << 32 | chunk.rows["device"]
    order = keys.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        part = chunk.only(rows)
        dates = part.rows["date"]
        yield str(part.words[part.rows["device"][0]]), float(dates.min()), float(dates.max()), part
