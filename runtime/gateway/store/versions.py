"""Model versions: a base, and a line of adapted ones for each device or group.

`models/index.json` alone says what serves. A version's folder is whole on disk before the index
names it, and the index is replaced in one step, so a crash leaves the old model or the new one.
"""

import fcntl
import glob
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edgeda.core.errors import ModelError, StateError, UsageError
from edgeda.core.signal import Signal
from edgeda.runtime.gateway.settings import GROUP_PREFIX, Group, Settings
from edgeda.runtime.gateway.store.database import set_aside
from edgeda.runtime.gateway.store.folder import FORMAT, StateFolder, sync_to_disk
from edgeda.runtime.gateway.store.model_files import copy_model
from edgeda.runtime.model_folder.manifest import Manifest, read_manifest

# The base model's place among the domains. No device has an empty id.
BASE = ""
RATE_TOLERANCE = 0.02


class Version(msgspec.Struct):
    """`parent` is the version that this one replaced; `base` the base model of its time.

    `devices` are those whose windows it or its ancestors were adapted on, and `labels` is a digest
    of the owner's labels among them.
    """

    name: str
    digest: str
    parent: str | None
    base: str
    created: float
    reason: str
    rolled_back: bool = False
    devices: list[str] = []
    labels: str | None = None


class Line(msgspec.Struct):
    """One domain's versions, oldest first, and the last change: its number, kind and message."""

    versions: list[Version] = []
    pinned: str | None = None
    paused: bool = False
    change: tuple[int, str, str] = (0, "", "")


class Index(msgspec.Struct):
    """`given` is the digest of the MODEL that `serve` was last started with, `keep` its
    --keep-versions, and `groups` its groups."""

    format: int = FORMAT
    signal: Signal | None = None
    given: str | None = None
    keep: int = 5
    issued: int = 0
    changes: int = 0
    lines: dict[str, Line] = {}
    groups: tuple[Group, ...] = ()

    def domain_of(self, device: str) -> str:
        """The line that serves `device`. A line of its own lies idle while it is in a group."""
        if device == BASE or device.startswith(GROUP_PREFIX):
            return device
        return Settings(groups=self.groups).domain_of(device)

    def line(self, domain: str) -> Line:
        return self.lines.get(domain) or Line()

    def current(self, domain: str) -> Version | None:
        """What serves `domain`: its pin, else its newest version on today's base, else the base."""
        bases = self.line(BASE).versions
        base = next((version for version in reversed(bases) if not version.rolled_back), None)
        line = self.line(domain)
        if line.pinned:
            return next(v for v in (*line.versions, *bases) if v.name == line.pinned)
        usable = (v for v in reversed(line.versions) if not v.rolled_back)
        return next((v for v in usable if base and v.base == base.name), base)

    def frozen(self, domain: str) -> str | None:
        """Why no round may change this domain's model, if none may."""
        lines = (self.line(domain), self.line(BASE))
        if any(line.pinned for line in lines):
            return "pinned"
        return "paused" if any(line.paused for line in lines) else None

    def learned(self, domain: str, labels: str | None) -> Version | None:
        """The version of `domain`, on today's base, that was promoted on these very labels."""
        base = self.current(BASE)
        versions = self.line(domain).versions if labels and base else ()
        return next(
            (v for v in versions if v.labels == labels and base and v.base == base.name), None
        )

    def note(self, domain: str, kind: str, message: str) -> None:
        self.changes += 1
        self.lines.setdefault(domain, Line()).change = (self.changes, kind, message)


class _Format(msgspec.Struct):
    format: int


class DamagedIndexError(StateError):
    """The list of versions cannot be read."""


class OvertakenError(UsageError):
    """The owner stepped in during a round, so its result is not wanted."""


