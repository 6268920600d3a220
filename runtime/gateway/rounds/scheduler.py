"""When to adapt which model. One round runs at a time, unless the runner has more slots."""

import logging
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock

from edgeda.core.errors import EdgedaError, UsageError
from edgeda.runtime.gateway.records import Round
from edgeda.runtime.gateway.rounds.child import RoundError
from edgeda.runtime.gateway.rounds.round_data import write_round_data
from edgeda.runtime.gateway.rounds.runner import RoundJob, Runner
from edgeda.runtime.gateway.serving.calls import Calls
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.database import is_damage, opened
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.gateway.writer import Writer
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import RUN_FOLDER

log = logging.getLogger("edgeda.gateway")

# The causes of a round, most urgent first.
CAUSES = ("request", "labels", "drift", "schedule")
MAX_SLOTS = 64
LOOK_SECONDS = 0.5
EVENTS = {"refused": "refusal", "failed": "failure"}
ELSEWHERE = (
    "To adapt elsewhere, run `edgeda worker` there and pass --worker here. Or by hand: `edgeda "
    "buffer export --device ID --out ID.npz` here, `edgeda adapt MODEL --target ID.npz --out NEW` "
    "there, then `edgeda models install NEW --device ID` here."
)


@dataclass(frozen=True)
class Turn:
    """A round that is due. `members` maps its devices to their new windows as it starts."""

    domain: str
    cause: str
    served: Served
    members: dict[Device, int]
    peers: list[str]
    cancelled: Event = field(default_factory=Event)


