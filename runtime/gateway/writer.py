"""The thread that uses the disk, so that a slow, full or damaged one never stops predictions.

It writes often and syncs seldom. What has been written outlives the process; the operating system
holds it until a sync, so that many writes to a page cost an SD card one.
"""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from edgeda.core.errors import EdgedaError
from edgeda.runtime.gateway.records import Round, Status
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.handover import Changes, Handover, StoredDevice, WindowChanges
from edgeda.runtime.gateway.serving.loaded_models import load_models
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store import database, devices, history, labels, logs, trends
from edgeda.runtime.gateway.store.buffer import read_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.opening import connect_as_holder
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.gateway.store.window_files import WindowWriter, count_slots

log = logging.getLogger("edgeda.gateway")

LISTEN_SECONDS = 0.15
# One command asks several times in a row, so after a question the next is heard at once.
ALERT_SECONDS, CALM_AFTER = 0.005, 0.1
# What a kill may lose, and with SYNC_SECONDS and one more write what a power cut may.
WRITE_SECONDS = 4.0
SYNC_SECONDS = 48.0
# How often every device's memory is written, and the recent history sorted.
CHECKPOINT_SECONDS = 600.0


@dataclass
class Commit:
    """One transaction. It is kept until it succeeds. Only a checkpoint has a `summary`."""

    changes: Changes
    rounds: list[Round]
    summary: Status | None


