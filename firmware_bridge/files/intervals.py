"""Labels as intervals in a file beside the recording: a CSV, or Audacity's label track."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import PurePosixPath

import numpy as np

from edgeda.core.channels import class_key, parse_channel, split_axis
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.clocks import epoch_unit
from edgeda.firmware_bridge.files import roles
from edgeda.firmware_bridge.files.options import DAY, ReadOptions, seconds_in
from edgeda.firmware_bridge.files.recording import NO_LABEL, Labels, Recording
from edgeda.firmware_bridge.files.sources import Source, reading
from edgeda.firmware_bridge.files.text import decode, whole_text

SUFFIXES = (".csv", ".tsv", ".txt")

_IN = r"(_?(time|stamp|timestamp|sample|index|idx|row|frame|at))*"
_HEADINGS = {
    "start": re.compile(rf"((t|time)_?)?(start|begin|onset|from){_IN}"),
    "end": re.compile(rf"((t|time)_?)?(end|stop|offset|finish|to){_IN}"),
    "duration": re.compile("duration|length"),
    "file": re.compile(r"(file|recording)_?(name)?|path"),
    "text": re.compile(r"name|event|description|text|(trial_)?type"),
}
_BY_ROW = re.compile("sample|index|idx|row|frame")
_LABEL_WORDS = re.compile(r"[-_. ]*(label(s|ing)?|annot(ation)?s?|events?|intervals?)[-_. ]*", re.I)
_ANY_START = re.compile(
    rb"s.?t.?a.?r.?t|b.?e.?g.?i.?n|o.?n.?s.?e.?t|f.?r.?o.?m|\A[^a-z]*\d\t.*[a-z]", re.I
)


@dataclass(frozen=True)
class Interval:
    """Seconds or rows, from `start` up to `end`. `file` and `domain` say whose it is, if set."""

    start: float
    end: float
    label: str
    file: str = ""
    domain: str = ""


@dataclass(frozen=True)
class LabelFile:
    """`relative` times count from the first sample; others may be on the recording's clock."""

    source: Source
    intervals: list[Interval]
    by_row: bool
    relative: bool

    @property
    def stem(self) -> str:
        """The name of the recording that it is named after."""
        return _LABEL_WORDS.sub("", self.source.path.stem).lower()

    @property
    def says_whose(self) -> bool:
        return any(i.file or i.domain or epoch_unit(i.start) for i in self.intervals[:1])

    def about(self, paths: Iterable[PurePosixPath]) -> "LabelFile":
        """Only what it says of the recording with these paths."""
        ends = {
            "/".join(p.parts[i:])
            for q in paths
            for p in (q, q.with_suffix(""))
            for i in range(len(p.parts))
        }
        known = {"", *map(str.lower, ends)}
        return replace(self, intervals=[i for i in self.intervals if i.file in known])


def read_label_file(source: Source, options: ReadOptions) -> LabelFile | None:
    """None if it is no such file."""
    if source.suffix not in SUFFIXES or source.size > 1 << 26:
        return None
    if not (_ANY_START.search(head := source.head()) or _LABEL_WORDS.search(source.path.stem)):
        return None
    lines = (decode(head) if source.size > len(head) else whole_text(source)).splitlines()
    with reading(source.name, csv.Error):
        found = _find_columns(lines, source, options)
        if found is None:
            return None
        skip, separator, columns, headings = found
        rows = list(csv.reader(io.StringIO(whole_text(source), None), delimiter=separator))
    name = parse_channel(headings[columns["start"]])[0] if headings else ""
    ticks = {
        key: seconds_in(parse_channel(h)[1])
        for key, at in columns.items()
        for h in headings[at:][:1]
    }
    intervals = []
    for number, row in enumerate(rows[skip:], skip + 1):
        cells = {key: row[at].strip() if at < len(row) else "" for key, at in columns.items()}
        if not cells["label"] or cells["start"] == "\\":  # a line of Audacity's frequencies
            continue
        try:
            times = {
                k: _seconds(cells[k], ticks.get(k))
                for k in _HEADINGS.keys() & cells.keys() - {"file"}
            }
        except ValueError as error:
            raise DataError(
                f"Line {number} of {source.name} has a time that cannot be read.",
                "Write seconds, 00:01:02.5 or 2025-03-04 09:59:57.",
            ) from error
        end = times["end"] if "end" in times else times["start"] + times["duration"]
        file = cells.get("file", "").replace("\\", "/").removeprefix("./").lower()
        intervals.append(
            Interval(times["start"], end, cells["label"], file, cells.get("domain", ""))
        )
    return LabelFile(source, intervals, bool(_BY_ROW.search(name)), relative=not headings)


