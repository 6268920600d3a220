"""The owner's commands. They work from any thread or process, whether a gateway runs or not."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, UsageError
from edgeda.runtime.gateway.records import EPOCH
from edgeda.runtime.gateway.settings import GROUP_PREFIX, spell_time
from edgeda.runtime.gateway.store import buffer, database, history
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.versions import BASE, Index, Version, Versions
from edgeda.runtime.model_folder.manifest import NORMAL_NAMES, Manifest, read_manifest


class Listed(Version):
    """`standing` is `serving`, `pinned`, `rolled back` or `earlier`."""

    domain: str = BASE
    standing: str = ""


class Control:
    """Each method returns once a running gateway has taken the change up, so none may be called
    on its serving thread. A `device` of None means the base model, or every device."""

    def __init__(self, state: Path | str) -> None:
        self._folder = StateFolder(Path(state))
        self._versions = Versions(self._folder)

    def list_versions(self, device: str | None = None) -> list[Listed]:
        """The base's versions, then those of `device` or of all, each oldest first."""
        domain = self.domain(device)
        return list_versions(self._versions.read(), None if device is None else domain)

    def domain(self, device: str | None, known: bool = True) -> str:
        """The line of versions that serves `device`: its own, or its group's."""
        self._folder.require()
        if device is None:
            return BASE
        if device and device in self._versions.read().lines:
            return device
        self._folder.ask()
        with database.opened(self._folder) as db:
            if memories := buffer.read_memories(db, device):
                return memories[0].status.domain
            if known or not device:
                buffer.require_device(db, device)
        return device

    def install(self, model: Path | str, device: str | None = None) -> Version:
        """Serve `model` from now on. The device need not have been seen yet."""
        from edgeda.runtime.model import Model

        folder = Model.load(model).folder
        if device is None:
            self._folder.create()
        version = self._versions.install(folder, self.domain(device, known=False))
        self._folder.ask()
        return version

    def rollback(self, device: str | None = None, expected: str | None = None) -> Version:
        """With `expected`, only if that version still serves."""
        version = self._versions.rollback(self.domain(device), expected)
        self._folder.ask()
        return version

    def pin(self, device: str | None = None, version: str | None = None) -> Version:
        pinned = self._versions.pin(self.domain(device), version)
        self._folder.ask()
        return pinned

    def unpin(self, device: str | None = None) -> Version:
        """Let rounds change the model again, also where a rollback holds them off."""
        domain = self.domain(device)
        version = self._versions.unpin(domain)
        self._request("release", domain)
        return version

    def pause(self, device: str | None = None, paused: bool = True) -> None:
        """Start no rounds, or with `paused=False` start them again. Serving goes on."""
        self._versions.pause(self.domain(device), paused)
        self._folder.ask()

    def adapt_now(self, device: str) -> None:
        """Put a round first in line, whatever the schedule says. The gate still decides."""
        domain = self.domain(device)
        if frozen := self._versions.read().frozen(domain):
            raise UsageError(f"The model of {device} is {frozen}.", "Undo that first.")
        self._request("adapt", domain)

    def label(
        self, device: str, label: str | None, start: float = -math.inf, stop: float = math.inf
    ) -> int:
        """Say what `device` was doing from `start` to `stop`, or with None take that back.

        Times are Unix times, or seconds on the device's own clock. Returns the count of windows.
        """
        bounds = [bound > EPOCH for bound in (start, stop) if math.isfinite(bound)]
        if not start < stop or len(set(bounds)) > 1:
            raise UsageError(
                "That is not a period.",
                "Give --from before --to, both as dates or both as seconds.",
            )
        self._folder.ask()
        manifest = self._manifest(device)
        label = None if label is None else _class_named(label, manifest)
        span = (manifest.signal.window - 1) / manifest.signal.rate
        with database.opened(self._folder) as db, db:
            count = buffer.mark_period(db, device, label, start, stop, span)
            first, last, early, late = buffer.read_extent(db, device)
            if not count and not (EPOCH < stop < math.inf and stop > (late or 0)):
                held = "is empty"
                if first is not None:
                    held = f"runs from {spell_time(early)} to {spell_time(late + span)}"
                    held += f" (t = {first:.1f} to {last + span:.1f})" if last < EPOCH else ""
                raise DataError(
                    f"No buffered window of {device} lies within that period.",
                    f"Its buffer {held}.",
                )
        self._request("labels", device)
        return count

    def label_windows(self, device: str, labels: Mapping[tuple[int, float], str]) -> int:
        """Label single windows, named by `serial` and `t`. Returns how many were still there."""
        manifest = self._manifest(device)
        rows = [(_class_named(label, manifest), device, *key) for key, label in labels.items()]
        with database.opened(self._folder) as db, db:
            count = buffer.mark_windows(db, rows)
        if count:
            self._request("labels", device)
        return count

    def reset(self, device: str) -> None:
        """Start a moved sensor afresh: no buffer, labels or models of its own. History stays."""
        self._erase("reset", device)

    def forget(self, device: str) -> str | None:
        """Erase a device's buffer, history, events, models and retained topics.

        Its group's models hold a sample of its windows, so they go too, and the group adapts anew.
        Returns that group, if so.
        """
        domain = self.domain(device, known=False)
        self._erase("forget", device)
        shared = domain != device and domain in self._versions.read().lines
        if shared:
            self._versions.erase(domain)
            self._request("adapt", domain)
        with database.opened(self._folder) as db:
            history.erase(db, device)
            database.empty_journal(db)
        if not self._folder.ask():
            with suppress(FileNotFoundError):
                self._folder.answer.unlink()
        return domain if shared else None

    def _manifest(self, device: str) -> Manifest:
        version = self._versions.read().current(self.domain(device))
        if version is None:
            raise UsageError(f"{self._folder.path} has no model.", "Run `edgeda serve MODEL`.")
        return read_manifest(self._versions.path(version))

    def _erase(self, kind: str, device: str) -> None:
        self._folder.ask()
        with database.opened(self._folder) as db, db:
            own = (
                device
                and not device.startswith(GROUP_PREFIX)
                and device in self._versions.read().lines
            )
            if not own and not (kind == "forget" and history.holds(db, device)):
                buffer.require_device(db, device)
            database.erase_device(db, device, with_logs=kind == "forget")
            database.insert(db, "requests", [(kind, device)])
            self._versions.erase(device)
        self._folder.ask()
        # A round may have ended in between.
        self._versions.erase(device)

    def _request(self, kind: str, subject: str) -> None:
        with database.opened(self._folder) as db, db:
            database.insert(db, "requests", [(kind, subject)])
        self._folder.ask()


def list_versions(index: Index, domain: str | None) -> list[Listed]:
    return [
        Listed(**asdict(version), domain=owner, standing=_standing(index, owner, version))
        for owner, line in sorted(index.lines.items())
        if domain is None or owner in (BASE, domain)
        for version in line.versions
    ]


def _standing(index: Index, domain: str, version: Version) -> str:
    if index.current(domain) is version:
        return "pinned" if index.line(domain).pinned else "serving"
    return "rolled back" if version.rolled_back else "earlier"


def _class_named(label: str, manifest: Manifest) -> str:
    classes = {class_key(name): name for name in manifest.classes}
    if manifest.normal is not None:
        classes = dict.fromkeys(NORMAL_NAMES, manifest.normal) | classes
    if class_key(label) not in classes:
        raise UsageError(
            f"The model has no class '{label}'.", f"Choose one of: {', '.join(manifest.classes)}."
        )
    return classes[class_key(label)]