class Versions:
    """The versions in a state folder. Safe from any thread or process, also while serving."""

    def __init__(self, folder: StateFolder, keep: int | None = None) -> None:
        self._folder = folder
        self._keep = keep
        self.index_path = folder.models / "index.json"

    def path(self, version: Version) -> Path:
        return self._folder.models / version.name

    def manifest(self, device: str) -> Manifest:
        """That of the model that serves a device or domain: the base, if its own is damaged."""
        index = self.read()
        try:
            return read_manifest(self.path(self._current(index, index.domain_of(device))))
        except ModelError:
            return read_manifest(self.path(self._current(index, BASE)))

    def read(self) -> Index:
        try:
            content = self.index_path.read_bytes()
            if (number := msgspec.json.decode(content, type=_Format).format) > FORMAT:
                raise self._folder.later_format(number)
            return msgspec.json.decode(content, type=Index)
        except FileNotFoundError:
            return Index()
        except (ValueError, msgspec.DecodeError) as error:
            raise DamagedIndexError(
                f"{self.index_path} cannot be read: {error}.",
                "`edgeda serve MODEL` sets it aside and starts again from MODEL.",
            ) from error

    def set_aside(self) -> Path:
        """Move a damaged index away with every version, none of which it can vouch for now."""
        return set_aside(self._folder.models, self._folder)

    def install(self, model: Path, domain: str = BASE) -> Version:
        """Make `model`, which the caller has loaded once, serve `domain`."""
        with self._editing() as index:
            if index.line(domain).pinned:
                raise _pinned(domain)
            if domain != BASE:
                self._current(index, domain)
            known = [version for line in index.lines.values() for version in line.versions]
            new = self._add(index, domain, model, "install", "Installed by the owner.")
            new.devices = sorted({d for v in known if v.digest == new.digest for d in v.devices})
            return new

    def adopt(self, model: Path) -> None:
        """Install `serve`'s MODEL, unless it is last time's: a restart undoes no rollback."""
        digest = read_manifest(model).version
        stored = self.read()
        if stored.given == digest and self._keep in (None, stored.keep):
            return
        with self._editing() as index:
            base = index.current(BASE)
            if base is None or digest not in (base.digest, index.given):
                if index.line(BASE).pinned:
                    return
                self._add(index, BASE, model, "install", "Given to serve.")
            index.given = digest

    def promote(
        self,
        model: Path,
        domain: str,
        parent: str,
        reason: str,
        devices: Sequence[str] = (),
        labels: str | None = None,
    ) -> Version:
        """Make a round's result serve, unless the owner has stepped in since it began."""
        digest = read_manifest(model).version
        with self._editing() as index:
            if frozen := index.frozen(domain):
                raise OvertakenError(f"The model was {frozen} during the round.")
            if (current := self._current(index, domain)).name != parent:
                raise OvertakenError("The model was replaced during the round.")
            if any(v.rolled_back and v.digest == digest for v in index.line(domain).versions):
                raise UsageError("The result is a model that was rolled back.")
            version = self._add(index, domain, model, "promotion", reason)
            version.devices, version.labels = sorted({*current.devices, *devices}), labels
            return version

    def rollback(self, domain: str, expected: str | None = None) -> Version:
        """Retire the serving version, and return the one that serves in its place."""
        with self._editing() as index:
            retired, line = self._current(index, domain), index.line(domain)
            if line.pinned:
                raise _pinned(domain)
            if expected not in (None, retired.name):
                raise UsageError(f"{retired.name} serves now, not {expected}.", "Nothing changed.")
            retired.rolled_back = True
            restored = index.current(domain)
            if retired not in line.versions or restored is None:
                raise UsageError(
                    f"There is nothing to roll back: {describe(domain)} has no earlier version.",
                    "`edgeda models list` shows the versions; --device picks a device's own.",
                )
            index.note(domain, "rollback", f"Rolled back from {retired.name} to {restored.name}.")
            return restored

    def pin(self, domain: str, name: str | None = None) -> Version:
        """Keep `domain` on one version, by default the serving one, until `unpin`."""
        with self._editing() as index:
            line = index.lines.setdefault(domain, Line())
            known = {v.name: v for v in (*index.line(BASE).versions, *line.versions)}
            name = name or self._current(index, domain).name
            if name not in known:
                raise UsageError(
                    f"There is no version {name} for {describe(domain)}.",
                    f"Choose one of: {', '.join(known)}.",
                )
            if domain == BASE and name != self._current(index, BASE).name:
                raise UsageError(f"{name} is not the serving base.", "Roll back to it, then pin.")
            line.pinned = name
            index.note(domain, "pin", f"Pinned to {name}.")
            return known[name]

    def unpin(self, domain: str) -> Version:
        with self._editing() as index:
            index.line(domain).pinned = None
            index.note(domain, "pin", "Unpinned.")
            return self._current(index, domain)

    def pause(self, domain: str, paused: bool) -> None:
        with self._editing() as index:
            index.lines.setdefault(domain, Line()).paused = paused

    def erase(self, domain: str) -> None:
        """Delete every version of a device's own."""
        if domain in self.read().lines:
            with self._editing() as index:
                index.lines.pop(domain, None)

    def forget(self, device: str) -> list[str]:
        """Delete every version that was adapted on `device`, also for a group or another device.

        Returns the domains that now have another model. A pin moves to that model.
        """
        self.erase(device)
        if not any(_holding(self.read(), device).values()):
            return []
        with self._editing() as index:
            before = {domain: index.current(domain) for domain in index.lines}
            for domain, names in _holding(index, device).items():
                line = index.lines[domain]
                line.versions = [version for version in line.versions if version.name not in names]
                if line.pinned in names:
                    line.pinned = None
                    line.pinned = self._current(index, domain).name
            changed = [domain for domain, old in before.items() if index.current(domain) is not old]
            for domain in changed:
                now = self._current(index, domain).name
                index.note(domain, "forget", f"Now serving {now}, as a device was forgotten.")
            return changed

    def set_groups(self, groups: tuple[Group, ...]) -> None:
        """Let commands know which model serves whom, also while no gateway runs."""
        if self.read().groups != groups:
            with self._editing() as index:
                index.groups = groups

    def migrate(self, domains: Mapping[str, str]) -> None:
        """Format 1 knew groups only by each device's `domain`, and not whose data a model holds."""
        if self.read().format < FORMAT:
            with self._editing() as index:
                for domain in {*domains.values(), *index.lines} - {BASE}:
                    members = [device for device, its in domains.items() if its == domain]
                    for version in index.line(domain).versions:
                        version.devices = members
                    if domain.startswith(GROUP_PREFIX):
                        patterns = tuple(map(glob.escape, members))
                        index.groups += (Group(domain.removeprefix(GROUP_PREFIX), patterns),)
                index.format = FORMAT

    def _current(self, index: Index, domain: str) -> Version:
        version = index.current(domain)
        if version is None:
            raise StateError(
                f"{self._folder.path} has no base model yet.",
                "Run `edgeda serve MODEL` or `edgeda models install MODEL`.",
            )
        return version

    def _add(self, index: Index, domain: str, model: Path, kind: str, reason: str) -> Version:
        manifest = read_manifest(model)
        index.signal = index.signal or manifest.signal
        _check_signal(manifest, index.signal, self._folder)
        parent, base = index.current(domain), index.current(BASE)
        index.issued += 1
        name = f"v{index.issued}"
        base_name = base.name if base and domain != BASE else name
        parent_name = parent.name if parent else None
        version = Version(name, manifest.version, parent_name, base_name, time.time(), reason)
        copy_model(model, self.path(version), self.path(parent) if parent else None)
        index.lines.setdefault(domain, Line()).versions.append(version)
        index.note(domain, kind, f"Now serving {name}. {reason}")
        _prune(index, domain)
        return version

    @contextmanager
    def _editing(self) -> Iterator[Index]:
        models = self._folder.models
        try:
            models.mkdir(exist_ok=True)
            with (models / "index.lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    index = self.read()
                    index.keep = self._keep or index.keep
                    yield index
                    new = self.index_path.with_suffix(".new")
                    new.write_bytes(msgspec.json.encode(index))
                    sync_to_disk(new, models)
                    new.replace(self.index_path)
                    sync_to_disk(models)
                finally:
                    self._sweep()
        except OSError as error:
            raise self._folder.unusable(error) from error

    def _sweep(self) -> None:
        """Delete the folders that the index does not name: pruned, or left by a crash."""
        named = {v.name for line in self.read().lines.values() for v in line.versions}
        for path in self._folder.models.glob("v[0-9]*"):
            if path.name not in named:
                shutil.rmtree(path, ignore_errors=True)


def describe(domain: str) -> str:
    return domain or "the base model"


def _holding(index: Index, device: str) -> dict[str, set[str]]:
    """The adapted versions of each domain that hold data of `device`."""
    return {
        domain: {version.name for version in line.versions if device in version.devices}
        for domain, line in index.lines.items()
        if domain != BASE
    }


def _pinned(domain: str) -> UsageError:
    return UsageError(f"The version of {describe(domain)} is pinned.", "Run `edgeda models unpin`.")


def _prune(index: Index, domain: str) -> None:
    """Keep the newest few, the serving one and its fallback, and any that a pin names."""
    pins = {line.pinned for line in index.lines.values()}
    line = index.lines[domain]
    needed = {v.name for v in line.versions[-index.keep :]} | pins | {line.versions[-1].parent}
    line.versions = [version for version in line.versions if version.name in needed]
    bases = {version.name for version in index.line(BASE).versions}
    for other in index.lines.values():
        other.versions = [v for v in other.versions if v.base in bases or v.name in pins]


def _check_signal(manifest: Manifest, signal: Signal, folder: StateFolder) -> None:
    """Buffered windows are stored as cut, so one state serves one signal."""
    new = manifest.signal
    units = zip(new.units or (), signal.units or (), strict=False)
    if (
        (new.channels, new.window) != (signal.channels, signal.window)
        or abs(new.rate / signal.rate - 1) > RATE_TOLERANCE
        or any(a and b and a != b for a, b in units)
    ):
        raise ModelError(
            f"The model takes {_spell(new)}, but {folder.path} holds {_spell(signal)}.",
            "Serve it with a new --state.",
        )


def _spell(signal: Signal) -> str:
    units = "/".join(dict.fromkeys(unit for unit in signal.units or () if unit))
    channels = ", ".join(signal.channels) + (f" in {units}" if units else "")
    return f"windows of {signal.window} at {signal.rate:g} Hz ({channels})"
