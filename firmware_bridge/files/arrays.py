"""Vibration files: WAV, MATLAB, HDF5 and NumPy arrays."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import sensor_named
from edgeda.core.errors import DataError, require_extra
from edgeda.firmware_bridge.files import roles
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.recording import Labels
from edgeda.firmware_bridge.files.sources import MAX_PACKING, Source, check_size, reading
from edgeda.firmware_bridge.files.table import Column, Table, check_width, in_blocks, numbered

# These may be the shaft's or a tone's, so they count only where nothing says "sampling".
_VAGUE_RATES = re.compile(r"(rate|freq|frequency)(_?hz)?", re.IGNORECASE)
_BEARING_CENTER_NAME = re.compile(
    r"X\d+_?(\w+(?=_time)|RPM)(_time)?"
)  # its number differs in every file
_DEPTH = 4

_Variables = list[tuple[str, Any]]  # arrays, or data sets that are sliced like them


def read_wav(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Full scale is 1, unless Axivity's comment gives each channel a name and a scale."""
    require_extra("files", "soundfile")
    import soundfile

    with source.on_disk() as path, reading(source.name), soundfile.SoundFile(path) as file:
        said = dict(re.findall(r"^(\w+(?:-\d+)?): *(.*?)\s*$", file.comment, re.MULTILINE))
        named = [_axivity_column(said, number + 1) for number in range(file.channels)]
        headed = any(not column.spare for column in named)

        def read(span: slice) -> list[Column]:
            rows = file.read(span.stop - span.start, "float32", always_2d=True)
            if not headed:
                return numbered(source.name, rows)
            return [replace(c, numbers=v) for c, v in zip(named, rows.T, strict=True)]

        start = None
        with suppress(KeyError, ValueError):
            start = datetime.fromisoformat(said["Time"]).replace(tzinfo=UTC).timestamp()
        table = Table(source.name, [], headed, float(file.samplerate), start=start)
        yield from in_blocks(table, file.frames, file.channels, read)


def _axivity_column(said: dict[str, str], number: int) -> Column:
    name, scale = said.get(f"Channel-{number}", "aux"), said.get(f"Scale-{number}", "")
    unit = {"acc": "g", "gyro": "deg/s"}.get(sensor_named(name[:-2]) or "")
    if unit and re.fullmatch(r"\d+\.?\d*", scale):
        return Column(name, unit=unit, gain=float(scale))
    return Column(f"aux{number}", spare=True)


def read_npy(source: Source, options: ReadOptions) -> Iterator[Table]:
    with source.on_disk() as path:
        array = open_array(source.name, path)
        names, shape = array.dtype.names, array.shape
        if not names and (array.dtype.kind not in "fiu" or array.ndim not in (1, 2)):
            raise DataError(
                f"{source.name} holds {array.dtype} of shape {shape}, which is no recording.",
                "Save numbers as (samples, channels), or windows as `x` in an npz.",
            )

        def read(span: slice) -> list[Column]:
            mapped = open_array(source.name, path)  # anew, so that the pages read are let go
            if names:
                return [_column(n, np.array(mapped.ravel()[span][n]), options) for n in names]
            return numbered(source.name, _rows(mapped, span))

        rows, width = (array.size, len(names)) if names else _size(array)
        yield from in_blocks(Table(source.name, [], bool(names)), rows, width, read)


def open_array(name: str, path: Path) -> NDArray[Any]:
    """An npy file's array, mapped. Pickled objects are refused, since loading them runs code."""
    with reading(name, ValueError, SyntaxError, TokenError):
        array: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    return array


def read_mat(source: Source, options: ReadOptions) -> Iterator[Table]:
    if source.head(10) == b"MATLAB 7.3":
        return read_hdf5(source, options)
    require_extra("files", "scipy")
    from scipy.io import matlab

    damage = (ValueError, TypeError, IndexError, matlab.MatReadError)
    with source.on_disk() as path, reading(source.name, *damage):
        shapes = matlab.whosmat(path)
        check_size(f"Unpacked, {source.name}", sum(8 * math.prod(s) for _, s, _ in shapes))
        variables = _flatten(matlab.loadmat(path, simplify_cells=True), _DEPTH)
    return _tables(source.name, variables, options)


