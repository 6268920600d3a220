"""Windows that are already cut: an npz, or a three-dimensional npy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.files import ReadOptions
from edgeda.firmware_bridge.files.arrays import load_array
from edgeda.firmware_bridge.files.reader import is_surely_recording
from edgeda.firmware_bridge.files.sources import list_sources, open_zip, reading
from edgeda.firmware_bridge.files.table import check_width
from edgeda.firmware_bridge.stated_units import stated_units
from edgeda.runtime.conditioning.timeline import LARGEST_VALUE
from edgeda.runtime.data.file_windows import FileWindows
from edgeda.runtime.windows import LabeledWindows, Windows

FORMAT = 1

_LAYOUT = "An npz holds x (windows, channels, samples), and may hold y, classes, channels and rate."
_KEYS = ("x", "channels", "units", "rate", "t", "recording", "domain", "format")


@dataclass(frozen=True)
class Stored:
    """One file's windows as they are, with what it says of them."""

    name: str
    part: FileWindows
    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    rate: float | None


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
    files = dict.fromkeys(path / (source.archive or source.path) for source in list_sources(path))
    stored = dict.fromkeys(filter(_holds_windows, files))
    others = [file for file in files if file not in stored and is_surely_recording(file)]
    if stored and others:
        raise DataError(
            f"{path} holds both windows ({next(iter(stored)).name}) and recordings "
            f"({others[0].name}).",
            "Give one file, or keep the two kinds in separate folders.",
        )
    return list(stored)


def read_stored(path: Path, options: ReadOptions, labelled: bool) -> Stored:
    """Labels are not even read unless `labelled`."""
    name = str(path)
    arrays = _arrays(path, (*_KEYS, "y", "classes") if labelled else _KEYS)
    with reading(name, ValueError, TypeError):
        if int(arrays.get("format", FORMAT)) > FORMAT:
            raise DataError(f"{name} is from a later edgeda.", "Upgrade edgeda to read it.")
        x = _checked_windows(name, arrays)
        rate = options.rate or (float(arrays["rate"].item()) if "rate" in arrays else None)
        if rate is not None and not 0 < rate < np.inf:
            raise DataError(f"{name} gives a rate of {rate:g} Hz.", "State it with --data-rate.")
        t, recording = (_per_window(name, arrays, key) for key in ("t", "recording"))
        part = FileWindows(
            x,
            None if t is None else t.astype(np.float64),
            None if recording is None else np.unique(recording, return_inverse=True)[1],
            *_labels(name, arrays),
            _domains(name, arrays),
        )
        names = _texts(arrays.get("channels")) or unnamed_channels(x.shape[1])
        units = _texts(arrays.get("units")) or ("",)
    if len(names) != x.shape[1] or len(units) not in (1, len(names)):
        raise DataError(
            f"{name} lists {len(names)} channels and {len(units)} units, but x is {x.shape}.",
            _LAYOUT,
        )
    parsed = list(map(parse_channel, names, units * (len(names) // len(units))))
    stored = Stored(name, part, tuple(n for n, _ in parsed), tuple(u for _, u in parsed), rate)
    if options.channels:
        stored = _with_channels(stored, options.channels)
    return replace(stored, units=stated_units(stored.channels, options.units, stored.units))


def from_memory(data: Windows | LabeledWindows) -> Stored:
    """A caller's windows, checked as those of a file are."""
    labeled = data if isinstance(data, LabeledWindows) else None
    windows, name = data.windows if isinstance(data, LabeledWindows) else data, "the data"
    signal, x = windows.signal, _checked_windows(name, {"x": np.asarray(windows.x)})
    if x.shape[1:] != (len(signal.channels), signal.window):
        raise DataError(
            f"The windows are {x.shape[1:]}, but their signal has {len(signal.channels)} channels "
            f"and {signal.window} samples.",
            "Give x the shape (windows, channels, samples).",
        )
    labels = (None, ()) if labeled is None else (labeled.y, labeled.classes)
    parsed = list(map(parse_channel, signal.channels, signal.units or [None] * x.shape[1]))
    domain = None if windows.domain is None else np.asarray(windows.domain, str)
    part = FileWindows(x, windows.t, windows.recording, *labels, domain)
    channels, units = zip(*parsed, strict=True)
    return Stored(name, part, channels, units, signal.rate)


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
    with reading(str(path), ValueError, SyntaxError):
        return bool(np.load(path, mmap_mode="r").ndim == 3)


def _arrays(path: Path, keys: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    name = str(path)
    if path.suffix.lower() == ".npy":
        return {"x": load_array(name, list_sources(path)[0].read())}
    open_zip(name, path).close()
    with reading(name, ValueError, MemoryError, SyntaxError), np.load(path) as file:
        spelled = {key.lower(): key for key in file.files}
        if "x" not in spelled:
            raise DataError(f"{name} has no x, only {', '.join(file.files) or 'nothing'}.", _LAYOUT)
        return {key: _plain(name, file, spelled[key]) for key in keys if key in spelled}


def _plain(name: str, file: Any, key: str) -> NDArray[Any]:
    try:
        return np.asarray(file[key])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise DataError(
            f"In {name}, {key} holds Python objects, which are not safe to load.",
            "Save it as numbers or text, for example with .astype(str).",
        ) from error


def _checked_windows(name: str, arrays: dict[str, NDArray[Any]]) -> NDArray[np.float32]:
    x = arrays["x"]
    if x.ndim != 3 or x.dtype.kind not in "fiu" or 0 in x.shape[1:]:
        raise DataError(f"In {name}, x holds {x.dtype} of shape {x.shape}.", _LAYOUT)
    check_width(name, x.shape[1])
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x, np.float32)
    if not np.vdot(x, x) < np.inf:
        bad = np.flatnonzero(~(np.abs(x) < LARGEST_VALUE).all(axis=(1, 2)))
        if len(bad):
            raise DataError(
                f"{name} has NaN or infinite values in {len(bad):,} of its {len(x):,} windows, "
                f"first in window {bad[0]}.",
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


def _domains(name: str, arrays: dict[str, NDArray[Any]]) -> NDArray[np.str_] | None:
    """One name may stand for the whole file."""
    if "domain" in arrays and arrays["domain"].size == 1:
        arrays = arrays | {"domain": arrays["domain"].repeat(len(arrays["x"]))}
    if (domain := _per_window(name, arrays, "domain")) is None:
        return None
    names, codes = np.unique(domain, return_inverse=True)
    return np.array(_texts(names), str)[codes]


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
