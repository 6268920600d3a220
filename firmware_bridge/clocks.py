"""Which fields and columns are clocks, in what unit they count, and which state a rate."""

import re
from collections.abc import Sequence
from functools import lru_cache

from edgeda.core.channels import parse_channel
from edgeda.core.units import canonical_unit, quantity

TICKS_A_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}

_CLOCK = re.compile(r"t|ts|times?|time_?stamps?|uptime|(seconds_)?elapsed|ms|millis|micros")
# These match a name in lower case, without separators.
_RATE = re.compile(
    r"(fs|sr|sps|odr|(sampl(e|ing)|data|output(data)?)?(rate|freq(uency)?)|(output)?(?=k?hz)"
    r"|samples?pers(ec(ond)?)?)(k?hz)?"
)
_INTERVAL = re.compile(r"(?:sampl(?:e|ing))?(?:interval|period|dt)([mun]?s)")
_HERTZ = re.compile(r"(\d+\.?\d*) ?(k?hz)?")
_SECONDS_1998_TO_2096 = (0.9e9, 4e9)


@lru_cache(maxsize=1024)
def is_clock(heading: str) -> bool:
    """Whether the name alone shows a clock. A capital `T` is more often a temperature."""
    name, unit = _parse(heading)
    known = _CLOCK.fullmatch(name) is not None and quantity(unit) in (None, "time")
    return known and heading.strip() != "T"


@lru_cache(maxsize=1024)
def named_unit(heading: str) -> str | None:
    """The unit of time in a name such as `t_ms`, `Time (s)` or `millis`."""
    name, unit = _parse(heading)
    spellings = (unit, *map(canonical_unit, name.split("_")))
    return next((unit for unit in spellings if quantity(unit) == "time"), None)


def _parse(heading: str) -> tuple[str, str | None]:
    return parse_channel(re.sub(r"(?i)(time|stamp)([mun]s)$", r"\1_\2", heading))


def epoch_unit(reading: float) -> str | None:
    """The unit in which `reading` is a Unix time of our day, if there is one."""
    low, high = _SECONDS_1998_TO_2096
    for unit, ticks in TICKS_A_SECOND.items():
        if low < reading / ticks < high:
            return unit
    return None


def is_coarse(readings: Sequence[float]) -> bool:
    """Whether rows share their stamps, which then cannot place each of them."""
    return len(readings) >= 1.5 * len(set(readings))


def ticks_a_second(heading: str, readings: Sequence[float]) -> float:
    """How fast a stream's clock counts: from its name if that says, else its first readings."""
    if unit := named_unit(heading) or epoch_unit(readings[0]):
        return TICKS_A_SECOND[unit]
    # Whole numbers since boot are millis(). One alone may be a round number of seconds.
    whole = all(float(reading).is_integer() for reading in readings)
    return 1e3 if whole and (len(readings) > 1 or heading.lower() in ("ts", "timestamp")) else 1.0


@lru_cache(maxsize=1024)
def states_rate(name: str) -> bool:
    """Whether a name such as `fs`, `odr`, `sampleRate` or `interval_ms` gives the rate."""
    return bool(_RATE.fullmatch(_letters(name)) or _INTERVAL.fullmatch(_letters(name)))


def stated_rate(name: str, value: object) -> float | None:
    """The rate in Hz that such a field gives, as a number or as text like `800Hz`, if it can be."""
    name = _letters(name)
    kilo = name.endswith("khz")
    if isinstance(value, str) and (hertz := _HERTZ.fullmatch(value[:32].strip().lower())):
        value, kilo = float(hertz[1]), kilo or hertz[2] == "khz"
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-9 < value < 1e15:
        return None
    interval = _INTERVAL.fullmatch(name)
    rate = TICKS_A_SECOND[interval[1]] / value if interval else value * (1000 if kilo else 1)
    return float(f"{rate:.6g}") if 1e-6 <= rate <= 1e7 else None


@lru_cache(maxsize=1024)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
