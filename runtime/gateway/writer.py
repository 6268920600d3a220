"""The thread that uses the disk, so that a slow, full or damaged one never stops predictions."""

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
from edgeda.runtime.gateway.records import Event, Round, Status
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.collector import Row
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.handover import Handover
from edgeda.runtime.gateway.serving.loaded_models import load_models
from edgeda.runtime.gateway.serving.publisher import Message
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store import buffer, database, history, logs
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import Versions

log = logging.getLogger("edgeda.gateway")

LISTEN_SECONDS = 0.15
# One command asks several times in a row, so after a question the next is heard at once.
ALERT_SECONDS, CALM_AFTER = 0.005, 0.1
WRITE_SECONDS = 3.0
CHECKPOINT_SECONDS = 300.0


@dataclass
class Writes:
    """One transaction. It is kept until it succeeds."""

    evicted: list[str]
    windows: dict[tuple[str, int], Row | None]
    chunks: list[bytes]
    devices: list[tuple[str, bytes]]
    events: list[Event]
    rounds: list[Round]
    unsent: dict[int, Message]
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
        self._db: sqlite3.Connection | None = None
        self._busy = threading.Lock()
        self._writes: Writes | None = None
        self._stored_unsent: set[int] = set()
        self._index_stamp: tuple[int, int] | None = None
        self._shift = 0.0
        self._next_checkpoint = 0.0

    @property
    def healthy(self) -> bool:
        return self._db is not None and "disk" not in self.problems

    def run(self) -> None:
        answered, due, calm = 0, 0.0, 0.0
        urgent = self._fleet.collector.urgent
        while not self.stopping.is_set():
            urgent.wait(LISTEN_SECONDS if time.monotonic() > calm else ALERT_SECONDS)
            urgent.clear()
            question = answered
            with suppress(OSError):
                question = self._folder.question()
            hurry = self.healthy and self._fleet.collector.urgency > 1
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
                if self._writes is not None:
                    self._write(db, self._writes)
                self._obey(db)
                self._follow_index()
                self._writes = self._calls.call(partial(self._take, last))
                self._write(db, self._writes)
            except (sqlite3.Error, OSError) as error:
                self.found_damage = self.found_damage or database.is_damage(error)
                self._follow_index()
                self._problem(
                    "disk",
                    f"Cannot write to {self._folder.database}: {error}. Predictions go on, but "
                    "buffering, history and adaptation wait until it can.",
                )
            else:
                if self.problems.pop("disk", None):
                    log.warning("Writing to %s works again.", self._folder.database)
            if last and self._db is not None:
                self._db.close()
                self._db = None

    def _attached(self) -> sqlite3.Connection:
        if self.found_damage:
            kept = database.set_aside(self._folder.database, self._folder)
            if self._db is not None:
                self._db.close()
            self._db, self._writes, self.found_damage = None, None, False
            log.error("The database was damaged. It is kept as %s, and a new one begun.", kept)
        if self._db is None:
            signal = self._fleet.models.base.model.manifest.signal
            _, page = database.storage(4 * len(signal.channels) * signal.window)
            db = database.connect(self._folder, page)
            try:
                self._restore(db)
            except BaseException:
                db.close()
                raise
            self._db = db
        return self._db

    @database.trusting_nothing()
    def _restore(self, db: sqlite3.Connection) -> None:
        memories = buffer.read_memories(db)
        periods = {m.status.id: buffer.read_periods(db, m.status.id) for m in memories}
        unsent = database.read_outbox(db)
        self._shift = (database.read_fact(db, "clock") or 0.0) - time.monotonic()
        self._stored_unsent = set(unsent)
        self._calls.call(partial(self._handover.restore, memories, periods, unsent, self._shift))

    def _obey(self, db: sqlite3.Connection) -> None:
        """Carry out the part of each command that concerns what is in memory."""
        fleet, call = self._fleet, self._calls.call
        for number, kind, name in database.read_requests(db):
            if kind == "forget":
                call(partial(fleet.remove, [name]))
            elif kind == "reset":
                call(partial(fleet.reset, name))
            elif kind == "labels":
                labels = buffer.read_slot_labels(db, name)
                call(partial(self._handover.relabel, name, labels, buffer.read_periods(db, name)))
            else:
                call(partial(self._handover.release, name, adapt=kind == "adapt"))
            with db:
                if kind in ("forget", "reset"):
                    database.erase_device(db, name, with_logs=kind == "forget")
                database.delete(db, "requests", "rowid", [(number,)])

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
        self._calls.call(lambda: self._fleet.switch(models, time.monotonic()))
        if models.problems:
            self._problem("models", " ".join(models.problems[:3]))
        else:
            self.problems.pop("models", None)

    def _take(self, last: bool) -> Writes:
        now, summary = time.monotonic(), None
        everyone = last or now > self._next_checkpoint
        *changes, unsent = self._handover.changes(self._shift, everyone)
        if everyone:
            self._next_checkpoint = now + CHECKPOINT_SECONDS
            summary = msgspec.structs.replace(self._report(), devices=[])
        rounds = list(self.rounds)
        self.rounds.clear()
        return Writes(*changes, rounds, unsent, summary)

    def _write(self, db: sqlite3.Connection, writes: Writes) -> None:
        sent = self._stored_unsent - writes.unsent.keys() if self._fleet.publisher.client else set()
        unsent = [(n, *rest) for n, rest in writes.unsent.items() if n not in self._stored_unsent]
        news = (writes.evicted, writes.chunks, writes.devices, writes.events, writes.rounds)
        if any(news) or sent or unsent or writes.summary:
            with db:
                for name in writes.evicted:
                    database.erase_device(db, name, with_logs=False)
                freed = [key for key, row in writes.windows.items() if row is None]
                database.delete(db, "windows", "device, slot", freed)
                database.overwrite(db, "windows", [row for row in writes.windows.values() if row])
                database.overwrite(db, "devices", writes.devices)
                history.append(db, writes.chunks, self._settings.history)
                logs.append(db, writes.events, writes.rounds)
                database.delete(db, "outbox", "id", [(number,) for number in sent])
                database.insert(db, "outbox", unsent)
                facts: list[Row] = [("clock", time.monotonic() + self._shift)]
                if writes.summary:
                    facts.append(("status", msgspec.json.encode(writes.summary)))
                database.insert(db, "facts", facts)
            self._stored_unsent = (self._stored_unsent - sent) | writes.unsent.keys()
        self._writes = None

    def _problem(self, about: str, message: str) -> None:
        if about not in self.problems:
            log.error("%s", message)
        self.problems[about] = message
