"""Writes the history and its summary as files."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.core.outputs import staged
from edgeda.runtime.gateway.store.chunks import CONFIDENCE_STEPS, PredictionTable
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.history import StoredPredictions
from edgeda.runtime.gateway.store.opening import opened

# The names of the columns, each with its Python type; and some rows, as a list for each column.
Heading = Mapping[str, type]
Columns = list[list[Any]]

PREDICTIONS: Heading = {
    **{"device": str, "time": datetime, "t": float, "label": str, "confidence": float},
    **{"unknown": bool, "flag": str, "model": str, "score": float, "approximate": bool},
}


def export_history(
    state: Path,
    out: Path,
    *,
    device: str | None = None,
    start: float | None = None,
    stop: float | None = None,
    overwrite: bool = False,
) -> int:
    """Write predictions in order, as CSV or Parquet by `out`'s suffix. Returns their number."""
    write = table_writer(out)
    folder = StateFolder(state)
    folder.ask()
    with opened(folder) as db, staged(out, overwrite) as new:
        count = write(
            new, PREDICTIONS, map(_columns, StoredPredictions(db, device, start, stop).in_order())
        )
        if not count:
            raise no_predictions()
    return count


def no_predictions() -> DataError:
    return DataError("The history holds no such predictions.", "`edgeda status` lists the devices.")


def table_writer(out: Path) -> Callable[[Path, Heading, Iterable[Columns]], int]:
    """It returns the number of rows."""
    write = {".csv": _write_csv, ".parquet": _write_parquet}.get(out.suffix.lower())
    if write is None:
        raise UsageError(f"Cannot tell the format of {out}.", "End --out in .csv or .parquet.")
    return write


def _columns(chunk: PredictionTable) -> Columns:
    rows = chunk.rows
    scores = rows["score"].astype(float).round(4)
    return [
        chunk.texts("device"),
        [datetime.fromtimestamp(date, UTC) for date in rows["date"].tolist()],
        rows["t"].tolist(),
        chunk.texts("label"),
        (rows["confidence"] / CONFIDENCE_STEPS).tolist(),
        rows["unknown"].tolist(),
        *(chunk.texts("flag"), chunk.texts("model")),
        np.where(np.isnan(scores), np.array(None), scores).tolist(),
        rows["approximate"].tolist(),
    ]


def _write_csv(path: Path, heading: Heading, parts: Iterable[Columns]) -> int:
    count = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(heading)
        for columns in parts:
            writer.writerows(zip(*map(_cells, heading.values(), columns), strict=True))
            count += len(columns[0])
    return count


def _cells(kind: type, column: list[Any]) -> Iterator[Any] | list[Any]:
    if kind is datetime:
        return (date.isoformat(timespec="milliseconds") for date in column)
    if kind is str:
        return map({text: text and _as_text(text) for text in set(column)}.get, column)
    return column


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") else cell


def _write_parquet(path: Path, heading: Heading, parts: Iterable[Columns]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
    schema = pa.schema(
        (n, types.get(kind) or pa.timestamp("us", "UTC")) for n, kind in heading.items()
    )
    count = 0
    with pq.ParquetWriter(path, schema) as writer:
        for columns in parts:
            if columns[0]:
                writer.write_table(pa.table(columns, schema=schema))
                count += len(columns[0])
    return count
