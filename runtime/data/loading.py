"""From a path, or a caller's windows, to windows in one signal."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgeda.core.errors import UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.files import ReadOptions
from edgeda.runtime.data.cutting import Cutter
from edgeda.runtime.data.file_windows import EvenSample, FileWindows, join_labeled, join_windows
from edgeda.runtime.data.misfits import profile_of_most, without_misfits
from edgeda.runtime.data.stored import from_memory
from edgeda.runtime.data.window_reader import NoLabelsError, WindowReader
from edgeda.runtime.windows import LabeledWindows, Windows


def load_windows(
    path: str | Path,
    signal: Signal | None = None,
    *,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
    limit: int | None = None,
) -> Windows:
    """Every window of some data, in order, cut as a stream would be. Labels are never read.

    Notes on what was assumed or left out go to the logger `edgeda`.

    Args:
        path: A recording, a folder or zip of recordings, or windows in an npz.
        signal: The channels, units, rate and window to bring the data to. Without it, the data
            keeps its own. A file with no clock is taken to be at the rate wanted.
        window: Samples in a window, if there is no `signal`. The default follows the rate.
        rate: The rate in Hz to resample to, if there is no `signal`.
        hop: Samples between windows. The default is half a window.
        options: How to read files that do not describe themselves.
        limit: Keep at most this many, evenly spaced. Memory then does not grow with the data.

    Returns:
        The windows, with their times, recordings and domains where the data gives them.

    Example:
        ```python
        source = edgeda.load_labeled("lab/")
        target = edgeda.load_windows("field.csv", source.windows.signal)
        ```
    """
    reader = WindowReader(Path(path), signal, hop, options, False, window, rate)
    return join_windows(_fitting(_at_most(iter(reader), limit), reader), reader.signal)


def load_labeled(
    path: str | Path,
    signal: Signal | None = None,
    *,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> LabeledWindows:
    """The windows of some data that lie inside one label.

    Labels come from a column, a file of intervals, or the names of folders and files.

    Args:
        path: A recording, a folder or zip of recordings, or windows in an npz.
        signal: The channels, units, rate and window to bring the data to. Without it, the data
            keeps its own.
        window: Samples in a window, if there is no `signal`. The default follows the rate.
        rate: The rate in Hz to resample to, if there is no `signal`.
        hop: Samples between windows. The default is half a window.
        options: How to read files, and where their labels and domains are.

    Returns:
        The windows and their labels. The classes are in alphabetical order, or in an npz's own.

    Example:
        ```python
        from edgeda.runtime.data import ReadOptions

        study = edgeda.load_labeled("study/", options=ReadOptions(layout="{domain}/{label}_*.csv"))
        print(study.classes, set(study.windows.domain))
        ```
    """
    reader = WindowReader(Path(path), signal, hop, options, True, window, rate)
    parts = _fitting(list(reader), reader)
    labeled = join_labeled(parts, reader.signal, keep_order=bool(reader.stored))
    if labeled.y.max() < 0:
        raise NoLabelsError.at(Path(path))
    if reader.stored:
        return labeled if labeled.y.min() >= 0 else labeled.take(np.flatnonzero(labeled.y >= 0))
    present = np.unique(labeled.y)
    classes = tuple(labeled.classes[index] for index in present)
    return LabeledWindows(labeled.windows, np.searchsorted(present, labeled.y), classes)


def as_windows(
    data: Windows | str | Path,
    signal: Signal,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
    limit: int | None = None,
) -> Windows:
    """A path or windows, in the channels, units and rate of `signal`. Both get the same checks."""
    if isinstance(data, LabeledWindows):
        raise UsageError("These windows must be unlabeled.", "Pass their `.windows`.")
    if not isinstance(data, Windows):
        return load_windows(data, signal, hop=hop, options=options, limit=limit)
    return join_windows(_at_most(Cutter(signal, hop).stored(from_memory(data)), limit), signal)


def as_labeled(
    data: LabeledWindows | str | Path,
    signal: Signal,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> LabeledWindows:
    """As `as_windows`, for labelled data."""
    if isinstance(data, Windows):
        raise UsageError("These windows have no labels.", "Pass LabeledWindows, or a path.")
    if not isinstance(data, LabeledWindows):
        return load_labeled(data, signal, hop=hop, options=options)
    parts = list(Cutter(signal, hop).stored(from_memory(data)))
    y = np.concatenate([data.y[:0], *(part.y for part in parts if part.y is not None)])
    return LabeledWindows(join_windows(parts, signal), y, data.classes)


def _at_most(parts: Iterator[FileWindows], limit: int | None) -> list[FileWindows]:
    if limit is None:
        return list(parts)
    if limit < 1:
        raise UsageError(f"A limit of {limit} leaves no windows.", "Use 1 or more.")
    sample = EvenSample(limit)
    for part in parts:
        sample.add(part)
    return sample.keep(limit)


def _fitting(parts: list[FileWindows], reader: WindowReader) -> list[FileWindows]:
    if reader.several and (profile := profile_of_most(parts, reader.signal)):
        parts[:] = without_misfits(iter(parts), reader.signal, profile)
    return parts
