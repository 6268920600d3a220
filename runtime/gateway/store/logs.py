"""The logs of events, rounds and changes of state."""

import sqlite3
from collections.abc import Sequence
from math import inf

import msgspec
from msgspec.structs import astuple

from edgeda.runtime.gateway.records import Event, Round
from edgeda.runtime.gateway.store.database import insert, trusting_nothing
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.opening import opened

# A device, a date, and the state that began then.
StateChange = tuple[str, float, str]

# The latest rows that each log keeps. An alarm's events outlast the chatter of other kinds.
KEPT = {"events": 200_000, "rounds": 10_000, "states": 200_000}
CHATTER_KEPT = 10_000
ALARM_KINDS = ("alarm", "cleared", "acknowledged", "withdrawn")

_decode_event = msgspec.msgpack.Decoder(Event).decode


def append(
    db: sqlite3.Connection,
    events: Sequence[Event],
    rounds: Sequence[Round] = (),
    states: Sequence[StateChange] = (),
) -> None:
    said = [(e.device, e.kind, e.date, msgspec.msgpack.encode(e)) for e in events]
    _append(db, "rounds", [astuple(record) for record in rounds])
    _append(db, "states", states)
    if said:
        _append(db, "events", said)
        db.execute(
            f"DELETE FROM events WHERE kind NOT IN {ALARM_KINDS} AND rowid BETWEEN "
            "last_insert_rowid() - ?1 - ?2 AND last_insert_rowid() - ?1",
            (CHATTER_KEPT, len(said)),
        )


def _append(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        insert(db, table, rows)
        db.execute(f"DELETE FROM {table} WHERE rowid <= last_insert_rowid() - {KEPT[table]}")


def read_events(folder: StateFolder, device: str | None = None, limit: int = 200) -> list[Event]:
    """The latest, oldest first."""
    query = "SELECT event FROM events WHERE ?1 IS NULL OR device = ?1 ORDER BY rowid DESC LIMIT ?2"
    with opened(folder) as db, trusting_nothing():
        return [_decode_event(event) for (event,) in db.execute(query, (device, limit))][::-1]


def read_rounds(folder: StateFolder, domain: str | None = None, limit: int = 200) -> list[Round]:
    """The latest, oldest first."""
    query = "SELECT * FROM rounds WHERE ?1 IS NULL OR domain = ?1 ORDER BY rowid DESC LIMIT ?2"
    with opened(folder) as db, trusting_nothing():
        return [Round(*row) for row in db.execute(query, (domain, limit))][::-1]


def read_states(
    folder: StateFolder,
    device: str,
    start: float | None = None,
    stop: float | None = None,
    limit: int = 200,
) -> list[tuple[float, str]]:
    """A period's latest changes of state, oldest first: each one's date, and the new state."""
    query = (
        "SELECT date, state FROM states WHERE device = ? AND date BETWEEN ? AND ? "
        "ORDER BY rowid DESC LIMIT ?"
    )
    bounds = -inf if start is None else start, inf if stop is None else stop
    with opened(folder) as db:
        return db.execute(query, (device, *bounds, limit)).fetchall()[::-1]


@trusting_nothing()
def read_alarms(db: sqlite3.Connection, start: float, stop: float) -> list[tuple[float, Event]]:
    """A period's `alarm` events, each with its date."""
    query = "SELECT date, event FROM events WHERE kind = 'alarm' AND date >= ? AND date < ?"
    return [(date, _decode_event(event)) for date, event in db.execute(query, (start, stop))]