class Rounds:
    def __init__(
        self, settings: Settings, fleet: Fleet, writer: Writer, runner: Runner, calls: Calls
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self.stopping = Event()
        self._playing: dict[str, Turn] = {}
        # Buffers are read into memory, so one round at a time does that.
        self._gathering = Lock()
        self._settings, self._fleet, self._writer = settings, fleet, writer
        self._runner, self._calls = runner, calls
        self._folder = StateFolder(settings.state)
        self._versions = Versions(self._folder, settings.keep_versions)

    @property
    def adapting(self) -> str | None:
        return ", ".join(self._playing) or None

    def obstacle(self) -> str | None:
        """Why this gateway does not adapt, if it does not."""
        if not self._settings.adapt:
            return "off (--no-adapt)"
        cause = self._runner.unavailable()
        if cause is None and not _adaptable(self._fleet.models.base):
            cause = "the model was exported without what re-adaptation needs"
        return cause and f"off, as {cause}. Serving and collecting go on. {ELSEWHERE}"

    def run(self) -> None:
        shutil.rmtree(self._folder.work, ignore_errors=True)
        running: set[Future[None]] = set()
        with ThreadPoolExecutor(MAX_SLOTS, "round") as pool:
            try:
                while not self.stopping.wait(LOOK_SECONDS):
                    for ended in [future for future in running if future.done()]:
                        running.remove(ended)
                        ended.result()
                    if running:
                        self._calls.call(self._cancel_unwanted)
                    while self._has_room(len(running)) and (turn := self._calls.call(self._next)):
                        running.add(pool.submit(self._play, turn))
            finally:
                self.stopping.set()
                self._calls.call(self._cancel_unwanted)

    def _has_room(self, running: int) -> bool:
        if not (self._settings.adapt and self._writer.healthy) or self._runner.unavailable():
            return False
        return running < min(self._runner.slots, MAX_SLOTS)

    def _cancel_unwanted(self) -> None:
        for turn in self._playing.values():
            if self.stopping.is_set() or not self._is_present(turn):
                turn.cancelled.set()

    def _next(self) -> Turn | None:
        fleet, now, settings = self._fleet, time.monotonic(), self._settings
        # This runs twice a second for every device, so most are ruled out cheaply.
        ripe, enough = now - settings.adapt_every, settings.min_windows
        domains: dict[str, list[Device]] = {
            d.domain: []
            for d in fleet.devices.values()
            if d.schedule.wanted or d.schedule.since <= ripe
            if d.schedule.wanted or d.buffer.new_windows >= enough or d.domain != d.name
            if d.domain not in self._playing
        }
        for device in fleet.devices.values() if domains else ():
            if device.domain in domains:
                domains[device.domain].append(device)
        due = [
            (CAUSES.index(cause), min(device.schedule.since for device in members), domain)
            for domain, members in domains.items()
            if (cause := self._cause(members, now)) and not fleet.models.index.frozen(domain)
        ]
        adaptable = (d for d in sorted(due) if _adaptable(fleet.models.serving(d[2])))
        if (first := next(adaptable, None)) is None:
            return None
        urgency, _, domain = first
        fleet.collector.settle(time.time())
        members = {device: device.buffer.new_windows for device in domains[domain]}
        for device in members:
            device.schedule.wanted = None
        group = self._settings.group_of(domains[domain][0].name)
        pooled = fleet.devices if group and not group.shared else ()
        peers = [n for n in pooled if n != domain and self._settings.group_of(n) == group]
        turn = Turn(domain, CAUSES[urgency], fleet.models.serving(domain), members, peers)
        self._playing[domain] = turn
        return turn

    def _cause(self, members: list[Device], now: float) -> str | None:
        settings = self._settings
        wanted = {device.schedule.wanted for device in members}
        if "request" in wanted or "labels" in wanted:
            return "request" if "request" in wanted else "labels"
        if sum(device.buffer.new_windows for device in members) < settings.min_windows:
            return None
        if any(now < device.schedule.hold_until for device in members):
            return None
        waited = now - min(device.schedule.since for device in members)
        if waited >= settings.adapt_every:
            return "schedule"
        return "drift" if "drift" in wanted and waited >= settings.drift_cooldown else None

    def _play(self, turn: Turn) -> None:
        started = time.monotonic()
        record = Round(turn.domain, time.time(), 0, turn.cause, 0, "failed", "", turn.served.name)
        log.info("%s: adapting %s (%s).", turn.domain, turn.served.name, turn.cause)
        try:
            self._folder.work.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(
                dir=self._folder.work, ignore_cleanup_errors=True
            ) as work:
                self._adapt(turn, record, Path(work))
        except (EdgedaError, OSError, sqlite3.Error) as error:
            record.reason = str(error)
            if is_damage(error.__cause__):
                self._writer.found_damage = True
        record.seconds = round(time.monotonic() - started, 1)
        self._writer.sync()
        self._calls.call(lambda: self._conclude(turn, record))
        self._writer.sync()

    def _adapt(self, turn: Turn, record: Round, work: Path) -> None:
        settings, model = self._settings, turn.served.model
        self._writer.sync()
        names = [device.name for device in turn.members]
        with self._gathering, opened(self._folder) as db:
            data, record.windows = write_round_data(db, model.manifest, names, turn.peers, work)
        if "target" not in data:
            record.outcome, record.reason = "refused", "No buffered window is fit to adapt on."
            return
        limits = settings.round_timeout, settings.round_memory
        job = RoundJob(turn.domain, model.folder, work, data, *limits)
        verdict = self._runner.run(job, turn.cancelled)
        if verdict.promoted:
            if Model.load(job.out).manifest.classes != model.manifest.classes:
                raise RoundError("The new model has other classes.")
            try:
                if not self._is_present(turn):
                    raise UsageError("The device was reset or forgotten during the round.")
                parent = turn.served.name
                record.model = self._versions.promote(
                    job.out, turn.domain, parent, verdict.reason
                ).name
            except UsageError as error:
                verdict.promoted, verdict.reason = False, error.message
        record.outcome = "promoted" if verdict.promoted else "refused"
        record.reason = verdict.reason

    def _is_present(self, turn: Turn) -> bool:
        return all(self._fleet.devices.get(device.name) is device for device in turn.members)

    def _conclude(self, turn: Turn, record: Round) -> None:
        del self._playing[turn.domain]
        interrupted = turn.cancelled.is_set() and record.outcome == "failed"
        for device, windows in turn.members.items():
            if self._fleet.devices.get(device.name) is not device:
                continue
            self._fleet.changed(device)
            if interrupted:
                device.schedule.wanted = None if turn.cause == "schedule" else turn.cause
                continue
            device.schedule.since = time.monotonic()
            if record.outcome != "failed":
                device.buffer.new_windows = max(0, device.buffer.new_windows - windows)
            if kind := EVENTS.get(record.outcome):
                message = f"Adaptation {record.outcome}; {record.model} stays. {record.reason}"
                self._fleet.report(device, kind, message)
        if not interrupted and any(d.name in self._fleet.devices for d in turn.members):
            self._writer.rounds.append(record)
            self.outcomes[record.outcome] += 1


def _adaptable(served: Served) -> bool:
    return (served.model.folder / RUN_FOLDER).is_dir()
