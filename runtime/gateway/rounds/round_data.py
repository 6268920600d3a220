"""What a round learns from: its devices' buffers, sorted by what each window may be used for."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeda.core.outputs import staged
from edgeda.core.signal import Signal
from edgeda.runtime.gateway.store.buffer import Buffer, load_buffer, read_buffer
from edgeda.runtime.gateway.store.reservoir import choose
from edgeda.runtime.gateway.store.watch import Mask
from edgeda.runtime.model_folder.manifest import Manifest
from edgeda.runtime.windows import LabeledWindows, Windows

# A large group shares this much, so that a round's size does not grow with the fleet.
POOL_BYTES = 16 * 10**6
LEAST_SHARE = 16

DeviceWindows = tuple[Windows, list[str | None]]


def write_round_data(
    db: sqlite3.Connection,
    manifest: Manifest,
    devices: Sequence[str],
    peers: Sequence[str],
    folder: Path,
) -> tuple[dict[str, Path], int]:
    """Write an npz for each flag of `edgeda adapt` that has data. Also counts the target."""
    parts: dict[str, list[DeviceWindows]] = {}
    for use, part in _parts(db, manifest, devices):
        parts.setdefault(use, []).append(part)
    for use, part in _parts(db, manifest, peers):
        if use == "target":
            parts.setdefault("via", []).append(part)
    files = {use: folder / f"{use}.npz" for use in parts}
    for use, found in parts.items():
        windows = _joined([windows for windows, _ in found], manifest.signal)
        if use == "labels":
            names = [label or "" for _, labels in found for label in labels]
            classes, y = np.unique(names, return_inverse=True)
            _save(files[use], LabeledWindows(windows, y, tuple(classes.tolist())))
        else:
            _save(files[use], windows)
    return files, sum(len(windows) for windows, _ in parts.get("target", ()))


def export_buffer(state: Path, device: str, out: Path, overwrite: bool = False) -> int:
    """Write a device's windows in time order, without labels. Returns their number."""
    buffer, signal = load_buffer(state, device)
    with staged(out, overwrite) as new:
        _save(new, Windows(buffer.x, signal, buffer.t))
    return len(buffer.x)


def _save(path: Path, data: Windows | LabeledWindows) -> None:
    # This loads every file reader, which a gateway should not wait for as it starts.
    from edgeda.runtime.data import save_windows

    save_windows(path, data)


def _parts(
    db: sqlite3.Connection, manifest: Manifest, devices: Sequence[str]
) -> Iterator[tuple[str, DeviceWindows]]:
    for device in devices:
        if (buffer := read_buffer(db, device, manifest.signal)) is None:
            continue
        share = max(LEAST_SHARE, POOL_BYTES // buffer.x[0].nbytes // len(devices))
        target, protect = buffer.verdicts(manifest.normal)
        labelled = np.array([label in manifest.classes for label in buffer.labels])
        for use, mask in (("target", target), ("protect", protect), ("labels", labelled)):
            if mask.any():
                yield use, _part(buffer, mask, share, manifest.signal)


def _part(buffer: Buffer, mask: Mask, share: int, signal: Signal) -> DeviceWindows:
    rows = np.flatnonzero(mask)
    if len(rows) > share:
        names = [buffer.labels[row] or buffer.guesses[row] for row in rows]
        rows = rows[choose(buffer.x[rows], np.unique(names, return_inverse=True)[1], share)]
    return Windows(buffer.x[rows], signal, buffer.t[rows]), [buffer.labels[row] for row in rows]


def _joined(parts: list[Windows], signal: Signal) -> Windows:
    """Each device counts as one recording."""
    return Windows(
        parts[0].x if len(parts) == 1 else np.concatenate([part.x for part in parts]),
        signal,
        np.concatenate([part.t for part in parts if part.t is not None]),
        np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
    )
