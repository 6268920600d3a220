"""Each machine's readings over time, and its baseline."""

import sqlite3
from collections.abc import Sequence
from math import inf

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.runtime.gateway.store.database import delete, insert, trusting_nothing
from edgeda.runtime.gateway.store.devices import read_baseline, read_memories
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.health import MachineHealth, Reading

# A device, the date of a reading, and the reading, whose own `t` is a stamp.
Dated = tuple[str, float, Reading]

# Past MOST readings, a machine keeps its latest day whole, and the rest spread over its life.
MOST, LATEST_KEPT, OLDER_KEPT = 5000, 1500, 2500
# A baseline is fitted on no more than this.
MOST_SUMMARIES = 2000

_decode = msgspec.msgpack.Decoder(Reading).decode


def append(db: sqlite3.Connection, readings: Sequence[Dated]) -> None:
    rows = [
        (name, date, r.t, r.score or 0.0, msgspec.msgpack.encode(r)) for name, date, r in readings
    ]
    insert(db, "readings", rows)


@trusting_nothing()
def thin(db: sqlite3.Connection) -> None:
    query = "SELECT device FROM readings GROUP BY device HAVING count(*) > ?"
    for (device,) in db.execute(query, (MOST,)).fetchall():
        older = _listed(db, device, -inf, inf)[:-LATEST_KEPT]
        delete(
            db,
            "readings",
            sorted(set(older[:, 0].astype(int).tolist()) - set(_worst(older, OLDER_KEPT))),
        )


def read_trend(
    folder: StateFolder,
    device: str,
    start: float | None = None,
    stop: float | None = None,
    points: int = 600,
) -> list[Reading]:
    """At most `points` of a period's readings, each the worst of its stretch. `t` is a date."""
    query = "SELECT date, reading FROM readings WHERE rowid = ?"
    with opened(folder) as db, trusting_nothing():
        listed = _listed(
            db, device, -inf if start is None else start, inf if stop is None else stop
        )
        rows = [row for key in _worst(listed, points) for row in db.execute(query, (key,))]
        return [_dated(_decode(reading), date) for date, reading in rows]


def read_health(folder: StateFolder, device: str) -> MachineHealth | None:
    """As it was last written. None for a device that is no machine."""
    with opened(folder) as db:
        saved = next((memory.health for memory in read_memories(db, device)), b"")
        baseline = read_baseline(db, device)
    return MachineHealth.restore(saved, baseline) if saved or baseline else None


@trusting_nothing()
def read_summaries(
    db: sqlite3.Connection, device: str, ranges: Sequence[tuple[float, float]]
) -> list[bytes]:
    """An even sample of what was measured within these ranges of stamps."""
    query = "SELECT rowid FROM readings WHERE device = ? AND stamp BETWEEN ? AND ?"
    keys = [key for bounds in ranges for key in db.execute(query, (device, *bounds))]
    return [
        _decode(reading).summary
        for key in keys[:: len(keys) // MOST_SUMMARIES + 1]
        for (reading,) in db.execute("SELECT reading FROM readings WHERE rowid = ?", key)
    ]


def _dated(reading: Reading, date: float) -> Reading:
    since = None if reading.since is None else reading.since + date - reading.t
    return msgspec.structs.replace(reading, t=date, since=since, summary=b"")


def _listed(db: sqlite3.Connection, device: str, start: float, stop: float) -> NDArray[np.float64]:
    """The key, date and score of each reading, in time order."""
    query = (
        "SELECT rowid, date, score FROM readings "
        "WHERE device = ? AND date BETWEEN ? AND ? ORDER BY date"
    )
    return np.array(db.execute(query, (device, start, stop)).fetchall(), float).reshape(-1, 3)


def _worst(listed: NDArray[np.float64], most: int) -> list[int]:
    """The keys of the worst reading in each stretch, with stretches as short as `most` allows."""
    keys, dates, scores = listed.T
    stretch, width = np.arange(len(keys), dtype=float), 1.0
    while np.count_nonzero(np.diff(stretch)) >= max(most, 1):
        stretch, width = (dates - dates[0]) // width, width * 1.15
    order = np.lexsort((-scores, stretch))
    worst: list[int] = (
        keys[order[np.unique(stretch[order], return_index=True)[1]]].astype(int).tolist()
    )
    return worst
