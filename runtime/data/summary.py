"""What edgeda understands of some data, before any window is cut."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.channels import axis_order, class_key, class_name
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import ReadOptions, Recording, Recordings
from edgeda.firmware_bridge.files.recording import Labels, concatenate
from edgeda.runtime.data.common_signal import (
    Outline,
    common_channels,
    common_rate,
    named_by_gravity,
)
from edgeda.runtime.data.stored import Stored, read_stored, stored_files

_PICTURED = 6  # recordings
_PICTURED_ROWS = 1 << 15


class Summary(msgspec.Struct):
    """`rate` is None if the data has no clock. `samples` counts the rows read.

    `units` includes those that gravity shows, which `inferred_units` lists by channel. `classes`
    and `domains` count rows. `window` is set if the data is already cut into windows.
    """

    rate: float | None
    samples: int
    channels: list[str]
    units: list[str | None]
    inferred_units: list[str]
    seconds: float | None
    gaps: int
    invalid_rows: int
    classes: dict[str, int]
    recordings: int
    window: int | None
    notes: list[str]
    domains: dict[str, int]


def inspect_data(
    path: str | Path, options: ReadOptions | None = None
) -> tuple[Summary, list[Recording]]:
    """The summary, and the first few recordings, thinned for a picture.

    Stored windows are laid end to end.
    """
    path, options = Path(path), options or ReadOptions()
    totals = _Totals()
    if files := stored_files(path):
        totals.add(_end_to_end(read_stored(files, options, labelled=True), totals))
    else:
        try:
            totals.add(Recordings(path, options, labelled=True))
        except DataError as doubt:  # about the labels, if the rest can be read
            totals = _Totals()
            totals.add(Recordings(path, options))
            totals.notes = {str(doubt): None} | totals.notes
    if not (outlines := totals.outlines):
        raise DataError(f"{path} holds no windows.", "Collect some data first.")
    channels, units = common_channels(outlines)
    stated = dict(
        zip(*common_channels([o._replace(units=o.stated) for o in outlines]), strict=True)
    )
    names = channels if files else named_by_gravity(channels, outlines)
    rates, notes = [outline.rate for outline in outlines if outline.rate], []
    clocked = len(rates) == len(outlines)
    if rates and max(rates) > 1.02 * min(rates):
        notes.append(f"Rates run from {min(rates):.4g} to {max(rates):.4g} Hz.")
    if rates and not clocked:
        notes.append(f"{len(outlines) - len(rates)} of the recordings have no clock.")
    if odd := next((o for o in outlines if not set(o.channels) & set(channels)), None):
        notes.append(f"{odd.name} has other channels: {', '.join(odd.channels)}.")
    order = axis_order(channels)
    summary = Summary(
        rate=common_rate(outlines) if clocked else None,
        samples=totals.rows,
        channels=[names[i] for i in order],
        units=[units[i] for i in order],
        inferred_units=[names[i] for i in order if units[i] and not stated[channels[i]]],
        seconds=round(totals.seconds, 3) or None,
        gaps=totals.gaps,
        invalid_rows=totals.invalid,
        classes=dict(sorted(totals.classes.items())),
        recordings=len(outlines),
        window=totals.window,
        notes=[*notes, *totals.notes],
        domains=dict(totals.domains),
    )
    renamed = dict(zip(channels, names, strict=True))
    return summary, [
        replace(
            picture.whole(), channels=tuple(renamed.get(c, c) for c in o.channels), units=o.units
        )
        for picture, o in zip(totals.pictures, outlines, strict=False)
    ]


class _Totals:
    """Counts over the pieces of all recordings."""

    def __init__(self) -> None:
        self.rows = self.invalid = self.gaps = 0
        self.seconds = 0.0
        self.window: int | None = None
        self.classes: Counter[str] = Counter()
        self.domains: Counter[str] = Counter()
        self.notes: dict[str, None] = {}
        self.outlines: list[Outline] = []
        self.pictures: list[_Picture] = []

    def add(self, pieces: Iterable[Recording]) -> None:
        spellings: dict[str, str] = {}
        begun = broken = False
        for piece in pieces:
            rows = len(piece.values)
            if not piece.first_row:
                self.outlines.append(Outline.of(piece))
                self.pictures += [_Picture()] * (len(self.outlines) <= _PICTURED)
                begun = broken = False
            if len(self.outlines) <= _PICTURED:
                self.pictures[-1].add(piece)
            self.rows += rows
            self.seconds += rows / (piece.rate or np.inf)
            self.notes |= dict.fromkeys(piece.notes)
            if piece.domain:
                self.domains[piece.domain] += rows
            if piece.labels is not None:
                counts = np.bincount(piece.labels + 1, minlength=len(piece.classes) + 1)[1:]
                for name, count in zip(piece.classes, counts.tolist(), strict=True):
                    self.classes[spellings.setdefault(class_key(name), class_name(name))] += count
            # Gaps are holes in the clock and runs of invalid rows that lie between valid rows.
            if not (piece.breaks or broken) and np.isfinite(piece.values.sum(dtype=np.float64)):
                begun = True
                continue
            valid = np.flatnonzero(np.isfinite(piece.values).all(axis=1))
            steps = np.diff(valid + np.searchsorted(piece.breaks, valid, side="right"), prepend=-1)
            self.invalid += rows - len(valid)
            if len(valid):
                self.gaps += int(np.count_nonzero(steps[1:] > 1))
                self.gaps += bool(begun and (broken or steps[0] > 1))
            begun, broken = begun or bool(len(valid)), rows - 1 not in valid[-1:]


class _Picture:
    """A long recording as the lowest and highest value of every so many rows."""

    def __init__(self) -> None:
        self._pieces: list[Recording] = []
        self._step = 1

    def add(self, piece: Recording) -> None:
        self._pieces.append(_extremes(piece, self._step))
        if (rows := sum(len(piece.values) for piece in self._pieces)) > _PICTURED_ROWS:
            step = 2 * rows // _PICTURED_ROWS
            self._pieces, self._step = [_extremes(self.whole(), step)], self._step * step

    def whole(self) -> Recording:
        return concatenate(self._pieces)


def _extremes(piece: Recording, step: int) -> Recording:
    """One row for every `step`."""
    if step == 1:
        return piece
    starts = np.arange(0, len(piece.values), 2 * step)
    values = np.empty((2 * len(starts), piece.values.shape[1]), np.float32)
    for column, cells in enumerate(np.ascontiguousarray(piece.values.T)):
        values[::2, column] = np.fmin.reduceat(cells, starts)
        values[1::2, column] = np.fmax.reduceat(cells, starts)
    return replace(
        piece.take(starts.repeat(2)),
        values=values,
        rate=piece.rate and piece.rate / step,
        breaks=tuple(dict.fromkeys(row // step for row in piece.breaks)),
        notes=[],
    )


def _end_to_end(batches: Iterable[Stored], totals: _Totals) -> Iterator[Recording]:
    name, before = "", 0
    for stored in batches:
        part, length = stored.part, stored.part.x.shape[2]
        rows = part.x.transpose(0, 2, 1).reshape(-1, part.x.shape[1])
        labels = None
        if part.y is not None:
            labels = Labels.from_spellings(part.y.repeat(length).astype(np.int32), part.classes)
        for domain in () if part.domain is None else filter(None, part.domain.tolist()):
            totals.domains[domain] += length
        totals.window, before = totals.window or length, before * (name == stored.name)
        about = (stored.channels, stored.units, stored.rate)
        yield Recording(stored.name, rows, *about, row_labels=labels, first_row=before)
        name, before = stored.name, before + len(rows)
