"""CSV and TSV as apps and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice, pairwise

import pyarrow as pa
import pyarrow.csv

from edgeda.core.channels import parse_channel, split_axis
from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import arrow, roles, vendors
from edgeda.firmware_bridge.files.dialect import HEAD_BYTES, Dialect, find_dialect, split_rows
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.sources import reading
from edgeda.firmware_bridge.files.table import Table
from edgeda.firmware_bridge.files.text import Block

_UNTIDY_BYTES = 1 << 18
_BATCH_ROWS = 50_000
_LABELS = pa.dictionary(pa.int32(), pa.string())


def read_delimited(
    name: str, first: Block, rest: Iterator[Block], options: ReadOptions
) -> Iterator[Table]:
    lines = first.text[:HEAD_BYTES].splitlines(keepends=True)
    if len(first.text) > HEAD_BYTES and not (lines := lines[:-1]):
        raise DataError(
            f"{name} has a line over the limit of {HEAD_BYTES >> 10} KiB.",
            "A recording has one sample a row.",
        )
    with reading(name, csv.Error):
        vendors.refuse_wrong_export(name, b"".join(lines[:100]).decode(errors="replace"))
        texts = (line.decode(errors="replace") for line in lines)
        dialect = find_dialect(name, texts, options.decimal)
        headings = dialect.headings or [str(n + 1) for n in range(len(dialect.kinds))]
        types = [_column_type(*pair, options) for pair in zip(headings, dialect.kinds, strict=True)]
        convert = arrow.Converter(headings, options)
        above = b"".join(lines[: dialect.skip])
        preamble = (above + b"".join(lines[dialect.skip :][:1])).decode(errors="replace")
        titles = preamble.splitlines()[: -2 if dialect.headings else -1]
        rate = vendors.stated_rate("\n".join(titles), dialect.decimal)
        notes = (
            [f"Torn rows at the start are left out: {dialect.unread}."] if dialect.unread else []
        )
        start, headed = len(above), dialect.headings is not None
        for text, done in chain([first], rest):
            stop = _end_of_whole_rows(text, start, dialect) if done == 1 else len(text)
            columns = convert(_read_rows(text, start, stop, dialect, types))
            yield Table(name, columns, headed, rate, notes, preamble, done=done)
            start, notes = 0, []


def _column_type(heading: str, kind: str, options: ReadOptions) -> pa.DataType:
    if kind == "clock":
        return pa.string()
    if kind == "text" or roles.is_text(heading, options):
        return _LABELS
    # Any column but an axis may turn out to be a clock, which needs every digit.
    return pa.float32() if split_axis(parse_channel(heading)[0])[1] else pa.float64()


def _end_of_whole_rows(data: bytes, start: int, dialect: Dialect) -> int:
    """A power cut leaves half a row at the end, which should not cost a second reading."""
    last = data.rfind(b"\n", start, len(data) - 2) + 1
    torn = last > 0 and data[last:].count(dialect.separator.encode()) < len(dialect.kinds) - 2
    return last if torn and "empty" not in dialect.kinds else len(data)


def _read_rows(
    data: bytes, start: int, stop: int, dialect: Dialect, types: list[pa.DataType]
) -> pa.Table:
    """Only the blocks that hold something untidy are read the slow way."""
    try:
        return _read_clean(memoryview(data)[start:stop], dialect, types)
    except pa.ArrowInvalid:
        ends = (
            data.find(b"\n", at, stop) + 1
            for at in range(start + _UNTIDY_BYTES, stop, _UNTIDY_BYTES)
        )
        edges = (
            sorted({start, *filter(None, ends), stop}) if stop - start > 2 * _UNTIDY_BYTES else []
        )
    if len(edges) <= 2:
        return _read_untidy(memoryview(data)[start:stop], dialect, types)
    return pa.concat_tables(_read_rows(data, *span, dialect, types) for span in pairwise(edges))


def _read_clean(body: memoryview, dialect: Dialect, types: list[pa.DataType]) -> pa.Table:
    names = [str(position) for position in range(len(types))]
    # Arrow's threads may outlive the call, and abort if they free Python's bytes at exit.
    own = pa.allocate_buffer(len(body))
    memoryview(own).cast("B")[:] = body
    return pyarrow.csv.read_csv(
        pa.BufferReader(own),
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=len(body) > 1 << 20, block_size=1 << 19
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.separator),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            decimal_point=dialect.decimal,
        ),
    )


def _read_untidy(body: memoryview, dialect: Dialect, types: list[pa.DataType]) -> pa.Table:
    """Cell by cell. What is no number becomes NaN, and so does a row with cells lost or gained."""
    text = io.TextIOWrapper(io.BytesIO(body), "utf-8", "replace", newline="")
    # A stray quote must not swallow the rows after it.
    lines = (line.replace('"', "") if line.count('"') % 2 else line for line in text)
    width = len(types)
    needed = max((i + 1 for i, kind in enumerate(dialect.kinds) if kind == "number"), default=1)
    torn = ["nan"] * width

    def whole(row: list[str]) -> list[str]:
        if len(row) < needed or "".join(row[width:]).strip():
            return torn
        return row[:width] + [""] * (width - len(row))

    rows = (
        row if len(row) == width else whole(row)
        for row in split_rows(lines, dialect.separator)
        if "".join(row).strip() and not row[0].startswith("#")
    )
    schema = pa.schema([(str(position), kind) for position, kind in enumerate(types)])
    batches = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        columns = [
            arrow.parse_cells(pa.array(cells, pa.string()), kind, dialect.decimal)
            for cells, kind in zip(zip(*batch, strict=True), types, strict=True)
        ]
        batches.append(pa.record_batch(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)
