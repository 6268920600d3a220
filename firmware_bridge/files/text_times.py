"""Times that are written as text, as seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeda.core.signal import Times
from edgeda.firmware_bridge.files.options import DAY

_STAMP = (
    r"(?:(?P<date>\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4})[ T_,]+|^|[ T_,])"
    r"(?:(?P<h>\d{1,2}):)?(?P<m>\d{1,2}):(?P<s>\d{1,2})(?:(?P<mark>[.,:])(?P<f>\d+))?"
    r"\W?(?P<half>[AaPp]?)"
)


class TextTimes:
    """Reads one column, block by block.

    Dates with the year first give Unix time. Any other could be day-first or month-first, so times
    count from the first midnight, and each new date is the nearest that it could be.
    """

    def __init__(self) -> None:
        self.dated = True
        self._iso = True
        self._days: dict[str, float] = {}
        self._previous: tuple[list[float | None], float] | None = None

    def read(self, cells: pa.ChunkedArray) -> Times | None:
        """None if most of them are no times."""
        for zone in (None, "UTC") if self._iso else ():
            with suppress(pa.ArrowInvalid):
                ticks = cells.cast(pa.timestamp("ns", zone)).cast(pa.int64())
                return np.asarray(ticks.cast(pa.float64(), safe=False).to_numpy() / 1e9)
        parts = pc.extract_regex(cells, _STAMP).combine_chunks()
        if 2 * parts.null_count > len(parts):
            return None

        def text(name: str) -> pa.Array:
            return pc.struct_field(parts, name)

        def number(name: str, prefix: str = "0") -> Times:
            digits = pc.binary_join_element_wise(prefix, text(name), "")
            return np.asarray(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))

        hours = number("h")
        if pc.max(pc.binary_length(text("half"))).as_py():
            half = pc.utf8_lower(text("half")).to_numpy(zero_copy_only=False)
            hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
        # After a colon come milliseconds, which some loggers do not pad: 57:10 is 57.010.
        counted = pc.any(pc.equal(text("mark"), ":")).as_py()
        counted = counted and pc.max(pc.binary_length(text("f"))).as_py() == 3
        fraction = number("f") / 1000 if counted else number("f", "0.")
        dates = text("date").fill_null("").dictionary_encode()
        days = np.array([self._day(date) for date in dates.dictionary.to_pylist()])
        seconds = 3600 * hours + 60 * number("m") + number("s") + fraction
        if not self._days:
            self.dated = self._iso = False
            return np.asarray(seconds)
        seconds += days[dates.indices.to_numpy()]
        return np.asarray(seconds + self._zone(cells) if self.dated else seconds)

    def _zone(self, cells: pa.ChunkedArray) -> Times | float:
        """What to add for UTC, so that an untidy block agrees with the tidy ones around it."""
        zones = pc.extract_regex(cells, r":\d\d(?:[.,]\d+)? ?(?P<z>[-+]\d\d:?\d\d)$")
        if zones.null_count == len(zones):
            return 0.0
        codes = pc.struct_field(zones, "z").fill_null("+0000").combine_chunks().dictionary_encode()
        offsets = (int(zone.replace(":", "")) for zone in codes.dictionary.to_pylist())
        seconds = np.array([-60 * (hhmm - 40 * int(hhmm / 100)) for hhmm in offsets])
        return np.asarray(seconds[codes.indices.to_numpy()])

    def _day(self, date: str) -> float:
        """The seconds at which it starts."""
        if not date:
            return np.nan
        if date not in self._days:
            a, b, c = map(int, re.split("[-/.]", date))
            if a > 31:
                self._days[date] = _midnight(a, b, c) or np.nan
            else:
                self.dated = self._iso = False
                year = c % 2000 + 2000
                readings = [_midnight(year, b, a), _midnight(year, a, b), _midnight(a + 2000, b, c)]
                self._days[date] = self._counted(readings)
        return self._days[date]

    def _counted(self, readings: list[float | None]) -> float:
        start = 0.0
        if self._previous:
            earlier, start = self._previous
            steps = [
                now - then for now, then in zip(readings, earlier, strict=True) if now and then
            ]
            start += min(steps, key=abs, default=DAY)
        self._previous = readings, start
        return start


def _midnight(year: int, month: int, day: int) -> float | None:
    try:
        return datetime(year, month, day, tzinfo=UTC).timestamp()
    except ValueError:
        return None
