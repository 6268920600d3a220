"""A device that sends each sensor or axis by itself, on its own line or topic, made whole."""

import time
from collections import Counter, deque
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from edgeda.core.channels import AXES, parse_channel, split_axis
from edgeda.core.signal import Floats, Times
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS
from edgeda.firmware_bridge.joining import Series, join_sensors, sensor_rank
from edgeda.firmware_bridge.samples import Samples

Names = tuple[str, ...]

_KEPT = 8  # messages of a part that wait for the others, or that the others may yet need
_GONE = 512  # messages of the others, after which a part is no longer waited for
_MOST_PARTS = 16
_MOST_DEVICES = 16_384
_FIRST_ROUND = 1.0  # seconds that a device's first part waits to see which others it has


@lru_cache(maxsize=1024)
def canonical(channels: Names) -> Names:
    return tuple(parse_channel(name)[0] for name in channels)


@lru_cache(maxsize=1024)
def axes_in(channels: Names) -> frozenset[str]:
    return frozenset(name for name in canonical(channels) if split_axis(name)[1])


def are_parts(first: Names | None, second: Names | None) -> bool:
    """Whether each has axes, and none of the other's."""
    mine, others = axes_in(first or ()), axes_in(second or ())
    return bool(mine and others) and mine.isdisjoint(others)


class Parts:
    """Gives one message for each of the leading part, which is the accelerometer if there is one.

    A part counts once it has come `sightings` times, since a board prints other things too.
    """

    def __init__(self, sightings: int = 1) -> None:
        self._sightings = sightings
        self._seen: Counter[Names] = Counter()
        self._first: list[Samples] | None = []  # until a part comes round again; then None
        self._recent: dict[Names, deque[Samples]] = {}
        self._heard: dict[Names, int] = {}
        self._count = 0
        self._lead: Names = ()
        self._waiting: deque[tuple[int, Samples]] = deque()

    def push(self, samples: Samples) -> list[Samples]:
        names = samples.channels or ()
        if not axes_in(names):
            # One value beside the axes is a temperature or a battery level.
            return [samples] if samples.values.shape[1] > 1 else []
        if names not in self._recent:
            if len(self._seen) > 4 * _MOST_PARTS:
                self._seen.clear()
            self._seen[names] += 1
        if self._first is None:
            return self._add(samples, names)
        self._first.append(samples)
        enough = self._seen[names] >= 2 * self._sightings or len(self._first) > 4 * _MOST_PARTS
        return self.begin() if enough else []

    def begin(self) -> list[Samples]:
        """Take the parts that have come so far to be all."""
        if (first := self._first) is None:
            return []
        self._first = None
        for names in [names for names, count in self._seen.items() if count >= self._sightings]:
            self._admit(names)
        return [whole for part in first for whole in self._add(part, part.channels or ())]

    def _add(self, samples: Samples, names: Names) -> list[Samples]:
        done = []
        if names not in self._recent:
            if self._seen[names] < self._sightings:
                return []
            done = self._complete(0)
            self._admit(names)
            if names not in self._recent:
                return done
        self._count += 1
        if names == self._lead:
            timed = len(samples.values) > 1 and _times(samples) is not None
            done += self._complete(_KEPT - 1 if timed else 0)
            self._waiting.append((self._count, samples))
        self._recent[names].append(samples)
        self._heard[names] = self._count
        if gone := [part for part, heard in self._heard.items() if self._count - heard > _GONE]:
            done += self._complete(0)
            self._remove(gone)
        return done + self._complete(_KEPT)

    def _admit(self, names: Names) -> None:
        del self._seen[names]
        rivals = [part for part in self._recent if not are_parts(part, names)]
        kept = [part for part in self._recent if part not in rivals]
        if len(kept) < _MOST_PARTS and sum(map(len, kept)) + len(names) <= MAX_CHANNELS:
            self._recent[names], self._heard[names] = deque(maxlen=_KEPT), self._count
            self._remove(rivals)

    def _remove(self, parts: list[Names]) -> None:
        for part in parts:
            del self._recent[part], self._heard[part]
        best = min(map(_rank, self._recent))
        cycle = [part for part in self._recent if _rank(part) == best]
        axes = "".join(min(axes_in(part))[-1] for part in cycle)
        # Listening may have begun at y or z.
        self._lead = cycle[axes.index("x") if axes in ("yzx", "zxy") else 0]

    def _complete(self, may_wait: int) -> list[Samples]:
        done = []
        while self._waiting and (len(self._waiting) > may_wait or self._ready(*self._waiting[0])):
            done.append(self._join(*self._waiting.popleft()))
        return done

    def _ready(self, number: int, lead: Samples) -> bool:
        times = _times(lead) if len(lead.values) > 1 else None
        for names, recent in self._recent.items():
            if not recent:
                return False
            if times is not None and (own := _times(recent[-1])) is not None:
                if own[-1] < times[-1] - (times[-1] - times[-2]) / 2:
                    return False
            elif self._heard[names] < number:
                return False
        return True

    def _join(self, number: int, lead: Samples) -> Samples:
        if len(self._recent) == 1:
            return lead
        blocks, seq = [], lead.seq
        channels: Names = ()
        units: tuple[str | None, ...] = ()
        for names in sorted(self._recent, key=lambda part: (_rank(part), canonical(part))):
            recent = self._recent[names]
            last = lead if names == self._lead else recent[-1] if recent else None
            fresh = self._heard[names] >= number
            blocks.append(lead.values if last is lead else _beside(lead, recent, len(names), fresh))
            channels += names
            units += (last and last.units) or (None,) * len(names)
            seq = seq if last and last.seq == seq else None  # they may share one counter
        stated = units if any(units) else None
        return replace(lead, values=np.hstack(blocks), channels=channels, units=stated, seq=seq)


