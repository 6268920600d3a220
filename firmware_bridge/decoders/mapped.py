"""Any other JSON, read through the user's field mapping."""

from collections.abc import Mapping
from typing import Any

from edgeda.core.errors import DecodeError, UsageError
from edgeda.firmware_bridge.clocks import is_clock
from edgeda.firmware_bridge.decoders.arrays import from_rows
from edgeda.firmware_bridge.decoders.named import HEADER_KEYS, assemble, described, set_clock
from edgeda.firmware_bridge.samples import Samples


class FieldMapping:
    """Where each part of a message is, as `{"acc_x": "imu.ax", "t_ms": "millis"}`.

    A path is keys and list positions joined by dots; `*` takes every item of a list.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = {name: tuple(path.split(".")) for name, path in paths.items()}
        self._clock = next((name for name in paths if is_clock(name)), None)
        self._channels = tuple(n for n in paths if n not in (*HEADER_KEYS, "values", self._clock))
        self._required = self._channels or ("values",)
        if bool(self._channels) == ("values" in paths):
            raise UsageError(
                "A field mapping names either 'values' or each channel.",
                "For example: --field acc_x=imu.ax --field acc_y=imu.ay --field acc_z=imu.az",
            )

    def decode(self, document: Any) -> Samples | None:
        """None if the message has none of the mapped values, and so may be of another form."""
        found = {name: _follow(document, path) for name, path in self._paths.items()}
        fields = {name: value for name, value in found.items() if value is not _ABSENT}
        missing = [name for name in self._required if name not in fields]
        if len(missing) == len(self._required):
            return None
        if missing:
            raise DecodeError(f"The message has nothing at {'.'.join(self._paths[missing[0]])}.")
        header = {key: fields[key] for key in HEADER_KEYS if key in fields}
        if self._channels:
            samples = assemble([fields[name] for name in self._channels], self._channels, header)
        else:
            samples = described(header).describe(from_rows(fields["values"], None))
        if self._clock in fields:
            set_clock(samples, self._clock, fields[self._clock])
        return samples


_ABSENT = object()


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for depth, step in enumerate(path):
        if isinstance(value, dict):
            value = value.get(step, _ABSENT)
        elif isinstance(value, list) and step == "*":
            items = [_follow(item, path[depth + 1 :]) for item in value]
            if all(item is _ABSENT for item in items):
                return _ABSENT
            return [None if item is _ABSENT else item for item in items]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value
