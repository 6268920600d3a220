"""Workbooks. Each sheet that holds numbers is read as the CSV that it would be saved as."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

from edgeda.core.errors import DataError, require_extra
from edgeda.firmware_bridge.files.sources import Source, check_size, open_zip, reading

_FEWEST_ROWS = 16  # of numbers, in one of several sheets; the others hold notes
# The library fills the whole rectangle that cells span, so one far cell would exhaust memory.
_FAR_CELL = re.compile(rb'<(?:\w+:)?c r="(?:[A-Z]{3}\d|[A-Z]{2}\d{6})')


def sheets_of(source: Source) -> list[Source]:
    """Several sheets are like the files of a zip."""
    require_extra("files", "python_calamine")
    with _workbook(source) as book:
        names = list(book.sheet_names)
        if len(names) > 1:
            names = [name for name in names if _holds_numbers(book, name)] or names[:1]
    sheets = [
        replace(source, suffix=".csv", open=partial(_as_csv, source, name), file=None)
        for name in names
    ]
    if len(sheets) == 1:
        return sheets
    return [
        replace(sheet, name=f"{sheet.name}/{n}", path=sheet.path / f"{n}.csv", archive=sheet.path)
        for sheet, n in zip(sheets, names, strict=True)
    ]


@contextmanager
def _workbook(source: Source) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    with source.on_disk() as path, reading(source.name, CalamineError):
        if zipfile.is_zipfile(path):
            with open_zip(source.name, path) as archive:
                check_size(f"Unzipped, {source.name}", sum(e.file_size for e in archive.infolist()))
                if any(_FAR_CELL.search(archive.read(entry)) for entry in archive.infolist()):
                    raise DataError(f"{source.name} is too wide to read.", "Save its sheet as CSV.")
        with CalamineWorkbook.from_path(path) as book:
            yield book


def _holds_numbers(book: Any, name: str) -> bool:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=256)
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) >= _FEWEST_ROWS


def _as_csv(source: Source, name: str) -> IO[bytes]:
    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    with _workbook(source) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        csv.writer(text).writerows(sheet.iter_rows() if sheet.height else ())
    file = text.detach()
    file.seek(0)
    return file
