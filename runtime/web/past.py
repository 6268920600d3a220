"""A device's past, as the page draws it: a machine's trend and a wearer's day."""

import datetime
import time
from typing import Annotated, Any

import msgspec

from edgeda.runtime.gateway.records import DeviceStatus
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.labels import read_saved
from edgeda.runtime.gateway.store.opening import opened
from edgeda.runtime.gateway.store.summary import (
    Bout,
    PeriodTotals,
    find_zone,
    read_timeline,
    summarise_history,
)
from edgeda.runtime.gateway.store.trends import read_trend
from edgeda.runtime.health import Trend


class TrendQuery(msgspec.Struct):
    """`span` counts back from the latest reading, in seconds. At 0 the trend is whole."""

    span: Annotated[float, msgspec.Meta(ge=0, le=1e10)] = 0


class DayQuery(msgspec.Struct):
    date: datetime.date | None = None
    zone: str | None = None

    def __post_init__(self) -> None:
        if self.date and not 2002 <= self.date.year < 9000:
            raise ValueError("No history can lie on that day.")


class MachinePast(msgspec.Struct):
    """Columns with a row for each reading. `healthy` are the periods that its owner vouched for."""

    t: list[float]
    score: list[float | None]
    level: list[str]
    channels: dict[str, dict[str, list[float | None]]]
    healthy: list[tuple[float, float]]
    spectra: dict[str, Any] | None


class Day(msgspec.Struct):
    """`totals` is None if nothing was recorded."""

    date: datetime.date
    start: float
    stop: float
    bouts: list[Bout]
    totals: PeriodTotals | None


def read_machine(gateway: Gateway, device: DeviceStatus, query: TrendQuery) -> MachinePast:
    folder = StateFolder(gateway.settings.state)
    readings = read_trend(folder, device.id)
    if readings and query.span:
        readings = read_trend(folder, device.id, readings[-1].t - query.span)
    channels = {
        name: {
            measure: [getattr(reading.trend.get(name), measure, None) for reading in readings]
            for measure in Trend.__struct_fields__
        }
        for name in (readings[-1].trend if readings else ())
    }
    normal, live = gateway.status().normal, gateway.live(device.id)
    with opened(folder) as db:
        periods = [it for it in read_saved(db, device.id) if it.serial is None]
    return MachinePast(
        [reading.t for reading in readings],
        [reading.score for reading in readings],
        [reading.level for reading in readings],
        channels,
        [(it.start or 0.0, it.stop) for it in periods if it.label == normal],
        live.spectra if live else None,
    )


def read_day(gateway: Gateway, device: DeviceStatus, query: DayQuery) -> Day:
    """With no date: today or, if today has no data, the day of its last change of state."""
    zone, state = find_zone(query.zone), gateway.settings.state

    def read(date: datetime.date) -> Day:
        start, stop = (
            datetime.datetime.combine(day, datetime.time(), zone).timestamp()
            for day in (date, date + datetime.timedelta(1))
        )
        rows = summarise_history(state, device.id, start, stop, zone=query.zone).rows
        bouts = read_timeline(StateFolder(state), device.id, start, stop) if rows else []
        return Day(date, start, stop, bouts, rows[0] if rows else None)

    def date_of(moment: float) -> datetime.date:
        return datetime.datetime.fromtimestamp(moment, zone).date()

    day = read(query.date or date_of(time.time()))
    seen = [moment for moment, word in device.timeline if word != "offline"]
    return day if query.date or day.totals or not seen else read(date_of(seen[-1]))
