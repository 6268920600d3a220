"""Phone apps: Sensor Logger and phyphox save one file a sensor, each on its own beat."""

import re
from dataclasses import replace

import numpy as np

from edgeda.core.channels import AXES, parse_channel, sensor_named, triads
from edgeda.core.units import gravity_unit
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.files.table import Column, Table
from edgeda.firmware_bridge.stated_units import Units

_UNITS = {"gyro": "rad/s", "mag": "uT"}
_MEAN_ROWS = 64
_OTHER_SENSORS = re.compile(
    r".*uncalibrated|(watch)?(location|barometer|compass)|orientation|pressure|proximity|light"
    r"|annotation|microphone|battery|pedometer|heartrate|wristmotion"
)


def sensor_of(source: Source) -> str | None:
    """The sensor that a file is named after, as in `Gyroscope.csv`."""
    stem = source.path.stem
    return sensor_named(stem) if len(stem) > 2 else None


def is_watch_file(source: Source) -> bool:
    return source.path.stem.lower() == "wristmotion"


def strangers(files: list[Source]) -> list[Source]:
    """The files beside an export's motion sensors that are no part of it."""
    stems = [source.path.stem.lower() for source in files]
    if "metadata" in stems:
        return []
    others = zip(files, map(_OTHER_SENSORS.fullmatch, stems), strict=True)
    return [source for source, known in others if not known and not sensor_of(source)]


def name_axes(table: Table, source: Source, sensor: str | None) -> Table:
    """Give bare x, y and z the sensor that the file is named after, and Sensor Logger's units."""
    names = [parse_channel(column.heading)[0] for column in table.columns]
    logger = "seconds_elapsed" in names
    if logger and (is_watch_file(source) or {"acc", "gravity", "gyro"} <= triads(names).keys()):
        return _name_watch_axes(table, names)
    bare = [name for name in names if name in AXES]
    sensor = sensor or ("acc" if logger and len(bare) == 3 else None)
    if logger and not bare and sensor in (None, "acc"):  # the user has renamed the headings
        bare, sensor = [name for name in names if name.startswith("acc_")], "acc"
    if not bare or not sensor:
        return table
    unit = None
    if logger:
        shown = _gravity_in([table.columns[names.index(axis)] for axis in bare])
        usual = "m/s^2" if bare[0].endswith("z") else None  # a watch's depends on a setting
        unit = _UNITS.get(sensor) or shown or usual
        # Motion of about 1 m/s² must not pass for 1 g.
        weightless = shown is None or (shown, usual) == ("g", "m/s^2")
        if weightless and source.path.stem.lower() == "accelerometer":
            sensor, unit = "linear_acc", usual
    named = [
        replace(
            column,
            heading=f"{sensor}_{name[-1]}",
            unit=parse_channel(column.heading, column.unit)[1] or unit,
        )
        if name in bare
        else column
        for column, name in zip(table.columns, names, strict=True)
    ]
    return replace(table, columns=named)


def name_by_gravity(names: tuple[str, ...], units: Units, columns: list[Column]) -> tuple[str, ...]:
    """What is called linear acceleration but holds gravity is the total."""
    found = triads(names)
    if "acc" in found or "linear_acc" not in found:
        return names
    shown = _gravity_in([columns[position] for position in found["linear_acc"]])
    if shown is None or units[found["linear_acc"][0]] not in (None, shown):
        return names
    return tuple(name.removeprefix("linear_") for name in names)


def platform_notes(sources: list[Source]) -> list[str]:
    about = b"".join(s.read() for s in sources if s.path.name.lower() == "metadata.csv").lower()
    if re.search(rb"\bios\b", about) and not re.search(rb"\btrue\b", about):
        return [
            "It is from an iPhone, whose signs are opposite to Android's. They are kept, as in the "
            "phone's own stream. To mix phones, turn on the app's Standardise Units & Frames."
        ]
    return []


def _name_watch_axes(table: Table, names: list[str]) -> Table:
    """The watch writes g, or m/s² if the app is set to standardise. Its gravity tells which."""
    pull = _gravity_in([table.columns[position] for position in triads(names).get("gravity", ())])
    columns = []
    for column, name in zip(table.columns, names, strict=True):
        if name.startswith(("acc_", "gravity_", "gyro_")):
            unit = "rad/s" if name.startswith("gyro") else pull
            columns.append(replace(column, heading=name.replace("acc", "linear_acc"), unit=unit))
        else:
            columns.append(replace(column, spare=True))
    return replace(table, columns=columns)


def _gravity_in(axes: list[Column]) -> str | None:
    cells = [column.numbers for column in axes if column.numbers is not None]
    if len(cells) != len(AXES):
        return None
    length = min(_MEAN_ROWS, len(cells[0]))
    blocks = np.column_stack(cells)[: len(cells[0]) // length * length].reshape(-1, length, 3)
    return gravity_unit(blocks[:: len(blocks) // 1000 + 1].mean(axis=1))
