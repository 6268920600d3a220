"""When a device's samples were taken, as far as its clock and their arrival can tell.

A sample's **stamp** is its `t` if that is a date. A clock that counts from boot gets an offset for
each boot, so that stamps never repeat. A message cannot arrive before it was taken, so the least
lag between stamp and arrival says how far the clock may be off. A backlog lags more for a while,
and then catches up; a slow clock never does.
"""

from itertools import pairwise
from math import inf, isfinite
from typing import Any, Literal, NamedTuple

import msgspec

from edgeda.runtime.health import Reading

# A `t` above this is a date; a smaller one counts from a boot, or the start of a recording.
EPOCH = 1e9
# Lags that differ by less are the network's doing.
JITTER = 1.0
# A lag that holds for this long is the clock's own.
STEADY_SECONDS = 5.0
# Dates that lag by more come from an old recording, whose owner names periods by those dates.
RECORDING_LAG = 86400.0
STRETCHES_KEPT = 24
# Stamps are rounded on their way to the owner and back.
ROUNDING = 1e-3

Kind = Literal["date", "boot", "counted"]


class Dating(NamedTuple):
    """Add `to_stamp` to a `t` for its stamp, and `to_date` for its date, if `t` is not one."""

    to_stamp: float = 0.0
    to_date: float | None = None
    approximate: bool = False

    def spell(self, stamp: float) -> tuple[float, float | None]:
        """The `t` and the `at` of a stamp."""
        t = stamp - self.to_stamp
        return round(t, 3), None if self.to_date is None else round(t + self.to_date, 3)

    def spell_reading(self, reading: Reading) -> dict[str, Any]:
        """A reading as it is published, on the device's clock."""
        fields = reading.public()
        fields["t"], at = self.spell(reading.t)
        if reading.since is not None:
            fields["since"], _ = self.spell(reading.since)
        return fields if at is None else fields | {"at": at}


AS_SENT = Dating()


class Stretch(msgspec.Struct, array_like=True, gc=False):
    """Stamps from `first` to `last` were taken between `low` and `high` seconds later than they
    say, and before `heard`."""

    first: float
    last: float
    low: float
    high: float
    heard: float

    def within(self, start: float, stop: float) -> tuple[float, float]:
        """The stamps that were surely taken in a period."""
        return start - self.low, inf if self.heard <= stop else stop - self.high

    def absorb(self, other: "Stretch") -> None:
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.heard = max(self.heard, other.heard)


