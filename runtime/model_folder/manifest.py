"""A model folder's files, and `manifest.json`, which describes and vouches for them."""

import hashlib
import time
from pathlib import Path
from typing import Literal

import msgspec

from edgeda.core.errors import ModelError, UsageError
from edgeda.core.kinds import Kind, signal_kind
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import SourceProfile

# A classifier is still written as format 1. Format 2 added monitors, which have no graphs.
FORMAT, CLASSIFIER_FORMAT = 2, 1

Precision = Literal["int8", "float"]

MANIFEST = "manifest.json"
GRAPHS: dict[Precision, str] = {"int8": "model.int8.onnx", "float": "model.float.onnx"}
NOVELTY = "novelty.npz"
VECTORS = "vectors.npz"
SERVED_FILES = (*GRAPHS.values(), NOVELTY, VECTORS)
# Of single windows, in a monitor or a commissioned classifier; and of bursts, in a monitor.
WINDOW_BASELINE, BASELINE = "healthy-windows.npz", "baseline.npz"
# The spectra of states that a round found, and that fit no class.
UNNAMED = "unnamed-states.npz"
RUN_FOLDER = "run"

MONITOR = "monitor"
MONITOR_CLASSES = ("normal", "anomaly")
NORMAL_NAMES = ("normal", "healthy", "ok", "good")
VERSION_DIGITS = 12
COPY_AGAIN = "Copy the whole folder again, or make it anew with `edgeda export`."


class Lineage(msgspec.Struct, frozen=True):
    """`parent` is the version this one replaced; `root` the one that was first exported."""

    parent: str | None = None
    root: str | None = None
    generation: int = 0


class Checks(msgspec.Struct, frozen=True):
    """What export measured on `windows` real windows.

    `float_error` is the largest gap between torch's probabilities and the float graph's.
    `agreement` is the share of windows that the int8 and float graphs give the same label.
    """

    windows: int
    float_error: float
    agreement: float
    int8_layers: int
    float_layers: tuple[str, ...] = ()


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`version` is a digest of the content. `checksums` has the SHA-256 of each served file.

    `kind` is None in the manifests of 0.1.0. A monitor has no graphs, and so no `checks`.
    """

    format: int = CLASSIFIER_FORMAT
    version: str
    created: float
    signal: Signal
    classes: tuple[str, ...]
    normal: str | None = None
    kind: Kind | None = None
    profile: SourceProfile | None = None
    method: str
    lineage: Lineage = Lineage()
    checksums: dict[str, str]
    checks: Checks | None = None

    @property
    def is_monitor(self) -> bool:
        return self.method == MONITOR

    @property
    def is_machine(self) -> bool:
        """Whether its devices get a baseline."""
        return (self.kind or signal_kind(self.signal)) == "vibration"

    @property
    def served_files(self) -> tuple[str, ...]:
        """The files that serving needs, beside the manifest."""
        if self.is_monitor:
            return (WINDOW_BASELINE, BASELINE)
        return (*SERVED_FILES, *(it for it in (WINDOW_BASELINE, UNNAMED) if it in self.checksums))

    def child(self) -> Lineage:
        """The lineage of a model adapted from this one."""
        return Lineage(self.version, self.lineage.root or self.version, self.lineage.generation + 1)


class _Format(msgspec.Struct):
    format: int


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"The model in {folder} is damaged: {cause}.", COPY_AGAIN)


def normal_class(classes: tuple[str, ...], declared: str | None = None) -> str | None:
    """The class that means nothing is wrong: the one declared, else the one named so."""
    if declared in classes:
        return declared
    by_name = {name.casefold(): name for name in classes}
    if declared is None:
        return next((by_name[name] for name in NORMAL_NAMES if name in by_name), None)
    if declared.casefold() not in by_name:
        raise UsageError(
            f"The model has no class '{declared}'.", f"Choose one of: {', '.join(classes)}."
        )
    return by_name[declared.casefold()]


def read_manifest(folder: Path) -> Manifest:
    """Read the description alone. `read_verified` checks the files that it lists."""
    if not (folder / MANIFEST).is_file():
        cause = "it is a file" if folder.is_file() else "there is no such folder"
        cause = f"it has no {MANIFEST}" if folder.is_dir() else cause
        raise ModelError(
            f"{folder} is not a model: {cause}.", "Give the folder that `edgeda export` wrote."
        )
    content = _read(folder, MANIFEST)
    try:
        number = msgspec.json.decode(content, type=_Format).format
        if number > FORMAT:
            raise ModelError(
                f"The model in {folder} has format {number}; this edgeda reads up to {FORMAT}.",
                "Upgrade edgeda on this machine.",
            )
        return msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(folder, f"{MANIFEST} cannot be read ({error})") from error


def write_model(folder: Path, manifest: Manifest, files: dict[str, bytes]) -> Manifest:
    """Write a new folder. Returns `manifest` with its checksums, version and date filled in."""
    checksums = {name: checksum(content) for name, content in files.items()}
    manifest = msgspec.structs.replace(manifest, checksums=checksums)
    version = checksum(msgspec.json.encode(manifest))[:VERSION_DIGITS]
    manifest = msgspec.structs.replace(manifest, version=version, created=time.time())
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    write_manifest(folder, manifest)
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def read_verified(folder: Path, manifest: Manifest) -> dict[str, bytes]:
    """The content of every served file, each checked against the manifest."""
    contents = {name: _read(folder, name) for name in manifest.served_files}
    for name, content in contents.items():
        if checksum(content) != manifest.checksums.get(name):
            raise damaged(folder, f"{name} does not match its checksum")
    return contents


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise damaged(folder, f"{name} cannot be read ({error.strerror})") from error