class Writer:
    """`report` makes the live status, on the serving thread."""

    def __init__(
        self, settings: Settings, fleet: Fleet, calls: Calls, report: Callable[[], Status]
    ) -> None:
        self.problems: dict[str, str] = {}
        self.rounds: deque[Round] = deque()
        self.found_damage = False
        self.stopping = threading.Event()
        self._settings, self._fleet, self._calls, self._report = settings, fleet, calls, report
        self._handover = Handover(fleet)
        self._folder = StateFolder(settings.state)
        self._versions = Versions(self._folder)
        self._signal = fleet.models.base.model.manifest.signal
        self._files = WindowWriter(self._folder, self._signal)
        self._db: sqlite3.Connection | None = None
        self._busy = threading.Lock()
        self._commit: Commit | None = None
        self._windows: WindowChanges | None = None
        self._stored_unsent: set[int] = set()
        self._stored_progress: dict[str, devices.Progress] = {}
        self._index_stamp: tuple[int, int] | None = None
        self._shift = 0.0
        self._next_checkpoint = 0.0
        self._unsynced_since: float | None = None
        self._recent_bytes = 0

    @property
    def healthy(self) -> bool:
        return self._db is not None and "disk" not in self.problems

    def run(self) -> None:
        answered, due, calm = 0, 0.0, 0.0
        collector = self._fleet.collector
        while not self.stopping.is_set():
            collector.urgent.wait(LISTEN_SECONDS if time.monotonic() > calm else ALERT_SECONDS)
            collector.urgent.clear()
            question = answered
            with suppress(OSError):
                question = self._folder.question()
            hurry = self.healthy and (collector.pressing or collector.urgency > 1)
            if question != answered or hurry or time.monotonic() > due:
                due = time.monotonic() + WRITE_SECONDS
                self.sync()
            if question != answered:
                answered = question
                with suppress(OSError):
                    status = self._calls.call(self._report)
                    self._folder.reply(question, msgspec.json.encode(status))
                calm = time.monotonic() + CALM_AFTER

    def sync(self, last: bool = False) -> None:
        """Take up what other processes have changed, and write all that waits. Not on the
        serving thread while it serves."""
        with self._busy:
            try:
                db = self._attached()
                self._follow_index()
                if requests := database.read_requests(db):
                    self._obey(db, requests)
                self._write(db, last)
                self._write_windows()
                # An alarm does not wait for many files.
                age, pressing = 0 if last else SYNC_SECONDS, self._fleet.collector.pressing
                while (last or not pressing) and self._files.sync(age):
                    pass
            except (sqlite3.Error, OSError, EdgedaError) as error:
                cause = error.__cause__ if isinstance(error, EdgedaError) else error
                if self._db is None and cause is None:
                    raise  # A later format, which must stay untouched.
                self.found_damage = self.found_damage or database.is_damage(cause)
                self._follow_index()
                self._problem(
                    "disk",
                    f"Cannot write to {self._folder.path}: {cause or error}. Predictions go on, "
                    "but buffering, history and adaptation wait until it can.",
                )
            else:
                if self.problems.pop("disk", None):
                    log.warning("Writing to %s works again.", self._folder.path)
            if last and self._db is not None:
                self._db.close()
                self._db = None

    def _attached(self) -> sqlite3.Connection:
        if self.found_damage:
            kept = database.set_aside(self._folder.database, self._folder)
            # Only the database knew whose windows these are.
            database.set_aside(self._folder.buffers, self._folder)
            if self._db is not None:
                self._db.close()
            self._db, self._commit, self._windows, self.found_damage = None, None, None, False
            self._files = WindowWriter(self._folder, self._signal)
            log.error("The database was damaged. It is kept as %s, and a new one begun.", kept)
        if self._db is None:
            db = connect_as_holder(self._folder)
            try:
                self._versions.set_groups(self._settings.groups)
                self._restore(db)
            except BaseException:
                db.close()
                raise
            self._db, self._next_checkpoint = db, 0.0
        return self._db

    @database.trusting_nothing()
    def _restore(self, db: sqlite3.Connection) -> None:
        stored = []
        for memory in devices.read_memories(db):
            name = memory.status.id
            memory.baseline = devices.read_baseline(db, name)
            slots = count_slots(self._folder, name, self._signal)
            stored.append(StoredDevice(memory, labels.read_periods(db, name), slots))
        unsent = database.read_outbox(db)
        self._shift = (database.read_fact(db, "clock") or 0.0) - time.monotonic()
        self._stored_unsent = set(unsent)
        self._calls.call(partial(self._handover.restore, stored, unsent, self._shift))

    def _obey(self, db: sqlite3.Connection, requests: list[tuple[int, str, str]]) -> None:
        """Carry out the part of each command that concerns what is in memory."""
        fleet, handover, call = self._fleet, self._handover, self._calls.call
        for number, kind, name in requests:
            erasing = kind in ("forget", "reset")
            self._write(db)
            if erasing:
                call(
                    partial(fleet.remove, [name])
                    if kind == "forget"
                    else partial(fleet.reset, name)
                )
                self._drop_windows(name)
                with database.transaction(db):
                    devices.erase(db, self._folder, name, with_history=kind == "forget")
            elif kind in ("labels", "unlabel"):
                self._write_windows()
                self._relabel(db, name, adapt=kind == "labels")
            elif kind == "acknowledge":
                call(partial(fleet.acknowledge, name))
            elif kind == "save":
                call(partial(handover.save, name))
            else:
                call(partial(handover.release, name, adapt=kind == "adapt"))
            # Its effect is on disk before the request leaves it.
            self._write(db)
            with db:
                database.delete(db, "requests", [number])

    def _drop_windows(self, name: str) -> None:
        if self._windows:
            rows, shrunk = self._windows
            shrunk.pop(name, None)
            self._windows = WindowChanges(
                {k: row for k, row in rows.items() if k[0] != name}, shrunk
            )

    def _relabel(self, db: sqlite3.Connection, name: str, adapt: bool) -> None:
        buffer, periods = read_buffer(self._folder, name), labels.read_periods(db, name)
        slots = zip(buffer.slots.tolist(), buffer.labels, strict=True) if buffer else ()
        labelled = {slot: label for slot, label in slots if label}
        healthy = self._calls.call(partial(self._handover.relabel, name, labelled, periods, adapt))
        stamps = zip(buffer.stamps.tolist(), buffer.guesses, strict=True) if buffer else ()
        guesses = [guess for stamp, guess in stamps if any(a <= stamp <= b for a, b in healthy)]
        summaries = trends.read_summaries(db, name, healthy)
        self._calls.call(partial(self._fleet.set_healthy, name, healthy, summaries, guesses))

    def _follow_index(self) -> None:
        try:
            found = self._versions.index_path.stat()
            if self._index_stamp == (stamp := (found.st_ino, found.st_mtime_ns)):
                return
            self._index_stamp = stamp
            models = load_models(self._versions, self._fleet.models, self._settings.alarms, None)
        except FileNotFoundError:
            return
        except (EdgedaError, OSError) as error:
            self._problem("models", str(error))
            return
        self._calls.call(partial(self._handover.switch, models))
        if models.problems:
            self._problem("models", " ".join(models.problems[:3]))
        else:
            self.problems.pop("models", None)

    def _write(self, db: sqlite3.Connection, last: bool = False) -> None:
        if self._commit is not None:
            self._write_commit(db, self._commit)
        # Windows that could not be written are tried first, but hold up no alarm.
        with suppress(OSError):
            self._write_windows()
        self._commit = self._calls.call(partial(self._collect, last))
        self._write_commit(db, self._commit)

    def _collect(self, last: bool) -> Commit:
        now, summary = time.monotonic(), None
        if last or now > self._next_checkpoint:
            self._next_checkpoint = now + CHECKPOINT_SECONDS
            summary = msgspec.structs.replace(
                self._report(), devices=[], problems=[], adapting=None
            )
        changes, windows = self._handover.changes(self._shift, bool(summary), not self._windows)
        self._windows = self._windows or windows
        rounds = list(self.rounds)
        self.rounds.clear()
        return Commit(changes, rounds, summary)

    def _write_commit(self, db: sqlite3.Connection, commit: Commit) -> None:
        changes, collected, now = commit.changes, commit.changes.collected, time.monotonic()
        sent = (
            self._stored_unsent - changes.unsent.keys() if self._fleet.publisher.client else set()
        )
        unsent = [(n, *rest) for n, rest in changes.unsent.items() if n not in self._stored_unsent]
        overdue = self._unsynced_since is not None and now - self._unsynced_since > SYNC_SECONDS
        durable = bool(changes.memories or commit.rounds or commit.summary or overdue)
        news = (changes.evicted, changes.events, sent, unsent, *vars(collected).values())
        if durable or any(news) or changes.progress != self._stored_progress:
            most_recent = min(history.RECENT_BYTES, self._settings.history // 4)
            recent = self._recent_bytes + sum(map(len, collected.chunks))
            database.set_durable(db, durable)
            with database.transaction(db):
                for name in changes.evicted:
                    self._drop_windows(name)
                    devices.erase(db, self._folder, name, with_history=False)
                devices.write(db, changes.memories, changes.baselines, changes.progress)
                history.append(db, collected.chunks)
                if commit.summary or recent > most_recent:
                    history.sort_recent(db, self._settings.history - most_recent)
                    recent = 0
                trends.append(db, list(collected.readings))
                database.insert(db, "labelled", collected.labelled)
                logs.append(db, changes.events, commit.rounds, list(collected.states))
                database.delete(db, "outbox", list(sent))
                database.insert(db, "outbox", unsent)
                database.write_facts(db, clock=now + self._shift)
                if commit.summary:
                    trends.thin(db)
                    database.write_facts(db, status=msgspec.json.encode(commit.summary))
            self._stored_unsent = (self._stored_unsent - sent) | changes.unsent.keys()
            if unsent:
                self._calls.call(partial(self._fleet.publisher.note_stored, changes.unsent))
            self._stored_progress, self._recent_bytes = changes.progress, recent
            self._unsynced_since = None if durable else self._unsynced_since or now
        self._commit = None

    def _write_windows(self) -> None:
        """After the database, so that no file holds windows of a device that it does not list."""
        if self._windows:
            rows, shrunk = self._windows
            self._files.write(rows)
            rows.clear()
            for name in list(shrunk):
                self._files.shrink(name, shrunk[name])
                del shrunk[name]
            self._windows = None

    def _problem(self, about: str, message: str) -> None:
        if about not in self.problems:
            log.error("%s", message)
        self.problems[about] = message
