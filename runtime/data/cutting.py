"""Files through the Windower, so that they are cut exactly as streams are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.firmware_bridge.files import Recording
from edgeda.firmware_bridge.files.recording import with_last
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Cut, Windower
from edgeda.runtime.conditioning.clock import gap_seconds
from edgeda.runtime.conditioning.layout import find_layout
from edgeda.runtime.conditioning.segment import SAME_RATE
from edgeda.runtime.data import file_windows
from edgeda.runtime.data.file_windows import FileWindows
from edgeda.runtime.data.stored import Stored

_MOST_ROWS = 1 << 15  # in one message, so that windows follow a clock that drifts


class Cutter:
    """Cuts files to one signal, and gathers (file, note) pairs on what it could not use.

    It numbers the recordings as it goes. `rows` and `invalid` count the rows that it was given.
    """

    def __init__(self, signal: Signal, hop: int | None) -> None:
        self.signal, self.hop = signal, Windower(signal, hop).hop
        self.notes: list[tuple[str, str]] = []
        self.rows = self.invalid = 0
        self._number, self._latest = -1, np.inf
        self._run: _Run | None = None
        self._label = ""

    def whole(self, pieces: Iterable[Recording]) -> Iterator[FileWindows]:
        """As a stream would be cut."""
        return self._recordings(pieces, by_label=False)

    def by_label(self, pieces: Iterable[Recording]) -> Iterator[FileWindows]:
        """Each run of one label is cut by itself, so no window holds two."""
        return self._recordings(pieces, by_label=True)

    def stored(self, stored: Stored) -> Iterator[FileWindows]:
        """Windows of another length or rate are each cut again, like short recordings."""
        part, signal = stored.part, self.signal
        _, count, samples = part.x.shape
        rate = stored.rate or signal.rate
        if (count, samples) == (signal.window, len(signal.channels)) and count != samples:
            raise DataError(
                f"In {stored.name}, x has shape {part.x.shape}: samples come before channels.",
                "Save x.transpose(0, 2, 1).",
            )
        if samples == signal.window and abs(rate / signal.rate - 1) <= SAME_RATE:
            try:
                layout = find_layout(signal, count, stored.channels, stored.units)
            except DataError as error:
                raise DataError(f"{stored.name}: {error.message}", error.hint) from error
            yield replace(part, x=layout.apply(part.x)) if layout else part
            return
        if not len(part.x):
            yield replace(part, x=np.empty((0, len(signal.channels), signal.window), np.float32))
        step = max(self._most_rows(rate) // samples, 1)
        for start in range(0, len(part.x), step):
            cuts = []
            for window in part.x[start : start + step]:
                run = _Run(self, stored.name)
                run.push(Samples(window.T, 0.0, rate, channels=stored.channels, units=stored.units))
                cuts.append(run.take(ending=True))
            origin = start + np.repeat(np.arange(len(cuts)), [len(t) for _, t in cuts])
            if not len(origin):
                raise DataError(
                    f"The windows in {stored.name} are {samples} samples at {rate:g} Hz, but "
                    f"{signal.window} at {signal.rate:g} Hz are needed.",
                    "Cut longer windows, or give the recording itself.",
                )
            x, offsets = (np.concatenate(arrays) for arrays in zip(*cuts, strict=True))
            cut = replace(part, x=part.x[:, :0]).take(origin)
            if cut.t is None:
                yield replace(cut, x=x, t=offsets, recording=self._numbers(offsets))
            else:
                yield replace(cut, x=x, t=offsets + cut.t)

    def _recordings(self, pieces: Iterable[Recording], by_label: bool) -> Iterator[FileWindows]:
        gaps = invalid = windows = 0
        for piece in pieces:
            piece = piece if piece.rate else replace(piece, rate=self.signal.rate)
            if not piece.first_row:
                self._latest, gaps, invalid, windows = np.inf, 0, self.invalid, 0
            self.notes += [(piece.name, note) for note in piece.notes]
            self.rows, gaps = self.rows + len(piece.values), gaps + len(piece.breaks)
            cuts, size = [], 0
            for cut, last in with_last(cut for cut in self._cuts(piece, by_label) if len(cut[0])):
                cuts.append(cut)
                size, windows = size + cut[0].size, windows + len(cut[0])
                if last or size > file_windows.BATCH_VALUES / 2:
                    yield self._joined(piece, cuts, by_label)
                    cuts, size = [], 0
            if piece.last:
                self._report(piece, gaps, self.invalid - invalid, windows)

    def _cuts(self, piece: Recording, by_label: bool) -> Iterator[tuple[Floats, Times, str]]:
        """Windows, their starts and their label. A run stays open for the next piece."""
        if by_label and not piece.first_row:  # the channels are checked even if no run is cut
            _Run(self, piece.name).push(piece.samples(0, 1))
        for start, stop, label in self._runs(piece) if by_label else [(0, None, "")]:
            if self._run and (start or class_key(label) != class_key(self._label)):
                yield *self._run.take(ending=True), self._label
                self._run = None
            if label or not by_label:
                self._run, self._label = self._run or _Run(self, piece.name), label
                for span in piece.spans(start, stop, self._most_rows(piece.rate or 0)):
                    self._run.push(piece.samples(*span))
                    yield *self._run.take(), label
        if self._run and piece.last:
            yield *self._run.take(ending=True), self._label
            self._run = None

    def _runs(self, piece: Recording) -> list[tuple[int, int, str]]:
        """Those that are long enough, and the first and last, which other pieces may continue."""
        if (codes := piece.labels) is None:
            return [(0, len(piece.values), "")]
        edges = np.concatenate(([0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]))
        # Uneven rows may be sparser than their mean rate.
        kept = np.diff(edges) >= self.signal.window * (piece.rate or 0) / self.signal.rate / 2
        kept[[0, -1]] = True
        names = (*piece.classes, "")
        return [(edges[i], edges[i + 1], names[codes[edges[i]]]) for i in np.flatnonzero(kept)]

    def _joined(
        self, piece: Recording, cuts: list[tuple[Floats, Times, str]], labelled: bool
    ) -> FileWindows:
        xs, ts, labels = zip(*cuts, strict=True)
        t, classes = np.concatenate(ts), tuple(dict.fromkeys(labels))
        y = np.repeat([classes.index(label) for label in labels], list(map(len, ts)))
        return FileWindows(
            piece.name,
            xs[0] if len(xs) == 1 else np.concatenate(xs),
            t,
            self._numbers(t),
            y if labelled else None,
            classes if labelled else (),
            None if piece.domain is None else np.full(len(t), piece.domain),
        )

    def _numbers(self, t: Times) -> Indices:
        """A clock that restarts begins another recording, so times within one always rise."""
        numbers = self._number + np.cumsum(np.diff(t, prepend=self._latest) <= 0, dtype=np.int64)
        self._number, self._latest = int(numbers[-1]), t[-1]
        return numbers

    def _most_rows(self, rate: float) -> int:
        """As many as give half a batch of windows."""
        windows = file_windows.BATCH_VALUES / 2 / len(self.signal.channels) / self.signal.window
        return int(max(min(windows * self.hop * rate / self.signal.rate, _MOST_ROWS), 256))

    def _report(self, piece: Recording, gaps: int, invalid: int, windows: int) -> None:
        if not windows:
            self.notes.append((piece.name, "It gives no whole window."))
        if invalid:
            rows = f"{invalid:,} rows hold" if invalid > 1 else "1 row holds"
            note = f"{rows} NaN or no number. They count as gaps, and no window spans one."
            self.notes.append((piece.name, note))
        elif gaps and piece.times is not None:
            note = f"Its clock has {gaps:,} gap{'s' * (gaps > 1)}. No window spans a long one."
            self.notes.append((piece.name, note))


class _Run:
    """One Windower. A file's rate is settled, so its holes must not pass for another rate."""

    def __init__(self, cutter: Cutter, name: str) -> None:
        self._cutter, self._name = cutter, name
        self._windower = Windower(cutter.signal, cutter.hop)
        self._cuts: list[Cut | None] = []
        self._latest = self._due = -np.inf

    def push(self, samples: Samples) -> None:
        windower = self._windower
        t, seconds = samples.t or 0.0, len(samples.values) / (samples.rate or np.inf)
        late = samples.rate and t > self._due + gap_seconds(windower.signal)
        if samples.restart or t <= self._latest or late:
            self._cuts.append(windower.flush())
        self._latest, self._due = t + seconds / 2, t + seconds
        self._cuts.append(windower.push(samples, 0.0))
        if windower.refusal:
            raise DataError(f"{self._name}: {windower.refusal.message}")

    def take(self, ending: bool = False) -> tuple[Floats, Times]:
        """The windows so far, and their start times."""
        cutter, signal = self._cutter, self._windower.signal
        if ending:
            self._cuts.append(self._windower.flush())
            cutter.invalid += self._windower.dropped.get("invalid", 0)
        cuts, self._cuts = list(filter(None, self._cuts)), []
        cutter.notes += [
            (self._name, n.message) for c in cuts for n in c.notices if n.kind == "rate"
        ]
        filled = [cut.x for cut in cuts if len(cut.x)]
        empty = np.empty((0, len(signal.channels), signal.window), np.float32)
        x = filled[0] if len(filled) == 1 else np.concatenate([empty, *filled])
        return x, np.array([t for cut in cuts for t in cut.t])
