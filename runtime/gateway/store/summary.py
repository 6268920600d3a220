"""How each device spent its days: minutes in each activity, bouts, events, wear time and gaps."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import numpy as np

from edgeda.core.errors import UsageError
from edgeda.core.outputs import staged
from edgeda.core.signal import Indices, Times
from edgeda.runtime.gateway.records import EPOCH, STOPPED
from edgeda.runtime.gateway.store import logs
from edgeda.runtime.gateway.store.chunks import LATEST_DATE, PredictionTable
from edgeda.runtime.gateway.store.exports import no_predictions, table_writer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.history import DAY, DeviceSpan, StoredPredictions
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.versions import Versions

SPELLINGS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d", "week": "%G-W%V"}
# A window takes the label of most of its neighbours within this many seconds, or windows.
SMOOTHING_SECONDS, SMOOTHING_WINDOWS = 5.0, 1.0
# A shorter hole, as one lost message leaves, is no gap and ends no bout.
GAP_SECONDS = 5.0


class Bout(msgspec.Struct, gc=False):
    """An unbroken time in one activity."""

    start: float
    stop: float
    label: str


class PeriodTotals(msgspec.Struct):
    """One device's hour, day or week. A bout counts where it begins, and `events` are its alarms.

    Wear time is when it gave a live signal. Gaps are the rest, between its first and last window
    of the whole summary.
    """

    device: str
    period: str
    start: float
    stop: float
    minutes: dict[str, float]
    bouts: dict[str, int]
    events: dict[str, int]
    wear_minutes: float
    gap_minutes: float
    gaps: int


class HistorySummary(msgspec.Struct):
    zone: str
    rows: list[PeriodTotals]


def read_timeline(folder: StateFolder, device: str, start: float, stop: float) -> list[Bout]:
    """A device's smoothed activities in a period. What lies between two of them is a gap."""
    with opened(folder) as db:
        history = StoredPredictions(db, device, start, stop)
        return _bouts(history.read(history.parts), _window_seconds(folder))


def summarise_history(
    state: Path | str,
    device: str | None = None,
    start: float | None = None,
    stop: float | None = None,
    by: str = "day",
    zone: str | None = None,
) -> HistorySummary:
    """A row for each device and each `by` in which it has predictions.

    Args:
        state: The gateway's state folder.
        device: One device, or None for all.
        start: The Unix time to begin at, or None for the oldest prediction.
        stop: The Unix time to end before, or None for the newest.
        by: `hour`, `day` or `week`.
        zone: A time zone such as `Europe/Oslo`, or None for this machine's.

    Returns:
        The zone's name, and the rows by device and time.

    Example:
        >>> summarise_history("edgeda-state", zone="UTC").rows[0].minutes["grazing"]
    """
    if by not in SPELLINGS:
        raise UsageError(f"Cannot summarise by {by!r}.", f"Choose one of: {', '.join(SPELLINGS)}.")
    if any(bound is not None and bound < EPOCH for bound in (start, stop)):
        raise UsageError("A summary goes by dates.", "Give --from and --to as in 2026-03-01.")
    calendar, folder = _Calendar(by, find_zone(zone)), StateFolder(Path(state))
    folder.ask()
    with opened(folder) as db:
        history, window = StoredPredictions(db, device, start, stop), _window_seconds(folder)
        parts, events = defaultdict(list), defaultdict[tuple[str, float], Counter[str]](Counter)
        for part in history.parts:
            parts[part.device].append(part)
        for date, event in logs.read_alarms(db, start or EPOCH, stop or LATEST_DATE):
            events[event.device, calendar.around(date)[0]][event.cause or "alarm"] += 1
        rows = []
        for name in sorted(parts):
            own = _tally(name, _all_bouts(history, parts[name], window), calendar)
            for row in own:
                row.events = dict(events[name, row.start])
            rows += own
    return HistorySummary(zone or f"local time ({'/'.join(dict.fromkeys(time.tzname))})", rows)


def write_summary(summary: HistorySummary, out: Path, overwrite: bool = False) -> None:
    """As CSV or Parquet, by `out`'s suffix."""
    write, rows = table_writer(out), summary.rows
    if not rows:
        raise no_predictions()
    heading: dict[str, type] = {"device": str, "period": str, "zone": str}
    heading |= {"wear_minutes": float, "gap_minutes": float, "gaps": int}
    columns = [[getattr(row, name, summary.zone) for row in rows] for name in heading]
    for field, kind in (("minutes", float), ("bouts", int), ("events", int)):
        for name in sorted({name for row in rows for name in getattr(row, field)}):
            heading[f"{field}_{name}"] = kind
            columns.append([getattr(row, field).get(name, 0) for row in rows])
    with staged(out, overwrite) as new:
        write(new, heading, [columns])


