"""The files of test rigs and wrist loggers, each through its library."""

import logging
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgeda.core.channels import parse_channel
from edgeda.core.errors import DataError, require_extra
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.sources import Source, check_size, reading
from edgeda.firmware_bridge.files.table import Column, Table, in_blocks, sliced
from edgeda.firmware_bridge.files.text import whole_text

_DAMAGE = (ValueError, KeyError, IndexError, TypeError, SyntaxError, struct.error)
_UFF_TIME_RESPONSE, _UFF_TIME = 1, 17
_UFF_AXES = {1: "x", 2: "y", 3: "z"}


def read_labview(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Each segment with a header of its own is a stretch."""
    require_extra("files", "lvm_read")
    import lvm_read

    with reading(source.name, *_DAMAGE):
        text = "".join(line.rstrip(" ") + "\n" for line in whole_text(source).splitlines())
        file = lvm_read.read_str(text.rstrip() + "\n")  # `read` would load and leave a pickle
        segments = [file[number] for number in range(file["Segments"])]
        first = segments[0]
        if (domain := first.get("X_Dimension", ["Time"])[0]) not in ("Time", ""):
            raise _no_waveform(source, f"values by {domain.lower()}")
        names = first["Channel names"]
        if any(segment["Channel names"] != names for segment in segments):
            raise DataError(
                f"The channels change within {source.name}.", "Save each part by itself."
            )
        data = np.concatenate([segment["data"] for segment in segments])
        spread = 2 if file.get("X_Columns") == "Multi" else 1  # each channel then has its own clock
        units = iter(first.get("Y_Unit_Label", [])[::spread])
        step = _one_step(source, first.get("Delta_X", []))
    columns = []
    for position, (name, numbers) in enumerate(zip(names, data.T, strict=False)):
        if name not in ("X_Value", "Comment"):
            columns.append(Column(name, numbers, unit=next(units, None)))
        elif position == 0:
            columns.append(Column("time", numbers, unit="s"))
    # LabVIEW rounds Delta_X to six decimals, so a clock is the better witness; and it writes 1
    # for values that it knows no times of.
    rate = 1 / step if step and step != 1 and names[0] != "X_Value" else None
    notes = []
    if rate and step and step < 1e-4 and step == round(step, 6):
        notes.append(f"Delta_X gives {rate:.6g} Hz, but may be rounded. If so, pass --data-rate.")
    breaks = np.cumsum([len(segment["data"]) for segment in segments[:-1]], dtype=int)
    yield Table(source.name, columns, rate=rate, notes=notes, breaks=tuple(breaks.tolist()))


def read_uff(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Each time response (data set 58) is a channel."""
    require_extra("files", "pyuff")
    import pyuff

    check_size(source.name, source.size)
    with source.on_disk() as path, reading(source.name, Exception):  # pyuff raises nothing finer
        file = pyuff.UFF(str(path))
        sets = [file.read_sets(int(at)) for at in np.flatnonzero(file.get_set_types() == 58)]
    if not sets:
        raise DataError(f"{source.name} has no data set 58.", "Export the waveform as UFF 58.")
    sets = [
        found
        for found in sets
        if found["func_type"] in (0, _UFF_TIME_RESPONSE)
        and found["abscissa_spec_data_type"] in (0, _UFF_TIME)
        and not np.iscomplexobj(found["data"])
    ]
    if not sets:
        raise _no_waveform(source, "spectra or modes")
    if len({len(found["data"]) for found in sets}) > 1:
        raise DataError(
            f"The channels of {source.name} differ in length.", "Export each by itself."
        )
    names = [_uff_name(found, len(sets)) for found in sets]
    if len(set(names)) < len(names):
        names = [f"ch{number + 1}" for number in range(len(sets))]
    columns = [
        Column(name, found["data"], unit=found["ordinate_axis_units_lab"])
        for name, found in zip(names, sets, strict=True)
    ]
    step = _one_step(source, [found["abscissa_inc"] for found in sets])
    if step is None:
        columns.append(Column("time", sets[0]["x"], unit="s"))
    return sliced(Table(source.name, columns, rate=step and float(f"{1 / step:.5g}")))


def read_tdms(source: Source, options: ReadOptions) -> Iterator[Table]:
    """The longest channels of numbers, in whichever groups they are."""
    require_extra("files", "nptdms")
    from nptdms import TdmsFile
    from nptdms.log import log_manager

    log_manager.set_level(logging.ERROR)
    with source.on_disk() as path, reading(source.name, *_DAMAGE), TdmsFile.open(path) as file:
        found = [c for group in file.groups() for c in group.channels() if c.dtype.kind in "fiuM"]
        if not (rows := max(map(len, found), default=0)):
            raise DataError(f"{source.name} holds no channel of numbers.")
        channels = [channel for channel in found if len(channel) == rows]
        notes = [f"Channel {c.name!r} is shorter, and is left out." for c in found if len(c) < rows]
        grouped = len({channel.name for channel in channels}) < len(channels)
        about = [channel.properties for channel in channels]
        if (domain := str(about[0].get("wf_xname", "Time"))).lower().startswith("freq"):
            raise _no_waveform(source, f"values by {domain.lower()}")
        step = _one_step(source, [properties.get("wf_increment", 0) for properties in about])
        began = about[0].get("wf_start_time")
        start = float(_seconds(began)) if isinstance(began, np.datetime64) else 0.0

        def read(span: slice) -> list[Column]:
            columns = []
            for channel in channels:
                name = f"{channel.group_name} {channel.name}" if grouped else channel.name
                cells = channel.read_data(span.start, span.stop - span.start)
                unit = "s" if cells.dtype.kind == "M" else channel.properties.get("unit_string")
                cells = _seconds(cells) if cells.dtype.kind == "M" else cells
                columns.append(Column(name, cells, unit=unit and str(unit)))
            return columns

        rate = float(f"{1 / step:.9g}") if step and step != 1 else None
        table = Table(source.name, [], rate=rate, notes=notes, start=max(start, 0.0))
        yield from in_blocks(table, rows, len(channels), read)


def read_actigraphy(source: Source, options: ReadOptions) -> Iterator[Table]:
    """Axivity's .cwa and GENEActiv's .bin."""
    require_extra("files", "actfast")
    import actfast

    check_size(source.name, source.size)
    with source.on_disk() as path, reading(source.name, ValueError):
        file = actfast.read(path, lenient=True)
    series: Any = next((s for s in file["timeseries"].values() if "acceleration" in s), None)
    if series is None or not len(series["datetime"]):
        raise DataError(f"{source.name} holds no acceleration.", "Export its raw data as CSV.")
    columns = [
        Column(f"{sensor}_{axis}", numbers, unit=unit)
        for key, sensor, unit in (("acceleration", "acc", "g"), ("gyroscope", "gyro", "deg/s"))
        if key in series
        for axis, numbers in zip("xyz", series[key].T, strict=True)
    ]
    columns.append(Column("time", series["datetime"], unit="ns"))
    notes = [f"It is damaged in {len(file['warnings']):,} places."] if file["warnings"] else []
    return sliced(Table(source.name, columns, notes=notes))


def _uff_name(found: dict[str, Any], count: int) -> str:
    measured = parse_channel(found["ordinate_axis_lab"].replace("NONE", ""))[0] or "ch1"
    if count == 1:
        return measured
    axis = _UFF_AXES.get(abs(found["rsp_dir"]))
    return f"{measured} {axis}" if axis and count <= 3 else f"point{found['rsp_node']} {axis or ''}"


def _one_step(source: Source, steps: list[float]) -> float | None:
    stated = [float(step) for step in steps if step > 0]
    if stated and max(stated) > 1.001 * min(stated):
        raise DataError(f"The channels of {source.name} differ in rate.", "Export each by itself.")
    return stated[0] if stated else None


def _seconds(dates: Any) -> Any:
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _no_waveform(source: Source, what: str) -> DataError:
    return DataError(f"{source.name} holds {what}, not samples in time.", "Export the waveform.")
