"""Home-made JSON, where each channel has a key at any depth: one sample, columns, or a list."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgeda.core.channels import AXES, parse_channel, sensor_named, split_axis
from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.clocks import (
    is_clock,
    is_coarse,
    stated_rate,
    states_rate,
    ticks_a_second,
)
from edgeda.firmware_bridge.decoders.arrays import (
    check_size,
    from_columns,
    from_rows,
    numbers,
    table,
)
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_NAME, MAX_PACKETS
from edgeda.firmware_bridge.decoders.native import Header
from edgeda.firmware_bridge.samples import Samples

HEADER_KEYS = ("seq", "rate", "burst", "units", "device", "rpm")
MAPPING_HINT = "Send one of the forms in docs/streams.md, or say where the values are with --field."

_DEVICE_KEYS = ("device_id", "deviceId", "nodeId")
_TAG_KEYS = ("sensor", "type", "name")  # may say which sensor a bare x, y and z belong to
_RELAY_CLOCK = "received_at"  # a LoRaWAN server's
# Keys that only hold things, and so are no part of a name. A chip's name is one too.
_WRAPPER = re.compile(
    r"(sensor_?)?data|(decoded_)?payload|values?|samples?|readings?|sensors?|body|object|imu"
    r"|meta(data)?|header|config|uplink_message|(mpu|lsm|lis|adxl|bm[aix]|icm|bno)\d\w*",
    re.IGNORECASE,
)
_PLACES = {"lat", "latitude", "lon", "lng", "longitude", "coordinates", "gps", "location"}
_NESTED = {dict, list}

# A key at the top, or the keys that lead to a deeper one.
Path = Any
Fields = dict[Path, Any]


class _Plan(NamedTuple):
    """Where the parts are in all messages that have the same keys."""

    axes: tuple[Path, ...]
    names: tuple[str, ...]
    others: dict[Path, str]
    header: dict[str, Path]
    clock: Path | None
    rate: Path | None
    scale: Path | None
    tags: tuple[Path, ...]


class _Lists:
    """What the lists of objects in one message hold."""

    def __init__(self) -> None:
        self.packets: list[Fields] = []
        self._forms: set[tuple[Path, ...]] = set()

    def plan(self, record: Fields) -> _Plan:
        self._forms.add(form := tuple(record))
        if len(self._forms) > MAX_CHANNELS:
            raise DecodeError(f"The message's lists hold more than {MAX_CHANNELS} kinds of object.")
        return _plan(form)


def axes_among(names: Iterable[str]) -> list[str]:
    """Those of `names` that differ from another only in the axis, as `ax` from `ay`."""
    stems = {name: parse_channel(name)[0] for name in names}
    known = set(stems.values())
    return [
        name
        for name, stem in stems.items()
        if stem.endswith(("x", "y", "z")) and sum(stem[:-1] + axis in known for axis in "xyz") > 1
    ]


def decode_named(document: Any) -> list[Samples]:
    """Find the channels by themselves: every axis, or failing that every list of numbers."""
    if type(document) is dict and _NESTED.isdisjoint(map(type, document.values())):
        return [_decode(document)]
    if type(document) not in _NESTED:
        raise DecodeError("The message is neither an object nor a list.", MAPPING_HINT)
    fields: Fields = {}
    _flatten(document, (), fields, lists := _Lists())
    if not (packets := lists.packets):
        return [_decode(fields)]
    said = {path: fields[path] for path in _plan(tuple(fields)).header.values()}
    said.pop("seq", None)  # it counts messages, not their packets
    said |= {path: value for path, value in fields.items() if states_rate(_leaf(path))}
    return sorted((_decode(said | packet) for packet in packets), key=lambda part: part.t or 0)


def complete_from_keys(samples: Samples, document: dict[str, Any]) -> Samples:
    """Add what a message of rows says in other words than ours."""
    fields: Fields = {}
    _flatten(
        {key: value for key, value in document.items() if type(value) is not list},
        (),
        fields,
        _Lists(),
    )
    plan = _plan(tuple(fields))
    if samples.t is None and plan.clock is not None:
        set_clock(samples, _leaf(plan.clock), fields[plan.clock])
    return _with_rate_and_scale(samples, fields, plan)


def assemble(columns: list[Any], names: tuple[str, ...], header: dict[str, Any]) -> Samples:
    """Samples from `columns` that are all numbers or all lists."""
    if isinstance(columns[0], list):
        values = from_columns(columns)
    else:
        check_size(1, len(columns))
        values = table([columns])
    samples = described(header).describe(values)
    samples.channels = names
    return samples


def described(header: dict[str, Any]) -> Header:
    if isinstance(speeds := header.get("rpm"), list):
        header["rpm"] = speeds[len(speeds) // 2] if speeds else None
    elif isinstance(speeds, str):
        with suppress(ValueError):
            header["rpm"] = float(speeds)
    return msgspec.convert(header, Header, strict=False)


def set_clock(samples: Samples, name: str, reading: Any) -> None:
    """Time `samples` by `reading`: the first row's time, or a list with every row's."""
    readings = reading if isinstance(reading, list) else [reading]
    if not readings or readings[0] is None or not len(samples.values):
        return
    try:
        ticks = numbers(readings)
    except DecodeError:
        try:
            dates = msgspec.convert(readings, list[datetime])
        except msgspec.ValidationError:
            return  # text such as 12:30:01 is for people, and places no sample
        ticks, name = [date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates], "t_s"
    if len(ticks) not in (1, len(samples.values)) or not math.isfinite(sum(ticks)):
        raise DecodeError(f"'{name}' does not give a time for each row.")
    second = ticks_a_second(name, ticks[:3])
    samples.t = ticks[0] / second
    if len(ticks) > 1 and not is_coarse(ticks):
        samples.times = np.array(ticks) / second


@lru_cache(maxsize=1024)
def sensor_in(word: str) -> str | None:
    """The sensor in a key or a topic's level, such as `ArrayAcc` or `accelerometer_1`."""
    bare = re.sub(r"(?i)^array|_?(data|xyz|values|\d+)$", "", word)
    return sensor_named(bare) if len(bare) > 2 else None


