"""Lines of one shape as samples: which of their values are channels, and which is the clock."""

import math
import re
from typing import NamedTuple, Self

import numpy as np

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.clocks import is_clock, is_coarse, states_rate, ticks_a_second
from edgeda.firmware_bridge.decoders.arrays import check_size, table
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_NAME, MAX_PACKETS
from edgeda.firmware_bridge.decoders.named import axes_among
from edgeda.firmware_bridge.decoders.text import STAMP, Shape, parse_line
from edgeda.firmware_bridge.samples import Samples

_STAMP_HEADING = re.compile("date|time", re.IGNORECASE)


class Columns(NamedTuple):
    """`kept` are the places of the channels, or None for all. A clock ticks `second` times."""

    names: tuple[str, ...] | None
    kept: list[int] | None
    clock: int | None = None
    second: float = 1.0

    @classmethod
    def of(
        cls,
        shape: Shape,
        rows: list[list[float]],
        given: tuple[str, ...] = (),
        legend: tuple[str, ...] = (),
    ) -> Self:
        """Names are those `given` by the user, or else the line's own, or else the `legend`'s."""
        own = ("",) * shape if isinstance(shape, int) else shape
        stamp = own[:1] if own[0] == STAMP else ()
        names, width = own[len(stamp) :], len(own) - len(stamp)
        while stamp and len(legend) > width and _STAMP_HEADING.search(legend[0]):
            legend = legend[1:]
        if len(given) == width:
            names = given
        elif len(legend) == width and not any(names):
            names = legend
        named, names = any(names), stamp + names
        clocks = [i for i, name in enumerate(names) if is_clock(name) and width > 1]
        # A stamp before the line is the terminal's, if the board has a clock too.
        clock = clocks[0] if clocks else 0 if stamp else None
        kept = [
            place
            for place, name in enumerate(names)
            if place != clock
            and name != STAMP
            and (name or not named)
            and not (states_rate(name) and axes_among(names))
        ] or list(range(len(names)))
        columns = cls(
            tuple(names[place] for place in kept) if named else None,
            None if len(kept) == len(names) else kept,
        )
        if clock is None or is_coarse(readings := [row[clock] for row in rows]):
            return columns
        return columns._replace(clock=clock, second=ticks_a_second(names[clock], readings))

    def samples(self, rows: list[list[float]]) -> Samples | None:
        clock, times = self.clock, None
        if clock is not None:
            if not (rows := [row for row in rows if math.isfinite(row[clock])]):
                return None
            times = np.array([row[clock] / self.second for row in rows])
        values = table(rows) if self.kept is None else table(rows).take(self.kept, axis=1)
        t = None if times is None else float(times[0])
        return Samples(values, t, times=times, channels=self.names)


def legend_in(line: bytes) -> tuple[str, ...]:
    """The names in a line such as `millis,ax,ay,az`; none if it is other text."""
    text = line[: MAX_CHANNELS * MAX_NAME].decode("utf-8-sig", errors="replace")
    names = re.split("[,;\t]", text) if re.search("[,;\t]", text) else text.split()
    names = [name.strip()[:MAX_NAME] for name in names[: MAX_CHANNELS + 1] if name.strip()]
    return tuple(names) if not re.search("[:=]", text) and axes_among(names) else ()


def decode_text(payload: bytes, given: tuple[str, ...]) -> Samples:
    """A message that holds lines, perhaps under a legend."""
    lines = [line for line in payload.splitlines() if line.strip()]
    if not 0 < len(lines) <= MAX_PACKETS:
        raise DecodeError(
            f"The message has {len(lines):,} lines; 1 to {MAX_PACKETS:,} are allowed."
        )
    legend = legend_in(lines[0]) if len(lines) > 1 else ()
    shapes, rows = set(), []
    for line in lines[bool(legend) :]:
        try:
            shape, row = parse_line(line)
        except ValueError:
            text = line[:40].decode(errors="replace")
            raise DecodeError(
                f"The message cannot be parsed as JSON or as numbers: {text!a}."
            ) from None
        shapes.add(shape)
        rows.append(row)
        if len(shapes) > 1:
            raise DecodeError("The lines of the message are not alike.")
    check_size(len(rows), len(row))
    samples = Columns.of(shape, rows[:3], given, legend).samples(rows)
    if samples is None:
        raise DecodeError("The message's clock is not a number.")
    return samples
