"""Which of a file's columns is its clock, and what that counts."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import parse_channel
from edgeda.core.errors import DataError
from edgeda.core.signal import Times
from edgeda.firmware_bridge.clocks import TICKS_A_SECOND, epoch_unit, named_unit
from edgeda.firmware_bridge.files import roles
from edgeda.firmware_bridge.files.channel_columns import has_axis, no_such_column
from edgeda.firmware_bridge.files.options import DAY, ReadOptions, seconds_in
from edgeda.firmware_bridge.files.table import Column, Table, TimeColumns
from edgeda.firmware_bridge.files.timing import usual_step

_JUDGED = 20_000  # rows
_DAY_OF_1970 = {"spreadsheet": 25_569, "MATLAB": 719_529}
_FASTEST_GUESS = 3e5  # Hz. Past it, unstated seconds are more likely days.
_TICKS = (1.0, 1e-3, 1e-4, 1e-6, 1e-9, 60.0, DAY)


def find_clock(table: Table, options: ReadOptions) -> tuple[TimeColumns | None, list[Column]]:
    """The clock, and every column that tells the time or counts rows."""
    if (options.time_column or "").lower() == "none":
        return None, []
    stated = None if options.time_column or options.time_unit else table.clock
    parts = None if options.time_column or stated else _in_parts(table)
    if stated or (parts and not table.headed):
        clock = stated or parts
        assert clock
        return clock, [table.columns[position] for position in clock.ticks]
    clocks, timed = _candidates(table, options)
    if parts:
        timed += [table.columns[position] for position in parts.ticks]
        clocks = [column for column in clocks if column not in timed[-len(parts.ticks) :]]
        if not clocks or _advance(stamps_of(table, parts)) > max(map(_quality, clocks))[0]:
            return parts, timed
    if len(clocks) > 1:
        clocks = [clock for clock in clocks if not _within_a_second(_head(clock))] or clocks
    if not clocks:
        return None, timed
    column = max(clocks, key=_quality)
    return _counting(table, column, options), [*timed, column]


def stamps_of(table: Table, clock: TimeColumns) -> Times:
    """In seconds, with NaN where a row has no time."""
    total = np.full(table.rows, clock.offset)
    for position, tick in clock.ticks.items():
        numbers = table.columns[position].numbers
        # Dividing keeps 20 ms at exactly 0.02 s.
        total += np.nan if numbers is None else np.asarray(numbers, np.float64) / _a_second(tick)
    return total


def _a_second(tick: float) -> float:
    return float(f"{1 / tick:.15g}") if tick < 1 else 1 / tick


def _candidates(table: Table, options: ReadOptions) -> tuple[list[Column], list[Column]]:
    numeric = [column for column in table.columns if column.numbers is not None]
    named = [
        c
        for c in numeric
        if roles.is_time(c.heading, options) or (c.unit == "s" and not options.time_column)
    ]
    if options.time_column and not named:
        raise no_such_column(table, options.time_column, "--time-column")
    clocks = [column for column in named if _one_way(_head(column))]
    if named and not clocks and not roles.time_parts([c.heading for c in table.columns]):
        table.notes.append(f"Column {named[0].heading!r} goes up and down, so it is no clock.")
    if clocks:
        return clocks, [column for column in named if column.unit == "s"]
    # Under any name, first columns that only rise are clocks or row numbers, and no channels.
    rising = []
    for column in table.columns[:-1]:
        if column.numbers is None or (not has_axis(column) and not np.diff(_head(column)).any()):
            continue  # a label, or whose rows they are
        if has_axis(column) or not _only_rises(_head(column), coarse=not table.headed):
            break
        rising.append(column)
    clocks = [c for c in rising if options.time_unit or np.median(np.diff(_head(c))) != 1]
    return [column for column in clocks if not roles.is_counter(column.heading)], rising


def _in_parts(table: Table) -> TimeColumns | None:
    """Hours, minutes, seconds and perhaps their fraction, in a column each."""
    numeric = [c.heading if c.numbers is not None else "" for c in table.columns]
    if table.headed:
        return TimeColumns(ticks, DAY) if (ticks := roles.time_parts(numeric)) else None
    if len(numeric) < 4 or not all(numeric[:4]):
        return None
    *whole, fraction = (_head(column) for column in table.columns[:4])
    for cells, most in zip(whole, (23, 59, 60), strict=True):
        if not ((cells >= 0) & (cells <= most) & (cells % 1 == 0)).all():
            return None
    clock = TimeColumns({0: 3600.0, 1: 60.0, 2: 1.0}, DAY)
    steps = np.diff(stamps_of(table, clock)[:_JUDGED])
    ticking = (steps == 1).any() and np.mean((steps == 0) | (steps == 1)) > 0.98
    # FEMTO's snapshots are over within the second, so only their name shows what the columns are.
    if not (ticking or re.search(r"\bacc_\d{5}\.csv$", table.name)):
        return None
    if len(numeric) > 4 and np.mean(np.diff(fraction) > 0) > 0.8 and 0 <= fraction.min() < 1e6:
        return replace(clock, ticks=clock.ticks | {3: 1e-6 if fraction.max() > 1000 else 1e-3})
    return clock if ticking else None


def _counting(table: Table, column: Column, options: ReadOptions) -> TimeColumns | None:
    """None if it turns out to number the rows."""
    stamps, position = np.asarray(column.numbers, np.float64), table.columns.index(column)
    if np.count_nonzero(stamped := np.isfinite(stamps)) < max(2, len(stamps) / 2):
        return None
    stamps, rate = stamps[stamped], options.rate or table.rate
    tick = seconds_in(options.time_unit) or _stated_tick(column)
    if tick is None and rate and (np.diff(stamps[:1000]) == 1).all():
        return None
    where = f"Column {column.heading!r} of {table.name}"
    tick = tick or _guess_tick(stamps, rate, options.rate is None, where, table.notes)
    epoch = _calendar(stamps[0]) if tick == DAY else None
    return TimeColumns({position: tick}, DAY if column.time_of_day else None, -DAY * (epoch or 0))


def _stated_tick(column: Column) -> float | None:
    name, bracketed = parse_channel(column.heading)
    suffix = name.rpartition("_")[2] if "_" in name else None
    spellings = (column.unit, named_unit(column.heading), bracketed, suffix)
    return next(filter(None, map(seconds_in, spellings)), None)


def _guess_tick(
    stamps: Times, rate: float | None, in_file: bool, where: str, notes: list[str]
) -> float:
    """A date's size shows its unit; else it is the one that gives the stated or a usual rate."""
    size, step = abs(float(stamps[len(stamps) // 2])), usual_step(stamps)
    if rate and (fitting := [tick for tick in _TICKS if 0.8 < step * tick * rate < 1.25]):
        return fitting[0]
    dated = epoch_unit(size)
    uptime = dated != "ns" and 5e5 <= step < 5e8  # in ns, which may be as large as a date
    if dated and step < 1e4 * TICKS_A_SECOND[dated] and not uptime:
        return 1 / TICKS_A_SECOND[dated]
    if _calendar(size) and 0 < step * DAY < 1.1:
        notes.append("Times are read as days. If they are not, pass --time-unit.")
        return DAY
    if 0 < step < 1 / _FASTEST_GUESS:
        raise DataError(
            f"{where} may count days, or seconds at {1 / step:,.0f} Hz.", "Pass --time-unit d or s."
        )
    if step < 1 or (step == 1 and _advance(stamps) < 0.25):
        return 1.0
    if step == 1 and _advance(stamps) > 0.9:
        raise DataError(
            f"{where} counts in ones: it may be seconds, milliseconds or a row number.",
            "Pass --time-unit s or ms, or --time-column none with --data-rate.",
        )
    unit = "ms" if step < 500 or step == 1000 else "us" if step < 5e5 else "ns"
    if rate and in_file and _advance(stamps) > 0.9:
        raise DataError(
            f"{where} fits the file's stated {rate:g} Hz in no usual unit.",
            "Pass --time-unit if the clock is right, or --data-rate if the rate is.",
        )
    notes.append(f"Times are read as {unit}. If they are not, pass --time-unit.")
    return 1 / TICKS_A_SECOND[unit]


def _calendar(day: float) -> int | None:
    """The number of 1 January 1970, in the count of days that makes `day` a date of our time."""
    return next(
        (zero for zero in _DAY_OF_1970.values() if epoch_unit((day - zero) * DAY) == "s"), None
    )


def _head(column: Column) -> NDArray[Any]:
    cells = np.asarray(column.numbers)[:_JUDGED].astype(np.float64)
    return cells[np.isfinite(cells)]


def _quality(column: Column) -> tuple[float, bool]:
    """The finest clock is best, and then one whose unit is stated."""
    return _advance(np.asarray(column.numbers, np.float64)), _stated_tick(column) is not None


def _advance(stamps: Times) -> float:
    """The share of steps in which a clock moves."""
    steps = np.diff(stamps[:_JUDGED])
    return round(float(max(np.mean(steps > 0), np.mean(steps < 0))), 2) if len(steps) else 0.0


def _one_way(stamps: Times) -> bool:
    """Whether these could be times: some may be out of order, but a temperature `T` is none."""
    steps = np.diff(stamps)
    moves = sorted((np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))
    return bool(moves[0] <= moves[1] / 2)


def _only_rises(stamps: Times, coarse: bool) -> bool:
    """Whether a column of any name is a clock. A `coarse` one may stand still for many rows."""
    steps = np.diff(stamps)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    ticks = coarse and rises > 2 and not falls and (stamps[0] > 100 or rises * 2000 > len(steps))
    return len(steps) >= 16 and bool(rises > 0.95 * len(steps) or ticks)


def _within_a_second(stamps: Times) -> bool:
    """Whether these are only the milliseconds of another clock's seconds."""
    return bool(stamps.max(initial=0) < 1000 and (np.diff(stamps) < -500).any())