class DeviceClock(msgspec.Struct, gc=False):
    """`kind` is `counted` for a sender with no clock, whose rows are counted from their arrival.

    `phase` is `ahead` while messages come faster than they were taken, and `behind` while they
    come later than they used to.
    """

    kind: Kind | None = None
    offset: float = 0.0
    lag: float = 0.0
    phase: Literal["ahead", "level", "behind"] = "ahead"
    hurried: bool = False
    proven: bool = False
    held_lag: float = 0.0
    held_since: float = 0.0
    last_t: float = 0.0
    first_heard: float = 0.0
    stretches: list[Stretch] = []

    def observe(
        self,
        first: float,
        t: float,
        end: float,
        wall: float,
        waited: float = 0.0,
        counted: bool = False,
        anew: bool = False,
    ) -> bool:
        """Note a message from `t` to `end`, which completes windows from `first` on.

        It arrived at `wall`, and may have `waited` at the broker that long. `anew` says that it
        continues nothing. Returns whether `dating` may have changed.
        """
        kind: Kind = "counted" if counted else "date" if t > EPOCH else "boot"
        doubtful = t <= self.last_t or kind == "boot"
        if anew or kind != self.kind or (doubtful and self._restarted(t, wall)):
            self._begin(kind, first, end, wall, waited)
            self.last_t = t
            return True
        self.last_t = t
        end += self.offset
        lag, stretch = wall - end, self.stretches[-1]
        if self.phase == "level" and -JITTER < lag - self.lag < JITTER:
            stretch.last, stretch.heard = end, wall
            return False
        self._follow(first + self.offset, end, wall)
        return kind != "date"

    def dating(self) -> Dating:
        if self.kind in (None, "date") or (self.kind == "counted" and abs(self.lag) < JITTER):
            return Dating(approximate=True) if self.hurried else AS_SENT
        return Dating(self.offset, self.offset + self.lag, self.hurried)

    def stamp_at(self, wall: float) -> float:
        """What the device's clock shows, for an event that no sample dates."""
        return wall if abs(self.lag) < JITTER and self.kind != "boot" else wall - self.lag

    def date_at(self, wall: float) -> float:
        return self.stamp_at(wall) if self.kind == "date" else wall

    @property
    def behind(self) -> float | None:
        """How slow a clock of dates has shown itself to be. It is negative for a fast one."""
        wrong = self.kind == "date" and self.proven and abs(self.lag) > STEADY_SECONDS
        return round(self.lag) if wrong else None

    def resolve(self, start: float, stop: float, now: float) -> tuple[float, float, bool]:
        """Read a period that the owner names `now`: its bounds, and whether they are stamps.

        They are if they can only be meant on the device's clock: as seconds since its last boot,
        as dates that only that clock has reached, or as dates of a recording.
        """
        if any(isfinite(bound) and bound < EPOCH for bound in (start, stop)):
            if self.kind != "boot":
                return start, stop, True
            first, last = max(start, 0) + self.offset, stop + self.offset
            return first, min(last, self.stretches[-1].last + JITTER / 2), True
        slow = self.proven and self.lag < RECORDING_LAG
        recorded = self.kind == "date" and stop < self.first_heard and not slow
        early = self.kind != "boot" and self.lag < -JITTER and now < stop < inf
        return start, stop, recorded or early

    def covers(self, stamp: float, span: float, start: float, stop: float, stamps: bool) -> bool:
        """Whether `span` seconds from `stamp` surely lie in a period, as `resolve` gave it."""
        found = () if stamps else self._holding(stamp + ROUNDING)
        bounds = [stretch.within(start, stop) for stretch in found] or [(start, stop)]
        return all(a - ROUNDING <= stamp and stamp + span <= b + ROUNDING for a, b in bounds)

    def stamps_within(self, start: float, stop: float, stamps: bool) -> list[tuple[float, float]]:
        """The ranges of stamps that `covers` accepts."""
        if stamps or not self.stretches:
            return [(start, stop)]
        marks = {-inf, start, stop, inf}
        for stretch in self.stretches:
            marks.update((stretch.first, stretch.last, *stretch.within(start, stop)))
        edges, ranges = sorted(marks), list[tuple[float, float]]()
        for a, b in pairwise(edges):
            inner = b - 1 if a == -inf else a + 1 if b == inf else (a + b) / 2
            if self.covers(inner, 0, start, stop, False):
                joined = bool(ranges) and ranges[-1][1] == a
                ranges.append((ranges.pop()[0] if joined else a, b))
        return ranges

    def _holding(self, stamp: float) -> list[Stretch]:
        """More than one stretch holds a stamp if a clock of dates was set back."""
        found = [stretch for stretch in self.stretches if stretch.first <= stamp <= stretch.last]
        if found or not self.stretches or stamp < self.stretches[0].first:
            return found
        # Rows yet to come, or between two stretches, are judged by the one before.
        before = max((s for s in self.stretches if s.first <= stamp), key=lambda s: s.last)
        return [Stretch(stamp, stamp, before.low, before.high, inf)]

    def _restarted(self, t: float, wall: float) -> bool:
        silence = wall - self.stretches[-1].heard
        if t <= self.last_t:
            return t < self.last_t - JITTER or silence > 2 * JITTER
        # A short life may end in a reboot that leaves `t` higher than it was.
        return 10 * t < silence

    def _begin(self, kind: Kind, t: float, end: float, wall: float, waited: float) -> None:
        self.offset = 0.0
        if kind == "boot":
            # Stamps stay near their dates, but never go back.
            after = self.stretches[-1].last + JITTER - t if self.kind == "boot" else -inf
            self.offset = round(max(wall - end, after), 3)
        self.kind, self.first_heard = kind, self.first_heard or wall
        self.lag = self.held_lag = wall - end - self.offset
        self.held_since, self.phase, self.proven = wall, "ahead", False
        self.hurried = kind != "date" and waited > 0
        self._open(t + self.offset, end + self.offset, wall)
        if self.hurried:
            self.stretches[-1].low -= waited

    def _follow(self, first: float, last: float, wall: float) -> None:
        lag = wall - last
        if self.phase == "level" or abs(lag - self.held_lag) > JITTER:
            self.held_lag, self.held_since = lag, wall
        steady = wall - self.held_since >= STEADY_SECONDS
        phase, stretch = self.phase, self.stretches[-1]
        if lag > self.lag + JITTER and not steady:
            # A backlog, or a clock that has lost time: until that shows, allow for both.
            if phase != "behind":
                self.phase, stretch = "behind", self._open(first, last, wall)
            stretch.high = max(self._bounds()[1], lag)
        elif steady:
            self.lag = lag if phase == "behind" else min(lag, self.lag)
            self.phase, self.hurried, self.proven = "level", False, True
            stretch = self._open(first, last, wall)
        else:
            if phase == "behind":
                stretch.high = self._bounds()[1]
            elif phase == "level":
                stretch = self._open(first, last, wall)
            if lag < self.lag - JITTER:
                self.proven, self.hurried = False, self.kind != "date"
                self.lag = lag
            self.phase = "ahead"
            if lag < stretch.low:
                stretch.low = lag
        stretch.last, stretch.heard = last, wall

    def _bounds(self) -> tuple[float, float]:
        """Dates that lag may be right all the same, so both readings are allowed for."""
        lag = self.lag if abs(self.lag) > JITTER / 2 else 0.0
        return (min(lag, 0.0), max(lag, 0.0)) if self.kind == "date" else (lag, lag)

    def _open(self, first: float, last: float, wall: float) -> Stretch:
        stretches = self.stretches
        if len(stretches) > 1:
            costs = [abs(a.low - b.low) + abs(a.high - b.high) for a, b in pairwise(stretches)]
            index = costs.index(min(costs))
            if costs[index] < JITTER or len(stretches) >= STRETCHES_KEPT:
                stretches[index].absorb(stretches.pop(index + 1))
        stretches.append(Stretch(first, last, *self._bounds(), wall))
        return stretches[-1]
