"""Arrow's columns as numbers, times and labels; and Parquet, which is nothing more."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from edgeda.firmware_bridge.clocks import TICKS_A_SECOND
from edgeda.firmware_bridge.files import roles, sources
from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.recording import NO_LABEL, Labels
from edgeda.firmware_bridge.files.sources import Source, reading
from edgeda.firmware_bridge.files.table import Column, Table, check_width

if TYPE_CHECKING:
    from edgeda.firmware_bridge.files.text_times import TextTimes


def read_parquet(source: Source, options: ReadOptions) -> Iterator[Table]:
    from pyarrow import parquet

    with (
        reading(source.name, pa.ArrowException),
        source.on_disk() as path,
        parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file,
    ):
        about, rows = file.metadata, 0
        check_width(source.name, about.num_columns)
        # pandas saves an index that has no name as __index_level_0__.
        names = [re.sub(r"^__index_level_\d+__$", "index", n) for n in file.schema_arrow.names]
        convert = Converter(names, options)
        for batch in file.iter_batches(sources.BLOCK_CELLS // max(about.num_columns, 4)):
            rows += len(batch)
            columns = convert(pa.Table.from_batches([batch]))
            yield Table(source.name, columns, done=rows / about.num_rows)


class Converter:
    """Turns one file's blocks of cells into columns."""

    def __init__(self, headings: list[str], options: ReadOptions) -> None:
        self._headings = headings
        self._named = [roles.is_text(heading, options) for heading in headings]
        self._times: dict[int, TextTimes] = {}

    def __call__(self, cells: pa.Table) -> list[Column]:
        """Rows that are wholly empty are left out: they are spacing, not lost samples."""
        numeric = [column for column in cells.columns if pa.types.is_floating(column.type)]
        if numeric and all(column.null_count for column in numeric):
            cells = cells.filter(np.logical_or.reduce([_filled(c) for c in cells.columns]))
        return [self._column(position, column) for position, column in enumerate(cells.columns)]

    def _column(self, position: int, cells: pa.ChunkedArray) -> Column:
        heading, kind, types = self._headings[position], cells.type, pa.types
        number = types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind)
        if types.is_nested(kind) or types.is_binary(kind) or not len(cells):
            return Column(heading)
        if types.is_dictionary(kind) or (self._named[position] and not types.is_null(kind)):
            return Column(heading, labels=_labels(cells))
        if cells.null_count == len(cells):
            return Column(heading)
        if types.is_timestamp(kind) or types.is_duration(kind):
            ticks = _numbers(cells.cast(pa.int64()))
            return Column(heading, ticks / TICKS_A_SECOND[kind.unit], unit="s")
        if number:
            return Column(heading, _numbers(cells))
        if not (types.is_string(kind) or types.is_large_string(kind)):
            return Column(heading)
        from edgeda.firmware_bridge.files.text_times import TextTimes  # pyarrow.compute is slow

        clock = self._times.setdefault(position, TextTimes())
        if (times := clock.read(cells)) is None:
            return Column(heading, labels=_labels(cells))
        return Column(heading, times, unit="s", time_of_day=not clock.dated)


def parse_cells(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Text as `kind`. Numbers may have any mark of thousands, and are NaN if they are none."""
    import pyarrow.compute as pc

    if not pa.types.is_floating(kind):
        return pc.utf8_trim_whitespace(cells).cast(kind)
    plain = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
    if decimal == "." and pc.all(pc.match_substring_regex(cells, plain)).as_py():
        return cells.cast(kind)
    cells = pc.replace_substring(pc.utf8_trim(cells, " \t\xa0;'"), "\u2212", "-")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^([^-]*)-$", r"-\1\2")
    marks = f"[{',' if decimal == '.' else '.'}'\u2019 \xa0\u202f]"
    grouped = rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+(\{decimal}\d*)?$"
    if pc.any(has_groups := pc.match_substring_regex(cells, grouped)).as_py():
        cells = pc.if_else(has_groups, pc.replace_substring_regex(cells, marks, ""), cells)
    cells = pc.replace_substring(cells, ",", ".")
    return pc.if_else(pc.match_substring_regex(cells, plain), cells, "nan").cast(kind)


def _filled(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    filled = np.asarray(cells.is_valid().to_numpy())
    if pa.types.is_string(cells.type) or pa.types.is_dictionary(cells.type):
        return np.asarray(filled & (cells.cast(pa.string()).to_numpy() != ""))
    return filled


def _numbers(cells: pa.ChunkedArray) -> NDArray[Any]:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    if cells.null_count:
        return np.asarray(cells.to_numpy())
    return np.concatenate([np.from_dlpack(chunk) for chunk in cells.chunks if len(chunk)])


def _labels(cells: pa.ChunkedArray) -> Labels:
    if not pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_encode()
    coded = cells.combine_chunks()
    indices = coded.indices.fill_null(NO_LABEL) if coded.null_count else coded.indices
    # Spreadsheets and pandas write class 1 as 1.0 in a column that has empty cells.
    names = [re.sub(r"^\s*(-?\d+)[.,]0+\s*$", r"\1", str(n)) for n in coded.dictionary.to_pylist()]
    return Labels.from_spellings(np.from_dlpack(indices).astype(np.int32, copy=False), names)
