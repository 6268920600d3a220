"""What a backtest found, and its times in words."""

from datetime import UTC, datetime

import msgspec

from edgeda.runtime.health.reading import Level

# A clock that reads more than this tells the date.
_DATED = 1e8
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


class Rise(msgspec.Struct, frozen=True):
    """The level rose at `t`, for a change that began at `since`, `lead` seconds before the end."""

    t: float
    level: Level
    cause: str
    since: float
    lead: float


class Backtest(msgspec.Struct, frozen=True):
    """Times are seconds on the data's clock. `readings` counts the bursts or periods judged.

    `lead_time` runs from the first alarm to the end of the data. `report` is the page, if written.
    """

    alarms: list[Rise]
    lead_time: float | None
    start: float
    healthy_until: float | None
    end: float
    readings: int
    report: str | None = None

    def summary(self) -> str:
        if self.lead_time is None:
            return f"No alarm in {self.readings} readings over {duration(self.end - self.start)}."
        return f"The first alarm came {duration(self.lead_time)} before the end of the data."


def moment(t: float) -> str:
    if _DATED < t < 1000 * _DATED:
        return f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S}"
    return f"{round(t / 3600, 2):g} h" if t >= 7200 else f"{t:.1f} s"


def duration(seconds: float) -> str:
    name, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:.1f} {name}"
