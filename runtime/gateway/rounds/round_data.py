"""What a round learns from: its devices' buffers, sorted by what each window may be used for."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.store.buffer import Buffer, read_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.reservoir import choose
from edgeda.runtime.gateway.store.trends import read_health
from edgeda.runtime.gateway.store.watch import FAVOURED, Mask, separate
from edgeda.runtime.windows import LabeledWindows, Windows

# A large group shares this much, so that a round's size does not grow with the fleet.
POOL_BYTES = 16 * 10**6
LEAST_SHARE = 16


class RoundFiles(NamedTuple):
    """An npz for each argument of `adapt` that has data, the size of the target, and a digest of
    the owner's labels if there are any."""

    files: dict[str, Path]
    windows: int
    labels: str | None


class _Part(NamedTuple):
    device: str
    windows: Windows
    labels: list[str]


def write_round_data(
    state: StateFolder, served: Served, devices: Sequence[str], peers: Sequence[str], folder: Path
) -> RoundFiles:
    parts: dict[str, list[_Part]] = {}
    for use, part in _parts(state, served, devices):
        parts.setdefault(use, []).append(part)
    for use, part in _parts(state, served, peers):
        if use == "target":
            parts.setdefault("via", []).append(part)
    files, digest = {use: folder / f"{use}.npz" for use in parts}, None
    for use, found in parts.items():
        windows = _joined(found)
        if use == "labels":
            classes, y = np.unique([n for part in found for n in part.labels], return_inverse=True)
            _save(files[use], LabeledWindows(windows, y, tuple(classes.tolist())))
            given = sorted((part.device, part.labels, part.windows.x.tobytes()) for part in found)
            digest = hashlib.sha256(msgspec.msgpack.encode(given)).hexdigest()[:16]
        else:
            _save(files[use], windows)
    return RoundFiles(files, sum(len(part.windows) for part in parts.get("target", ())), digest)


def _save(path: Path, data: Windows | LabeledWindows) -> None:
    # This loads every file reader, which a gateway should not wait for as it starts.
    from edgeda.runtime.data import save_windows

    save_windows(path, data)


def _parts(
    state: StateFolder, served: Served, devices: Sequence[str]
) -> Iterator[tuple[str, _Part]]:
    for device in devices:
        if (buffer := read_buffer(state, device)) is None:
            continue
        share = max(LEAST_SHARE, POOL_BYTES // buffer.x[0].nbytes // len(devices))
        labelled = np.array([label in served.classes for label in buffer.labels])
        target, protect = np.ones_like(labelled), np.zeros_like(labelled)
        if served.normal is not None:
            normal, healthy = (
                np.array([name == served.normal for name in names])
                for names in (buffer.guesses, buffer.labels)
            )
            health = read_health(state, device)
            target, protect = separate(
                buffer.x, buffer.marks, normal, healthy, health, buffer.signal
            )
        # A sensor sends these two to four times as readily as others. Half stay out, so that
        # doubtful windows do not blur the classes; the owner can still label them all.
        favoured = buffer.marks & FAVOURED > 0
        target &= ~favoured | (np.cumsum(favoured) % 2 == 1)
        uses = {"target": target | labelled, "protect": protect & ~labelled, "labels": labelled}
        for use, mask in uses.items():
            if mask.any():
                yield use, _part(device, buffer, mask, share)


def _part(device: str, buffer: Buffer, mask: Mask, share: int) -> _Part:
    rows = np.flatnonzero(mask)
    if len(rows) > share:
        names = [buffer.labels[row] or buffer.guesses[row] for row in rows]
        rows = rows[choose(buffer.x[rows], np.unique(names, return_inverse=True)[1], share)]
    windows = Windows(buffer.x[rows], buffer.signal, buffer.stamps[rows])
    return _Part(device, windows, [buffer.labels[row] or "" for row in rows])


def _joined(parts: list[_Part]) -> Windows:
    """Each device is one recording and one domain, under a number in place of its id."""
    found = [part.windows for part in parts]
    numbers = np.repeat(np.arange(len(found)), [len(windows) for windows in found])
    return Windows(
        found[0].x if len(found) == 1 else np.concatenate([windows.x for windows in found]),
        found[0].signal,
        np.concatenate([windows.t for windows in found if windows.t is not None]),
        numbers,
        (numbers + 1).astype(str),
    )
