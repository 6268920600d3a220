"""The two forms that send rows: edgeda's own message, and Edge Impulse's."""

from typing import Annotated, Any

import msgspec
import numpy as np

from edgeda.core.errors import DecodeError
from edgeda.core.signal import Floats
from edgeda.firmware_bridge.clocks import TICKS_A_SECOND, epoch_unit
from edgeda.firmware_bridge.decoders.arrays import Counter, Name, Rate, Time, from_rows
from edgeda.firmware_bridge.samples import Samples


class Header(msgspec.Struct, gc=False):
    """What a message may say about its values."""

    seq: Counter | None = None
    t: Time | None = None
    rate: Rate | None = None
    burst: Counter | None = None
    channels: tuple[Name, ...] | None = None
    units: tuple[Name | None, ...] | Name | None = None
    device: Name | int | None = None
    rpm: float | str | None = None  # a tachometer's "n/a" must not cost the samples

    def describe(self, values: Floats) -> Samples:
        """`values`, an array of (rows, channels), with all that this header says of it."""
        t, units, width = self.t, self.units, values.shape[1]
        if t is not None and t > 1e11:
            t /= TICKS_A_SECOND[epoch_unit(t) or "s"]
        if isinstance(units, str):
            units = (units,) * width
        elif units is not None and len(units) != width and len(values):
            raise DecodeError(f"The message gives {len(units)} units for {width} channels.")
        device = None if self.device is None else str(self.device)
        samples = Samples(
            values, t, self.rate, None, self.seq, self.burst, self.channels, units, device
        )
        if type(self.rpm) is float and abs(self.rpm) < 1e7:
            samples.rpm = abs(self.rpm)  # a drive that runs in reverse reports less than zero
        return samples


def decode_native(document: dict[str, Any]) -> Samples:
    header = msgspec.convert(document, Header)
    channels = None if header.channels is None else len(header.channels)
    samples = header.describe(from_rows(document["values"], channels))
    if document.get("times") is not None:
        times = msgspec.convert(document["times"], list[Time])
        if len(times) != len(samples.values):
            raise DecodeError("'times' does not give a time for each row.")
        if times:
            samples.t, samples.times = times[0], np.array(times)
    return samples


class _Sensor(msgspec.Struct):
    name: Name
    units: Name | None = None


class EdgeImpulsePayload(msgspec.Struct):
    """The `payload` of the data acquisition format. The signature around it is not checked."""

    interval_ms: Annotated[float, msgspec.Meta(ge=1e-4, le=1e9)]
    sensors: list[_Sensor]
    values: list[Any]
    device_name: Name | None = None

    def describe(self, values: Floats) -> Samples:
        return Samples(
            values,
            rate=float(f"{1000 / self.interval_ms:.6g}"),
            channels=tuple(sensor.name for sensor in self.sensors),
            units=tuple(None if sensor.units == "N/A" else sensor.units for sensor in self.sensors),
            device=self.device_name,
        )


def decode_edge_impulse(document: dict[str, Any]) -> Samples:
    payload = msgspec.convert(document, EdgeImpulsePayload)
    return payload.describe(from_rows(payload.values, len(payload.sensors)))
