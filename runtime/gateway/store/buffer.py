"""Reads a device's buffer of windows, with the owner's labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeda.core.errors import DataError
from edgeda.core.outputs import staged
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.runtime.gateway.store import devices, labels, window_files
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.labels import Key
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.windows import Windows


@dataclass(frozen=True)
class Buffer:
    """One device's windows in time order. `at` are their dates, and `stamps` never restart.

    `guesses` and `confidence` are what was predicted at the time; a guess is empty if today's model
    has no such class. `labels` are the owner's.
    """

    signal: Signal
    x: Floats
    t: Times
    at: Times
    stamps: Times
    serials: Indices
    slots: Indices
    marks: Indices
    guesses: tuple[str, ...]
    confidence: Floats
    labels: tuple[str | None, ...]

    @property
    def span(self) -> float:
        """Seconds from a window's first sample to its last."""
        return (self.signal.window - 1) / self.signal.rate

    @property
    def keys(self) -> list[Key]:
        return list(zip(self.serials.tolist(), self.stamps.tolist(), strict=True))

    def sample(self, most: int, labelled: bool = False) -> Indices:
        """An even sample of the rows with a label, or without. It stays while the buffer does."""
        rows = np.flatnonzero([(label is not None) == labelled for label in self.labels])
        return np.sort(rows[np.argsort(self.slots[rows] * 40503 % 65537)[:most]])

    def neighbours(self, row: int, count: int = 2) -> tuple[list[int], list[int]]:
        """The rows before and after this one, in time order, as far as no gap parts them."""
        joined = np.diff(self.stamps) <= 1.01 * self.signal.window / self.signal.rate
        first = last = row
        while first > max(0, row - count) and joined[first - 1]:
            first -= 1
        while last < min(len(joined), row + count) and joined[last]:
            last += 1
        return list(range(first, row)), list(range(row + 1, last + 1))


def read_buffer(folder: StateFolder, device: str) -> Buffer | None:
    """None if it is empty."""
    with opened(folder) as db:
        given = labels.read_labelled(db, device)
    versions = Versions(folder)
    if (signal := versions.read().signal) is None:
        return None
    records, whole = window_files.read_records(folder, device, signal)
    if not whole:
        return None
    slots = np.array(whole)
    slots = slots[np.lexsort((records["serial"][slots], records["stamp"][slots]))]
    serials, stamps = records["serial"][slots], records["stamp"][slots]
    names = {window_files.class_code(name): name for name in versions.manifest(device).classes}
    return Buffer(
        signal,
        x=records["x"][slots],
        t=records["t"][slots],
        at=records["at"][slots],
        stamps=stamps,
        serials=serials,
        slots=slots,
        marks=records["marks"][slots].astype(np.int64),
        guesses=tuple(names.get(code, "") for code in records["guess"][slots].tolist()),
        confidence=records["confidence"][slots],
        labels=tuple(map(given.get, zip(serials.tolist(), stamps.tolist(), strict=True))),
    )


def export_buffer(state: Path, device: str, out: Path, overwrite: bool = False) -> int:
    """Write a device's windows in time order, without labels. Returns their number."""
    from edgeda.runtime.data import save_windows

    buffer, signal = load_buffer(state, device)
    with staged(out, overwrite) as new:
        save_windows(new, Windows(buffer.x, signal, buffer.t))
    return len(buffer.x)


def load_buffer(state: Path, device: str) -> tuple[Buffer, Signal]:
    """A device's buffer, with all that a running gateway has received so far."""
    folder = StateFolder(state)
    folder.ask()
    with opened(folder) as db:
        devices.require_device(db, device)
    if (buffer := read_buffer(folder, device)) is None:
        raise DataError(f"The buffer of {device} is empty.", "See `edgeda status` for the cause.")
    return buffer, buffer.signal
