"""Windows that are already cut: an npz, or a three-dimensional npy."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Signal
from edgeda.firmware_bridge.files import ReadOptions
from edgeda.firmware_bridge.files.arrays import open_array
from edgeda.firmware_bridge.files.formats import is_surely_recording
from edgeda.firmware_bridge.files.labelling import ClassNames, layout_pattern
from edgeda.firmware_bridge.files.reader import report_progress
from edgeda.firmware_bridge.files.sources import check_size, list_sources, open_zip, reading
from edgeda.firmware_bridge.files.table import check_width
from edgeda.firmware_bridge.stated_units import stated_units
from edgeda.runtime.conditioning.timeline import LARGEST_VALUE
from edgeda.runtime.data import file_windows
from edgeda.runtime.data.file_windows import FileWindows
from edgeda.runtime.windows import LabeledWindows, Windows

FORMAT = 1

_LAYOUT = "An npz holds x (windows, channels, samples), and may hold y, classes, channels and rate."
_DAMAGE = (ValueError, TypeError, MemoryError, SyntaxError, TokenError)
_KEYS = ("channels", "units", "rate", "t", "recording", "domain", "rpm", "format")


@dataclass(frozen=True)
class Stored:
    """Some of one file's windows as they are, with what it says of them."""

    part: FileWindows
    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    rate: float | None
    rpm: Floats | None = None

    @property
    def name(self) -> str:
        return self.part.name


def save_windows(path: str | Path, data: Windows | LabeledWindows) -> None:
    """Write the npz layout to exactly this path."""
    windows = data.windows if isinstance(data, LabeledWindows) else data
    signal = windows.signal
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "x": windows.x,
        "channels": signal.channels,
        "rate": signal.rate,
        "units": signal.units and [unit or "" for unit in signal.units],
        "t": windows.t,
        "recording": windows.recording,
        "domain": None if windows.domain is None else np.asarray(windows.domain, str),
    }
    if isinstance(data, LabeledWindows):
        arrays |= {"y": data.y, "classes": np.array(data.classes, str)}
    with Path(path).open("wb") as file:
        np.savez(file, **{key: value for key, value in arrays.items() if value is not None})


def stored_files(path: Path) -> list[Path]:
    """The files of windows that `path` is or holds; none if it is recordings."""
    if not path.is_dir():
        return [path] if path.exists() and _holds_windows(path) else []
    sources = list_sources(path)
    stored = dict.fromkeys(s.file for s in sources if s.file and _holds_windows(s.file))
    others = [s.path for s in sources if s.file not in stored and is_surely_recording(s)]
    if stored and others:
        raise DataError(
            f"{path} holds both windows ({next(iter(stored)).name}) and recordings "
            f"({others[0].name}).",
            "Give one file, or keep the two kinds in separate folders.",
        )
    return list(stored)


def read_stored(
    files: list[Path], options: ReadOptions, labelled: bool, whole: bool = False
) -> Iterator[Stored]:
    """In batches, unless each file is wanted `whole`. Labels are read only if `labelled`."""
    pattern, rename = options.layout and layout_pattern(options.layout), ClassNames(options)
    for number, path in enumerate(files):
        name, start = str(path), 0
        said = pattern.search(path.resolve().as_posix()) if pattern else None
        with reading(name, *_DAMAGE), _opened(path, labelled) as (file, arrays):
            shape, batches = _read_x(name, file, whole)
            arrays["x"] = np.broadcast_to(np.float32(0), shape)  # stands in for the shape
            if said and said.groupdict().get("domain"):
                arrays["domain"] = np.array(said["domain"])
            if said and labelled and said.groupdict().get("label"):
                arrays |= {"y": np.zeros(shape[0]), "classes": np.array(said["label"])}
            about = _described(name, arrays, options)
            part = _renamed(about.part, rename) if rename else about.part
            for x in batches:
                rows = slice(start, start + len(x))
                batch = replace(part.take(rows), x=_checked_values(name, x, start, shape[0]))
                stored = replace(
                    about, part=batch, rpm=None if about.rpm is None else about.rpm[rows]
                )
                if options.channels:
                    stored = _with_channels(stored, options.channels)
                start += len(x)
                report_progress(min((number + start / shape[0]) / len(files), 0.999))
                yield replace(
                    stored, units=stated_units(stored.channels, options.units, stored.units)
                )
    report_progress(1)


