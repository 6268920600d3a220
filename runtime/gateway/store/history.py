"""The bounded history of predictions, stored as compressed chunks, oldest dropped first."""

import csv
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import msgspec

from edgeda.core.errors import DataError, StateError, UsageError
from edgeda.core.outputs import staged
from edgeda.runtime.gateway.records import EPOCH, Prediction
from edgeda.runtime.gateway.store.database import insert, opened
from edgeda.runtime.gateway.store.folder import StateFolder

COLUMNS = ("device", "time", "t", "label", "confidence", "unknown", "flag", "model")
ROW_OVERHEAD = 20
LATEST_DATE = 250e9
PARQUET_GROUP = 100_000

Result = tuple[str, datetime, float, str, float, bool, str | None, str]

_decode = msgspec.msgpack.Decoder(tuple[float, list[Prediction]]).decode


def pack(predictions: Sequence[Prediction], wall: float) -> bytes:
    return zlib.compress(msgspec.msgpack.encode((wall, predictions)), 1)


def append(db: sqlite3.Connection, chunks: Sequence[bytes], cap: int) -> None:
    """A chunk's key is the count of bytes written up to its end, so trimming needs no sums."""
    (position,) = db.execute("SELECT coalesce(max(position), 0) FROM history").fetchone()
    rows = [(position := position + len(chunk) + ROW_OVERHEAD, chunk) for chunk in chunks]
    insert(db, "history", rows)
    db.execute("DELETE FROM history WHERE position <= ?", (position - cap,))


def erase(db: sqlite3.Connection, device: str) -> None:
    """Rewrite the chunks that hold `device`, a few at a time: the gateway may be writing too."""
    for page in _pages(db):
        changed = []
        for position, chunk in page:
            wall, predictions = _unpack(chunk)
            kept = [prediction for prediction in predictions if prediction.device != device]
            if len(kept) < len(predictions):
                changed.append((pack(kept, wall), position))
        with db:
            db.executemany("UPDATE history SET chunk = ? WHERE position = ?", changed)


def holds(db: sqlite3.Connection, device: str) -> bool:
    known = db.execute("SELECT 1 FROM devices WHERE device = ?", (device,)).fetchone()
    return bool(known or next(_results(db, device, None, None), None))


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
    write = {".csv": _write_csv, ".parquet": _write_parquet}.get(out.suffix.lower())
    if write is None:
        raise UsageError(f"Cannot tell the format of {out}.", "End --out in .csv or .parquet.")
    folder = StateFolder(state)
    folder.ask()
    with opened(folder) as db, staged(out, overwrite) as new:
        count = write(new, _results(db, device, start, stop))
        if not count:
            raise DataError(
                "The history holds no such predictions.", "`edgeda status` lists the devices."
            )
    return count


def _pages(db: sqlite3.Connection) -> Iterator[list[tuple[int, bytes]]]:
    """No read lasts long, so the gateway's journal can always be folded in."""
    (last,) = db.execute("SELECT max(position) FROM history").fetchone()
    query = "SELECT * FROM history WHERE position > ? AND position <= ? ORDER BY position LIMIT 100"
    position = 0
    while page := db.execute(query, (position, last)).fetchall():
        position = page[-1][0]
        yield page


def _unpack(chunk: bytes) -> tuple[float, list[Prediction]]:
    try:
        return _decode(zlib.decompress(chunk))
    except (zlib.error, TypeError, msgspec.DecodeError) as error:
        raise StateError(f"The history is damaged: {error}.") from error


def _results(
    db: sqlite3.Connection, device: str | None, start: float | None, stop: float | None
) -> Iterator[Result]:
    for page in _pages(db):
        for _, chunk in page:
            wall, predictions = _unpack(chunk)
            for p in predictions:
                at = p.t if EPOCH < p.t < LATEST_DATE else wall
                if (
                    device in (None, p.device)
                    and (start is None or start <= (at if start > EPOCH else p.t))
                    and (stop is None or stop > (at if stop > EPOCH else p.t))
                ):
                    date = datetime.fromtimestamp(at, UTC)
                    yield p.device, date, p.t, p.label, p.confidence, p.unknown, p.flag, p.model


def _write_csv(path: Path, results: Iterable[Result]) -> int:
    count = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for device, date, t, label, *rest in results:
            stamp = date.isoformat(timespec="milliseconds")
            writer.writerow((_as_text(device), stamp, t, _as_text(label), *rest))
            count += 1
    return count


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") else cell


def _write_parquet(path: Path, results: Iterator[Result]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    text, number = pa.string(), pa.float64()
    types = (text, pa.timestamp("us", "UTC"), number, text, number, pa.bool_(), text, text)
    schema, count = pa.schema(zip(COLUMNS, types, strict=True)), 0
    with pq.ParquetWriter(path, schema) as writer:
        while group := list(islice(results, PARQUET_GROUP)):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))
            count += len(group)
    return count
