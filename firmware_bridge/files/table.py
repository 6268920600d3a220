"""What each format's reader yields: a file's columns, a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import MAX_CHANNELS
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import sources
from edgeda.firmware_bridge.files.recording import Labels


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers or labels. In a file without a header, `heading` is the column's number.

    A `spare` column is used only if a flag names it. Samples are `gain * (number - zero)`.
    """

    heading: str
    numbers: NDArray[Any] | None = None
    labels: Labels | None = None
    unit: str | None = None
    spare: bool = False
    gain: float = 1.0
    zero: float = 0.0
    time_of_day: bool = False


@dataclass(frozen=True)
class TimeColumns:
    """The seconds that a count is worth in each of some columns, by position.

    Their sum wraps after `period` seconds, if that is set, and is `offset` short of the time.
    """

    ticks: dict[int, float]
    period: float | None = None
    offset: float = 0.0


@dataclass(frozen=True)
class Table:
    """A block of rows. All blocks of a file have the same columns, and the first describes it.

    `headed` is False if the columns have no names. `rate`, `start` (the first row's time), `rpm`
    and `clock` are what the file states, and `preamble` is its text above the rows. `breaks` lists
    rows that continue nothing. `done` is the share of the file that has been read.
    """

    name: str
    columns: list[Column]
    headed: bool = True
    rate: float | None = None
    notes: list[str] = field(default_factory=list)
    preamble: str = ""
    start: float | None = None
    rpm: float | None = None
    clock: TimeColumns | None = None
    breaks: tuple[int, ...] = ()
    done: float = 1.0

    @property
    def rows(self) -> int:
        cells = (c.labels.codes if c.labels else c.numbers for c in self.columns)
        return max((len(column) for column in cells if column is not None), default=0)


def check_width(name: str, columns: int, most: int = MAX_CHANNELS) -> None:
    if columns > most:
        raise DataError(
            f"{name} has {columns:,} columns, over the limit of {most:,}.",
            "A recording has one sample a row. Save windows that are already cut as an npz.",
        )


def numbered(name: str, rows: NDArray[Any]) -> list[Column]:
    """The columns of a matrix, which have no names."""
    check_width(name, rows.shape[1])
    return [Column(str(number + 1), values) for number, values in enumerate(rows.T)]


def in_blocks(
    about: Table, rows: int, width: int, read: Callable[[slice], list[Column]]
) -> Iterator[Table]:
    """The tables of a file whose `rows` can be `read` in any range."""
    check_width(about.name, width)
    step = max(sources.BLOCK_CELLS // max(width, 4), 1)
    for start in range(0, rows or 1, step):
        stop = min(start + step, rows)
        columns, notes = read(slice(start, stop)), [] if start else about.notes
        yield replace(about, columns=columns, notes=notes, done=stop / (rows or 1))


def sliced(whole: Table) -> Iterator[Table]:
    """The same for a file that had to be read whole."""

    def read(rows: slice) -> list[Column]:
        return [replace(c, numbers=np.asarray(c.numbers)[rows]) for c in whole.columns]

    return in_blocks(whole, whole.rows, len(whole.columns), read)
