"""The logs of events and of rounds."""

import sqlite3
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import astuple

from edgeda.runtime.gateway.records import Event, Round
from edgeda.runtime.gateway.store.database import insert, opened, trusting_nothing
from edgeda.runtime.gateway.store.folder import StateFolder

T = TypeVar("T", Event, Round)

LOG_ROWS = 10_000


def append(db: sqlite3.Connection, events: Sequence[Event], rounds: Sequence[Round]) -> None:
    for table, records, width in (("events", events, 4), ("rounds", rounds, 8)):
        if records:
            insert(db, table, [astuple(record)[:width] for record in records])
            db.execute(f"DELETE FROM {table} WHERE rowid <= last_insert_rowid() - {LOG_ROWS}")


def read_events(folder: StateFolder, device: str | None = None, limit: int = 200) -> list[Event]:
    """The latest, oldest first."""
    return _latest(folder, Event, "events WHERE ?1 IS NULL OR device = ?1", device, limit)


def read_rounds(folder: StateFolder, domain: str | None = None, limit: int = 200) -> list[Round]:
    """The latest, oldest first."""
    return _latest(folder, Round, "rounds WHERE ?1 IS NULL OR domain = ?1", domain, limit)


def _latest(folder: StateFolder, kind: type[T], rows: str, name: str | None, limit: int) -> list[T]:
    with opened(folder) as db, trusting_nothing():
        found = db.execute(f"SELECT * FROM {rows} ORDER BY rowid DESC LIMIT ?2", (name, limit))
        return [kind(*row) for row in found][::-1]
