"""Home-made JSON, where each channel has a key: one sample, columns, or a list of samples."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from edgeda.core.channels import parse_channel
from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.clocks import is_clock, is_coarse, ticks_a_second
from edgeda.firmware_bridge.decoders.arrays import check_size, from_columns, numbers, table
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_NAME
from edgeda.firmware_bridge.decoders.native import Header
from edgeda.firmware_bridge.samples import Samples

HEADER_KEYS = ("seq", "rate", "burst", "units", "device", "rpm")
_DEVICE_KEYS = ("device_id", "deviceId")
_WRAPPERS = ("data", "payload", "value", "values")
_PLACES = {"lat", "latitude", "lon", "lng", "longitude"}
MAPPING_HINT = "Send one of the forms in docs/streams.md, or say where the values are with --field."


def axes_among(names: Iterable[str]) -> list[str]:
    """Those of `names` that differ from another only in the axis, as `ax` from `ay`."""
    stems = {name: parse_channel(name)[0] for name in names}
    known = set(stems.values())
    return [
        name
        for name, stem in stems.items()
        if stem.endswith(("x", "y", "z")) and sum(stem[:-1] + axis in known for axis in "xyz") > 1
    ]


def decode_named(document: Any) -> Samples:
    """Find the channels by themselves: every axis, or failing that every list of numbers."""
    fields = _from_records(document) if isinstance(document, list) else _flatten(document)
    axes, clock, others = _sort_keys(tuple(fields))
    channels = axes or tuple(name for name in others if _is_column(fields[name]))
    if not channels:
        raise DecodeError("The message holds no samples that can be recognised.", MAPPING_HINT)
    for key in _DEVICE_KEYS:
        if key in fields:
            fields.setdefault("device", fields[key])
    return assemble(fields, channels, clock)


def assemble(fields: dict[str, Any], channels: tuple[str, ...], clock: str | None) -> Samples:
    """Samples from `fields`, whose `channels` are all numbers or all lists."""
    columns = [fields[name] for name in channels]
    if isinstance(columns[0], list):
        values = from_columns(columns)
    else:
        check_size(1, len(columns))
        values = table([columns])
    samples = msgspec.convert(header_of(fields), Header, strict=False).describe(values)
    samples.channels = channels
    if clock is not None:
        set_clock(samples, clock, fields[clock])
    return samples


def header_of(fields: dict[str, Any]) -> dict[str, Any]:
    header = {key: fields[key] for key in HEADER_KEYS if key in fields}
    if isinstance(speeds := header.get("rpm"), list):
        header["rpm"] = speeds[len(speeds) // 2] if speeds else None
    return header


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


def _flatten(document: Any) -> dict[str, Any]:
    """`{"acc": {"x": 1}}` as `{"acc_x": 1}`."""
    if not isinstance(document, dict):
        raise DecodeError("The message is neither an object nor a list of objects.", MAPPING_HINT)
    fields = {}
    for key, value in document.items():
        if isinstance(value, dict):
            prefix = "" if key in _WRAPPERS else f"{key}_"
            fields.update({f"{prefix}{inner}": part for inner, part in value.items()})
        else:
            fields[key] = value
    if len(fields) > 4 * MAX_CHANNELS:
        raise DecodeError(f"The message has more than {4 * MAX_CHANNELS} fields.")
    return fields


def _from_records(records: list[Any]) -> dict[str, Any]:
    rows = [_flatten(record) for record in records]
    if not rows:
        return {}
    axes, clock, _ = _sort_keys(tuple(rows[0]))
    check_size(len(rows), len(axes) or 1)
    columns = {key: [row.get(key) for row in rows] for key in (*axes, clock) if key}
    # The first row's `seq` would count rows, not messages.
    return {key: value for key, value in rows[0].items() if key != "seq"} | columns


@lru_cache(maxsize=256)
def _sort_keys(keys: tuple[str, ...]) -> tuple[tuple[str, ...], str | None, tuple[str, ...]]:
    """The keys that are axes, the one that is the clock, and those that might be channels."""
    if not all(type(key) is str and len(key) <= MAX_NAME for key in keys):
        raise DecodeError(f"A field's name is not text of at most {MAX_NAME} characters.")
    clocks = [key for key in keys if is_clock(key)]
    others = [
        key
        for key in keys
        if key not in (*clocks, *HEADER_KEYS, *_DEVICE_KEYS)
        and key.lower().rpartition("_")[2] not in _PLACES
    ]
    return tuple(axes_among(others)), next(iter(clocks), None), tuple(others)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)
