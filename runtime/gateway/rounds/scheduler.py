"""Runs the rounds that are due: one at a time, unless the runner has more slots."""

import logging
import sqlite3
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from threading import Event, Lock

from edgeda.core.errors import EdgedaError, UsageError
from edgeda.runtime.gateway.records import Round
from edgeda.runtime.gateway.rounds.child import Decision, RoundError
from edgeda.runtime.gateway.rounds.due import DueRound, next_round
from edgeda.runtime.gateway.rounds.round_data import write_round_data
from edgeda.runtime.gateway.rounds.runner import RoundJob, Runner
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store import round_folders
from edgeda.runtime.gateway.store.database import is_damage
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.model_files import why_not_adaptable
from edgeda.runtime.gateway.store.versions import OvertakenError, Versions
from edgeda.runtime.gateway.writer import Writer
from edgeda.runtime.model import Model

log = logging.getLogger("edgeda.gateway")

MAX_SLOTS = 64
LOOK_SECONDS = 0.5
# Labels that have promoted a model take part in another round only with this share of new windows,
# or with --min-windows of them.
NEW_SHARE = 0.25
EVENTS = {"refused": "refusal", "failed": "failure"}
ELSEWHERE = (
    "To adapt elsewhere, run `edgeda worker` there and pass --worker here. Or by hand: `edgeda "
    "buffer export --device ID --out ID.npz` here, `edgeda adapt MODEL --target ID.npz --out NEW` "
    "there, then `edgeda models install NEW --device ID` here."
)


class Rounds:
    def __init__(
        self, settings: Settings, fleet: Fleet, writer: Writer, runner: Runner, calls: Calls
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self.stopping = Event()
        self._running: dict[str, DueRound] = {}
        # Buffers are read into memory, so one round at a time does that.
        self._reading = Lock()
        self._settings, self._fleet, self._writer = settings, fleet, writer
        self._runner, self._calls = runner, calls
        self._folder = StateFolder(settings.state)
        self._versions = Versions(self._folder, settings.keep_versions)
        self._why_not_adaptable = lru_cache(settings.max_devices)(why_not_adaptable)
        round_folders.clear(self._folder)

    @property
    def adapting(self) -> str | None:
        return ", ".join(self._running) or None

    def obstacle(self) -> str | None:
        """Why this gateway does not adapt, if it does not."""
        if not self._settings.adapt:
            return "off (--no-adapt)"
        if cause := self._why_not_adaptable(self._fleet.models.base.model.folder):
            return f"off, as {cause}. Serving and collecting go on."
        cause = self._runner.unavailable()
        return cause and f"off, as {cause}. Serving and collecting go on. {ELSEWHERE}"

    def run(self) -> None:
        running: set[Future[None]] = set()
        with ThreadPoolExecutor(MAX_SLOTS, "round") as pool:
            try:
                while not self.stopping.wait(LOOK_SECONDS):
                    for ended in [future for future in running if future.done()]:
                        running.remove(ended)
                        ended.result()
                    if running:
                        self._calls.call(self._cancel_unwanted)
                    while self._has_room(len(running)) and (due := self._calls.call(self._next)):
                        running.add(pool.submit(self._run_round, due))
            finally:
                self.stopping.set()
                self._calls.call(self._cancel_unwanted)

    def _has_room(self, running: int) -> bool:
        if not (self._settings.adapt and self._writer.healthy) or self._runner.unavailable():
            return False
        return running < min(self._runner.slots, MAX_SLOTS)

    def _cancel_unwanted(self) -> None:
        for due in self._running.values():
            if self.stopping.is_set() or not self._all_present(due):
                due.cancelled.set()

    def _all_present(self, due: DueRound) -> bool:
        return all(self._fleet.devices.get(device.name) is device for device in due.devices)

    def _next(self) -> DueRound | None:
        due = next_round(
            self._fleet,
            self._settings,
            self._running,
            lambda served: not self._why_not_adaptable(served.model.folder),
        )
        if due:
            self._running[due.domain] = due
        return due

    def _run_round(self, due: DueRound) -> None:
        started, again = time.monotonic(), False
        record = Round(due.domain, time.time(), 0, due.cause, 0, "failed", "", due.served.name)
        log.info("%s: adapting %s (%s).", due.domain, due.served.name, due.cause)
        try:
            with round_folders.round_folder(self._folder, [d.name for d in due.devices]) as work:
                decision = self._adapt(due, record, work)
            record.outcome = "promoted" if decision.promoted else "refused"
            record.reason = decision.reason
        except OvertakenError as error:
            record.outcome, record.reason = "refused", error.message
            again = due.cause in ("request", "labels")
        except (EdgedaError, OSError, sqlite3.Error) as error:
            record.reason = str(error)
            if is_damage(error.__cause__):
                self._writer.found_damage = True
        record.seconds = round(time.monotonic() - started, 1)
        self._writer.sync()
        self._calls.call(lambda: self._conclude(due, record, again))
        self._writer.sync()

    def _adapt(self, due: DueRound, record: Round, work: Path) -> Decision:
        settings, model = self._settings, due.served.model
        self._writer.sync()
        names = [member.device.name for member in due.members]
        peers = [peer.name for peer in due.peers]
        with self._reading:
            data = write_round_data(self._folder, due.served, names, peers, work)
        record.windows = data.windows
        if not data.windows:
            return Decision(False, "No buffered window is fit to adapt on.")
        new = sum(member.new_windows for member in due.members)
        little_is_new = new < min(settings.min_windows, NEW_SHARE * data.windows)
        earlier = self._versions.read().learned(due.domain, data.labels)
        if earlier and (little_is_new or due.cause == "labels"):
            return Decision(False, f"{earlier.name} has already learned from these labels.")
        limits = settings.round_timeout, settings.round_memory
        job = RoundJob(due.domain, model.folder, work, data.files, *limits, settings.method)
        try:
            decision = self._runner.run(job, due.cancelled)
        except (EdgedaError, OSError):
            # Enough newer versions push the round's own out, and its files go with it.
            current = self._versions.read().current(due.domain)
            if current and current.name != due.served.name and not due.cancelled.is_set():
                raise OvertakenError("The model was replaced during the round.") from None
            raise
        if not decision.promoted:
            return decision
        if Model.load(job.out).manifest.classes != model.manifest.classes:
            raise RoundError("The new model has other classes.")
        if not self._all_present(due):
            raise OvertakenError("A device was reset or forgotten during the round.")
        try:
            record.model = self._versions.promote(
                job.out, due.domain, due.served.name, decision.reason, names, data.labels
            ).name
        except OvertakenError:
            raise
        except UsageError as error:
            return Decision(False, error.message)
        return decision

    def _conclude(self, due: DueRound, record: Round, again: bool) -> None:
        """With `again`, what the owner asked for still stands."""
        del self._running[due.domain]
        present = [m for m in due.members if self._fleet.devices.get(m.device.name) is m.device]
        if not present or (due.cancelled.is_set() and record.outcome == "failed"):
            return
        for device, windows, asks in present:
            if not again:
                device.schedule.finish(time.monotonic(), asks)
                if record.outcome != "failed":
                    device.buffer.new_windows = max(0, device.buffer.new_windows - windows)
            if kind := EVENTS.get(record.outcome):
                message = f"Adaptation {record.outcome}; {record.model} stays. {record.reason}"
                self._fleet.report(device, kind, message)
            self._fleet.collector.save_now(device)
        self._writer.rounds.append(record)
        self.outcomes[record.outcome] += 1
