"""A device's past as the messages that it would have sent, for backtests and replays."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.clocks import epoch_unit
from edgeda.firmware_bridge.files import ReadOptions, Recording, Recordings
from edgeda.firmware_bridge.files.options import DAY
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.data.file_windows import tell
from edgeda.runtime.data.stored import Stored, no_rate, read_stored, stored_files

_MOST_ROWS = 1 << 15
_RPM_SECONDS = 1.0  # for which one speed is taken to hold


class TimedSamples:
    """Iterating gives `Samples` in order, on one rising clock, at bounded memory.

    `burst` counts up at every gap: a hole, another file, or a stored window that does not touch the
    one before. `rate` is taken for data that has no clock and states none.
    """

    def __init__(
        self, path: str | Path, options: ReadOptions | None = None, *, rate: float | None = None
    ) -> None:
        self._path, self._options, self._rate = Path(path), options or ReadOptions(), rate
        self._notes: list[tuple[str, str]] = []
        self._told = False

    def __iter__(self) -> Iterator[Samples]:
        files = stored_files(self._path)
        end, burst, shift = -np.inf, -1, 0.0
        for name, samples, new, daily in self._stored(files) if files else self._recorded():
            rate = samples.rate or np.inf
            if new:
                burst, t = burst + 1, samples.t or 0.0
                # A time of day that is hours behind is on a later day.
                shift = np.ceil((end - t) / DAY - 0.5).clip(0) * DAY if daily else 0.0
                if t + shift < end - 1 / rate:
                    shift = end - t
                    self._notes.append((name, "Its clock starts again, so it follows on directly."))
            samples.t, samples.burst, samples.restart = (samples.t or 0.0) + shift, burst, False
            if samples.times is not None:
                samples.times = samples.times + shift
            end = _end(samples)
            yield samples
        if burst < 0:
            raise DataError(f"{self._path} holds no windows.", "Collect some data first.")
        if not self._told:
            tell(self._notes)
        self._notes, self._told = [], True

    def span(self) -> tuple[float, float]:
        """When it starts and ends. This reads it all."""
        start, end = np.inf, -np.inf
        for samples in self:
            start, end = min(start, samples.t or 0.0), _end(samples)
        return float(start), float(end)

    def _recorded(self) -> Iterator[tuple[str, Samples, bool, bool]]:
        """The file, the samples, whether they follow a gap, and whether their clock has no date."""
        recordings = Recordings(self._path, self._options)
        entries = recordings.entries
        if entries[0].start is not None:
            entries.sort(key=lambda entry: entry.start or 0)
        elif len(entries) > 1 and epoch_unit(next(recordings.heads()).seconds(0)):
            starts = {e: h.seconds(0) for e, h in zip(entries, recordings.heads(), strict=True)}
            entries.sort(key=starts.__getitem__)
        for piece in recordings:
            piece = replace(piece, rate=piece.rate or self._fallback(piece.name))
            self._notes += [(piece.name, note) for note in piece.notes]
            new = {*piece.breaks, *(() if piece.first_row else (0,))}
            for begin, end in piece.spans(most=_rows_a_message(piece)):
                samples = piece.samples(begin, end)
                if piece.rpm is not None and np.isfinite(rpm := piece.rpm[begin:end]).any():
                    samples.rpm = float(np.nanmedian(rpm))
                yield piece.name, samples, begin in new, piece.time_of_day

    def _stored(self, files: list[Path]) -> Iterator[tuple[str, Samples, bool, bool]]:
        """Windows that overlap give only their new rows."""
        before, due = None, 0.0
        for stored in read_stored(files, self._options, labelled=False):
            part, rate = stored.part, stored.rate or self._fallback(stored.name)
            length = part.x.shape[2]
            for row, window in enumerate(part.x):
                whose = (stored.name, None if part.recording is None else part.recording[row])
                t = due if part.t is None else float(part.t[row])
                seen = round((due - t) * rate)
                follows = part.t is not None and whose == before and 0 <= seen < length
                seen, before, due = seen * follows, whose, t + length / rate
                samples = Samples(np.ascontiguousarray(window.T[seen:]), t + seen / rate, rate)
                samples.channels, samples.units = stored.channels, stored.units
                samples.rpm = _rpm(stored, row)
                yield stored.name, samples, not follows, False

    def _fallback(self, name: str) -> float:
        if self._rate is None:
            raise no_rate(name)
        note = f"It has no clock, so it is read at {self._rate:g} Hz. If not, pass --data-rate."
        self._notes.append((name, note))
        return self._rate


def _rows_a_message(piece: Recording) -> int:
    if piece.rpm is None or piece.rpm.min() == piece.rpm.max():
        return _MOST_ROWS
    return min(max(round(_RPM_SECONDS * (piece.rate or 0)), 1), _MOST_ROWS)


def _rpm(stored: Stored, row: int) -> float | None:
    return (
        float(stored.rpm[row]) if stored.rpm is not None and np.isfinite(stored.rpm[row]) else None
    )


def _end(samples: Samples) -> float:
    if samples.times is not None:
        return float(samples.times[-1]) + 1e-6
    return (samples.t or 0.0) + len(samples.values) / (samples.rate or np.inf)
