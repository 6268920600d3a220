"""Files through the Windower, so that they are cut exactly as streams are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Indices, Signal, Times
from edgeda.firmware_bridge.files import Recording
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Cut, Windower
from edgeda.runtime.conditioning.clock import gap_seconds
from edgeda.runtime.conditioning.layout import find_layout
from edgeda.runtime.conditioning.segment import SAME_RATE
from edgeda.runtime.data.file_windows import FileWindows
from edgeda.runtime.data.stored import Stored


class Cutter:
    """Cuts files to one signal, and gathers (file, note) pairs on what it could not use."""

    def __init__(self, signal: Signal, hop: int | None) -> None:
        self.signal, self._hop = signal, hop
        self.notes: list[tuple[str, str]] = []
        self.dropped: Counter[str] = Counter()

    def whole(self, recording: Recording) -> FileWindows:
        recording = self._with_rate(recording)
        x, t, segments = self._cut(recording.name, recording.stretches())
        self._report(recording, segments)
        return FileWindows(x, t, _recordings(t))

    def by_label(self, recording: Recording) -> FileWindows:
        """Each run of one label is cut by itself, so no window holds two."""
        recording = self._with_rate(recording)
        codes = recording.labels if recording.labels is not None else np.array([-1])
        edges = np.concatenate(([0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]))
        # Uneven rows may be sparser than their mean rate.
        shortest = self.signal.window * (recording.rate or 0) / self.signal.rate / 2
        runs = np.flatnonzero((codes[edges[:-1]] >= 0) & (np.diff(edges) >= shortest))
        cuts = [self._cut(recording.name, recording.stretches(*edges[i : i + 2])) for i in runs]
        cuts.append(self._cut(recording.name, recording.stretches(0, 1)))  # checks the channels
        x, t = (np.concatenate([cut[field] for cut in cuts[:-1] or cuts]) for field in (0, 1))
        y = np.repeat(codes[edges[runs]], [len(cut[1]) for cut in cuts[:-1]]).astype(np.int64)
        self._report(recording, len(recording.breaks) + 1)
        return FileWindows(x[: len(y)], t[: len(y)], _recordings(t[: len(y)]), y, recording.classes)

    def stored(self, stored: Stored) -> FileWindows:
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
            return replace(part, x=layout.apply(part.x)) if layout else part
        cuts = [
            self._cut(
                stored.name, [Samples(w.T, 0.0, rate, channels=stored.channels, units=stored.units)]
            )
            for w in part.x
        ]
        origin = np.repeat(np.arange(len(cuts)), [len(t) for _, t, _ in cuts])
        if not len(origin):
            raise DataError(
                f"The windows in {stored.name} are {samples} samples at {rate:g} Hz, but "
                f"{signal.window} at {signal.rate:g} Hz are needed.",
                "Cut longer windows, or give the recording itself.",
            )
        offsets = np.concatenate([t for _, t, _ in cuts])
        recording = origin if part.t is None else part.recording
        return FileWindows(
            np.concatenate([x for x, _, _ in cuts]),
            offsets if part.t is None else offsets + part.t[origin],
            recording if recording is origin or recording is None else recording[origin],
            None if part.y is None else part.y[origin],
            part.classes,
            None if part.domain is None else part.domain[origin],
        )

    def _with_rate(self, recording: Recording) -> Recording:
        self.notes += [(recording.name, note) for note in recording.notes]
        self.dropped.clear()
        return recording if recording.rate else replace(recording, rate=self.signal.rate)

    def _cut(self, name: str, stretches: Iterable[Samples]) -> tuple[Floats, Times, int]:
        """Windows, their start times, and how many segments gave them."""
        windower = Windower(self.signal, self._hop)
        cuts = [cut for cut in _stream(windower, stretches) if cut is not None]
        if windower.refusal:
            raise DataError(f"{name}: {windower.refusal.message}")
        self.dropped.update(windower.dropped)
        self.notes += [(name, n.message) for c in cuts for n in c.notices if n.kind == "rate"]
        filled = [cut.x for cut in cuts if len(cut.x)]
        empty = np.empty((0, len(self.signal.channels), self.signal.window), np.float32)
        x = filled[0] if len(filled) == 1 else np.concatenate([empty, *filled])
        return x, np.array([t for cut in cuts for t in cut.t]), sum(len(c.ends) for c in cuts)

    def _report(self, recording: Recording, segments: int) -> None:
        if invalid := self.dropped["invalid"]:
            rows = f"{invalid:,} rows hold" if invalid > 1 else "1 row holds"
            note = f"{rows} NaN or no number. They count as gaps, and no window spans one."
            self.notes.append((recording.name, note))
        elif recording.breaks and segments > 1:
            gaps = len(recording.breaks)
            note = f"Its clock has {gaps:,} gap{'s' * (gaps > 1)}. No window spans a long one."
            self.notes.append((recording.name, note))


def _stream(windower: Windower, stretches: Iterable[Samples]) -> Iterator[Cut | None]:
    """A file's rate is settled, so its holes and restarts must not pass for another rate."""
    latest = due = -np.inf
    for samples in stretches:
        t, seconds = samples.t or 0.0, len(samples.values) / (samples.rate or np.inf)
        if t <= latest or (samples.rate and t > due + gap_seconds(windower.signal)):
            yield windower.flush()
        latest, due = t + seconds / 2, t + seconds
        yield windower.push(samples, 0.0)
    yield windower.flush()


def _recordings(t: Times) -> Indices:
    """A clock that restarts begins another recording, so times within one always rise."""
    return np.cumsum(np.diff(t, prepend=-np.inf) <= 0, dtype=np.int64)
