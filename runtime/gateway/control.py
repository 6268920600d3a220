"""The owner's commands. They work from any thread or process, whether a gateway runs or not."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from edgeda.core.errors import StateError, UsageError
from edgeda.runtime.alarms import Alarm
from edgeda.runtime.gateway import labelling
from edgeda.runtime.gateway.settings import GROUP_PREFIX
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store import database, devices, history, labels, round_folders
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.labels import SavedLabel
from edgeda.runtime.gateway.store.model_files import why_not_adaptable
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import BASE, Index, Version, Versions

UNCHANGED = "Nothing was changed."
SAVED = "The change is saved, but is not yet in effect."


class Listed(Version):
    """`standing` is `serving`, `pinned`, `rolled back` or `earlier`."""

    domain: str = BASE
    standing: str = ""


class StandingAlarm(msgspec.Struct):
    """`since` is a date. An alarm is `cleared` once its cause has gone."""

    device: str
    level: str
    cause: str | None
    since: float | None
    acknowledged: bool
    cleared: bool


class Control:
    """The owner's commands on a gateway's state folder.

    Each returns once a running gateway has taken the change up, and raises StateError if it does
    not, so none may be called on its serving thread. With no gateway running, the next one takes it
    up. A `device` of None means the base model, or every device.

    Args:
        state: The folder that `edgeda serve` was given as `--state`.

    Example:
        >>> Control("edgeda-state").label("pump-1", "healthy", time.time() - 7200, time.time())
    """

    def __init__(self, state: Path | str) -> None:
        self._folder = StateFolder(Path(state))
        self._versions = Versions(self._folder)

    @property
    def running(self) -> bool:
        """Whether a gateway uses the state now."""
        return self._folder.exists() and self._folder.is_held()

    def list_versions(self, device: str | None = None) -> list[Listed]:
        """The base's versions, then those of `device` or of all, each oldest first."""
        domain = self.domain(device)
        return list_versions(self._versions.read(), None if device is None else domain)

    def domain(self, device: str | None, known: bool = True) -> str:
        """The line of versions that serves `device`: its group's, or else its own."""
        self._folder.require()
        if device is None:
            return BASE
        with opened(self._folder) as db:
            index = self._versions.read()
            groups = {GROUP_PREFIX + group.name for group in index.groups if group.shared}
            listed = device and (device in index.lines or device in groups)
            if not listed and (known or not device) and not devices.is_known(db, device):
                self._folder.insist(UNCHANGED)
                devices.require_device(db, device)
        return index.domain_of(device)

    def install(self, model: Path | str, device: str | None = None) -> Version:
        """Serve `model` from now on. The device need not have been seen yet."""
        from edgeda.runtime.model import Model

        folder = Model.load(model).folder
        if device is None:
            self._folder.create()
        version = self._versions.install(folder, self.domain(device, known=False))
        self._folder.insist(SAVED)
        return version

    def rollback(self, device: str | None = None, expected: str | None = None) -> Version:
        """Go back one version. With `expected`, only if that version still serves."""
        version = self._versions.rollback(self.domain(device), expected)
        self._folder.insist(SAVED)
        return version

    def pin(self, device: str | None = None, version: str | None = None) -> Version:
        """Stay on one version, by default the serving one."""
        pinned = self._versions.pin(self.domain(device), version)
        self._folder.insist(SAVED)
        return pinned

    def unpin(self, device: str | None = None) -> Version:
        """Let rounds change the model again, also where a rollback holds them off."""
        domain = self.domain(device)
        version = self._versions.unpin(domain)
        self._request("release", domain)
        return version

    def pause(self, device: str | None = None, paused: bool = True) -> str | None:
        """Start no rounds, or with `paused=False` start them again. Serving goes on.

        Returns what holds its rounds now, if anything does: `paused` or `pinned`.
        """
        domain = self.domain(device)
        self._versions.pause(domain, paused)
        self._folder.insist(SAVED)
        return self._versions.read().frozen(domain)

    def adapt_now(self, device: str) -> None:
        """Put a round first in line, whatever the schedule says. The gate still decides."""
        domain = self.domain(device)
        index = self._versions.read()
        if frozen := index.frozen(domain):
            raise UsageError(f"The model of {device} is {frozen}.", "Undo that first.")
        version = index.current(domain)
        if cause := version and why_not_adaptable(self._versions.path(version)):
            raise UsageError(f"No round can run for {device}, as {cause}.")
        self._request("adapt", domain)

    def alarms(self) -> list[StandingAlarm]:
        """The alarms that stand: unacknowledged ones first, then the worst, then the oldest."""
        found = []
        for device in read_status(self._folder.path, insist=True).devices:
            # A state that no gateway has used since 0.1.0 says only that there is an alarm.
            it = device.standing or Alarm("danger", "a fault", device.last_seen)
            since = it.at or it.since
            if device.alarm:
                found.append(
                    StandingAlarm(device.id, it.level, it.cause, since, it.acknowledged, it.cleared)
                )
        return sorted(found, key=lambda it: (it.acknowledged, it.level != "danger", it.since or 0))

    def acknowledge(self, device: str) -> None:
        """Say that someone knows of the alarm. It ends once its cause has gone too."""
        if all(alarm.device != device for alarm in self.alarms()):
            self.domain(device)
            raise UsageError(
                f"{device} has no alarm.", "`edgeda alarms list` shows those that stand."
            )
        self._request("acknowledge", device)

    def label(
        self,
        device: str,
        label: str | None,
        start: float = -math.inf,
        stop: float = math.inf,
        device_clock: bool = False,
    ) -> int:
        """Say what `device` was doing from `start` to `stop`, or with None take that back.

        Times are Unix times, or seconds on the device's own clock. With `device_clock` they are
        dates as its history has them, even if its clock is wrong. Returns the count of windows.
        """
        labelling.check_period(start, stop)
        self._require(device)
        name = label and self._class_named(label, device)
        self._request("save", device, UNCHANGED)
        count = labelling.label_period(self._folder, device, name, start, stop, device_clock)
        self._request("labels" if label else "unlabel", device)
        return count

    def label_windows(self, device: str, labels: Mapping[tuple[int, float], str]) -> int:
        """Label single windows, named by `serial` and `t`. Returns how many were still there."""
        self._require(device)
        names = {label: self._class_named(label, device) for label in set(labels.values())}
        answers = {key: names[label] for key, label in labels.items()}
        if count := labelling.label_windows(self._folder, device, answers):
            self._request("labels", device)
        return count

    def labels(self, device: str) -> list[SavedLabel]:
        """The periods and single windows that have been labelled, oldest first."""
        with opened(self._folder) as db:
            devices.require_device(db, device)
            return labels.read_saved(db, device)

    def unlabel(self, device: str, number: int) -> None:
        """Undo the label with this `id`. A model that has learned from it stays."""
        with opened(self._folder) as db, db:
            if not labels.remove(db, device, number):
                raise UsageError(f"{device} has no label {number}.", "It may be undone already.")
        self._request("unlabel", device)

    def reset(self, device: str) -> None:
        """Start a moved sensor afresh: no buffer, labels, baseline or own models. History stays."""
        self._erase("reset", device)

    def forget(self, device: str) -> str | None:
        """Erase a device's buffer, history, events, models and retained topics.

        Other models that were adapted on its data go too, and are adapted anew unless pinned.
        Returns whose those were, if there were any.
        """
        others = self._erase("forget", device)
        for domain in others:
            if not self._versions.read().line(domain).pinned:
                self._request("adapt", domain)
        with opened(self._folder) as db:
            with database.transaction(db):
                history.erase(db, device)
            database.empty_journal(db)
        if not self._folder.ask():
            with suppress(FileNotFoundError):
                self._folder.answer.unlink()
        return ", ".join(others) or None

    def _class_named(self, label: str, device: str) -> str:
        manifest = self._versions.manifest(device)
        # A gateway may infer the normal class from an earlier model's.
        normal = manifest.normal or read_status(self._folder.path).normal
        return labelling.class_named(label, manifest, normal)

    def _require(self, device: str) -> None:
        self._folder.insist(UNCHANGED)
        with opened(self._folder) as db:
            devices.require_device(db, device)

    def _erase(self, kind: str, device: str) -> list[str]:
        """Returns the other domains that lost their model."""
        forget = kind == "forget"
        self._folder.insist(UNCHANGED)
        with opened(self._folder) as db:
            lines = self._versions.read().lines
            own = device and not device.startswith(GROUP_PREFIX) and device in lines
            taught = any(device in v.devices for line in lines.values() for v in line.versions)
            if not (
                own
                or (forget and (taught or history.StoredPredictions(db, device, None, None).parts))
            ):
                devices.require_device(db, device)
            with database.transaction(db):
                devices.erase(db, self._folder, device, with_history=forget)
                database.insert(db, "requests", [(kind, device)])
        self._versions.erase(device)
        others = self._versions.forget(device) if forget else []
        self._confirm("It may still hold data of the device. Run the command again.")
        round_folders.await_erasure(self._folder, device)
        # A round may have ended in between.
        self._versions.erase(device)
        return sorted({*others, *(self._versions.forget(device) if forget else ())})

    def _request(self, kind: str, subject: str, outcome: str = SAVED) -> None:
        with opened(self._folder) as db, db:
            database.insert(db, "requests", [(kind, subject)])
        self._confirm(outcome)

    def _confirm(self, outcome: str) -> None:
        """A gateway that cannot write its disk answers, but leaves the requests undone."""
        with opened(self._folder) as db:
            asked = set(database.read_requests(db))
            self._folder.insist(outcome)
            # Another command's request may since have been given the same number.
            for _ in range(3):
                if not (self.running and asked & set(database.read_requests(db))):
                    return
                self._folder.insist(outcome)
        raise StateError(
            f"The gateway could not carry that out. {outcome}",
            "`edgeda status` says what is wrong.",
        )


def list_versions(index: Index, domain: str | None) -> list[Listed]:
    return [
        Listed(**asdict(version), domain=owner, standing=_standing(index, owner, version))
        for owner, line in sorted(index.lines.items())
        if domain is None or owner in (BASE, domain)
        for version in line.versions
    ]


def _standing(index: Index, domain: str, version: Version) -> str:
    if index.current(domain) is version and index.domain_of(domain) == domain:
        return "pinned" if index.line(domain).pinned else "serving"
    return "rolled back" if version.rolled_back else "earlier"
