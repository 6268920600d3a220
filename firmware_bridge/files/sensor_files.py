"""Recordings that have a file for each sensor: which files belong together, and their join."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import PurePosixPath

import numpy as np

from edgeda.core.channels import sensor_named
from edgeda.core.errors import DataError
from edgeda.core.signal import Times
from edgeda.firmware_bridge.files.channel_columns import choose_channels
from edgeda.firmware_bridge.files.options import ReadRequest
from edgeda.firmware_bridge.files.recording import Recording
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.files.table import Column, Table
from edgeda.firmware_bridge.joining import Series, join_sensors, sensor_rank

_WORD = r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?![a-z])"
_MOTION = re.compile(
    _WORD.format(
        r"(?:(?:lin|linear|user|total|raw)[-_ ]?)?acc(?:l|e|el|eleration|elerometer)?"
        r"|gyr(?:o|oscope)?|mag(?:n|netometer|netic[-_ ]?field)?|grav(?:ity)?"
    )
)
_OTHER = re.compile(
    _WORD.format(
        r"temp(?:erature)?|pressure|baro(?:meter)?|(?:ambient[-_ ]?)?light|gps|location|orientation"
        r"|quat(?:ernion)?|euler(?:[-_ ]?angles)?|battery|heart[-_ ]?rate|hr|ppg|ecg|eda"
    )
)
_RATE = re.compile(r"\d+\.\d{3}Hz")  # MetaWear names the rate of each sensor so
_MARGIN = 2.0  # seconds


def sensor_in_path(path: PurePosixPath) -> str | None:
    """The sensor that a file or its folder is named after, if that is just one."""
    for text in (path.name, path.parent.name):
        if named := {sensor_named(word) for word in _MOTION.findall(text)}:
            return named.pop() if len(named) == 1 else None
    return None


def by_recording(sources: list[Source]) -> list[tuple[PurePosixPath, list[Source]]]:
    """Files whose paths differ only in the sensor, each set with the path that they share.

    Those of other sensors, such as `temp_00001.csv` beside `acc_00001.csv`, are left out.
    """
    groups: dict[tuple[PurePosixPath, bool], list[Source]] = {}
    for source in sources:
        moves = sensor_in_path(source.path) is not None
        shared = _without(_MOTION, source.path) if moves else source.path
        groups.setdefault((shared, moves), []).append(source)
    found = []
    for (shared, moves), files in groups.items():
        if len({sensor_in_path(file.path) for file in files}) == len(files) > 1:
            found.append((shared, files))
        elif moves or not (
            _OTHER.search(str(shared)) and (_without(_OTHER, shared), True) in groups
        ):
            found += [(file.path, [file]) for file in files]
    return found


def joined(
    name: str, sensors: list[Iterator[Recording]], request: ReadRequest
) -> Iterator[Recording]:
    """One recording on the accelerometer's clock. --channels and --units apply to it."""
    heads = sorted(((next(s), s) for s in sensors), key=lambda pair: sensor_rank(pair[0].channels))
    by_row = not all(head.rate for head, _ in heads)
    others = [_Follower(head, rest, by_row) for head, rest in heads[1:]]
    order: list[int] = []
    for piece in chain([heads[0][0]], heads[0][1]):
        times = _times(piece, by_row)
        parts = [Series(times, piece.values, piece.channels, piece.units)]
        _, values, channels, units = join_sensors(parts + [o.around(piece, times) for o in others])
        if not order:
            named = zip(channels, values.T, units, strict=True)
            columns = [Column(channel, cells, unit=unit) for channel, cells, unit in named]
            chosen, names, stated = choose_channels(Table(name, columns), columns, request)
            order = [columns.index(column) for column in chosen]
        notes = [*piece.notes, *(note for other in others for note in other.notes())]
        yield replace(
            piece,
            name=name,
            values=values.take(order, axis=1),
            channels=names,
            units=stated,
            notes=list(dict.fromkeys(notes)),
        )


class _Follower:
    """Holds the pieces of one sensor that lie around the time in question."""

    def __init__(self, head: Recording, rest: Iterator[Recording], by_row: bool) -> None:
        self._held, self._rest, self._by_row = [head], rest, by_row
        self._notes, self._met = list(head.notes), False

    def notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    def around(self, base: Recording, times: Times) -> Series:
        held, start, end = self._held, times.min() - _MARGIN, times.max()
        while True:
            while len(held) > 1 and (held[0].domain != base.domain or self._end(held[0]) < start):
                del held[0]
            own = [piece for piece in held if piece.domain == base.domain]
            enough = own and (own[-1].last or self._end(own[-1]) >= end)
            if enough or (following := next(self._rest, None)) is None:
                break
            held.append(following)
            self._notes += following.notes
        head = held[0]
        clock = np.concatenate([times[:0], *(_times(piece, self._by_row) for piece in own)])
        self._met |= bool(((clock >= start) & (clock <= end + _MARGIN)).any())
        if base.last and self._by_row and not (own and abs(clock[-1] - end) <= 2 + end / 100):
            raise DataError(
                f"{base.name} and {head.name} have no clocks, and differ in length.",
                "Give each a column of times, or leave one out.",
            )
        if base.last and not self._met:
            raise DataError(
                f"{base.name} and {head.name} are named as one recording, but their times do not "
                "overlap.",
                "Choose the clock that they share with --time-column, or leave one out.",
            )
        values = np.concatenate([head.values[:0], *(piece.values for piece in own)])
        return Series(clock, values, head.channels, head.units)

    def _end(self, piece: Recording) -> float:
        return float(_times(piece, self._by_row).max())


def _times(piece: Recording, by_row: bool) -> Times:
    rows = np.arange(len(piece.values))
    return np.asarray(rows + piece.first_row if by_row else piece.seconds(rows), np.float64)


def _without(sensor: re.Pattern[str], path: PurePosixPath) -> PurePosixPath:
    stem = _RATE.sub("", path.stem)
    *folders, stem = (sensor.sub("", part).strip("-_ ") for part in (*path.parent.parts, stem))
    return PurePosixPath(*folders, (stem or "_") + path.suffix)
