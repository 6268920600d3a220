"""A recording as the devices that would have sent it."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.batch import Arrivals
from edgeda.firmware_bridge.samples import Samples

# A hole in a recording stays in `t`, but is not waited out for longer than this.
_LONGEST_WAIT = 5.0
_BATCH = 256


@dataclass(frozen=True)
class Playback:
    """`stretches` are gap-free runs of rows, each with a `rate` or with `times`.

    One continues the last if its `t` says so and it is no `restart`.

    `speed` 0 is as fast as possible, and `repeat` 0 is for ever. `rows` is the size of a message:
    by default 64, or a tenth of a second if that is more. `start` is the `t` of the first row:
    by default now, or so much earlier that a playback that outruns the clock ends at the present.
    """

    stretches: Sequence[Samples]
    devices: Sequence[str] = ("replay",)
    speed: float = 1.0
    rows: int | None = None
    repeat: int = 1
    start: float | None = None

    def __post_init__(self) -> None:
        if not any(len(stretch.values) for stretch in self.stretches):
            raise DataError("There is nothing to replay.", "Give a recording that has rows.")
        if not all(stretch.rate or stretch.times is not None for stretch in self.stretches):
            raise DataError("The recording has no clock.", "Give its rate with --rate.")
        if not (self.speed >= 0 and 0 <= (self.start or 0) < 1e11):
            raise UsageError("Speed and start time cannot be negative.", "Check the flags.")

    def __iter__(self) -> Iterator[tuple[float, str, Samples]]:
        """Each message with its device, and the seconds after the start at which it is due.

        Devices share one `Samples`, and take their turns evenly over its duration.
        """
        elapsed, speed = 0.0, self.speed or math.inf
        for seq, (samples, pause, duration) in enumerate(self._messages()):
            samples.seq = seq
            elapsed += pause
            for turn, device in enumerate(self.devices, 1):
                yield (elapsed + duration * turn / len(self.devices)) / speed, device, samples
            elapsed += duration

    def _messages(self) -> Iterator[tuple[Samples, float, float]]:
        end = self._default_start() if self.start is None else self.start
        burst = -1
        for stretch, hole in self._with_holes(self.repeat):
            burst += burst < 0 or hole > 0
            (own_start, rate), count = _start_and_rate(stretch), len(stretch.values)
            start, rows = end + hole, self.rows or max(64, int(rate / 10))
            for first in range(0, count, rows):
                part = replace(stretch, values=stretch.values[first : first + rows], restart=False)
                part.t = start + first / rate
                part.burst = None if stretch.burst is None else burst
                if stretch.times is not None:
                    part.times = stretch.times[first : first + rows] - own_start + start
                    part.t = float(part.times[0])
                yield part, 0 if first else min(hole, _LONGEST_WAIT), len(part.values) / rate
            end = start + count / rate

    def _with_holes(self, repeat: int) -> Iterator[tuple[Samples, float]]:
        """Each stretch, and the seconds between it and the one before."""
        own_end = None
        for _ in range(repeat) if repeat else itertools.count():
            for stretch in self.stretches:
                if count := len(stretch.values):
                    own_start, rate = _start_and_rate(stretch)
                    hole = 0.0 if own_end is None else own_start - own_end
                    if stretch.t and not stretch.restart and abs(hole) < 2 / rate:
                        hole = 0.0
                    elif own_end is not None and hole < 2 / rate:
                        # Different recordings are set well apart, so no window joins them.
                        hole = max(10.0, 256 / rate)
                    yield stretch, hole
                    own_end = own_start + count / rate

    def _default_start(self) -> float:
        def gain(repeat: int) -> float:
            """How far `t` gets ahead of the clock."""
            ahead = 0.0
            for stretch, hole in self._with_holes(repeat):
                seconds = len(stretch.values) / _start_and_rate(stretch)[1]
                waited = (min(hole, _LONGEST_WAIT) + seconds) / (self.speed or math.inf)
                ahead += hole + seconds - waited
            return ahead

        ahead = gain(1) + (self.repeat - 1) * (gain(2) - gain(1)) if self.repeat else 0.0
        return float(max(0, int(time.time() - max(0.0, ahead))))


def _start_and_rate(stretch: Samples) -> tuple[float, float]:
    if stretch.times is None:
        return stretch.t or 0.0, stretch.rate or 1.0
    span = float(stretch.times[-1] - stretch.times[0])
    return float(stretch.times[0]), (len(stretch.times) - 1) / span if span > 0 else 100.0


class ReplayTransport:
    """A playback as a transport, with no broker or port between. `connected` until it is over."""

    name = "replay"
    problem = None

    def __init__(self, playback: Playback) -> None:
        self._messages = iter(playback)
        self._next = next(self._messages, None)
        self._began = time.monotonic()

    @property
    def connected(self) -> bool:
        return self._next is not None

    def fileno(self) -> None:
        return None

    def patience(self) -> float:
        return self._began + self._next[0] - time.monotonic() if self._next else 1.0

    def read(self) -> Arrivals:
        batch = Arrivals()
        while self._next and self.patience() <= 0 and len(batch.samples) < _BATCH:
            _, device, samples = self._next
            batch.samples.append(replace(samples, device=device))
            self._next = next(self._messages, None)
        return batch

    def close(self) -> None:
        self._next = None
