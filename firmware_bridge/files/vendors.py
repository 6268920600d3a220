"""How loggers and apps spell their exports. A new one is a new entry in `VENDORS`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from edgeda.core.channels import parse_channel, split_axis, triads
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files.table import Column, Table, TimeColumns


@dataclass(frozen=True)
class Vendor:
    """Patterns ignore case. Only motion sensors are channels; `--channels` reaches the rest.

    Attributes:
        mark: Found in the text down to the first row.
        headings: For a file that has none. Later columns keep their numbers.
        sensors: A heading, with the axis as its group, and its sensor. The first that fits wins.
        units: Of each sensor, unless the heading states one.
        clocks: A heading, its seconds a count (None: one sample) and the count at which it wraps.
        counts: The largest raw count, the count at 0 g and the counts in 1 g, for each model.
        unbroken: A column of row numbers. If it skips, the export is not the right one.
        wrong: Found in the text if the export is not the right one.
        remedy: Names the right one.
    """

    name: str
    mark: str
    headings: str = ""
    sensors: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    clocks: tuple[tuple[str, float | None, int | None], ...] = ()
    counts: tuple[tuple[int, float, float], ...] = ()
    unbroken: str = ""
    wrong: str = ""
    remedy: str = ""


_NUMBER = r"-?[\d.]+(e[-+]?\d+)?"
VENDORS = (
    Vendor(
        "ActiGraph",
        r"Data (Table )?File Created By ActiGraph",
        "acc_x,acc_y,acc_z",
        {r"axis([xyz])": "acc"},
        {"acc": "g", "gyro": "deg/s", "mag": "uT"},
        wrong=r"Epoch Period \S+ (?!0+:00:00)\d",
        remedy="It holds counts for each epoch. In ActiLife, export the raw data to CSV.",
    ),
    Vendor(
        "GENEActiv",
        r"Device Type\W+GENEActiv",
        "time,acc_x,acc_y,acc_z,light,button,temperature",
        units={"acc": "g"},
        wrong=r"Sensor type\W+(sum of vector|SVM)|standard deviation",
        remedy="It holds means for each epoch. Convert the .bin to CSV without epochs.",
    ),
    Vendor(
        "activPAL",
        r"^\W*Time[;,](Index|Sample\w*)[;,]X[;,]Y[;,]Z\W*$",
        sensors={r"([xyz])": "acc"},
        counts=((255, 127, 63), (1023, 513.5, 127.4)),
        unbroken=r"index|sample\w*",
        remedy="It is compressed. In PALanalysis, export the uncompressed accelerometer data.",
    ),
    Vendor(
        "activPAL",
        r"ActivityCode|Event Type.*Duration \(s\)",
        wrong=r".",
        remedy="It holds events. In PALanalysis, export the uncompressed accelerometer data.",
    ),
    Vendor(
        "Xsens MT",
        r"^\W?//[^\0]*^\W?(Packet ?)?Counter\W|\APacket ?Counter\t",
        units={"acc": "m/s^2", "linear_acc": "m/s^2", "gyro": "rad/s"},
        clocks=(("Sample ?Time ?Fine", 1e-4, 2**32), ("(Packet ?)?Counter", None, 2**16)),
    ),
    Vendor(
        "Movella DOT",
        r"Sample ?Time ?Fine",
        units={"acc": "m/s^2", "linear_acc": "m/s^2", "gyro": "deg/s"},
        clocks=(("Sample ?Time ?Fine", 1e-6, 2**32),),
    ),
    Vendor(
        "Shimmer",
        r"(Accel[_ ](LN|WR)|Gyro)[_ ][XYZ][_ ](UN)?CAL",
        sensors={
            r"(?:.*[_ ])?Accel[_ ]WR[_ ]([xyz])[_ ]CAL": "acc",
            r"(?:.*[_ ])?Accel[_ ]LN[_ ]([xyz])[_ ]CAL": "acc",
            r"(?:.*[_ ])?Gyro[_ ]([xyz])[_ ]CAL": "gyro",
            r"(?:.*[_ ])?Mag[_ ]([xyz])[_ ]CAL": "mag",
        },
        clocks=((r"(.*[_ ])?Timestamp\w*(?<!Formatted)(?<!FormattedUnix)[_ ]CAL", 1e-3, None),),
    ),
    Vendor(
        "MetaWear",
        r"epoch? \(ms\).*elapsed \(s\)",
        clocks=(("epoch?", 1e-3, None),),  # `elapsed` starts from 0 in each sensor's file
    ),
    Vendor(
        "WitMotion",
        r"As[XYZ] ?\(|Angle ?X ?\(",
        sensors={r"As([xyz])": "gyro", r"H([xyz])": "mag"},
    ),
    Vendor(
        "Physics Toolbox",
        r"\bg ?Fx\b|^time\W+ax\b.*\baz\b.*\ba(T|Total)\b",
        sensors={r"g ?F([xyz])": "acc", r"a([xyz])": "linear_acc", r"B([xyz])": "mag"},
        units={"acc": "g", "linear_acc": "m/s^2", "gyro": "rad/s", "mag": "uT"},
    ),
    Vendor(
        "SensorLog",
        r"accelerometerAccelerationX|motionUserAccelerationX|gyroRotationX",
        sensors={
            r"accelerometerAcceleration([xyz])": "acc",
            r"gyroRotation([xyz])": "gyro",
            r"motionRotationRate([xyz])": "gyro",
            r"motionUserAcceleration([xyz])": "linear_acc",
            r"motionGravity([xyz])": "gravity",
        },
        units={"acc": "g", "linear_acc": "g", "gravity": "g", "gyro": "rad/s"},
        clocks=(
            ("accelerometerTimestamp_sinceReboot", 1.0, None),
            ("motionTimestamp_sinceReboot", 1.0, None),
        ),
    ),
    Vendor(
        "OpenLog Artemis",
        r"aX\WaY\WaZ\W(gX\WgY\WgZ\W)?(mX\WmY\WmZ\W)?imu_degC",
        units={"acc": "mg", "gyro": "deg/s", "mag": "uT"},
    ),
    Vendor(
        "3-Space",
        r"%float\(\w*(Accel|Gyro)X\)",
        sensors={
            r"%float\((?:Corrected|Raw)?Accel([xyz])\)": "acc",
            r"%float\((?:Corrected|Raw)?Gyro([xyz])\)": "gyro",
            r"%float\((?:Corrected|Raw)?(?:Mag|Compass)([xyz])\)": "mag",
        },
        units={"acc": "g", "gyro": "rad/s", "mag": "gauss"},
        clocks=((r".*%int\(ChipTimeUS\)", 1e-6, 2**32),),
    ),
    Vendor(
        "WISDM",
        rf"\A\d+,[a-z]+,\d+(,{_NUMBER}){{3}},?;",
        "user,label,time_ns,x,y,z",
    ),
)

_SEARCHED = 1 << 13  # characters at the top of a file
_RATE = re.compile(
    r"(?:(?:sampl\w*|output|update|measurement|data)[ _]*(?:rate|freq\w*)|\bodr\b|\bfs(?=.*Hz)"
    r"|\b(?:at|rate)(?=\W+[\d.,]+ ?k?Hz))"
    r"(?P<before>(?:[^\w\n]|k?Hz|in)*)(?P<number>\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
    r"[^\w\n]*(?P<after>[a-z]*)",
    re.IGNORECASE,
)
_START = re.compile(
    r"date format (?P<order>[dMy/.-]+)[^\0]*Start Time (?P<time>[\d:]+)\W+Start Date (?P<date>\S+)"
)


def stated_rate(preamble: str, decimal: str) -> float | None:
    """The rate that the text above a table states, if it states just one."""
    rates = set()
    for found in _RATE.finditer(preamble[:_SEARCHED]):
        number, unit = found["number"], (found["before"] + found["after"]).lower()
        if found["after"].lower() not in ("", "hz", "khz", "sps", "samples"):
            continue
        if re.fullmatch(r"\d{1,3}[.,]\d{3}", number) and decimal not in number:
            number = re.sub("[.,]", "", number)
        rates.add(float(number.replace(",", ".")) * (1000 if "khz" in unit else 1))
    return rate if len(rates) == 1 and 0 < (rate := rates.pop()) < 1e9 else None


def refuse_wrong_export(name: str, text: str) -> None:
    """By the text at the top of a file, before its columns can cause a vaguer message."""
    vendor = _vendor(text, [vendor for vendor in VENDORS if vendor.wrong])
    if vendor and re.search(vendor.wrong, text[:_SEARCHED], re.IGNORECASE):
        raise _wrong_export(name, vendor)


def translate(table: Table, rate: float | None) -> Table:
    """The table with a known vendor's columns under our names. `rate` is the user's."""
    vendor = _vendor(table.preamble or ",".join(column.heading for column in table.columns))
    if vendor is None:
        return table
    columns, headed = list(table.columns), table.headed
    if not headed and vendor.headings:
        names, headed = vendor.headings.split(","), True
        if columns[0].unit == "s" and names[0] != "time":  # an export may add a column of dates
            names.insert(0, "time")
        columns[: len(names)] = [
            replace(c, heading=n) for c, n in zip(columns, names, strict=False)
        ]
    if vendor.unbroken:
        for position in _positions(columns, vendor.unbroken):
            if (np.diff(np.asarray(columns[position].numbers)) > 1).any():
                raise _wrong_export(table.name, vendor)
    clock = _clock(vendor, columns, rate or table.rate)
    taken: set[str] = set()
    for pattern, sensor in vendor.sensors.items():
        if (found := _positions(columns, pattern)) and sensor not in taken:
            taken.add(sensor)
            for position, match in found.items():
                heading, unit = f"{sensor}_{match[1].lower()}", columns[position].unit
                if "%" not in match[0]:
                    unit = parse_channel(columns[position].heading, unit)[1]
                columns[position] = replace(columns[position], heading=heading, unit=unit)
    return replace(
        table,
        columns=_sensors_only(vendor, columns),
        headed=headed,
        clock=clock,
        start=_start(table.preamble),
    )


def _vendor(text: str, among: Iterable[Vendor] = VENDORS) -> Vendor | None:
    flags = re.IGNORECASE | re.MULTILINE
    return next(
        (vendor for vendor in among if re.search(vendor.mark, text[:_SEARCHED], flags)), None
    )


def _wrong_export(name: str, vendor: Vendor) -> DataError:
    return DataError(f"{name} is an export of {vendor.name} without every sample.", vendor.remedy)


def _positions(columns: list[Column], pattern: str) -> dict[int, re.Match[str]]:
    """The columns of numbers with such a heading, which a unit in brackets may follow."""
    known = re.compile(rf"(?:{pattern})\s*([(\[].*)?\W*", re.IGNORECASE)
    matches = ((i, known.fullmatch(c.heading)) for i, c in enumerate(columns))
    return {i: match for i, match in matches if match and columns[i].numbers is not None}


def _clock(vendor: Vendor, columns: list[Column], rate: float | None) -> TimeColumns | None:
    for pattern, seconds, wrap in vendor.clocks:
        tick = seconds or (1 / rate if rate else None)
        for position in _positions(columns, pattern):
            if tick and columns[position].unit is None:
                return TimeColumns({position: tick}, wrap * tick if wrap else None)
    return None


def _sensors_only(vendor: Vendor, columns: list[Column]) -> list[Column]:
    parsed = [parse_channel(column.heading, column.unit) for column in columns]
    names = [name for name, _ in parsed]
    sensors = triads(names).keys() & {"", "acc", "linear_acc", "gravity", "gyro", "mag"}
    axes = [i for i, name in enumerate(names) if split_axis(name)[0] in sensors]
    for position, (name, unit) in enumerate(parsed):
        if position in axes:
            unit = unit or vendor.units.get(split_axis(name)[0])
            columns[position] = replace(columns[position], unit=unit)
        elif axes:
            columns[position] = replace(columns[position], spare=True)
    if vendor.counts:
        cells = np.concatenate([np.asarray(columns[position].numbers, float) for position in axes])
        cells = cells[np.isfinite(cells)]
        fitting = [model for model in vendor.counts if cells.max(initial=0) <= model[0]]
        if fitting and (cells >= 0).all() and not (cells % 1).any():
            _, zero, in_g = fitting[0]
            for position in axes:
                columns[position] = replace(columns[position], unit="g", gain=1 / in_g, zero=zero)
    return columns


def _start(preamble: str) -> float | None:
    """ActiGraph's rows have no times, but its header dates the first."""
    if found := _START.search(preamble[:_SEARCHED]):
        order = dict.fromkeys(re.findall("[dMy]", found["order"]))
        with suppress(ValueError, KeyError):
            date = dict(zip(order, map(int, re.findall(r"\d+", found["date"])), strict=True))
            day = datetime(date["y"] % 2000 + 2000, date["M"], date["d"], tzinfo=UTC)
            hour, minute, second = map(int, found["time"].split(":"))
            return day.replace(hour=hour, minute=minute, second=second).timestamp()
    return None
