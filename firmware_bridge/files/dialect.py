"""How a text table is laid out: its separator, its decimal mark, its header and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise, takewhile

from edgeda.core.errors import DataError
from edgeda.core.units import canonical_unit, quantity
from edgeda.firmware_bridge.files.table import check_width

HEAD_BYTES = 1 << 17  # the header and the first rows must lie within this
MAX_COLUMNS = 16_384  # where a row is a whole window

SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = {"", "nan", "-nan", "inf", "-inf", "ovf", "na", "n/a", "#n/a", "null", "none", "-", "?"}

_LINES_JUDGED = 256  # titles and the header lie within these
_ROWS_JUDGED = 48
_MOST_TITLES_OF_NUMBERS = 8
_NUMBER = re.compile(
    r"'?[-+\u2212(]?(\d+([.,]\d*)?|[.,]\d+|\d{1,3}([.,'\u2019 \xa0\u202f]\d{3})+([.,]\d*)?)"
    r"([eE][-+\u2212]?\d+)?[-);]?"
)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK_TEXT = re.compile(r".*\d:\d\d.*")


@dataclass(frozen=True)
class Dialect:
    """`kinds` has "number", "clock", "text" or "empty" for each column.

    `headings` is None with no header. `skip` counts the lines before the first row, of which
    `unread` hold numbers but are no whole rows.
    """

    separator: str
    decimal: str
    headings: list[str] | None
    kinds: list[str]
    skip: int
    unread: int


@lru_cache(maxsize=1024)  # each cell that is judged is asked about four times
def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_dialect(name: str, lines: Iterable[str], decimal: str | None) -> Dialect:
    """`lines` are the file's first. `decimal` is the mark, if the user stated it."""
    numbered = (pair for pair in enumerate(lines) if pair[1].strip(' \t,;|"\r\n'))
    filled = list(islice(numbered, _LINES_JUDGED))
    judged = [line for _, line in filled[-_ROWS_JUDGED:]]
    scores = {separator: _score(judged, separator) for separator in SEPARATORS}
    if scores[" "] < 0.7 and any(scores[other] for other in SEPARATORS[:-1]):
        scores[" "] = 0.0  # cells may hold spaces
    separator = max(SEPARATORS, key=scores.__getitem__)
    if not scores[separator] or (separator == "," and _one_column(filled, judged, decimal)):
        separator = "\t"
    rows = [(number, _cells(line, separator)) for number, line in filled]
    latest = (row for _, row in reversed(rows) if any(map(is_number, row)))
    numeric = list(islice(latest, _ROWS_JUDGED))
    if not numeric:
        raise DataError(
            f"{name} has no rows of numbers.",
            "A recording has one sample a row, with a comma, semicolon or tab between values.",
        )
    width = Counter(map(len, numeric)).most_common(1)[0][0]
    check_width(name, width, MAX_COLUMNS)
    body = [row for row in numeric if len(row) == width]
    kinds = [_kind(cells) for cells in zip(*body, strict=True)]
    first = _first_row([row for _, row in rows], kinds)
    headings = _headings([row for _, row in rows[:first]], kinds)
    if (
        headings is None
        and rows[first][1] == [str(number) for number in range(width)]
        and width > 1
    ):
        first += 1  # pandas numbers the columns that have no names
    if headings and len(headings) > width:  # rows may leave out their empty last cells
        check_width(name, len(headings), MAX_COLUMNS)
        kinds += ["empty"] * (len(headings) - width)
    if headings is None and kinds[-1] == "empty":  # labels that start later
        kinds[-1] = "text"
    cells = [c.strip() for row in body for c, k in zip(row, kinds, strict=False) if k == "number"]
    mark = decimal or _decimal_mark(name, cells, separator)
    # Above a header or a line of words, numbers belong to the titles.
    torn = takewhile(lambda pair: _is_torn(pair[1], width), reversed(rows[:first]))
    unread = len(list(torn))
    return Dialect(separator, mark, headings, kinds, rows[min(first, len(rows) - 1)][0], unread)


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line and separator != " ":  # a folder of small files spends most of its time here
        return line.rstrip("\r\n").split(separator)
    return next(split_rows([line], separator), [])


def _score(lines: list[str], separator: str) -> float:
    """The share of cells that are numbers, if the separator splits most lines."""
    rows = [_cells(line, separator) for line in lines if separator in line.strip()]
    if 2 * len(rows) <= len(lines):
        return 0.0
    cells = [cell for row in rows for cell in row if cell.strip().lower() not in MISSING]
    return sum(map(is_number, cells)) / max(len(cells), 1)