def _described(name: str, arrays: dict[str, NDArray[Any]], options: ReadOptions) -> Stored:
    if int(arrays.get("format", FORMAT)) > FORMAT:
        raise DataError(f"{name} is from a later edgeda.", "Upgrade edgeda to read it.")
    x = arrays["x"]
    rate = options.rate or (float(arrays["rate"].item()) if "rate" in arrays else None)
    if rate is not None and not 0 < rate < np.inf:
        raise DataError(f"{name} gives a rate of {rate:g} Hz.", "State it with --data-rate.")
    for key in ("domain", "rpm"):  # one may stand for the whole file
        if key in arrays and arrays[key].size == 1:
            arrays[key] = arrays[key].repeat(len(x))
    t, recording, domain, rpm = (
        _per_window(name, arrays, key) for key in ("t", "recording", "domain", "rpm")
    )
    if domain is not None:
        spelled, codes = np.unique(domain, return_inverse=True)
        domain = np.array(_texts(spelled), str)[codes]
    part = FileWindows(
        name,
        x,
        None if t is None else t.astype(np.float64),
        None if recording is None else np.unique(recording, return_inverse=True)[1],
        *_labels(name, arrays),
        domain,
    )
    names = _texts(arrays.get("channels")) or unnamed_channels(x.shape[1])
    units = _texts(arrays.get("units")) or ("",)
    if len(names) != x.shape[1] or len(units) not in (1, len(names)):
        raise DataError(
            f"{name} lists {len(names)} channels and {len(units)} units, but x is {x.shape}.",
            _LAYOUT,
        )
    channels, known = zip(
        *map(parse_channel, names, units * (len(names) // len(units))), strict=True
    )
    return Stored(part, channels, known, rate, None if rpm is None else rpm.astype(np.float32))


def _renamed(part: FileWindows, rename: ClassNames) -> FileWindows:
    if part.y is None:
        return part
    names = rename(part.classes)
    classes = tuple(dict.fromkeys(filter(None, names)))
    lookup = np.array([*(classes.index(name) if name else -1 for name in names), -1])
    return replace(part, y=lookup[part.y], classes=classes)


def from_memory(data: Windows | LabeledWindows) -> Stored:
    """A caller's windows, checked as those of a file are."""
    labeled = data if isinstance(data, LabeledWindows) else None
    windows, name = data.windows if isinstance(data, LabeledWindows) else data, "the data"
    signal, x = windows.signal, np.asarray(windows.x)
    _check_shape(name, x.shape, x.dtype)
    x = _checked_values(name, x, 0, len(x))
    if x.shape[1:] != (len(signal.channels), signal.window):
        raise DataError(
            f"The windows are {x.shape[1:]}, but their signal has {len(signal.channels)} channels "
            f"and {signal.window} samples.",
            "Give x the shape (windows, channels, samples).",
        )
    y, classes = (None, ()) if labeled is None else (labeled.y, labeled.classes)
    parsed = list(map(parse_channel, signal.channels, signal.units or [None] * x.shape[1]))
    domain = None if windows.domain is None else np.asarray(windows.domain, str)
    part = FileWindows(name, x, windows.t, windows.recording, y, classes, domain)
    channels, units = zip(*parsed, strict=True)
    return Stored(part, channels, units, signal.rate)


def own_signal(stored: Stored, window: int | None, rate: float | None) -> Signal:
    """The signal that stored windows have, or will have at another `rate` or `window`."""
    if (rate := rate or stored.rate) is None:
        raise no_rate(stored.name)
    samples = stored.part.x.shape[2]
    window = window or round(samples * rate / (stored.rate or rate))
    return Signal(stored.channels, rate, window, stored.units)


def no_rate(name: str) -> DataError:
    return DataError(f"{name} has no clock and states no rate.", "State it with --rate.")


def _holds_windows(path: Path) -> bool:
    if path.suffix.lower() != ".npy":
        return path.suffix.lower() == ".npz"
    return open_array(str(path), path).ndim == 3


@contextmanager
def _opened(path: Path, labelled: bool) -> Iterator[tuple[IO[bytes], dict[str, NDArray[Any]]]]:
    """The npy of x, and the other arrays."""
    name = str(path)
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield file, {}
        return
    with open_zip(name, path) as archive:
        entries = {e.filename.lower().removesuffix(".npy"): e for e in archive.infolist()}
        if "x" not in entries:
            raise DataError(f"{name} has no x, only {', '.join(entries) or 'nothing'}.", _LAYOUT)
        keys = entries.keys() & ((*_KEYS, "y", "classes") if labelled else _KEYS)
        check_size(f"Unzipped, {name}", sum(entries[key].file_size for key in keys))
        with archive.open(entries["x"]) as file:
            yield file, {key: _plain(name, archive, entries[key]) for key in keys}


def _read_x(
    name: str, file: IO[bytes], whole: bool
) -> tuple[tuple[int, ...], Iterator[NDArray[Any]]]:
    formats = np.lib.format
    short = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if short else formats.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    _check_shape(name, shape, dtype)
    size = math.prod(shape[1:])
    step = max(file_windows.BATCH_VALUES // size, 1)

    def batches() -> Iterator[NDArray[Any]]:
        if shape[0] and (whole or by_column):
            file.seek(0)
            yield formats.read_array(file, allow_pickle=False)
            return
        for start in range(0, shape[0], step):
            count = min(step, shape[0] - start)
            data = bytearray(file.read(count * size * dtype.itemsize))
            yield np.frombuffer(data, dtype).reshape(count, *shape[1:])

    return shape, batches()


def _plain(name: str, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> NDArray[Any]:
    try:
        with archive.open(entry) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise DataError(
            f"In {name}, {entry.filename[:-4]} holds Python objects, not safe to load.",
            "Save it as numbers or text, for example with .astype(str).",
        ) from error


def _check_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 3 or dtype.kind not in "fiu" or 0 in shape[1:]:
        raise DataError(f"In {name}, x holds {dtype} of shape {shape}.", _LAYOUT)
    check_width(name, shape[1])
    check_size(f"One window of {name}", math.prod(shape[1:]) * dtype.itemsize)


def _checked_values(name: str, x: NDArray[Any], start: int, count: int) -> Floats:
    """`x` is the windows from `start` on, of `count`."""
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x, np.float32)
    if not np.vdot(x, x) < np.inf:
        bad = np.flatnonzero(~(np.abs(x) < LARGEST_VALUE).all(axis=(1, 2)))
        if len(bad):
            some = "at least " if len(x) < count else ""
            raise DataError(
                f"{name} has NaN or infinite values in {some}{len(bad):,} "
                f"of its {count:,} windows, first in window {start + bad[0]}.",
                "Remove those windows.",
            )
    return x


def _per_window(name: str, arrays: dict[str, NDArray[Any]], key: str) -> NDArray[Any] | None:
    if key not in arrays:
        return None
    if arrays[key].size != len(arrays["x"]):
        raise DataError(
            f"{name} has {len(arrays['x']):,} windows, but {key} has shape {arrays[key].shape}.",
            f"Give one {key} for each window.",
        )
    return arrays[key].ravel()


def _labels(
    name: str, arrays: dict[str, NDArray[Any]]
) -> tuple[NDArray[np.int64] | None, tuple[str, ...]]:
    if (y := _per_window(name, arrays, "y")) is None:
        return None, ()
    classes = _texts(arrays.get("classes"))
    if y.dtype.kind == "f":
        y = np.nan_to_num(y, nan=-1)
        if (y % 1).any():
            raise DataError(f"In {name}, y holds fractions.", "Give each window a class index.")
    if y.dtype.kind in "US":
        names, codes = np.unique(y, return_inverse=True)
        spelled = _texts(names)
        classes = (*classes, *(label for label in spelled if label.strip()))
        return np.array([classes.index(s) if s.strip() else -1 for s in spelled])[codes], classes
    y = np.maximum(y.astype(np.int64), -1)
    if not classes:
        present = np.unique(y[y >= 0])
        return np.where(y < 0, -1, np.searchsorted(present, y)), _texts(present)
    if y.max(initial=0) >= len(classes):
        raise DataError(
            f"In {name}, y goes up to {y.max()} but there are {len(classes)} classes.",
            "Number the classes from 0.",
        )
    return y, classes


def _texts(array: NDArray[Any] | None) -> tuple[str, ...]:
    items = () if array is None else array.ravel().tolist()
    return tuple(item.decode() if isinstance(item, bytes) else str(item) for item in items)


def _with_channels(stored: Stored, entries: tuple[str, ...]) -> Stored:
    """--channels chooses among the channels, or names them all in order."""
    names = tuple(parse_channel(entry.partition("=")[0])[0] for entry in entries)
    sources = [parse_channel(entry.rpartition("=")[2])[0] for entry in entries]
    if set(sources) <= set(stored.channels):
        order = [stored.channels.index(source) for source in sources]
        part = replace(stored.part, x=stored.part.x.take(order, axis=1))
        stored = replace(stored, part=part, units=tuple(stored.units[i] for i in order))
    elif len(names) != len(stored.channels):
        raise DataError(
            f"{stored.name} has the channels {', '.join(stored.channels)}.",
            "With --channels, choose among them or name them all in order.",
        )
    return replace(stored, channels=names)
