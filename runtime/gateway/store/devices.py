"""What is kept of each device, and its erasure.

A device's memory is several kilobytes, and is written every few minutes. The few numbers that move
with every window are written far more often, as one value for the whole fleet.
"""

import sqlite3
import zlib
from collections.abc import Mapping, Sequence

import msgspec

from edgeda.core.errors import DataError
from edgeda.runtime.gateway.records import Memory
from edgeda.runtime.gateway.store import history, window_files
from edgeda.runtime.gateway.store.database import (
    overwrite,
    read_fact,
    trusting_nothing,
    write_facts,
)
from edgeda.runtime.gateway.store.folder import StateFolder


class Progress(msgspec.Struct, array_like=True, gc=False):
    """These fields of a device's status, as they have moved on since its memory was written."""

    windows: int
    new_windows: int
    buffered: int
    state: str | None
    last_seen: int


def write(
    db: sqlite3.Connection,
    memories: Sequence[tuple[str, bytes]],
    baselines: Sequence[tuple[str, bytes]],
    progress: Mapping[str, Progress],
) -> None:
    overwrite(db, "devices", "memory", memories)
    overwrite(db, "baselines", "baseline", baselines)
    write_facts(db, progress=zlib.compress(msgspec.msgpack.encode(progress), 1))


@trusting_nothing()
def read_memories(db: sqlite3.Connection, device: str | None = None) -> list[Memory]:
    if device is None:
        rows = db.execute("SELECT memory FROM devices ORDER BY device")
    else:
        rows = db.execute("SELECT memory FROM devices WHERE device = ?", (device,))
    memories, progress = [Memory.unpack(memory) for (memory,) in rows], _read_progress(db)
    for memory in memories:
        if later := progress.get(memory.status.id):
            memory.status = msgspec.structs.replace(memory.status, **msgspec.structs.asdict(later))
    return memories


@trusting_nothing()
def read_baseline(db: sqlite3.Connection, device: str) -> bytes:
    row = db.execute("SELECT baseline FROM baselines WHERE device = ?", (device,)).fetchone()
    return msgspec.convert(row[0], bytes) if row else b""


def is_known(db: sqlite3.Connection, device: str) -> bool:
    return bool(db.execute("SELECT 1 FROM devices WHERE device = ?", (device,)).fetchone())


def require_device(db: sqlite3.Connection, device: str) -> None:
    if not is_known(db, device):
        query = "SELECT device FROM devices ORDER BY device LIMIT 11"
        known = [str(name) for (name,) in db.execute(query)]
        listed = ", ".join(known[:10]) + (", ..." if len(known) > 10 else "")
        raise DataError(
            f"The gateway knows no device {device!r}.",
            f"It knows: {listed}." if known else "No device has sent data yet.",
        )


def erase(db: sqlite3.Connection, folder: StateFolder, device: str, with_history: bool) -> None:
    """All but its models."""
    window_files.erase(folder, device)
    db.execute(
        "DELETE FROM labelled WHERE id IN (SELECT id FROM labels WHERE device = ?)", (device,)
    )
    logs = ("states", "events", "outbox") if with_history else ()
    for table in ("devices", "baselines", "readings", "labels", *logs):
        db.execute(f"DELETE FROM {table} WHERE device = ?", (device,))
    if (progress := _read_progress(db)).pop(device, None):
        write(db, (), (), progress)
    if with_history:
        db.execute("DELETE FROM rounds WHERE domain = ?", (device,))
        history.erase(db, device)


@trusting_nothing()
def _read_progress(db: sqlite3.Connection) -> dict[str, Progress]:
    packed = read_fact(db, "progress")
    return (
        msgspec.msgpack.decode(zlib.decompress(packed), type=dict[str, Progress]) if packed else {}
    )
