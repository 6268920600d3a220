"""From a file's tables to recordings. The first block settles what each column is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise

import numpy as np

from edgeda.core.channels import AXES, MAX_CHANNELS, parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import phone, roles, vendors
from edgeda.firmware_bridge.files.channel_columns import choose_channels, has_axis, no_such_column
from edgeda.firmware_bridge.files.clock_columns import find_clock, stamps_of
from edgeda.firmware_bridge.files.options import DAY, ReadOptions, ReadRequest
from edgeda.firmware_bridge.files.recording import NO_LABEL, Labels, Recording
from edgeda.firmware_bridge.files.sources import Source
from edgeda.firmware_bridge.files.table import Column, Table, TimeColumns, check_width
from edgeda.firmware_bridge.files.timing import put_in_time

_CACHED_ROWS = 8192


@dataclass(frozen=True)
class _Plan:
    """Columns by position. `blank` has all that is the same for every block."""

    blank: Recording
    channels: list[tuple[int, float, float]]  # with their gain and zero
    clock: TimeColumns | None
    label: int | None
    domain: int | None
    rpm: int | None
    fixed_rpm: float | None


def to_recordings(
    source: Source, tables: Iterator[Table], request: ReadRequest, sensor: str | None
) -> Iterator[Recording]:
    """In pieces. Each person in a column of persons gives a recording of their own.

    `sensor` is the one that the file is named after.
    """
    options = request.options
    filled = (_unfolded(table, options) for table in tables if table.rows)
    if (first := next(filled, None)) is None:
        raise DataError(f"{source.name} has no rows.", "Record again, or leave it out.")
    first = phone.name_axes(vendors.translate(first, options.rate), source, sensor)
    plan = _plan(first, request, sensor)
    runs = (run for table in chain([first], filled) for run in _by_domain(table, plan))
    period = plan.clock.period if plan.clock else None
    for _, pieces in groupby(runs, lambda run: run.domain):
        yield from put_in_time(pieces, period, forced=options.rate is not None)


def _plan(table: Table, request: ReadRequest, sensor: str | None) -> _Plan:
    options, columns = request.options, table.columns
    check_width(table.name, len(columns))
    _check_one_origin(table, options)
    clock, timed = find_clock(table, options)
    label = _label_column(table, options, request.labelled)
    domain = next((c for c in columns if roles.is_domain(c.heading, options)), None)
    if options.domain_column and not domain and request.labelled:
        raise no_such_column(table, options.domain_column, "--domain-column")
    for column in columns:
        worded = column.labels and column.labels.classes and column is not label
        if worded and has_axis(column) and not (options.channels or column.spare):
            raise DataError(
                f"Column {column.heading!r} of {table.name} holds text, not numbers.",
                "Put units in the heading, not in the cells; or leave it out with --channels.",
            )
    numeric = [c for c in columns if c.numbers is not None and c not in timed]
    chosen, names, units = choose_channels(table, numeric, request)
    if sensor and names == unnamed_channels(len(AXES)):
        names = tuple(f"{sensor}_{axis}" for axis in AXES)
    rate = options.rate or table.rate or (None if clock else _rate_column(numeric))
    blank = Recording(
        table.name,
        np.empty((0, len(names)), np.float32),
        phone.name_by_gravity(names, units, chosen),
        units,
        rate,
        origin=table.start or 0.0,
        time_of_day=clock is not None and clock.period == DAY,
    )
    rpm = next((c for c in numeric if roles.is_rpm(c.heading) and c not in chosen), None)
    return _Plan(
        blank,
        [(columns.index(column), column.gain, column.zero) for column in chosen],
        clock,
        columns.index(label) if label else None,
        columns.index(domain) if domain else None,
        columns.index(rpm) if rpm else None,
        table.rpm,
    )


def _by_domain(table: Table, plan: _Plan) -> Iterator[Recording]:
    """The rows as they stand, with their stamps in seconds."""
    rows, columns = table.rows, table.columns

    def numbers(position: int) -> np.ndarray:
        cells = columns[position].numbers
        return np.full(rows, np.nan) if cells is None else cells

    values = np.empty((rows, len(plan.channels)), np.float32)
    sensed = [
        numbers(at) if (gain, zero) == (1, 0) else (numbers(at) - zero) * gain
        for at, gain, zero in plan.channels
    ]
    with np.errstate(over="ignore"):
        for start in range(0, rows, _CACHED_ROWS):
            for position, cells in enumerate(sensed):
                values[start : start + _CACHED_ROWS, position] = cells[start : start + _CACHED_ROWS]
    labels = rpm = None
    if plan.label is not None:
        labels = columns[plan.label].labels or Labels(np.full(rows, NO_LABEL, np.int32), ())
    if plan.rpm is not None:
        rpm = numbers(plan.rpm).astype(np.float32)
    elif plan.fixed_rpm is not None:
        rpm = np.full(rows, plan.fixed_rpm, np.float32)
    block = replace(
        plan.blank,
        values=values,
        times=stamps_of(table, plan.clock) if plan.clock else None,
        breaks=table.breaks,
        row_labels=labels,
        notes=list(table.notes),
        rpm=rpm,
        done=table.done,
    )
    whose = None if plan.domain is None else _names(columns[plan.domain])
    if whose is None or not whose.classes:
        yield block
        return
    stated = np.flatnonzero(whose.codes >= 0)  # a torn row is still its neighbours'
    starts = stated[np.diff(whose.codes[stated], prepend=-1) != 0].tolist()
    for first, (start, stop) in zip(starts, pairwise([0, *starts[1:], rows]), strict=True):
        run = block if len(starts) == 1 else block.take(slice(start, stop))
        yield replace(
            run, domain=whose.classes[whose.codes[first]], notes=[] if start else run.notes
        )


def _names(column: Column) -> Labels | None:
    return column.labels if column.numbers is None else Labels.of(column.numbers)


def _unfolded(table: Table, options: ReadOptions) -> Table:
    """Where each row is a window, --channels names the values that take turns in it."""
    numeric = [column for column in table.columns if column.numbers is not None]
    if len(numeric) < 48:
        return table
    stems = {re.sub(r"\d+", "", column.heading) for column in numeric}
    # Wide recordings exist, but seldom with a power of two among their factors.
    if len(stems) > 9 or (len(numeric) <= 64 and len(numeric) % 16):
        return table
    names = options.channels or ()
    if len(numeric) <= MAX_CHANNELS and any(
        "=" in name or name.isdigit() or name in (c.heading for c in numeric) for name in names
    ):
        return table
    if not names or len(numeric) % len(names):
        raise DataError(
            f"{table.name} has {len(numeric):,} columns, so each row may be a whole window, as "
            "NanoEdge AI Studio saves them.",
            "If so, name the values that take turns in a row, as in --channels acc_x,acc_y,acc_z. "
            "If not, choose columns by number, as in --channels 1,2,3.",
        )
    length = len(numeric) // len(names)
    rows = np.column_stack([np.asarray(column.numbers) for column in numeric])
    columns = [Column(n, v) for n, v in zip(names, rows.reshape(-1, len(names)).T, strict=True)]
    for column in table.columns:
        if (labels := column.labels) and labels.classes:
            repeated = replace(labels, codes=labels.codes.repeat(length))
            columns.append(Column(column.heading if table.headed else "label", labels=repeated))
    return replace(
        table, columns=columns, headed=True, breaks=tuple(range(0, len(rows) * length, length))
    )


def _rate_column(columns: list[Column]) -> float | None:
    for column in columns:
        if roles.is_rate(column.heading) and 0 < (rate := np.asarray(column.numbers)[0]) < np.inf:
            return float(rate)
    return None


def _check_one_origin(table: Table, options: ReadOptions) -> None:
    """Rows of several sensors that take turns would pass for one sensor at twice the rate."""
    for column in table.columns:
        cells = column.labels.codes if column.labels else column.numbers
        named = roles.is_origin(column.heading) or roles.is_domain(column.heading, options)
        if cells is None or not named:
            continue
        head = cells[:4096]
        head = head[np.isfinite(head)]
        turns = np.count_nonzero(np.diff(head))
        if 16 * turns > len(head) and turns > 8 * len(np.unique(head)):
            raise DataError(
                f"{table.name} mixes the rows of several sensors (column {column.heading!r}).",
                "Save each sensor's rows in a file of their own.",
            )


def _label_column(table: Table, options: ReadOptions, needed: bool) -> Column | None:
    texts = [column for column in table.columns if column.labels is not None]
    found = [column for column in texts if roles.is_label(column.heading, options)]
    if options.label_column and not found and needed:
        raise no_such_column(table, options.label_column, "--label-column")
    if not table.headed and not options.label_column:
        found = [column for column in texts if column.labels and column.labels.classes]
    found = [c for c in found if parse_channel(c.heading)[0] == "label"] or found
    if len(found) > 1 and needed:
        raise DataError(
            f"In {table.name}, the labels may be in column "
            f"{' or '.join(repr(column.heading) for column in found)}.",
            "Choose one with --label-column.",
        )
    return found[0] if len(found) == 1 else None
