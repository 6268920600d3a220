"""Messages of the Sensor Logger app: many sensors, each on its own beat."""

from typing import Any

import msgspec
import numpy as np

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.decoders.arrays import Counter, Name, Time, table
from edgeda.firmware_bridge.joining import Series, join_sensors
from edgeda.firmware_bridge.samples import Samples

# The app's name: ours, and the unit. Nothing else is read, least of all the location.
_SENSORS = {
    "totalacceleration": ("acc", "m/s^2"),
    "accelerometer": ("linear_acc", "m/s^2"),
    "gravity": ("gravity", "m/s^2"),
    "gyroscope": ("gyro", "rad/s"),
    "magnetometer": ("mag", "uT"),
}


class _Reading(msgspec.Struct):
    name: str
    time: Time = 0.0
    values: Any = None


class _Message(msgspec.Struct, rename="camel"):
    payload: list[_Reading]
    message_id: Counter | None = None
    device_id: Name | None = None


def decode_sensor_logger(document: dict[str, Any]) -> Samples:
    """The motion sensors, interpolated onto the times of the first of them."""
    message = msgspec.convert(document, _Message)
    series = [
        _series(readings, sensor, unit)
        for name, (sensor, unit) in _SENSORS.items()
        if (readings := [reading for reading in message.payload if reading.name == name])
    ]
    if not series:
        raise DecodeError(
            "The Sensor Logger message holds none of the phone's motion sensors.",
            "Switch on Accelerometer and Gravity in the app.",
        )
    times, values, channels, units = join_sensors(series)
    return Samples(
        values,
        t=float(times[0]),
        times=times,
        seq=message.message_id,
        channels=channels,
        units=units,
        device=message.device_id,
    )


def _series(readings: list[_Reading], sensor: str, unit: str) -> Series:
    readings.sort(key=lambda reading: reading.time)
    try:
        rows = [[reading.values[axis] for axis in "xyz"] for reading in readings]
    except (KeyError, TypeError):
        raise DecodeError(f"A {readings[0].name} reading lacks x, y or z.") from None
    values = table(rows)
    values[~np.isfinite(values)] = np.nan
    times = np.array([reading.time for reading in readings]) / 1e9
    return Series(times, values, tuple(f"{sensor}_{axis}" for axis in "xyz"), (unit,) * 3)
