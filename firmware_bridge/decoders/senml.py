"""SenML packs (RFC 8428): one number a record, joined into rows by time."""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.decoders.arrays import Name, Time, check_size, narrow
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_NAME
from edgeda.firmware_bridge.decoders.named import axes_among, sensor_in
from edgeda.firmware_bridge.decoders.parts import axes_in
from edgeda.firmware_bridge.joining import Series, join_sensors
from edgeda.firmware_bridge.samples import Samples

_CBOR_LABELS = {-5: "bv", -4: "bu", -3: "bt", -2: "bn", -1: "bver", 0: "n", 1: "u", 2: "v", 6: "t"}
_KEYS = {*_CBOR_LABELS, "bn", "bt", "bu", "bv", "bver", "n", "v"}
_ABSOLUTE = 2.0**28
_PLACES = ("lat", "lon")
# A full name is the sensor's address and then the channel, which may be `acc/x`.
_NAME = re.compile(r"(?:(.*?)[:/])??([^:/]*[:/][xyz]|[^:/]*)", re.IGNORECASE | re.DOTALL)
_SENSOR_AXIS = re.compile(r"(?:(.*)[:/])?([^:/]{3,}?)(?:/\d)?[:/._-]([xyz]|570[234])", re.I | re.S)
_LWM2M = {"3313": "acc", "3334": "gyro", "3314": "mag", "5702": "x", "5703": "y", "5704": "z"}


class _Record(msgspec.Struct):
    bn: Name | None = None
    bt: Time | None = None
    bu: Name | None = None
    bv: float | None = None
    n: Name = ""
    u: Name | None = None
    t: Time = 0.0
    v: float | None = None


def is_senml(pack: list[Any]) -> bool:
    """A list of samples may count them under `n`, but has axes beside that."""
    first = pack[0] if pack and isinstance(pack[0], dict) else {}
    return not _KEYS.isdisjoint(first) and not axes_among(
        str(key)[:MAX_NAME] for key in islice(first, MAX_CHANNELS)
    )


def decode_senml(pack: list[Any]) -> list[Samples]:
    """One `Samples` for each base name's device."""
    if not _CBOR_LABELS.keys().isdisjoint(pack[0]):
        records = msgspec.convert(pack, list[dict[Any, Any]])
        pack = [{_CBOR_LABELS.get(k, ""): v for k, v in record.items()} for record in records]
    series: dict[tuple[str, str], dict[float, float]] = {}
    units: dict[tuple[str, str], str | None] = {}
    base_name, base_time, base_unit, base_value = "", 0.0, None, 0.0
    for record in msgspec.convert(pack, list[_Record]):
        base_name = base_name if record.bn is None else record.bn
        base_time = base_time if record.bt is None else record.bt
        base_unit = base_unit if record.bu is None else record.bu
        base_value = base_value if record.bv is None else record.bv
        unit = record.u or base_unit
        if record.v is not None and unit not in _PLACES:
            key = base_name, record.n
            if key not in series:
                check_size(1, len(series) + 1)
                series[key], units[key] = {}, unit
            series[key][base_time + record.t] = base_value + record.v
    if not series:
        raise DecodeError("The SenML pack holds no numbers.")
    devices: dict[str | None, dict[str, tuple[str, str]]] = {}
    for key in series:
        device, channel = _split_name(*key)
        devices.setdefault(device, {})[channel] = key
    return [
        _join(device, {name: (series[key], units[key]) for name, key in keys.items()})
        for device, keys in devices.items()
    ]


@lru_cache(maxsize=4096)
def _split_name(base: str, name: str) -> tuple[str | None, str]:
    if match := _SENSOR_AXIS.fullmatch(base + name):
        device, word, axis = match.groups("")
        if sensor := _LWM2M.get(word) or sensor_in(word):
            return device or None, f"{sensor}_{_LWM2M.get(axis, axis)}"
    if base and name and not base.endswith(("_", ".", "-")):
        device, channel = base.rstrip(":/"), name
    else:
        match = _NAME.fullmatch(base + name)
        device, channel = match.groups("") if match else ("", base + name)
    return device or None, re.sub("[:/]", "_", channel)


def _join(
    device: str | None, channels: dict[str, tuple[dict[float, float], str | None]]
) -> Samples:
    # A battery level sent once beside fifty rows of motion is no channel.
    most = max(len(values) for values, _ in channels.values())
    series = [
        Series(
            np.array(own := sorted(values)),
            narrow(np.array([values[t] for t in own]))[:, None],
            (name,),
            (unit,),
        )
        for name, (values, unit) in channels.items()
        if 2 * len(values) > most or axes_in((name,))
    ]
    check_size(most, len(series))
    clock = max(series, key=lambda part: len(part.times)).times
    times, values, names, units = join_sensors(
        [Series(clock, np.empty((len(clock), 0), np.float32), (), ()), *series]
    )
    samples = Samples(values, channels=names, units=units, device=device)
    if times[0] >= _ABSOLUTE:
        samples.t, samples.times = float(times[0]), times
    elif len(times) > 1 and times[-1] - times[0] > 1e-7 * len(times):
        # Relative times count from the moment of sending, so they give only the rate.
        samples.rate = float(f"{(len(times) - 1) / (times[-1] - times[0]):.6g}")
    return samples
