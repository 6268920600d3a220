"""The buffer's raw windows: a file for each device, with a record of one size for each slot.

A database would write each window twice, to its journal and to its place. Here it is written once,
and its checksum shows a record that a power cut tore.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from struct import Struct
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Signal
from edgeda.runtime.gateway.store.folder import FORMAT, StateFolder, sync_to_disk

# A window's serial, `t`, date, stamp, marks, confidence, guessed class and float32 values.
Row = tuple[int, float, float, float, int, float, str, bytes]
Records = NDArray[np.void]

_HEAD = Struct("<qdddIfI")
_FIELDS = [
    *(("checksum", "<u4"), ("serial", "<i8"), ("t", "<f8"), ("at", "<f8"), ("stamp", "<f8")),
    *(("marks", "<u4"), ("confidence", "<f4"), ("guess", "<u4")),
]


class Shrinking(NamedTuple):
    """A buffer keeps this many `slots`. `moves` maps each freed one to the slot that fills it."""

    slots: int
    moves: dict[int, int]


def record_bytes(signal: Signal) -> int:
    return 4 + _HEAD.size + 4 * len(signal.channels) * signal.window


@lru_cache(1024)
def class_code(name: str) -> int:
    """Stands for a class in a record, whichever model guessed it."""
    return crc32(name.encode())


def path_of(folder: StateFolder, device: str) -> Path:
    """An id may hold anything, so it does not name the file."""
    return folder.buffers / f"{hashlib.sha256(device.encode()).hexdigest()[:24]}.v{FORMAT}"


def count_slots(folder: StateFolder, device: str, signal: Signal) -> int:
    try:
        return path_of(folder, device).stat().st_size // record_bytes(signal)
    except FileNotFoundError:
        return 0


def read_records(folder: StateFolder, device: str, signal: Signal) -> tuple[Records, list[int]]:
    """A record for each slot, and the slots whose records are whole."""
    layout: list[Any] = [*_FIELDS, ("x", "<f4", (len(signal.channels), signal.window))]
    size, content = record_bytes(signal), memoryview(b"")
    with suppress(FileNotFoundError), path_of(folder, device).open("rb") as file:
        content = memoryview(file.read())
        _uncache(file.fileno())
    records = np.frombuffer(content, np.dtype(layout), len(content) // size)
    return records, [
        slot
        for slot, checksum in enumerate(records["checksum"].tolist())
        if crc32(content[slot * size + 4 : (slot + 1) * size]) == checksum
    ]


def erase(folder: StateFolder, device: str) -> None:
    """Overwrite the file before deleting it, as the database does with its rows."""
    path = path_of(folder, device)
    with suppress(FileNotFoundError):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
            file.flush()
            os.fsync(file.fileno())
        path.unlink()


class WindowWriter:
    """What it writes outlives the process at once, and a power cut once it has been synced."""

    def __init__(self, folder: StateFolder, signal: Signal) -> None:
        self._folder, self._size = folder, record_bytes(signal)
        self._path = lru_cache(8192)(lambda device: os.fspath(path_of(folder, device)))
        self._unsynced: dict[str, float] = {}

    def write(self, rows: Mapping[tuple[str, int], Row]) -> None:
        """Store each row in its device's slot."""
        runs: dict[str, list[tuple[int, list[bytes]]]] = {}
        for (device, slot), (serial, t, at, stamp, marks, confidence, guess, x) in rows.items():
            body = _HEAD.pack(serial, t, at, stamp, marks, confidence, class_code(guess)) + x
            record = crc32(body).to_bytes(4, "little") + body
            own = runs.setdefault(device, [])
            if own and own[-1][0] + len(own[-1][1]) == slot:
                own[-1][1].append(record)
            else:
                own.append((slot, [record]))
        for device, own in runs.items():
            with self._opened(device) as file:
                for slot, records in own:
                    _write_at(file, b"".join(records), slot * self._size)

    def shrink(self, device: str, shrinking: Shrinking) -> None:
        """It may be repeated after a failure."""
        size = self._size
        with self._opened(device) as file:
            for slot, source in shrinking.moves.items():
                _write_at(file, os.pread(file, size, source * size), slot * size)
            os.ftruncate(file, shrinking.slots * size)

    def sync(self, age: float) -> bool:
        """Sync the file that has waited longest, if that is `age` seconds. False if none has."""
        device, since = next(iter(self._unsynced.items()), ("", float("inf")))
        if time.monotonic() - since < age:
            return False
        with suppress(FileNotFoundError), Path(self._path(device)).open("rb") as file:
            # Unlike fsync, this does not write the file system's journal for a new timestamp.
            getattr(os, "fdatasync", os.fsync)(file.fileno())
            _uncache(file.fileno())
            sync_to_disk(self._folder.buffers)
        del self._unsynced[device]
        return True

    @contextmanager
    def _opened(self, device: str) -> Iterator[int]:
        if not self._unsynced:
            self._folder.buffers.mkdir(exist_ok=True)
        file = os.open(self._path(device), os.O_RDWR | os.O_CREAT, 0o600)
        self._unsynced.setdefault(device, time.monotonic())
        try:
            yield file
        finally:
            os.close(file)


def _uncache(file: int) -> None:
    """Linux caches a file in pieces of up to 2 MB, and one new record would dirty a whole piece."""
    if sys.platform == "linux":
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)


def _write_at(file: int, content: bytes, offset: int) -> None:
    while content:
        written = os.pwrite(file, content, offset)
        content, offset = content[written:], offset + written