def find_zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f"There is no time zone {name!r}.", "Give --zone as in Europe/Oslo, or UTC."
        ) from None


class _Calendar(NamedTuple):
    by: str
    zone: tzinfo | None

    def around(self, date: float) -> tuple[float, float]:
        """The hour, day or week that holds `date`. A day has 23 or 25 hours when clocks change."""
        first = datetime.fromtimestamp(date, self.zone).replace(minute=0, second=0, microsecond=0)
        if self.by == "hour":
            return first.timestamp(), first.timestamp() + 3600
        days = 7 if self.by == "week" else 1
        first = first.replace(hour=0, fold=0) - timedelta(first.weekday() % days)
        return first.timestamp(), (first + timedelta(days)).timestamp()

    def spell(self, date: float) -> str:
        return datetime.fromtimestamp(date, self.zone).strftime(SPELLINGS[self.by])


def _window_seconds(folder: StateFolder) -> float:
    signal = Versions(folder).read().signal
    return signal.window / signal.rate if signal else 0.0


def _all_bouts(
    history: StoredPredictions, parts: Sequence[DeviceSpan], window: float
) -> Iterator[Bout]:
    """One day of predictions is in memory at a time."""
    days = defaultdict(list)
    for part in parts:
        days[part.first // DAY].append(part)
    last: Bout | None = None
    for day in sorted(days):
        for bout in _bouts(history.read(days[day]), window):
            if last and bout.start - last.stop < GAP_SECONDS:
                last.stop = bout.start
                if last.label == bout.label:
                    last.stop = bout.stop
                    continue
            if last:
                yield last
            last = bout
    if last:
        yield last


def _bouts(chunk: PredictionTable, window: float) -> list[Bout]:
    """A window stands for the time until the next one. A frozen sensor's are left out."""
    chunk = PredictionTable(chunk.words, chunk.rows[~chunk.having("flag", "frozen")])
    if not len(chunk.rows):
        return []
    stopped = chunk.having("flag", STOPPED)
    names, order = [*chunk.words, STOPPED], chunk.rows["date"].argsort(kind="stable")
    guesses = np.where(stopped, len(chunk.words), chunk.rows["label"])[order]
    starts = chunk.rows["date"][order]
    gaps = np.append(np.diff(starts) >= window + GAP_SECONDS, True)
    stops = np.where(gaps, starts + window, np.roll(starts, -1))
    reach = max(SMOOTHING_SECONDS, SMOOTHING_WINDOWS * window)
    guesses = _smoothed(guesses, chunk.rows["confidence"][order] + 1.0, starts, reach)
    lasts = np.flatnonzero(gaps | (guesses != np.roll(guesses, -1)))
    firsts = np.append(0, lasts[:-1] + 1)
    found = zip(
        starts[firsts].tolist(), stops[lasts].tolist(), guesses[lasts].tolist(), strict=True
    )
    return [Bout(start, stop, str(names[guess])) for start, stop, guess in found]


def _smoothed(guesses: Indices, weights: Times, dates: Times, reach: float) -> Indices:
    """Each window's neighbours vote, by their confidence."""
    first = dates.searchsorted(dates - reach - 1e-3)
    last = dates.searchsorted(dates + reach + 1e-3)
    best, most = guesses.copy(), np.zeros(len(guesses))
    for guess in np.unique(guesses):
        sums = np.append(0, np.cumsum(weights * (guesses == guess)))
        votes = sums[last] - sums[first]
        best[votes > most], most = guess, np.maximum(votes, most)
    return best


def _tally(device: str, bouts: Iterator[Bout], calendar: _Calendar) -> list[PeriodTotals]:
    rows: list[PeriodTotals] = []
    heard = None
    for bout in bouts:
        start = bout.start
        while start < bout.stop:
            if not rows or start >= rows[-1].stop:
                first, last = calendar.around(start)
                if rows and heard is not None:
                    _add_gap(rows[-1], heard, rows[-1].stop)
                    heard = first
                rows.append(
                    PeriodTotals(device, calendar.spell(first), first, last, {}, {}, {}, 0, 0, 0)
                )
            row = rows[-1]
            _add_gap(row, start if heard is None else heard, start)
            heard = min(bout.stop, row.stop)
            row.minutes[bout.label] = row.minutes.get(bout.label, 0) + (heard - start) / 60
            row.bouts[bout.label] = row.bouts.get(bout.label, 0) + (start == bout.start)
            start = heard
    for row in rows:
        row.wear_minutes = round(sum(row.minutes.values()), 2)
        row.gap_minutes = round(row.gap_minutes, 2)
        row.minutes = {label: round(minutes, 2) for label, minutes in sorted(row.minutes.items())}
    return rows


def _add_gap(row: PeriodTotals, start: float, stop: float) -> None:
    if stop > start:
        row.gap_minutes += (stop - start) / 60
        row.gaps += 1