def label_pieces(pieces: Iterable[Recording], labels: LabelFile) -> Iterator[Recording]:
    """Rows outside every interval have no label. Where two overlap, the later line wins."""
    own: list[Interval] = []
    zero, hits = 0.0, 0
    for piece in pieces:
        rows = np.arange(len(piece.values))
        if not piece.first_row:
            whose = ("", class_key(piece.domain or ""))
            own = [i for i in labels.intervals if class_key(i.domain) in whose]
            zero, hits = _zero(piece, labels, own) if own else 0.0, 0
        times = rows + piece.first_row if labels.by_row else piece.seconds(rows) - zero + 1e-6
        order = np.argsort(times, kind="stable")
        spans = np.searchsorted(times[order], np.reshape([(i.start, i.end) for i in own], (-1, 2)))
        codes = np.full(len(rows), NO_LABEL, np.int32)
        for code in np.flatnonzero(spans[:, 1] > spans[:, 0]).tolist():
            codes[order[slice(*spans[code])]] = code
        hits += int(np.count_nonzero(codes >= 0))
        if piece.last and own and not hits:
            piece.notes.append(f"None of the intervals in {labels.source.name} lies within it.")
        yield replace(piece, row_labels=Labels.from_spellings(codes, [i.label for i in own]))


def _zero(first: Recording, labels: LabelFile, own: list[Interval]) -> float:
    """The time on the recording's clock from which the intervals count."""
    if labels.by_row:
        return 0.0
    if first.rate is None:
        raise DataError(
            f"{labels.source.name} gives times, but {first.name} has no clock.",
            "State its rate with --data-rate.",
        )
    began, earliest = float(first.seconds(0)), min(interval.start for interval in own)
    if epoch_unit(earliest) and not epoch_unit(began):
        raise DataError(
            f"{labels.source.name} gives dates, but {first.name} has none with the year first.",
            "Give the intervals in seconds from the start of the recording.",
        )
    if epoch_unit(earliest):
        first.notes.append("Dates that state no zone are read as UTC, in it and in its labels.")
        return 0.0
    if labels.relative or abs(began) < 1:
        return began if labels.relative else 0.0
    midnight = began // DAY * DAY if epoch_unit(began) else 0.0
    slack = 600 if midnight or first.time_of_day else 1  # a diary may start before the logger does
    on_clock = earliest >= max(began - midnight - slack, 1)
    counted = "are read on its clock" if on_clock else "count from its first sample"
    first.notes.append(f"The times in {labels.source.name} {counted}.")
    return midnight if on_clock else began


def _find_columns(
    lines: list[str], source: Source, options: ReadOptions
) -> tuple[int, str, dict[str, int], list[str]] | None:
    """The lines to skip, the separator, each part's column, and the headings if there are any."""
    for number, line in enumerate(lines[:16]):
        separator = max("\t;,|", key=line.count)
        headings = next(csv.reader([line], delimiter=separator), [])
        columns: dict[str, int] = {}
        for position, heading in enumerate(headings):
            name = parse_channel(heading)[0]
            keys = [key for key, known in _HEADINGS.items() if known.fullmatch(name)]
            keys += ["label"] * roles.is_label(heading, options)
            keys += ["domain"] * roles.is_domain(heading, options)
            columns = dict.fromkeys(keys, position) | columns
        if any(split_axis(parse_channel(heading)[0])[1] for heading in headings):
            return None
        if "text" in columns:
            columns.setdefault("label", columns.pop("text"))
        if {"start", "label"} <= columns.keys() and columns.keys() & {"end", "duration"}:
            return number + 1, separator, columns, headings
    separator = max("\t;,", key="".join(lines).count)
    rows = list(csv.reader(lines, delimiter=separator))
    spans, labels, first = [], [], 0
    for number, row in enumerate(rows):
        with suppress(ValueError):
            start, end, label = row if "".join(row[3:]).strip() else row[:3]
            spans.append((_seconds(start, 1), _seconds(end, 1)))
            labels.append(label)
            first = first if len(spans) > 1 else number
    if 2 * len(spans) <= sum(len(row) > 2 and row[0] not in ("", "\\") for row in rows):
        return None
    starts, ends = np.transpose(spans)
    # A recording of time, value and label would have intervals that nearly all overlap.
    if (ends < starts).any() or 2 * np.count_nonzero(ends[:-1] > starts[1:]) > len(spans):
        return None
    worded = any(re.search(r"[^\W\d]{2}", label) for label in labels)
    if _LABEL_WORDS.search(source.path.stem) or (worded and separator == "\t"):
        # Words above the first interval are a header. A digit there shows a line that is damaged.
        damaged = (
            first and len(rows[first - 1]) > 2 and re.search(r"\d", "".join(rows[first - 1][:2]))
        )
        return first - bool(damaged), separator, {"start": 0, "end": 1, "label": 2}, []
    return None


def _seconds(cell: str, tick: float | None) -> float:
    """A number, a time such as 1:02.5, or an ISO date. Else a ValueError."""
    cell = cell.strip().replace(",", ".")
    if re.fullmatch(r"\d+(:\d\d){1,2}(\.\d+)?", cell):
        return sum(float(part) * 60**place for place, part in enumerate(reversed(cell.split(":"))))
    if re.match(r"\d{4}-\d\d-\d\d.", cell):
        date = datetime.fromisoformat(cell)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    if not np.isfinite(number := float(cell)):
        raise ValueError(cell)
    return number * (tick or seconds_in(epoch_unit(number)) or 1)
