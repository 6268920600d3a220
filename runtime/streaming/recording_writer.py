"""One device's samples, conditioned and written to a CSV file."""

import csv
import io
import itertools
import logging
import re
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeda.core.channels import axis_order, parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Signal
from edgeda.firmware_bridge.clocks import is_coarse
from edgeda.firmware_bridge.encoders import encode_lines
from edgeda.firmware_bridge.rates import measure_rate, with_lost_rows
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Cut, Windower

# Rows pass through the gateway's own conditioning, as windows of this length one row apart.
SHORTEST_STRETCH = 32

_MEASURING_SECONDS = 3.0
_MEASURING_ROWS = 4096
_HOLE_STEPS = 50

log = logging.getLogger("edgeda.record")


class RecordingWriter:
    """One device's file, which is created with its first rows and always ends on a whole line."""

    def __init__(self, device: str, folder: Path, label: str | None, limit: float | None) -> None:
        self.device = device
        self.path: Path | None = None
        self.signal: Signal | None = None
        self.rows = 0
        self._folder, self._label, self._limit = folder, label, limit
        self._first: list[Samples] = []
        self._first_rows = 0
        self._windower: Windower | None = None
        self._last_window: Floats | None = None
        self._may_break = False
        self._origin = self._time = 0.0
        self._unsaved: list[bytes] = []

    @property
    def seconds(self) -> float:
        return self.rows / self.signal.rate if self.signal else 0.0

    @property
    def full(self) -> bool:
        return self._limit is not None and self.seconds >= self._limit

    def push(self, samples: Samples, now: float) -> None:
        if self._windower:
            self._add(self._windower.push(samples, now))
            return
        if self._first and _form(samples) != _form(self._first[0]):
            self._first, self._first_rows = [], 0
        self._first.append(samples)
        self._first_rows += len(samples.values)
        span = (samples.t or 0) - (self._first[0].t or 0)
        enough = span >= _MEASURING_SECONDS or self._first_rows >= _MEASURING_ROWS
        if samples.rate or samples.t is None or (enough and len(self._first) > 2):
            self._begin(now)

    def save(self, now: float, last: bool = False) -> None:
        if last and not self._windower:
            self._begin(now)
        if self._windower:
            self._add(self._windower.flush() if last else self._windower.poll(now))
        if self._unsaved and self.signal:
            self.path = self.path or self._create(self.signal)
            with self.path.open("ab") as file:
                file.write(b"".join(self._unsaved))
            self._unsaved.clear()

    def _begin(self, now: float) -> None:
        if self._first_rows < SHORTEST_STRETCH:
            return
        first, self._first, self._first_rows = self._first, [], 0
        rate = first[0].rate or _clock_rate(first)
        if rate is None:
            raise DataError(
                f"{self.device} sends neither a rate nor a clock that shows one.",
                "State its rate with --rate.",
            )
        self.signal = _describe(first[0], rate)
        self._windower = Windower(self.signal, hop=1, rate=rate)
        for samples in first:
            self.push(samples, now)

    def _add(self, cut: Cut | None) -> None:
        if cut is None:
            return
        for notice in cut.notices:
            log.warning("%s: %s", self.device, notice.message)
        ends = [end.after for end in cut.ends]
        for start, stop in itertools.pairwise([0, *ends, len(cut.x)]):
            if start < stop:
                self._add_run(cut.x[start:stop], cut.t[start])
            self._may_break = self._may_break or stop in ends

    def _add_run(self, windows: Floats, t: float) -> None:
        """Add the new rows of windows that follow each other."""
        assert self.signal
        rate, last = self.signal.rate, self._last_window
        rows = windows[:, :, -1]
        if last is None:
            self._origin = t
        # A silence that the sender's clock does not show is no hole.
        if last is None or (self._may_break and (windows[0, :, :-1] != last[:, 1:]).any()):
            rows = np.concatenate([windows[0, :, :-1].T, rows])
            if last is not None:
                self._time = max(t - self._origin, self._time + _HOLE_STEPS / rate)
        self._last_window, self._may_break = windows[-1].copy(), False
        if self._limit is not None:
            rows = rows[: max(0, int(np.ceil(self._limit * rate)) - self.rows)]
        ending = b"," + _csv_line([self._label]) if self._label else b"\n"
        for index, line in enumerate(encode_lines(Samples(rows)).split()):
            self._unsaved.append(b"%.7f,%s%s" % (self._time + index / rate, line, ending))
        self._time += len(rows) / rate
        self.rows += len(rows)

    def _create(self, signal: Signal) -> Path:
        words = [self._label, self.device, time.strftime("%Y%m%d-%H%M%S")]
        stem = "_".join(re.sub(r"\W+", "-", word, flags=re.ASCII)[:60] for word in words if word)
        units = signal.units or (None,) * len(signal.channels)
        names = [f"{n} ({u})" if u else n for n, u in zip(signal.channels, units, strict=True)]
        for number in itertools.count(1):
            path = self._folder / (f"{stem}.csv" if number == 1 else f"{stem}-{number}.csv")
            if not path.exists():
                break
        with path.open("xb") as file:
            file.write(_csv_line(["time (s)", *names, *(["label"] if self._label else [])]))
        return path


def _form(samples: Samples) -> tuple[object, ...]:
    return samples.values.shape[1], samples.channels, samples.rate, samples.t is None


def _describe(samples: Samples, rate: float) -> Signal:
    width = samples.values.shape[1]
    sent = samples.channels or unnamed_channels(width)
    names, units = zip(*map(parse_channel, sent, samples.units or [None] * width), strict=True)
    if not all(names) or len(set(names)) < width:
        raise DataError(f"{samples.device} gives two channels one name, or one none.")
    order = axis_order(names)
    return Signal(
        tuple(names[i] for i in order), rate, SHORTEST_STRETCH, tuple(units[i] for i in order)
    )


def _clock_rate(messages: list[Samples]) -> float | None:
    """The rate between the stamps of these messages, leaving out holes and repeats."""
    if messages[0].t is None:
        return None
    stamps = [[s.t or 0.0] if s.times is None else s.times.tolist() for s in messages]
    rows = {t: len(s.values) // len(ts) for s, ts in zip(messages, stamps, strict=True) for t in ts}
    times = sorted(rows)
    steps = np.diff(times)
    pace = measure_rate(steps, with_lost_rows(steps, np.array([rows[t] for t in times[:-1]])))
    coarse = is_coarse(list(itertools.chain(*stamps)))
    return float(f"{pace.rate:.4g}") if pace and not coarse else None


def _csv_line(cells: Sequence[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