@lru_cache(maxsize=256)
def of_sensor(sensor: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """`names`, with each bare axis made that sensor's."""
    return tuple(f"{sensor}_{n}" if n.lower() in AXES else n for n in names)


def _decode(fields: Fields) -> Samples:
    plan = _plan(tuple(fields))
    header = {key: fields[path] for key, path in plan.header.items()}
    paths, names = plan.axes, plan.names
    if not paths and (paths := tuple(p for p in plan.others if _is_list(fields[p], int | float))):
        names = tuple(plan.others[path] for path in paths)
    if paths:
        for tag in plan.tags:
            if type(word := fields[tag]) is str and (sensor := sensor_in(word[:MAX_NAME])):
                names = of_sensor(sensor, names)
        samples = assemble([fields[path] for path in paths], names, header)
    elif len(tables := [p for p in plan.others if _is_list(fields[p], list)]) == 1:
        samples = described(header).describe(from_rows(fields[tables[0]], None))
    else:
        raise DecodeError("The message holds no samples that can be recognised.", MAPPING_HINT)
    if plan.clock is not None:
        set_clock(samples, _leaf(plan.clock), fields[plan.clock])
    return _with_rate_and_scale(samples, fields, plan)


def _with_rate_and_scale(samples: Samples, fields: Mapping[Path, Any], plan: _Plan) -> Samples:
    if samples.rate is None and plan.rate is not None:
        samples.rate = stated_rate(_leaf(plan.rate), fields[plan.rate])
    if plan.scale is not None and type(scale := fields[plan.scale]) in (int, float):
        # Between these lie ranges, such as 16 g. And only whole numbers are counts.
        factor = scale if 1e-12 < scale < 1 else 1 / scale if 32 < scale < 1e12 else None
        if factor and (np.nan_to_num(samples.values) % 1 == 0).all():
            samples.values = samples.values * np.float32(factor)
    return samples


def _flatten(node: Any, path: tuple[Any, ...], fields: Fields, lists: _Lists) -> None:
    """Put each value in `fields`. A list of samples becomes columns; one of messages, packets."""
    if type(node) is dict:
        for key, value in node.items():
            if type(value) in _NESTED:
                _flatten(value, (*path, key), fields, lists)
            else:
                fields[(*path, key) if path else key] = value
        if len(fields) > 4 * MAX_CHANNELS:
            raise DecodeError(f"The message has more than {4 * MAX_CHANNELS} fields.")
    elif _is_list(node, dict):
        _flatten_records(node, path, fields, lists)
    elif path and type(path[-1]) is str and _is_vector(node, path[-1][:MAX_NAME]):
        vector = node if type(node[0]) is not list else table(node).T.tolist()
        fields.update({(*path, axis): value for axis, value in zip(AXES, vector, strict=True)})
    elif path:
        fields[path if len(path) > 1 else path[0]] = node


def _flatten_records(
    records: list[Any], path: tuple[Any, ...], fields: Fields, lists: _Lists
) -> None:
    def flat(record: Any) -> Fields:
        if type(record) is not dict:
            raise DecodeError("A list holds objects and other things.", MAPPING_HINT)
        row: Fields = {}
        _flatten(record, path, row, lists)
        return row

    first = flat(records[0])
    if not (plan := lists.plan(first)).axes:
        return
    check_size(len(records), len(plan.axes))
    rows = [first, *map(flat, records[1:])]
    tagged = any(row.get(tag) != first[tag] for tag in plan.tags for row in rows)
    if tagged or type(first[plan.axes[0]]) is list:
        lists.packets += [row for row in rows if lists.plan(row).axes]
        if len(lists.packets) > MAX_PACKETS:
            raise DecodeError(f"The message holds more than {MAX_PACKETS:,} packets.")
        return
    # The first row's `seq` would count rows, not messages.
    fields.update({key: value for key, value in first.items() if _leaf(key) != "seq"})
    for key in (*plan.axes, plan.clock):
        if key is not None:
            fields[key] = [row.get(key) for row in rows]


@lru_cache(maxsize=256)
def _plan(paths: tuple[Path, ...]) -> _Plan:
    if len(paths) > 4 * MAX_CHANNELS:
        raise DecodeError(f"The message has more than {4 * MAX_CHANNELS} fields.")
    keys = {path: path if type(path) is tuple else (path,) for path in paths}
    if not all(type(key) is str and len(key) <= MAX_NAME for own in keys.values() for key in own):
        raise DecodeError(f"A field's name is not text of at most {MAX_NAME} characters.")
    clocks = [path for path in paths if is_clock(_leaf(path)) or _leaf(path) == _RELAY_CLOCK]
    names = {
        path: _name(own)
        for path, own in keys.items()
        if path not in clocks
        and own[-1] not in (*HEADER_KEYS, *_DEVICE_KEYS)
        and _PLACES.isdisjoint(key.lower().rpartition("_")[2] for key in own)
    }
    uses = Counter(names.values())
    names = {p: name if uses[name] == 1 else "_".join(keys[p]) for p, name in names.items()}
    paired = set(axes_among(names.values()))
    axes = [p for p, name in names.items() if name in paired]
    if (
        not axes
        and len(lone := [p for p in names if split_axis(parse_channel(names[p])[0])[1]]) == 1
    ):
        axes = lone if len(names) == 1 else []
    home = _folders(keys[axes[0]]) if axes else ()

    def nearest(found: Iterable[Path]) -> Path | None:
        """Only what stands beside or above the samples speaks of them: not a heart's `rate`."""
        depths = {path: _folders(keys[path]) for path in found}
        above = [path for path, own in depths.items() if own == home[: len(own)]]
        return max(above, key=lambda path: len(depths[path]), default=None)

    header = {key: nearest(p for p in paths if keys[p][-1] == key) for key in HEADER_KEYS}
    devices = [p for p, own in keys.items() if {own[-1], "_".join(own)} & {*_DEVICE_KEYS}]
    header["device"] = header["device"] or next(iter(devices), None)
    return _Plan(
        tuple(axes),
        tuple(names[path] for path in axes),
        {path: name for path, name in names.items() if len(_folders(keys[path])) <= 1},
        {key: path for key, path in header.items() if path is not None},
        nearest(p for p in clocks if _leaf(p) != _RELAY_CLOCK) or nearest(clocks),
        nearest(path for path in paths if states_rate(_leaf(path))),
        nearest(path for path in paths if _leaf(path) == "scale"),
        tuple(p for p in paths if _leaf(p) in _TAG_KEYS and nearest([p])),
    )


def _name(keys: tuple[str, ...]) -> str:
    """`accel.data.x` is `acc_x`, and `MPU6050.AccelXAxis` is `AccelX`."""
    folders, leaf = _folders(keys), re.sub(r"(?<=[XYZ])Axis$", "", keys[-1])
    sensor, axis = split_axis(parse_channel(leaf)[0])
    if not folders or (axis and sensor_named(sensor)):
        return leaf
    named = axis and not sensor and next(filter(None, map(sensor_in, reversed(folders))), None)
    return f"{named or folders[-1]}_{leaf}"


def _folders(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in keys[:-1] if not _WRAPPER.fullmatch(key))


def _leaf(path: Path) -> str:
    return str(path[-1] if type(path) is tuple else path)


def _is_list(value: Any, of: Any) -> bool:
    return type(value) is list and bool(value) and isinstance(value[0], of)


def _is_vector(value: list[Any], key: str) -> bool:
    """Whether a sensor's key holds x, y and z, or rows of them."""
    row = value[0] if _is_list(value, list) else value
    return len(row) == len(AXES) and type(row[0]) is not str and sensor_named(key) is not None
