"""From a path to its windows, a part at a time, so that any length fits in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.files import ReadOptions, Recording, Recordings
from edgeda.runtime.data.common_signal import (
    Outline,
    common_channels,
    common_rate,
    fitting_window,
    named_by_gravity,
    shown_units,
)
from edgeda.runtime.data.cutting import Cutter
from edgeda.runtime.data.file_windows import FileWindows, tell
from edgeda.runtime.data.stored import own_signal, read_stored, stored_files


class NoLabelsError(DataError):
    """The data has no labels at all."""

    @classmethod
    def at(cls, path: Path | str) -> "NoLabelsError":
        return cls(
            f"{path} has no labels.",
            "Give it a `label` column (or name yours with --label-column), put recordings in a "
            "folder for each class, or save y in an npz.",
        )


class TooShortError(DataError):
    """No stretch of the data, or no run of one label, fills a window."""


class WindowReader:
    """Iterate once for the parts, none of which is empty. Notes are logged at the end.

    Without a `signal`, the data's own is found first, with `window` and `rate` if they are given.
    `several` says whether the path holds more than one file's recording.
    """

    def __init__(
        self,
        path: Path,
        signal: Signal | None,
        hop: int | None,
        options: ReadOptions | None,
        labelled: bool,
        window: int | None = None,
        rate: float | None = None,
    ) -> None:
        if window is not None and window < 2:
            raise UsageError(f"A window of {window} samples is too short.", "Use 2 or more.")
        if rate is not None:
            ReadOptions(rate=rate)
        options = options or ReadOptions()
        self._path, self._labelled, self._own = path, labelled, signal is None
        self._units: dict[str, Outline] = {}
        self._classes: dict[str, str] = {}
        self.notes: list[tuple[str, str]] = []
        self.stored = stored_files(path)
        if self.stored:
            self._stored = read_stored(self.stored, options, labelled, whole=signal is None)
            signal = signal or self._stored_signal(window, rate)
        else:
            wanted = signal.channels if signal else ()
            self.recordings = Recordings(path, options, labelled=labelled, wanted=wanted)
            signal = signal or self._recorded_signal(window, rate)
        self.signal, self._cutter = signal, Cutter(signal, hop)
        self.several = len(self.stored or self.recordings.entries) > 1

    def __iter__(self) -> Iterator[FileWindows]:
        yield from self._cut_stored() if self.stored else self._cut_recordings()
        tell(self.notes + self._cutter.notes)

    def with_events(self, events: Iterable[str]) -> Iterator[FileWindows]:
        """In place of iterating: cut as a stream, with a label only on windows that hold an event.

        That is a run of one of these classes that reaches into the middle of the window.
        """
        classes, signal = tuple(events), self.signal
        keys = list(map(class_key, classes))
        runs: list[tuple[float, float, int]] = []

        def noted() -> Iterator[Recording]:
            for piece in (part for whole in self._pieces() for part in _between_restarts(whole)):
                piece = replace(piece, rate=piece.rate or signal.rate)
                # No window that is still to come starts before the last of the piece before.
                since = piece.seconds(0) - 2 * signal.window / signal.rate
                runs[:] = [run for run in runs if piece.first_row and run[1] >= since]
                for code, name in enumerate(piece.classes):
                    if class_key(name) in keys:
                        inside = np.diff(piece.labels == code, prepend=False, append=False)
                        spans = piece.seconds(np.flatnonzero(inside).reshape(-1, 2) - [0, 1])
                        runs.extend((a, b, keys.index(class_key(name))) for a, b in spans.tolist())
                yield piece

        reach, windows = self._cutter.hop / signal.rate / 2, 0
        for part in self._cutter.whole(noted()):
            middle = np.asarray(part.t) + signal.window / signal.rate / 2
            y, windows = np.full(len(middle), -1), windows + len(middle)
            for start, end, label in runs:
                y[slice(*np.searchsorted(middle, (start - reach, end + reach + 1e-6)))] = label
            yield replace(part, y=y, classes=classes)
        if not windows:
            raise self._too_short() if self._classes else self._no_labels()

    def _stored_signal(self, window: int | None, rate: float | None) -> Signal:
        files = [replace(s, units=shown_units(s.part.x, s.channels, s.units)) for s in self._stored]
        if not files:
            raise self._no_windows()
        self._stored = (files.pop(0) for _ in range(len(files)))
        signal = own_signal(files[0], window, rate)
        return signal if any(signal.units or ()) else msgspec.structs.replace(signal, units=None)

    def _recorded_signal(self, window: int | None, rate: float | None) -> Signal:
        outlines = []
        for head in self.recordings.heads():
            self._units[head.name] = outline = Outline.of(head)
            if (
                not self._labelled
                or head.classes
                or (head.row_labels and (head.domain or not head.last))
            ):
                outlines.append(outline)
        if not outlines:
            raise self._no_labels()
        channels, units = common_channels(outlines)
        for outline in outlines:
            if unshared := [name for name in outline.channels if name not in channels]:
                note = f"{', '.join(unshared)} left out: other recordings lack them."
                self.notes.append((outline.name, note))
        rate = float(rate or common_rate(outlines))
        channels, window = (
            named_by_gravity(channels, outlines),
            window or fitting_window(outlines, rate),
        )
        return Signal(channels, rate, window, units if any(units) else None)

    def _cut_stored(self) -> Iterator[FileWindows]:
        """Recordings are numbered on through the files."""
        name, first, following, windows = "", 0, 0, 0
        for stored in self._stored:
            if stored.name != name:
                self.notes += self._cutter.notes
                name, first, self._cutter = (
                    stored.name,
                    following,
                    Cutter(self.signal, self._cutter.hop),
                )
            for part in self._cutter.stored(stored):
                windows += len(part.x)
                if self.several:
                    own = (
                        np.zeros(len(part.x), np.int64)
                        if part.recording is None
                        else part.recording
                    )
                    part = replace(part, recording=first + own)
                    following = max(following, first + int(own.max()) + 1)
                yield part
        if not windows:
            raise self._no_windows()

    def _cut_recordings(self) -> Iterator[FileWindows]:
        cut = self._cutter.by_label if self._labelled else self._cutter.whole
        found: set[str] | None = None
        for part in cut(self._pieces()):
            found = found or set()
            if part.y is not None:
                found |= {class_key(part.classes[index]) for index in set(part.y.tolist())}
            yield part
        if self._labelled and not self._classes:
            raise self._no_labels()
        if found is None:
            raise self._too_short()
        if absent := [name for key, name in self._classes.items() if key not in found]:
            note = f"No run of {', '.join(absent[:8])} fills a window: left out."
            self.notes.append((str(self._path), note))
        if self._labelled and (unused := self.recordings.class_names.unused):
            self.notes.append((str(self._path), f"It has no class {unused[0]} to rename or drop."))

    def _pieces(self) -> Iterator[Recording]:
        for piece in self.recordings:
            if self._labelled and piece.last and not (piece.first_row or piece.classes):
                self.notes += [(piece.name, note) for note in piece.notes]
                self.notes.append((piece.name, "It has no labels: left out."))
                continue
            if self._labelled:
                self._classes |= {class_key(name): name for name in piece.classes}
            if self._own:
                piece = replace(piece, units=self._units[piece.name].units)
            elif piece.rate is None:
                note = f"It has no clock, so it is read at {self.signal.rate:g} Hz."
                self.notes.append((piece.name, f"{note} If not, pass --data-rate."))
            yield piece

    def _no_windows(self) -> DataError:
        return DataError(f"{self._path} holds no windows.", "Collect some data first.")

    def _no_labels(self) -> DataError:
        """Labels that were given but came to nothing must not pass for none."""
        if tracks := [entry.label_file for entry in self.recordings.entries if entry.label_file]:
            return DataError(
                f"None of the intervals in {tracks[0].source.name} lies within {self._path}.",
                "Give them in seconds from the start, or on the recording's own clock.",
            )
        if self.recordings.class_names.used:
            return DataError(f"--drop-class leaves no labels in {self._path}.")
        return NoLabelsError.at(self._path)

    def _too_short(self) -> DataError:
        signal, rows, invalid = self.signal, self._cutter.rows, self._cutter.invalid
        needed = f"one window ({signal.window} samples at {signal.rate:g} Hz)"
        if invalid * signal.window * 2 > rows:
            return TooShortError(
                f"{self._path} has NaN or no number in {invalid:,} of its {rows:,} rows, which "
                f"leaves no stretch as long as {needed}.",
                "Fix those rows, or leave the faulty column out with --channels.",
            )
        stretch = "run of one label" if self._labelled else "unbroken stretch"
        return TooShortError(
            f"{self._path} is too short: of its {rows:,} rows, no {stretch} is as long as "
            f"{needed}.",
            "Record for longer, or train with a smaller --window.",
        )


def _between_restarts(piece: Recording) -> Iterator[Recording]:
    """Parts within which the times only rise."""
    times, rows = piece.times, len(piece.values)
    restarts = [
        row for row in piece.breaks if times is not None and row > 0 and times[row] < times[row - 1]
    ]
    for start, stop in pairwise((0, *restarts, rows)) if restarts else ():
        breaks = tuple(row - start for row in piece.breaks if start < row < stop)
        first_row, last = 0 if start else piece.first_row, piece.last or stop < rows
        yield replace(piece.take(slice(start, stop)), breaks=breaks, first_row=first_row, last=last)
    if not restarts:
        yield piece
