"""The owner's labels. Each is a period or one window, and lists the windows that it took in.

Where two took in the same window, the later one holds; undo it, and the earlier one holds again.
"""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from math import inf, isfinite

import msgspec

from edgeda.runtime.gateway.device_clock import ROUNDING, DeviceClock
from edgeda.runtime.gateway.store.database import insert, trusting_nothing

# A window's serial and stamp.
Key = tuple[int, float]

MAX_PERIODS = 200


class LabelledPeriod(msgspec.Struct, frozen=True, array_like=True):
    """Its bounds are on the device's clock if `stamps`, and else on the gateway's.

    One with an open end ends at the stamp `until`, the latest as it was `given`.
    """

    id: int
    label: str | None
    start: float
    stop: float
    stamps: bool
    until: float
    given: float

    def covers(self, clock: DeviceClock, stamp: float, span: float) -> bool:
        if stamp + span > self.until + ROUNDING:
            return False
        return clock.covers(stamp, span, self.start, self.stop, self.stamps)

    def ranges(self, clock: DeviceClock) -> list[tuple[float, float]]:
        """The stamps that it covers."""
        found = clock.stamps_within(self.start, self.stop, self.stamps)
        return [(first, min(last, self.until)) for first, last in found if first <= self.until]


class SavedLabel(msgspec.Struct):
    """`serial` is None for a period, and `start` for one that has none. `given` is when it was."""

    id: int
    label: str
    start: float | None
    stop: float
    given: float
    serial: int | None


def add(
    db: sqlite3.Connection,
    device: str,
    period: LabelledPeriod,
    windows: Iterable[Key],
    single: bool = False,
) -> None:
    keys, (_, label, *bounds) = list(windows), msgspec.structs.astuple(period)
    row = (device, label, *bounds, keys[0][0] if single else None)
    number = db.execute("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
    insert(db, "labelled", [(number, *key) for key in keys])


def next_time(db: sqlite3.Connection, device: str) -> float:
    """When a new label is given: now, but never before the last one, whatever the clock does."""
    (last,) = db.execute("SELECT max(given) FROM labels WHERE device = ?", (device,)).fetchone()
    return max(time.time(), float(last or 0))


def remove(db: sqlite3.Connection, device: str, number: int) -> bool:
    found = db.execute("DELETE FROM labels WHERE device = ? AND id = ?", (device, number)).rowcount
    if found:
        db.execute("DELETE FROM labelled WHERE id = ?", (number,))
    return bool(found)


def clear(
    db: sqlite3.Connection, device: str, cleared: LabelledPeriod, windows: Sequence[Key]
) -> None:
    """Take every label off `windows`, and cut the period out of those that overlap it."""
    db.executemany(
        "DELETE FROM labelled WHERE id IN (SELECT id FROM labels WHERE device = ?) "
        "AND serial = ? AND stamp = ?",
        [(device, *key) for key in windows],
    )
    db.execute(
        "DELETE FROM labels WHERE device = ? AND serial IS NOT NULL "
        "AND id NOT IN (SELECT id FROM labelled)",
        (device,),
    )
    for old in read_periods(db, device, limit=-1):
        whole = (old.start, min(old.stop, old.until))
        if (rest := without([whole], cleared.start, cleared.stop)) == [whole]:
            continue
        keys = db.execute("SELECT serial, stamp FROM labelled WHERE id = ?", (old.id,)).fetchall()
        for start, stop in rest:
            inside = [
                k for k in keys if len(rest) == 1 or (k[1] < cleared.start) == (start == old.start)
            ]
            add(db, device, msgspec.structs.replace(old, start=start, stop=stop), inside)
        remove(db, device, old.id)


@trusting_nothing()
def read_periods(
    db: sqlite3.Connection, device: str, limit: int = MAX_PERIODS
) -> list[LabelledPeriod]:
    """The latest, oldest first."""
    query = (
        "SELECT id, label, start, stop, stamps, until, given FROM labels "
        "WHERE device = ? AND serial IS NULL ORDER BY given DESC, id DESC LIMIT ?"
    )
    rows = db.execute(query, (device, limit)).fetchall()[::-1]
    return msgspec.convert(rows, list[LabelledPeriod], strict=False)


def read_labelled(db: sqlite3.Connection, device: str) -> dict[Key, str]:
    query = (
        "SELECT labelled.serial, stamp, label FROM labels JOIN labelled USING (id) "
        "WHERE device = ? ORDER BY given, id"
    )
    return {(serial, stamp): label for serial, stamp, label in db.execute(query, (device,))}


def read_saved(db: sqlite3.Connection, device: str) -> list[SavedLabel]:
    query = (
        "SELECT id, label, start, min(stop, until), given, serial FROM labels "
        "WHERE device = ? ORDER BY given, id"
    )
    return [
        SavedLabel(number, label, start if isfinite(start) else None, *rest)
        for number, label, start, *rest in db.execute(query, (device,))
    ]


def healthy_ranges(
    periods: Iterable[LabelledPeriod], clock: DeviceClock, normal: str | None
) -> list[tuple[float, float]]:
    """The stamps whose latest label is `normal`."""
    healthy: list[tuple[float, float]] = []
    for period in periods:
        for first, last in period.ranges(clock):
            healthy = without(healthy, first, last)
            if period.label == normal:
                healthy.append((first, last))
    return sorted(healthy)


def without(
    ranges: Iterable[tuple[float, float]], start: float = -inf, stop: float = inf
) -> list[tuple[float, float]]:
    parts = (part for a, b in ranges for part in ((a, min(b, start)), (max(a, stop), b)))
    return [(a, b) for a, b in parts if a < b]
