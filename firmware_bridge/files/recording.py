"""What every file reader produces."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import class_key, class_name
from edgeda.core.signal import Floats, Times
from edgeda.firmware_bridge.samples import Samples

NO_LABEL = -1

_EMPTY_LABELS = {"", "nan", "null", "n/a", "#n/a", "na"}

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Labels:
    """`codes` has an index into `classes` for each row, or NO_LABEL."""

    codes: NDArray[np.int32]
    classes: tuple[str, ...]

    @classmethod
    def of(cls, cells: NDArray[Any]) -> Self:
        """Numbers or text as labels."""
        names, codes = np.unique(cells, return_inverse=True)
        spellings = [name.removesuffix(".0") for name in names.astype(str).tolist()]
        return cls.from_spellings(codes.astype(np.int32), spellings)

    @classmethod
    def from_spellings(cls, codes: NDArray[np.int32], spellings: Sequence[str]) -> Self:
        """Merge spellings that differ only in case or spaces, under the commonest one."""
        counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
        keys = [class_key(spelling) for spelling in spellings]
        names: dict[str, str] = {}
        for index in np.argsort(-counts, kind="stable"):
            if counts[index] and keys[index] not in _EMPTY_LABELS:
                names.setdefault(keys[index], class_name(spellings[index]))
        numbers = {key: number for number, key in enumerate(sorted(names))}
        lookup = np.array([*(numbers.get(key, NO_LABEL) for key in keys), NO_LABEL], np.int32)
        return cls(lookup[codes], tuple(names[key] for key in numbers))


@dataclass(frozen=True)
class Recording:
    """Rows of one sensor. `values` is (rows, channels), with NaN where a cell was no number.

    `rate` is stated or measured, and None if the file has no clock. `times` is in seconds, and
    `breaks` lists the rows that follow a hole or a restart. If the rows are `even`, their times
    fit `rate` to within a sample. Without `times`, the recording begins at `origin` seconds.

    A long recording comes in pieces: `first_row` counts the rows before this one, `last` says that
    none follow, and `done` is the share of the file that has been read.
    """

    name: str
    values: Floats
    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    rate: float | None = None
    times: Times | None = None
    breaks: tuple[int, ...] = ()
    even: bool = True
    row_labels: Labels | None = None
    notes: list[str] = field(default_factory=list)
    domain: str | None = None
    rpm: Floats | None = None
    origin: float = 0.0
    time_of_day: bool = False  # the clock knows no date
    first_row: int = 0
    last: bool = True
    done: float = 1.0

    @property
    def labels(self) -> NDArray[np.int32] | None:
        return None if self.row_labels is None else self.row_labels.codes

    @property
    def classes(self) -> tuple[str, ...]:
        return () if self.row_labels is None else self.row_labels.classes

    def labelled(self, label: str) -> Self:
        """The same recording with one label on every row."""
        codes = np.zeros(len(self.values), np.int32)
        return replace(self, row_labels=Labels.from_spellings(codes, [label]))

    def seconds(self, rows: Any) -> Any:
        """When these rows were taken. With no rate either, a row counts as a second."""
        if self.times is not None:
            return self.times[rows]
        return self.origin + (self.first_row + rows) / (self.rate or 1.0)

    def take(self, rows: slice | NDArray[Any]) -> Self:
        """Only these rows, with no breaks."""
        labels = self.row_labels
        return replace(
            self,
            values=self.values[rows],
            times=None if self.times is None else self.times[rows],
            breaks=(),
            row_labels=labels and Labels.from_spellings(labels.codes[rows], labels.classes),
            rpm=None if self.rpm is None else self.rpm[rows],
        )

    def spans(
        self, start: int = 0, stop: int | None = None, most: int | None = None
    ) -> Iterator[tuple[int, int]]:
        """Rows `start` to `stop`, parted at every break and after `most` rows."""
        stop = len(self.values) if stop is None else stop
        first, last = bisect_right(self.breaks, start), bisect_left(self.breaks, stop)
        for begin, end in pairwise((start, *self.breaks[first:last], stop)):
            yield from pairwise((*range(begin, end, most or end + 1), end))

    def samples(self, begin: int, end: int) -> Samples:
        """Rows with no break among them, as a stream would carry them."""
        samples = Samples(self.values[begin:end], channels=self.channels, units=self.units)
        if self.times is not None or self.rate:
            samples.t = float(self.seconds(begin))
        if self.times is None:  # no clock shows the hole
            samples.restart = bisect_left(self.breaks, begin) < bisect_right(self.breaks, begin)
        if self.even:
            samples.rate = self.rate
        elif self.times is not None:
            samples.times = self.times[begin:end]
        return samples

    def stretches(self) -> Iterator[Samples]:
        """One message between each two holes."""
        return (self.samples(*span) for span in self.spans())


def concatenate(pieces: Sequence[Recording]) -> Recording:
    """Consecutive pieces as one."""
    first, last = pieces[0], pieces[-1]
    if len(pieces) == 1:
        return first

    def joined(parts: list[Any]) -> Any:
        return None if parts[0] is None else np.concatenate(parts)

    breaks: list[int] = []
    spellings: list[str] = []
    codes, rows = [], 0
    for piece in pieces:
        breaks += [rows + row for row in piece.breaks]
        own = np.full(len(piece.values), NO_LABEL) if piece.labels is None else piece.labels
        codes.append(np.where(own < 0, NO_LABEL, own + len(spellings)).astype(np.int32))
        spellings += piece.classes
        rows += len(piece.values)
    has_labels = any(piece.row_labels for piece in pieces)
    return replace(
        first,
        values=joined([piece.values for piece in pieces]),
        times=joined([piece.times for piece in pieces]),
        rpm=joined([piece.rpm for piece in pieces]),
        breaks=tuple(breaks),
        even=all(piece.even for piece in pieces),
        row_labels=Labels.from_spellings(joined(codes), spellings) if has_labels else None,
        notes=[note for piece in pieces for note in piece.notes],
        last=last.last,
        done=last.done,
    )


def with_last(items: Iterable[_Item]) -> Iterator[tuple[_Item, bool]]:
    """Each item, and whether it is the last."""
    waiting: list[_Item] = []
    for item in items:
        if waiting:
            yield waiting.pop(), False
        waiting.append(item)
    if waiting:
        yield waiting.pop(), True
