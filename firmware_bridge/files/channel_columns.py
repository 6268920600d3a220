"""Which of a file's columns are channels, and under what names and units."""

from dataclasses import replace

import numpy as np

from edgeda.core.channels import axis_order, parse_channel, split_axis, triads, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import roles
from edgeda.firmware_bridge.files.options import ReadRequest
from edgeda.firmware_bridge.files.table import Column, Table
from edgeda.firmware_bridge.stated_units import Units, stated_units

_SHORTEST_RUN = 64  # rows for which a label or a status stays the same, on average


def has_axis(column: Column) -> bool:
    return split_axis(parse_channel(column.heading)[0])[1] is not None


def choose_channels(
    table: Table, offered: list[Column], request: ReadRequest
) -> tuple[list[Column], tuple[str, ...], Units]:
    """Among the `offered` columns of numbers, in the order x, y, z."""
    options = request.options
    usable = [
        c
        for c in offered
        if not (c.spare or (table.headed and roles.is_bookkeeping(c.heading)))
        or parse_channel(c.heading)[0] in request.wanted
    ]
    if options.channels:
        if len(options.channels) != len(usable):
            usable = _sensed(replace(table, notes=[]), usable, request)
        picks = _picked(table, offered, usable, options.channels)
    else:
        usable = _sensed(table, _well_filled(usable, table.notes), request)
        headings = [c.heading for c in usable] if table.headed else unnamed_channels(len(usable))
        picks = list(zip(headings, usable, strict=True))
    if not picks:
        raise DataError(
            f"{table.name} has no column of sensor values, only "
            f"{', '.join(repr(column.heading) for column in table.columns)}.",
            "If one of these is a channel, name it with --channels.",
        )
    parsed = [
        parse_channel(name, parse_channel(name)[1] or parse_channel(c.heading, c.unit)[1])
        for name, c in picks
    ]
    names = tuple(name for name, _ in parsed)
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(
            f"{table.name} has two columns that are both {twice[0]}.",
            "Choose columns by number with --channels, as in acc_x=2,acc_y=3,acc_z=4.",
        )
    units = stated_units(names, options.units, tuple(unit for _, unit in parsed))
    order = axis_order(names)
    return (
        [picks[i][1] for i in order],
        tuple(names[i] for i in order),
        tuple(units[i] for i in order),
    )


def _sensed(table: Table, columns: list[Column], request: ReadRequest) -> list[Column]:
    """Beside a sensor's axes, whole numbers in long runs are a label, an id or a status."""
    names = [parse_channel(column.heading)[0] for column in columns]
    if table.headed:
        judged = [c for c, n in zip(columns, names, strict=True) if n not in request.wanted]
        axes = [columns[position] for triad in triads(names).values() for position in triad]
        judged = [column for column in judged if axes and column not in axes]
    else:  # a model that takes every column was trained on them
        judged = columns if len(columns) != len(request.wanted) else []
    coded = [column for column in judged if _is_coded(column)]
    if len(columns) - len(coded) < 3:
        return columns
    for column in coded:
        table.notes.append(
            f"Column {column.heading!r} holds whole numbers in long runs, and is left out. If they "
            "are labels, pass --label-column; if a channel, --channels."
        )
    return [column for column in columns if column not in coded]


def _is_coded(column: Column) -> bool:
    cells = np.asarray(column.numbers)
    if (cells[:_SHORTEST_RUN] % 1 > 0).any() or len(cells) < _SHORTEST_RUN:
        return False
    cells = cells[np.isfinite(cells)]
    changes = np.count_nonzero(cells[1:] != cells[:-1])
    return bool(changes * _SHORTEST_RUN < len(cells) and not (cells % 1).any())


def _picked(
    table: Table, offered: list[Column], usable: list[Column], entries: tuple[str, ...]
) -> list[tuple[str, Column]]:
    """The columns that --channels chooses, or names in order, each with its new name."""
    picks: list[tuple[str, Column]] = []
    for entry in entries:
        name, _, heading = entry.partition("=")
        heading = heading or name
        found = [c for c in offered if c.heading.strip().lower() == heading.strip().lower()]
        found = found or [c for c in offered if roles.same_heading(c.heading, heading)]
        if not found and (number := heading.strip().removeprefix("ch")).isdigit():
            numbered = usable if heading.startswith("ch") else table.columns
            found = [c for c in numbered[int(number) - 1 : int(number)] if c in offered]
        if found:
            picks.append((f"ch{len(picks) + 1}" if name.isdigit() else name, found[0]))
        elif len(entries) == len(usable) and not picks and "=" not in entry:
            axes = [split_axis(parse_channel(column.heading)[0])[1] for column in usable]
            wanted = [split_axis(parse_channel(entry)[0])[1] for entry in entries]
            if any(a and b and a != b for a, b in zip(axes, wanted, strict=True)):
                raise no_such_column(table, heading, "--channels NAME=COLUMN")
            return list(zip(entries, usable, strict=True))
        elif table.headed or "=" in entry:
            raise no_such_column(table, heading, "--channels")
        else:
            raise DataError(
                f"{table.name} has {len(usable)} channels but --channels names {len(entries)}.",
                "Name each in order, or choose columns by number, as in acc_x=2,acc_y=3,acc_z=4.",
            )
    return picks


def _well_filled(columns: list[Column], notes: list[str]) -> list[Column]:
    """A column that is mostly empty would put a gap in nearly every window."""
    filled = [
        np.count_nonzero(np.isfinite(c.numbers[:: len(c.numbers) // 997 + 1]))
        for c in columns
        if c.numbers is not None
    ]
    kept = []
    for column, count in zip(columns, filled, strict=True):
        if 2 * count >= max(filled) or has_axis(column):
            kept.append(column)
        elif count:
            notes.append(f"Column {column.heading!r} is mostly empty, and is left out.")
    return kept


def no_such_column(table: Table, heading: str, flag: str) -> DataError:
    headings = ", ".join(repr(column.heading) for column in table.columns[:24])
    return DataError(
        f"{table.name} has no usable column {heading!r}. Its columns are {headings}.",
        f"Choose among them with {flag}.",
    )