def read_hdf5(source: Source, options: ReadOptions) -> Iterator[Table]:
    """MATLAB 7.3 is HDF5. Links and stores in other files are not followed."""
    require_extra("files", "h5py")
    import h5py

    variables: _Variables = []

    def visit(name: str, item: Any) -> None:
        numbers = isinstance(item, h5py.Dataset) and item.dtype.kind in "fiu" and item.size
        if numbers and not (name.startswith("#") or item.external or item.is_virtual):
            if item.attrs.get("MATLAB_class") not in (b"char", b"logical"):
                variables.append((name.rpartition("/")[2], item))
            if item.nbytes > MAX_PACKING * source.size:
                check_size(f"Unpacked, {source.name}", item.nbytes)
        variables.extend(_flatten({n: item.attrs[n] for n in item.attrs if roles.is_rate(n)}, 0))

    with source.on_disk() as path, reading(source.name, ValueError), h5py.File(path) as file:
        visit("", file)
        file.visititems(visit)
        yield from _tables(source.name, variables, options)


def _tables(name: str, variables: _Variables, options: ReadOptions) -> Iterator[Table]:
    """The longest vectors and matrices are the columns."""
    scalars = [(n, float(np.asarray(v).item())) for n, v in variables if v.size == 1]
    series = [(n, v) for n, v in variables if v.size > 1 and v.ndim <= 2]
    if not series:
        raise DataError(f"{name} holds no vector or matrix of numbers.")
    rows = max(_size(values)[0] for _, values in series)
    notes = [
        f"Variable {n!r} is shorter than the others, and is left out."
        for n, values in series
        if rows / 100 < _size(values)[0] < rows
    ]
    series = [(n, values) for n, values in series if _size(values)[0] == rows]
    widths = [_size(values)[1] for _, values in series]
    check_width(name, sum(widths))
    lone = sum(not roles.is_bookkeeping(n) for n, _ in series) == 1
    short = Counter(_plain(n) for n, _ in series)
    headings = []
    for (n, _), width in zip(series, widths, strict=True):
        n = _plain(n) if short[_plain(n)] == 1 else n
        if width == 1:
            headings.append(n)
        elif width == 3 and (not lone or (len(n) > 2 and sensor_named(n))):
            headings += [f"{n}_{axis}" for axis in "xyz"]
        else:
            headings += [f"{'ch' if lone else n}{number + 1}" for number in range(width)]
    headed = len(series) > 1 or headings[0] != "ch1"

    def read(span: slice) -> list[Column]:
        if not headed:
            return numbered(name, _rows(series[0][1], span))
        cells = (column for _, values in series for column in _rows(values, span).T)
        return [_column(h, v, options) for h, v in zip(headings, cells, strict=True)]

    rate = None if options.rate else _rate(name, scalars, notes)
    rpm = next((value for n, value in scalars if roles.is_rpm(_plain(n))), None)
    return in_blocks(Table(name, [], headed, rate, notes, rpm=rpm), rows, sum(widths), read)


def _rate(name: str, scalars: list[tuple[str, float]], notes: list[str]) -> float | None:
    scalars = [(n, value) for n, value in scalars if 0 < value < math.inf]
    found = [(n, value) for n, value in scalars if roles.is_rate(n)]
    found = found or [(n, float(f"{1 / value:.9g}")) for n, value in scalars if n.lower() == "dt"]
    if not found and (found := [pair for pair in scalars if _VAGUE_RATES.fullmatch(pair[0])]):
        notes.append(f"Variable {found[0][0]!r} is taken for the rate. If not, pass --data-rate.")
    if len({value for _, value in found}) > 1:
        stated = " or ".join(f"{value:g} Hz ({n})" for n, value in found[:4])
        raise DataError(f"The rate of {name} may be {stated}.", "State it with --data-rate.")
    return found[0][1] if found else None


def _plain(name: str) -> str:
    return match[1] if (match := _BEARING_CENTER_NAME.fullmatch(name)) else name


def _flatten(variables: dict[str, Any], depth: int) -> _Variables:
    """The numeric variables, with those inside structs."""
    found = []
    for name, value in variables.items():
        if isinstance(value, dict) and depth:
            found += _flatten(value, depth - 1)
        elif isinstance(value, int | float | np.ndarray | np.number):
            found += [(name, np.asarray(value))] * (np.asarray(value).dtype.kind in "fiu")
    return found


def _size(array: Any) -> tuple[int, int]:
    """Rows and columns. Time runs along the longer side."""
    return max(array.shape), min(array.shape) if array.ndim == 2 else 1


def _rows(array: Any, span: slice) -> NDArray[Any]:
    if array.ndim == 1:
        return np.array(array[span])[:, None]
    return np.array(array[:, span]).T if array.shape[0] < array.shape[1] else np.array(array[span])


def _column(heading: str, values: NDArray[Any], options: ReadOptions) -> Column:
    if values.dtype.kind in "fiu" and not roles.is_text(heading, options):
        return Column(heading, values)
    return Column(heading, labels=Labels.of(values))
