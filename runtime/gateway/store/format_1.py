"""Upgrades the state of edgeda 0.1.0. One that is cut short stays whole, and is done again."""

import logging
import sqlite3
import time
import zlib
from contextlib import closing, suppress
from math import inf

import msgspec
import numpy as np

from edgeda.core.signal import Signal
from edgeda.runtime.gateway.device_clock import DeviceClock
from edgeda.runtime.gateway.records import TRAILER, Event, Memory, Prediction
from edgeda.runtime.gateway.store import database, history, labels, logs, trends, window_files
from edgeda.runtime.gateway.store.chunks import PredictionTable
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import summarise
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.gateway.store.watch import RAISED, WATCHED, resembles
from edgeda.runtime.health import MachineHealth
from edgeda.runtime.model_folder.manifest import Manifest

log = logging.getLogger("edgeda.gateway")

BATCH_PREDICTIONS = 100_000
CHANGED_TABLES = ("labels", "history", "events")


class _Watch(msgspec.Struct):
    baseline: bytes = b""


class _Memory(msgspec.Struct):
    watch: _Watch


def migrate(folder: StateFolder) -> None:
    """The caller holds the folder."""
    log.warning("Upgrading the state in %s, which earlier releases then cannot use.", folder.path)
    versions = Versions(folder)
    with closing(database.connect(folder, migrating=True)) as db:
        with database.transaction(db), database.trusting_nothing():
            packed = dict(db.execute("SELECT * FROM devices"))
            statuses = [Memory.unpack(memory).status for memory in packed.values()]
            versions.migrate({status.id: status.domain for status in statuses})
            for table in CHANGED_TABLES:
                db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
            database.create_tables(db)
            # Dropped pages would be overwritten through the journal. VACUUM leaves none of them.
            db.execute("PRAGMA secure_delete = FAST")
            for name, memory in packed.items() if versions.read().signal else ():
                size, _ = TRAILER.unpack(memory[-TRAILER.size :])
                old = msgspec.msgpack.decode(memory[:size], type=_Memory)
                manifest = versions.manifest(name)
                _move_windows(db, folder, name, old.watch.baseline, manifest.signal)
                if manifest.is_machine:
                    _learn_baseline(db, folder, name, manifest)
            _move_history(db)
            logs.append(db, [Event(*row) for row in db.execute("SELECT * FROM old_events")])
            changes = [(status.id, *change) for status in statuses for change in status.timeline]
            logs.append(db, (), (), changes)
            for table in ("windows", *(f"old_{table}" for table in CHANGED_TABLES)):
                db.execute(f"DROP TABLE {table}")
        _compact(db)


def _move_windows(
    db: sqlite3.Connection, folder: StateFolder, device: str, baseline: bytes, signal: Signal
) -> None:
    query = (
        "SELECT serial, t, at, marks, confidence, guess, label, x FROM windows "
        "WHERE device = ? AND length(x) = ? ORDER BY slot"
    )
    shape = (len(signal.channels), signal.window)
    rows = db.execute(query, (device, 4 * shape[0] * shape[1])).fetchall()
    records: dict[tuple[str, int], window_files.Row] = {}
    labelled: dict[labels.Key, str] = {}
    for slot, ((serial, t, at, marks, confidence, guess, label, x), usual) in enumerate(
        zip(rows, _usual([row[-1] for row in rows], baseline, shape), strict=True)
    ):
        marks |= RAISED * bool(marks & WATCHED and not usual)
        records[device, slot] = (serial, t, at, at, marks, confidence or 0.0, guess, x)
        if label is not None:
            labelled[serial, at] = label
    files = window_files.WindowWriter(folder, signal)
    files.write(records)
    files.shrink(device, window_files.Shrinking(len(records), {}))
    files.sync(0)
    _move_labels(db, device, labelled, (signal.window - 1) / signal.rate)


def _usual(windows: list[bytes], baseline: bytes, shape: tuple[int, int]) -> list[bool]:
    """What the baseline of 0.1.0 says of each window, which is kept as a mark."""
    found: list[bool] = []
    for start in range(0, len(windows), 256):
        x = np.frombuffer(b"".join(windows[start : start + 256]), np.float32).reshape(-1, *shape)
        summaries = summarise(x)
        reference = np.frombuffer(baseline, np.float16).reshape(-1, summaries.shape[1])
        found += resembles(summaries, reference.astype(np.float32)).tolist()
    return found


def _move_labels(
    db: sqlite3.Connection, device: str, labelled: dict[labels.Key, str], span: float
) -> None:
    """Format 1 kept a label with each window, and apart from those only the periods with dates."""
    now = time.time()
    query = "SELECT start, stop, label FROM old_labels WHERE device = ? ORDER BY rowid"
    listed: set[labels.Key] = set()
    for start, stop, label in db.execute(query, (device,)).fetchall():
        inside = [key for key in labelled if start - 1e-3 <= key[1] <= stop - span + 1e-3]
        keys = [key for key in inside if labelled[key] == label]
        labels.add(db, device, labels.LabelledPeriod(0, label, start, stop, False, inf, now), keys)
        listed = (listed - {*inside}) | {*keys}
    for key in sorted(labelled.keys() - listed):
        period = labels.LabelledPeriod(0, labelled[key], key[1], key[1] + span, True, inf, now)
        labels.add(db, device, period, [key], single=True)


def _learn_baseline(
    db: sqlite3.Connection, folder: StateFolder, device: str, manifest: Manifest
) -> None:
    """From the buffer, as a machine that learned it now would take its wear so far for health."""
    records, _ = window_files.read_records(folder, device, manifest.signal)
    if not len(records):
        return
    records = records[np.unique(records["stamp"], return_index=True)[1]]
    health = MachineHealth(manifest.signal)
    readings = [*health.push(records["x"], records["stamp"].tolist()), health.end()]
    trends.append(db, [(device, each.t, each) for each in readings if each and each.summary])
    healthy = labels.healthy_ranges(labels.read_periods(db, device), DeviceClock(), manifest.normal)
    health.set_healthy(healthy, trends.read_summaries(db, device, healthy))
    database.overwrite(db, "baselines", "baseline", [(device, health.save_baseline())])


def _move_history(db: sqlite3.Connection) -> None:
    decode = msgspec.msgpack.Decoder(tuple[float, list[Prediction]]).decode
    batch: list[PredictionTable] = []
    count = 0
    for (packed,) in db.execute("SELECT chunk FROM old_history ORDER BY position"):
        wall, predictions = decode(zlib.decompress(packed))
        batch.append(PredictionTable.of(predictions, wall))
        count += len(predictions)
        if count > BATCH_PREDICTIONS or len(batch) > 1000:
            history.store(db, PredictionTable.joined(batch).numbered(), inf)
            batch, count = [], 0
    history.store(db, PredictionTable.joined(batch).numbered(), inf)


def _compact(db: sqlite3.Connection) -> None:
    """Give back the space of the windows, and take the new size of page. It needs free space."""
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA journal_mode = DELETE")
        db.execute(f"PRAGMA page_size = {database.PAGE_BYTES}")
        db.execute("VACUUM")
