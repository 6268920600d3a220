"""What the user says about streams that do not describe themselves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError, DecodeError, UsageError
from edgeda.core.signal import Floats
from edgeda.core.units import quantity
from edgeda.firmware_bridge.clocks import is_clock
from edgeda.firmware_bridge.decoders.mapped import FieldMapping
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.stated_units import Units, stated_units

_SCALE_EXAMPLE = "Give what one count is worth, as in --scale acc=1/16384,gyro=1/131."
_COUNTS = ("", "count", "counts", "raw", "lsb")


class StreamFormat:
    """`rate`, `channels` and `units` fill in what a message leaves out; they never overrule it.

    `channels` may include a clock (`t_ms`) where serial lines have one.
    `fields` says where the parts of a JSON message are: see `FieldMapping`.
    `scale` turns raw counts into `units`, and is written like them: `1/16384`, `gyro=1/131`.
    """

    def __init__(
        self,
        rate: float | None = None,
        channels: Sequence[str] = (),
        units: Sequence[str] = (),
        fields: Mapping[str, str] | None = None,
        scale: Sequence[str] = (),
    ) -> None:
        self.rate = rate
        self.columns = tuple(channels)
        self.channels = tuple(name for name in channels if not is_clock(name))
        self.units = tuple(units)
        self.mapping = FieldMapping(fields) if fields else None
        self.scale = tuple(scale)
        for entry in self.scale:
            _factor(entry.rpartition("=")[2])
        if rate is not None and not 1e-6 <= rate <= 1e7:
            raise UsageError(f"A rate of {rate:g} Hz is not possible.", "Give samples a second.")
        if self.channels:
            _units_of(self.channels, self.units)  # a mistake shows now, and not with the data

    def complete(self, samples: Samples) -> Samples:
        if samples.rate is None and samples.times is None:
            samples.rate = self.rate
        if samples.channels is None and self.channels:
            if samples.values.shape == (len(self.channels), 1) and samples.times is None:
                samples.values = samples.values.reshape(1, -1)  # a flat list that is one row
            if (width := samples.values.shape[1]) != len(self.channels):
                raise DecodeError(
                    f"Rows have {width} values, but --channels names {len(self.channels)}."
                )
            samples.channels = self.channels
        if self.scale and all(
            unit is None or unit.lower() in _COUNTS for unit in samples.units or ()
        ):
            names = samples.channels or unnamed_channels(samples.values.shape[1])
            with np.errstate(over="ignore"):
                samples.values, samples.units = samples.values * _factors(names, self.scale), None
        if self.units and not (samples.units and any(samples.units)):
            names = samples.channels or unnamed_channels(samples.values.shape[1])
            samples.units = _units_of(names, self.units)
        return samples


@lru_cache(maxsize=256)
def _units_of(channels: tuple[str, ...], given: tuple[str, ...]) -> Units:
    """A unit in a channel's name, as in `ax (g)`, is the sender's word and wins."""
    names, named = zip(*map(parse_channel, channels), strict=True)
    try:
        stated = stated_units(names, given, named)
    except DataError as error:
        raise DecodeError(error.message, error.hint) from None
    return tuple(own or other for own, other in zip(named, stated, strict=True))


@lru_cache(maxsize=256)
def _factors(channels: tuple[str, ...], given: tuple[str, ...]) -> Floats:
    names, named = zip(*map(parse_channel, channels), strict=True)
    try:
        stated = stated_units(names, given, (None,) * len(names))
    except DataError:
        raise DecodeError(
            f"--scale fits none of the channels ({', '.join(names)}).", _SCALE_EXAMPLE
        ) from None
    factors = [
        1.0 if quantity(own) or not text else _factor(text)
        for own, text in zip(named, stated, strict=True)
    ]
    return np.array(factors, np.float32)


def _factor(text: str) -> float:
    top, _, bottom = text.partition("/")
    with suppress(ValueError, ZeroDivisionError):
        if 1e-30 < abs(factor := float(top) / float(bottom or 1)) < 1e30:
            return factor
    raise UsageError(f"'{text}' is not a scale.", _SCALE_EXAMPLE)


AS_SENT = StreamFormat()
