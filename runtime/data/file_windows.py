"""The windows of one file, and how those of many become one set."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import class_key, class_name
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.runtime.windows import LabeledWindows, Windows

_NOTES_SHOWN = 6

_log = logging.getLogger("edgeda")


@dataclass(frozen=True)
class FileWindows:
    """`recording` numbers from 0 within the file. `y` indexes `classes`, and is -1 for no label."""

    x: Floats
    t: Times | None
    recording: Indices | None
    y: Indices | None = None
    classes: tuple[str, ...] = ()
    domain: NDArray[np.str_] | None = None


def join_windows(parts: list[FileWindows], signal: Signal) -> Windows:
    x = parts[0].x if len(parts) == 1 else np.concatenate([part.x for part in parts])
    times = [part.t for part in parts if part.t is not None]
    numbers, first = [], 0
    for part in parts:
        own = np.zeros(len(part.x), np.int64) if part.recording is None else part.recording
        numbers.append(own + first)
        first += int(own.max(initial=-1)) + 1
    domains = [np.full(len(p.x), "") if p.domain is None else p.domain for p in parts]
    unnumbered = len(parts) == 1 and parts[0].recording is None
    return Windows(
        x,
        signal,
        np.concatenate(times) if len(times) == len(parts) else None,
        None if unnumbered else np.concatenate(numbers),
        np.concatenate(domains) if any(part.domain is not None for part in parts) else None,
    )


def join_labeled(parts: list[FileWindows], signal: Signal, keep_order: bool) -> LabeledWindows:
    """Classes that differ only in case or spaces are one. Windows with no label are left out."""
    names: dict[str, str] = {}
    for part in parts:
        for name in part.classes:
            names.setdefault(class_key(name), class_name(name))
    numbers = {key: number for number, key in enumerate(names if keep_order else sorted(names))}
    labels = []
    for part in parts:
        lookup = np.array([*(numbers[class_key(name)] for name in part.classes), -1], np.int64)
        labels.append(np.full(len(part.x), -1) if part.y is None else lookup[part.y])
    y = np.concatenate(labels)
    labeled = LabeledWindows(join_windows(parts, signal), y, tuple(names[key] for key in numbers))
    return labeled if (y >= 0).all() else labeled.take(np.flatnonzero(y >= 0))


def tell(notes: list[tuple[str, str]]) -> None:
    """Log (file, note) pairs. A note that many files share is said once."""
    files: dict[str, list[str]] = {}
    for name, note in notes:
        files.setdefault(note, []).append(name)
    for note, names in list(files.items())[:_NOTES_SHOWN]:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        _log.warning("%s%s: %s", names[0], others, note)
    if len(files) > _NOTES_SHOWN:
        _log.warning("%d more notes like these are not shown.", len(files) - _NOTES_SHOWN)
