"""Sensors that each keep their own beat, put on one clock. Files and streams join them alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeda.core.channels import AXES, triads
from edgeda.core.signal import Floats, Times

_ORDER = ("acc", "linear_acc", "gravity", "gyro", "mag")
_REACH = 4  # steps of its own that a sensor's value may be carried; past that, it has a hole


class Series(NamedTuple):
    """Rows `values` at `times` seconds. The channel names are canonical."""

    times: Times
    values: Floats
    channels: tuple[str, ...]
    units: tuple[str | None, ...]


def sensor_rank(channels: Sequence[str]) -> int:
    """The sensor of the lowest rank gives the clock."""
    sensor = next(iter(triads(channels)), "")
    return _ORDER.index(sensor) if sensor in _ORDER else len(_ORDER)


def join_sensors(parts: Sequence[Series]) -> Series:
    """All on the times of the first. Total acceleration is derived if it is absent."""
    times = parts[0].times
    columns: dict[str, tuple[Floats, str | None]] = {}
    for part in parts:
        for channel, values, unit in zip(
            part.channels, _at(times, part).T, part.units, strict=True
        ):
            columns.setdefault(channel, (values, unit))
    if "acc_x" not in columns and {"linear_acc", "gravity"} <= triads(list(columns)).keys():
        linear = {axis: columns[f"linear_acc_{axis}"] for axis in AXES}
        with np.errstate(over="ignore", invalid="ignore"):
            total = {
                f"acc_{a}": (v + columns[f"gravity_{a}"][0], u) for a, (v, u) in linear.items()
            }
        columns = total | columns
    values = np.column_stack([values for values, _ in columns.values()])
    return Series(times, values, tuple(columns), tuple(unit for _, unit in columns.values()))


def _at(times: Times, part: Series) -> Floats:
    """NaN wherever the sensor has no row nearby."""
    own, rows = part.times, part.values
    if np.array_equal(times, own):
        return rows
    if not len(own):
        return np.full((len(times), rows.shape[1]), np.nan, np.float32)
    if (own[1:] < own[:-1]).any():
        order = np.argsort(own, kind="stable")
        own, rows = own[order], rows[order]
    values = np.column_stack([np.interp(times, own, column) for column in rows.T])
    if len(own) > 1:
        after = np.searchsorted(own, times).clip(1, len(own) - 1)
        nearest = np.minimum(np.abs(own[after] - times), np.abs(own[after - 1] - times))
        values[nearest > _REACH * np.median(np.diff(own))] = np.nan
    return values.astype(np.float32)
