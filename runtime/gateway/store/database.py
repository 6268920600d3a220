"""The gateway's SQLite file: buffer, history, events, rounds and unsent messages."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from edgeda.core.errors import StateError
from edgeda.runtime.gateway.store.folder import FORMAT, StateFolder

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS devices (device TEXT PRIMARY KEY, memory BLOB);
CREATE TABLE IF NOT EXISTS windows (
    device TEXT, slot INTEGER, serial INTEGER, t REAL, at REAL, marks INTEGER,
    guess TEXT, confidence REAL, label TEXT, x BLOB, UNIQUE (device, slot));
CREATE TABLE IF NOT EXISTS labels (device TEXT, start REAL, stop REAL, label TEXT);
CREATE TABLE IF NOT EXISTS history (position INTEGER PRIMARY KEY, chunk BLOB);
CREATE TABLE IF NOT EXISTS events (device TEXT, kind TEXT, t REAL, message TEXT);
CREATE TABLE IF NOT EXISTS rounds (
    domain TEXT, t REAL, seconds REAL, cause TEXT, windows INTEGER,
    outcome TEXT, reason TEXT, model TEXT);
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY, device TEXT, kind TEXT, payload BLOB);
CREATE TABLE IF NOT EXISTS requests (kind TEXT, device TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
OUR_TABLES = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
ROW_OVERHEAD, INDEX_ENTRY = 90, 40
OVERWRITTEN = {
    "windows": ("device, slot", "serial t at marks guess confidence label x"),
    "devices": ("device", "memory"),
}
# Few sizes, as each cached statement keeps a copy of its last values.
ROWS_A_STATEMENT = (64, 8, 1)


def storage(window_bytes: int) -> tuple[int, int]:
    """The disk that one window takes, and the page size for that.

    Larger pages are quicker, but one that holds two windows stays half empty when one is deleted.
    """
    row = window_bytes + ROW_OVERHEAD
    page = 4096 if row > 3000 else 2048
    # SQLite's rule for how much of a row stays in its leaf page.
    most, least = page - 35, (page - 12) * 32 // 255 - 23
    local = row if row <= most else least + (row - least) % (page - 4)
    local = local if local <= most else least
    overflow = -(-(row - local) // (page - 4))
    return overflow * page + page // max(1, (page - 8) // (local + 12)) + INDEX_ENTRY, page


def connect(folder: StateFolder, page: int = 2048) -> sqlite3.Connection:
    """Open the database, creating it if need be. `with connection:` is one transaction."""
    db = sqlite3.connect(
        folder.database,
        timeout=10,
        isolation_level="IMMEDIATE",
        check_same_thread=False,
        cached_statements=24,
    )
    db.text_factory = lambda text: text.decode(errors="replace")
    try:
        with trusting_nothing():
            (number,) = db.execute("PRAGMA user_version").fetchone()
            if number > FORMAT:
                raise folder.later_format(number)
            for (table,) in db.execute(OUR_TABLES).fetchall():
                if table.replace("TABLE", "TABLE IF NOT EXISTS", 1) not in SCHEMA:
                    raise ValueError("a table is not as it was made")
        db.executescript(
            f"PRAGMA page_size = {page}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8000000;"
            f"PRAGMA wal_autocheckpoint = {6_000_000 // page};"
        )
        if not number:
            db.executescript(SCHEMA)
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def opened(folder: StateFolder) -> Iterator[sqlite3.Connection]:
    """A connection for one command, whose failures become one clear message."""
    folder.require()
    try:
        with closing(connect(folder)) as db:
            yield db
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
    except (ValueError, TypeError, msgspec.DecodeError, sqlite3.OperationalError) as error:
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


def overwrite(db: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    """As `insert`, but a row is rewritten where it lies: fewer pages change, and none is holed."""
    key, columns = OVERWRITTEN[table]
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns.split())
    upsert = f"ON CONFLICT ({key}) DO UPDATE SET {changes}"
    for marks, values in _statements(rows):
        db.execute(f"INSERT INTO {table} VALUES {marks} {upsert}", values)


def delete(db: sqlite3.Connection, table: str, key: str, rows: Sequence[Sequence[object]]) -> None:
    for marks, values in _statements(rows):
        db.execute(f"DELETE FROM {table} WHERE ({key}) IN (SELECT * FROM (VALUES {marks}))", values)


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


def read_outbox(db: sqlite3.Connection) -> dict[int, tuple[str, str, bytes]]:
    unsent = {row[0]: row[1:] for row in db.execute("SELECT * FROM outbox ORDER BY id")}
    return msgspec.convert(unsent, dict[int, tuple[str, str, bytes]])


def read_requests(db: sqlite3.Connection) -> list[tuple[int, str, str]]:
    """What commands have asked of the gateway: a number, a kind, and a device or domain."""
    return db.execute("SELECT rowid, * FROM requests").fetchall()


def empty_journal(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def erase_device(db: sqlite3.Connection, device: str, with_logs: bool) -> None:
    for table in ("devices", "windows", "labels", *(("events", "outbox") if with_logs else ())):
        db.execute(f"DELETE FROM {table} WHERE device = ?", (device,))
    if with_logs:
        db.execute("DELETE FROM rounds WHERE domain = ?", (device,))
