"""The gateway's SQLite file: all that it keeps but raw windows and models."""

import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from edgeda.core.errors import StateError
from edgeda.runtime.gateway.store.folder import FORMAT, StateFolder

SCHEMA = (
    "TABLE facts (name TEXT PRIMARY KEY, value)",
    "TABLE devices (device TEXT PRIMARY KEY, memory BLOB)",
    "TABLE baselines (device TEXT PRIMARY KEY, baseline BLOB)",
    "TABLE labels (id INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, label TEXT, "
    "start REAL, stop REAL, stamps INTEGER, until REAL, given REAL, serial INTEGER)",
    "TABLE labelled (id INTEGER, serial INTEGER, stamp REAL, PRIMARY KEY (id, serial, stamp)) "
    "WITHOUT ROWID",
    "TABLE recent (chunk BLOB)",
    "TABLE history (position INTEGER PRIMARY KEY, batch INTEGER, device TEXT, first REAL, "
    "last REAL, chunk BLOB)",
    "INDEX history_by_date ON history (device, last, first, batch)",
    "TABLE readings (device TEXT, date REAL, stamp REAL, score REAL, reading BLOB)",
    "INDEX readings_by_date ON readings (device, date, stamp, score)",
    "TABLE states (device TEXT, date REAL, state TEXT)",
    "TABLE events (device TEXT, kind TEXT, date REAL, event BLOB)",
    "TABLE rounds (\n    domain TEXT, t REAL, seconds REAL, cause TEXT, windows INTEGER,\n"
    "    outcome TEXT, reason TEXT, model TEXT)",
    "TABLE outbox (\n    id INTEGER PRIMARY KEY, device TEXT, kind TEXT, payload BLOB)",
    "TABLE requests (kind TEXT, device TEXT)",
)
# Every commit writes whole pages, and most commits hold a few hundred bytes.
PAGE_BYTES = 512
# Few sizes, as each cached statement keeps a copy of its last values.
ROWS_A_STATEMENT = (64, 8, 1)


class OlderFormatError(StateError):
    """The database must be migrated first."""


def connect(folder: StateFolder, migrating: bool = False) -> sqlite3.Connection:
    """Open the database, creating it if need be. `with connection:` is one transaction."""
    db = sqlite3.connect(
        folder.database,
        timeout=10,
        isolation_level="IMMEDIATE",
        check_same_thread=False,
        cached_statements=32,
    )
    db.text_factory = lambda text: text.decode(errors="replace")
    try:
        with trusting_nothing():
            number = read_format(db)
            if number > FORMAT:
                raise folder.later_format(number)
            if 0 < number < FORMAT and not migrating:
                raise OlderFormatError(
                    f"A gateway of an earlier edgeda is using {folder.path}.",
                    "Restart it, and the state is upgraded.",
                )
            query = "SELECT substr(sql, 8) FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
            if number == FORMAT and {sql for (sql,) in db.execute(query)} != set(SCHEMA):
                raise ValueError("a table is not as it was made")
        db.executescript(
            f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            "PRAGMA journal_size_limit = 8000000; PRAGMA wal_autocheckpoint = 8000;"
        )
        if not number:
            with transaction(db):
                if not read_format(db):
                    create_tables(db)
    except BaseException:
        db.close()
        raise
    return db


def read_format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def create_tables(db: sqlite3.Connection) -> None:
    for part in SCHEMA:
        db.execute("CREATE " + part.replace(" ", " IF NOT EXISTS ", 1))
    db.execute(f"PRAGMA user_version = {FORMAT}")


@contextmanager
def transaction(db: sqlite3.Connection, writing: bool = True) -> Iterator[None]:
    """Unlike `with db`, it also covers the reads that come before the first write."""
    db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
    with db:
        yield


def set_durable(db: sqlite3.Connection, durable: bool) -> None:
    """Any commit outlives the process. A durable one, and all before it, outlive a power cut."""
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")


@contextmanager
def explained(folder: StateFolder) -> Iterator[None]:
    """Turn SQLite's failures into one clear message."""
    try:
        yield
    except sqlite3.Error as error:
        hint = (
            "`edgeda serve` sets a damaged file aside and starts a new one."
            if is_damage(error)
            else "Check the folder's permissions and free space."
        )
        raise StateError(f"Cannot use {folder.database}: {error}.", hint) from error


@contextmanager
def trusting_nothing() -> Iterator[None]:
    """SQLite checks its own structure, but not values. Here one that makes no sense is damage."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        zlib.error,
        msgspec.DecodeError,
        sqlite3.OperationalError,
    ) as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
            raise
        damage = sqlite3.DatabaseError(f"its content is malformed ({error})")
        damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise damage from error


def is_damage(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(path: Path, folder: StateFolder) -> Path:
    """Rename a damaged file, with its journal, so that someone can still recover it."""
    kept = folder.path / f"{path.name}.damaged-{time.time_ns()}"
    for suffix in ("-wal", "-shm", ""):
        part = path.with_name(path.name + suffix)
        if part.exists():
            part.rename(f"{kept}{suffix}")
    return kept


def insert(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    for marks, values in _statements(rows):
        db.execute(f"REPLACE INTO {table} VALUES {marks}", values)


def overwrite(
    db: sqlite3.Connection, table: str, column: str, rows: Sequence[Sequence[object]]
) -> None:
    """As `insert` of keys and values, but a row is rewritten where it lies: fewer pages change."""
    upsert = f"ON CONFLICT ({'name' if table == 'facts' else 'device'}) DO UPDATE"
    for marks, values in _statements(rows):
        db.execute(
            f"INSERT INTO {table} VALUES {marks} {upsert} SET {column} = excluded.{column}", values
        )


def delete(db: sqlite3.Connection, table: str, keys: Sequence[int]) -> None:
    for marks, values in _statements([(key,) for key in keys]):
        db.execute(f"DELETE FROM {table} WHERE rowid IN (VALUES {marks})", values)


def _statements(rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, list[object]]]:
    """Many rows a statement, as each statement queues anew for the GIL, which serving holds."""
    start = 0
    for size in ROWS_A_STATEMENT:
        while start + size <= len(rows):
            marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * size)
            yield marks, list(chain.from_iterable(rows[start : start + size]))
            start += size


def read_fact(db: sqlite3.Connection, name: str) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row and row[0]


def write_facts(db: sqlite3.Connection, **facts: object) -> None:
    overwrite(db, "facts", "value", list(facts.items()))


def read_outbox(db: sqlite3.Connection) -> dict[int, tuple[str, str, bytes]]:
    unsent = {row[0]: row[1:] for row in db.execute("SELECT * FROM outbox ORDER BY id")}
    return msgspec.convert(unsent, dict[int, tuple[str, str, bytes]])


@trusting_nothing()
def read_requests(db: sqlite3.Connection) -> list[tuple[int, str, str]]:
    """What commands have asked of the gateway: a number, a kind, and a device or domain."""
    rows = db.execute("SELECT rowid, * FROM requests").fetchall()
    return msgspec.convert(rows, list[tuple[int, str, str]])


def empty_journal(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
