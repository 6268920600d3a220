"""Batches of a file's windows, and how those of many files become one set."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import class_key, class_name
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.runtime.windows import LabeledWindows, Windows

BATCH_VALUES = 1 << 21  # in the windows that are held at once, where data streams

_NOTES_SHOWN = 6

_log = logging.getLogger("edgeda")


@dataclass(frozen=True)
class FileWindows:
    """Windows of the file `name`. `y` indexes `classes`, and is -1 for no label."""

    name: str
    x: Floats
    t: Times | None
    recording: Indices | None
    y: Indices | None = None
    classes: tuple[str, ...] = ()
    domain: NDArray[np.str_] | None = None

    def take(self, rows: slice | NDArray[Any]) -> Self:
        each = ("x", "t", "recording", "y", "domain")
        taken = {key: cells[rows] for key in each if (cells := getattr(self, key)) is not None}
        return replace(self, **taken)


class EvenSample:
    """Keeps between `limit` and twice as many of the windows that pass, evenly spaced."""

    def __init__(self, limit: int) -> None:
        self.parts: list[FileWindows] = []
        self._limit, self._step, self._seen, self._count = limit, 1, 0, 0

    def add(self, part: FileWindows) -> None:
        rows = np.arange(-self._seen % self._step, len(part.x), self._step)
        self._seen += len(part.x)
        self._count += len(rows)
        self.parts += [part.take(rows)] if len(rows) or not self.parts else []
        while self._count > 2 * self._limit:
            self._step *= 2
            self.keep((self._count + 1) // 2)

    def keep(self, count: int) -> list[FileWindows]:
        if count >= self._count:
            return self.parts
        chosen = np.unique(np.linspace(0, self._count - 1, count).astype(np.int64))
        starts = np.cumsum([0, *(len(part.x) for part in self.parts)])
        rows = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
        taken = zip(self.parts, rows, starts, strict=False)
        self.parts = [part.take(own - start) for part, own, start in taken if len(own)]
        self._count = len(chosen)
        return self.parts


def in_batches(parts: Iterable[FileWindows]) -> Iterator[list[FileWindows]]:
    """Consecutive parts, enough of them to be worth a call to a model."""
    batch: list[FileWindows] = []
    size = 0
    for part in parts:
        if size + part.x.size > BATCH_VALUES and batch:
            yield batch
            batch, size = [], 0
        batch.append(part)
        size += part.x.size
    if batch:
        yield batch


def join_windows(parts: list[FileWindows], signal: Signal) -> Windows:
    """Empties `parts` as it copies them, so that no window is held twice."""

    def joined(arrays: list[Any]) -> Any:
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    t, recording = joined([p.t for p in parts]), joined([p.recording for p in parts])
    domain = None
    if any(part.domain is not None for part in parts):
        domain = joined([np.full(len(p.x), "") if p.domain is None else p.domain for p in parts])
    if len(parts) == 1:
        return Windows(parts.pop().x, signal, t, recording, domain)
    stop = sum(len(part.x) for part in parts)
    x = np.empty((stop, len(signal.channels), signal.window), np.float32)
    while parts:
        own = parts.pop().x
        x[stop - len(own) : stop], stop = own, stop - len(own)
    return Windows(x, signal, t, recording, domain)


def join_labeled(parts: list[FileWindows], signal: Signal, keep_order: bool) -> LabeledWindows:
    """Classes that differ only in case or spaces are one. A window with no label gets -1."""
    names: dict[str, str] = {}
    for part in parts:
        for name in part.classes:
            names.setdefault(class_key(name), class_name(name))
    numbers = {key: number for number, key in enumerate(names if keep_order else sorted(names))}
    labels = []
    for part in parts:
        lookup = np.array([*(numbers[class_key(name)] for name in part.classes), -1], np.int64)
        labels.append(np.full(len(part.x), -1) if part.y is None else lookup[part.y])
    classes = tuple(names[key] for key in numbers)
    return LabeledWindows(join_windows(parts, signal), np.concatenate(labels), classes)


def tell(notes: Iterable[tuple[str, str]]) -> None:
    """Log (file, note) pairs. A note that many files share is said once."""
    files: dict[str, list[str]] = {}
    for name, note in dict.fromkeys(notes):
        files.setdefault(note, []).append(name)
    for note, names in list(files.items())[:_NOTES_SHOWN]:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        _log.warning("%s%s: %s", names[0], others, note)
    if len(files) > _NOTES_SHOWN:
        _log.warning("%d more notes like these are not shown.", len(files) - _NOTES_SHOWN)
