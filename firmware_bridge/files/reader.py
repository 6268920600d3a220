"""The recordings under a path, read in pieces so that any length fits in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from edgeda.core.channels import AXES
from edgeda.firmware_bridge.clocks import epoch_unit
from edgeda.firmware_bridge.files import edge_impulse, formats, phone, sensor_files
from edgeda.firmware_bridge.files.columns import to_recordings
from edgeda.firmware_bridge.files.entries import Entry, find_entries
from edgeda.firmware_bridge.files.intervals import label_pieces
from edgeda.firmware_bridge.files.labelling import ClassNames, is_set_aside, labels_in_paths
from edgeda.firmware_bridge.files.options import ReadOptions, ReadRequest
from edgeda.firmware_bridge.files.recording import Labels, Recording, concatenate
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.joining import sensor_rank

_KEPT_BYTES = 64 << 20  # of recordings that were looked at, so that they need not be read twice

_listener: ContextVar[Callable[[float], object] | None] = ContextVar("progress", default=None)


@contextmanager
def reporting_to(listener: Callable[[float], object]) -> Iterator[None]:
    """Within this block, `listener` hears what share of each DATA has been read, up to 1."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(share: float) -> None:
    if listener := _listener.get():
        listener(share)


class Recordings:
    """Iterating gives the pieces of every recording in a file, a zip or a folder, in order.

    With `labelled`, label files and paths label what has no labels of its own, and doubt about the
    labels is an error. `wanted` are the channels of the model in question.
    """

    def __init__(
        self,
        path: str | Path,
        options: ReadOptions | None = None,
        *,
        labelled: bool = False,
        wanted: tuple[str, ...] = (),
    ) -> None:
        self.path = Path(path)
        self._request = ReadRequest(options or ReadOptions(), labelled, wanted)
        self.entries = find_entries(self.path, self._request)
        self.class_names = ClassNames(self._request.options)
        self._kept: dict[Entry, list[Recording]] = {}
        self._room = _KEPT_BYTES

    def __iter__(self) -> Iterator[Recording]:
        sizes = [sum(source.size for source in entry.sources) or 1 for entry in self.entries]
        before, total = 0, sum(sizes)
        for entry, size in zip(self.entries, sizes, strict=True):
            for piece in self._kept.pop(entry, None) or self._read(entry):
                report_progress(min((before + size * piece.done) / total, 0.999))
                yield self._labelled(entry, piece)
            before += size
        report_progress(1)

    def heads(self) -> Iterator[Recording]:
        """The first piece of each entry."""
        return (self._labelled(entry, self._head(entry)) for entry in self.entries)

    def _head(self, entry: Entry) -> Recording:
        if entry in self._kept:
            return self._kept[entry][0]
        pieces, size = [], 0
        for piece in self._read(entry):
            pieces.append(piece)
            size += piece.values.nbytes + 12 * len(piece.values)
            if size > self._room:
                self._room = 0
                return pieces[0]
        self._kept[entry], self._room = pieces, self._room - size
        return pieces[0]

    def _read(self, entry: Entry) -> Iterator[Recording]:
        """With all that its own files say."""
        pieces = _placed(_read_sensors(entry.sources, self._request), entry)
        if entry.label_file:
            return label_pieces(pieces, entry.label_file)
        if labelling := entry.labelling:
            return (edge_impulse.apply_labelling(piece, labelling) for piece in pieces)
        return pieces

    def _labelled(self, entry: Entry, piece: Recording) -> Recording:
        options = self._request.options
        if not self._request.labelled:
            return piece
        if is_set_aside(entry.path):
            return replace(piece, row_labels=None)
        if entry.label:
            piece = piece.labelled(entry.label)
        elif options.labels_from != "column":
            unlabeled = not (piece.row_labels or options.layout)
            if (options.labels_from or unlabeled) and self._path_labels:
                piece = piece.labelled(self._path_labels[entry])
        if self.class_names and (labels := piece.row_labels):
            renamed = Labels.from_spellings(labels.codes, self.class_names(labels.classes))
            piece = replace(piece, row_labels=renamed)
        return piece

    @cached_property
    def _path_labels(self) -> dict[Entry, str]:
        names = labels_in_paths(
            str(self.path),
            [entry.path for entry in self.entries],
            self._request.options.labels_from,
            lambda: any(self._head(entry).row_labels for entry in self.entries),
        )
        return dict(zip(self.entries, names, strict=True)) if any(names) else {}


def read_recordings(
    path: str | Path, options: ReadOptions | None = None, *, labelled: bool = False
) -> list[Recording]:
    """Every recording in a file, a zip or a folder, each whole in memory."""
    found, pieces = [], []
    for piece in Recordings(path, options, labelled=labelled):
        pieces.append(piece)
        if piece.last:
            found.append(concatenate(pieces))
            pieces = []
    return found


def _placed(pieces: Iterator[Recording], entry: Entry) -> Iterator[Recording]:
    """With the domain and the time that the path gives. A clock with dates needs none."""
    shift, notes = None, entry.notes
    for piece in pieces:
        if shift is None:
            began = float(piece.seconds(0))
            shift = 0.0 if entry.start is None or epoch_unit(began) else entry.start - began
        if shift:
            times = None if piece.times is None else np.asarray(piece.times + shift)
            piece = replace(piece, times=times, origin=piece.origin + shift, time_of_day=False)
        yield replace(piece, domain=entry.domain or piece.domain, notes=[*piece.notes, *notes])
        notes = []


def _read_sensors(sources: list[Source], request: ReadRequest) -> Iterator[Recording]:
    """--channels and --units apply to the joined sensors, not to each file."""
    if len(sources) == 1 and not phone.is_watch_file(sources[0]):
        return _read_file(sources[0], request)
    each = replace(request, options=replace(request.options, channels=None, units=None), wanted=())
    filled = [s for s in sources if s.size > 4096 or s.head().count(b"\n") > 1] or [*sources]
    exported = phone.sensor_of(sources[0]) or phone.is_watch_file(sources[0])
    name = (exported and sources[0].name.rpartition("/")[0]) or sources[0].name
    # The others may have rates of their own, so --data-rate is the accelerometer's.
    filled.sort(key=lambda source: sensor_rank([f"{_sensor(source)}_{axis}" for axis in AXES]))
    rest = replace(each, options=replace(each.options, rate=None))
    sensors = [_read_file(source, rest if at else each) for at, source in enumerate(filled)]
    return sensor_files.joined(name, sensors, request)


def _read_file(source: Source, request: ReadRequest) -> Iterator[Recording]:
    tables = formats.read_tables(source, request.options)
    return to_recordings(source, tables, request, _sensor(source))


def _sensor(source: Source) -> str | None:
    return phone.sensor_of(source) or sensor_files.sensor_in_path(source.path)
