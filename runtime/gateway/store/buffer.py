"""Reading and labelling the stored buffer of windows."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.runtime.gateway.records import EPOCH, Memory
from edgeda.runtime.gateway.store.database import opened, trusting_nothing
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.gateway.store.watch import Verdicts, Watch, separate

MAX_PERIODS = 200


@dataclass(frozen=True)
class Buffer:
    """One device's windows in time order.

    `guesses` and `confidence` are what was predicted at the time; `labels` are the owner's.
    """

    x: Floats
    t: Times
    marks: Indices
    guesses: tuple[str, ...]
    confidence: tuple[float, ...]
    labels: tuple[str | None, ...]
    watch: Watch

    def verdicts(self, normal: str | None) -> Verdicts:
        """Which windows may be adapted on, and which must never become `normal`."""
        healthy = np.array([normal is not None and label == normal for label in self.labels])
        found = separate(self.x, self.marks, self.watch, healthy)
        labelled = np.array([label is not None for label in self.labels])
        return Verdicts(found.target | labelled, found.protect & ~labelled)


@trusting_nothing()
def read_buffer(db: sqlite3.Connection, device: str, signal: Signal) -> Buffer | None:
    shape = (len(signal.channels), signal.window)
    query = (
        "SELECT t, serial, marks, guess, confidence, label, x FROM windows "
        "WHERE device = ? AND length(x) = ?"
    )
    rows, values = [], bytearray()
    for *row, blob in db.execute(query, (device, 4 * shape[0] * shape[1])):
        rows.append(row)
        values += blob
    if not rows:
        return None
    # A clock that counts from boot may restart, so only dates are trusted over arrival.
    dated = all(row[0] > EPOCH for row in rows)
    order = sorted(range(len(rows)), key=lambda n: rows[n][:2] if dated else rows[n][1])
    t, _, marks, guesses, confidence, labels = zip(*(rows[n] for n in order), strict=True)
    x = np.frombuffer(values, np.float32).reshape(-1, *shape)[order]
    memories = read_memories(db, device)
    watch = memories[0].watch if memories else Watch()
    return Buffer(x, np.array(t), np.array(marks), guesses, confidence, labels, watch)


def read_memories(db: sqlite3.Connection, device: str | None = None) -> list[Memory]:
    if device is None:
        rows = db.execute("SELECT memory FROM devices ORDER BY device")
    else:
        rows = db.execute("SELECT memory FROM devices WHERE device = ?", (device,))
    with trusting_nothing():
        return [Memory.unpack(memory) for (memory,) in rows]


def require_device(db: sqlite3.Connection, device: str) -> None:
    known = [str(name) for (name,) in db.execute("SELECT device FROM devices ORDER BY device")]
    if device not in known:
        listed = ", ".join(known[:10]) + (", ..." if len(known) > 10 else "")
        raise DataError(
            f"The gateway knows no device {device!r}.",
            f"It knows: {listed}." if known else "No device has sent data yet.",
        )


def load_buffer(state: Path, device: str) -> tuple[Buffer, Signal]:
    """A device's buffer, with all that a running gateway has received so far."""
    folder = StateFolder(state)
    folder.ask()
    with opened(folder) as db:
        require_device(db, device)
        signal = Versions(folder).read().signal
        buffer = read_buffer(db, device, signal) if signal else None
    if signal is None or buffer is None:
        raise DataError(f"The buffer of {device} is empty.", "See `edgeda status` for the cause.")
    return buffer, signal


def mark_period(
    db: sqlite3.Connection, device: str, label: str | None, start: float, stop: float, span: float
) -> int:
    """Label the windows, `span` seconds long, that lie within a period. Returns their number.

    Dates also apply to windows yet to come. Smaller times are on the device's own clock.
    """
    dated = any(EPOCH < bound < np.inf for bound in (start, stop))
    count = db.execute(
        f"UPDATE windows SET label = ? WHERE device = ? AND {'at' if dated else 't'} "
        "BETWEEN ? AND ?",
        (label, device, start - 1e-4, stop - span + 1e-4),
    ).rowcount
    if label is None:
        overlapping = "DELETE FROM labels WHERE device = ? AND start < ? AND stop > ?"
        db.execute(overlapping, (device, stop, start))
    elif dated and stop < np.inf:
        db.execute("INSERT INTO labels VALUES (?, ?, ?, ?)", (device, start, stop, label))
    return count


def mark_windows(db: sqlite3.Connection, rows: list[tuple[str, str, int, float]]) -> int:
    """Each row is a label, a device, and its window's serial and `t`."""
    update = "UPDATE windows SET label = ? WHERE device = ? AND serial = ? AND t = ?"
    return db.executemany(update, rows).rowcount


def read_extent(db: sqlite3.Connection, device: str) -> tuple[float, float, float, float]:
    """The first and last `t`, and the first and last date."""
    query = "SELECT min(t), max(t), min(at), max(at) FROM windows WHERE device = ?"
    return tuple(db.execute(query, (device,)).fetchone())


def read_slot_labels(db: sqlite3.Connection, device: str) -> list[tuple[int, str]]:
    query = "SELECT slot, label FROM windows WHERE device = ? AND label IS NOT NULL"
    return db.execute(query, (device,)).fetchall()


def read_periods(db: sqlite3.Connection, device: str) -> list[tuple[float, float, str]]:
    query = "SELECT start, stop, label FROM labels WHERE device = ? ORDER BY rowid DESC LIMIT ?"
    rows = db.execute(query, (device, MAX_PERIODS)).fetchall()[::-1]
    with trusting_nothing():
        return msgspec.convert(rows, list[tuple[float, float, str]])