class DeviceParts:
    """`Parts` for each device that turns out to need them. Call `due` now and then."""

    def __init__(self) -> None:
        self._channels: dict[str | None, Names | None] = {}
        self._parts: dict[str | None, Parts] = {}
        self._starting: dict[Parts, float] = {}

    def push(self, samples: Samples, expected: bool) -> list[Samples]:
        """A part is `expected` to have others if its topic names a sensor or an axis."""
        device, channels = samples.device, samples.channels
        if (parts := self._parts.get(device)) is None:
            before = self._channels.get(device)
            if channels == before:
                return [samples]
            if len(self._channels) >= _MOST_DEVICES:
                self._channels, self._parts = {}, {}
            self._channels[device] = channels
            if not (are_parts(channels, before) or (expected and axes_in(channels or ()))):
                return [samples]
            parts = self._parts[device] = Parts()
            self._starting[parts] = time.monotonic() + _FIRST_ROUND
        return parts.push(samples)

    def due(self) -> list[Samples]:
        ready = [parts for parts, at in self._starting.items() if time.monotonic() > at]
        for parts in ready:
            del self._starting[parts]
        return [samples for parts in ready for samples in parts.begin()]


def _beside(lead: Samples, recent: deque[Samples], width: int, fresh: bool) -> Floats:
    """A part's values at the lead's rows. One sample stands until the next; a block does not."""
    rows = len(lead.values)
    if recent and rows == 1:
        return recent[-1].values[-1:]
    times, own = _times(lead), [stamps for part in recent if (stamps := _times(part)) is not None]
    if times is not None and recent and len(own) == len(recent):
        stamps, values = np.concatenate(own), np.concatenate([part.values for part in recent])
    elif recent and fresh:
        values = recent[-1].values
        times, stamps = np.arange(rows) / rows, np.arange(len(values)) / len(values)
    else:
        return np.full((rows, width), np.nan, np.float32)
    clock = Series(times, np.empty((rows, 0), np.float32), (), ())
    return join_sensors(
        [clock, Series(stamps, values, tuple(map(str, range(width))), (None,) * width)]
    ).values


def _times(samples: Samples) -> Times | None:
    if samples.times is not None or samples.t is None or not samples.rate:
        return samples.times
    return samples.t + np.arange(len(samples.values)) / samples.rate


@lru_cache(maxsize=1024)
def _rank(part: Names) -> tuple[int, str]:
    sensor = split_axis(min(axes_in(part)))[0]
    return sensor_rank([f"{sensor or 'acc'}_{axis}" for axis in AXES]), sensor