def _one_column(filled: list[tuple[int, str]], judged: list[str], decimal: str | None) -> bool:
    """Whether `0,25` on each line is one number rather than two."""
    pairs = all(re.fullmatch(r"\s*-?\d+(,\d+([eE][-+]?\d+)?)?\s*", line) for line in judged[1:])
    heading = filled[0][1]
    return pairs and (decimal == "," or ("," not in heading and not is_number(heading)))


def _kind(cells: Iterable[str]) -> str:
    stated = [cell for cell in cells if cell.strip().lower() not in MISSING]
    if not stated:
        return "empty"
    if 2 * sum(map(is_number, stated)) > len(stated):
        return "number"
    clocks = sum(_CLOCK_TEXT.fullmatch(cell) is not None for cell in stated)
    return "clock" if 2 * clocks > len(stated) else "text"


def _first_row(rows: list[list[str]], kinds: list[str]) -> int:
    """Titles may hold numbers too (`Channels,3,3`), but a header or more titles follow them."""
    found = (number for number, row in enumerate(rows) if _is_data(row, kinds))
    data = list(islice(found, 2 * _MOST_TITLES_OF_NUMBERS)) or [len(rows) - 1]
    if _headings(rows[: data[0]], kinds):
        return data[0]
    for before, after in pairwise(data[: len(data) // 2 + 1]):
        between = rows[before + 1 : after]
        worded = any(not any(map(is_number, row)) for row in between)
        if worded and (_headings(between, kinds) or len(between) > 1):
            return after + _first_row(rows[after:], kinds)
    return data[0]


def _is_data(row: list[str], kinds: list[str]) -> bool:
    cells = [cell for cell, kind in zip(row, kinds, strict=False) if kind == "number"]
    fits = all(is_number(cell) or cell.strip().lower() in MISSING for cell in cells)
    stated = any(is_number(cell) or cell.strip().lower() == "nan" for cell in cells)
    padded = len(cells) > 2 and not "".join(cells[1:]).strip()  # a title, by a spreadsheet
    return fits and stated and not padded and len(cells) == kinds.count("number")


def _is_torn(row: list[str], width: int) -> bool:
    numbers = sum(map(is_number, row))
    return (2 * numbers >= len(row) > 1 and is_number(row[0])) or (
        numbers > 1 and len(row) == width
    )


def _headings(above: list[list[str]], kinds: list[str]) -> list[str] | None:
    """The nearest row above the data with a word for each column; a row of units joins it."""
    numeric = [position for position, kind in enumerate(kinds) if kind == "number"] or [0]
    units: list[str] = []
    for row in reversed(above):
        row = [cell.strip() for cell in row]
        if row and row[0] in ("#", "%") and len(row) > len(kinds):
            row = row[1:]
        stated = [canonical_unit(_unbracketed(cell)) for cell in row if cell]
        known = [unit for unit in stated if quantity(unit)]
        if len(above) > 1 and not units and 3 * len(known) >= len(list(filter(None, stated))):
            units = list(map(_unbracketed, row))
            continue
        words = [i for i in numeric if i < len(row) and row[i] and not is_number(row[i])]
        if len(row) > numeric[-1] and len(words) >= max(1, len(numeric) - (not row[0])):
            row[0] = re.sub(r"^([#/ ]|%(?!\w+\())+", "", row[0])
            row += [""] * (len(kinds) - len(row))
            units += [""] * (len(row) - len(units))
            return [f"{h} ({u})" if u else h for h, u in zip(row, units, strict=False)]
    return None


def _unbracketed(cell: str) -> str:
    return cell[1:-1] if cell[:1] in "([" and cell[-1:] in ")]" else cell


def _decimal_mark(name: str, cells: list[str], separator: str) -> str:
    marked = [cell for cell in cells if is_number(cell) and ("," in cell or "." in cell)]
    clear = [cell for cell in marked if not _MAYBE_THOUSANDS.fullmatch(cell)]
    votes: Counter[str] = Counter()
    for cell in clear:
        last = max(".,", key=cell.rfind)
        votes[last if cell.count(last) == 1 else ".,".replace(last, "")] += 1
    if votes:
        return votes.most_common(1)[0][0]
    # Beside numbers such as 512, and none such as 1234, the point in 1.234 may part thousands.
    digits = max((len(bare) for cell in cells if (bare := cell.lstrip("-+")).isdigit()), default=0)
    points_doubtful = separator == ";" or (separator != "," and digits in (2, 3))
    if doubtful := [cell for cell in marked if "," in cell or points_doubtful]:
        raise DataError(
            f"In {name}, {doubtful[0]} may have a decimal mark or a thousands mark.",
            "Say which mark is the decimal one: --decimal , or --decimal .",
        )
    return "."
