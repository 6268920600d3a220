"""What a column is for, going by its heading."""

import re

from edgeda.core.channels import parse_channel
from edgeda.core.units import quantity
from edgeda.firmware_bridge.clocks import is_clock
from edgeda.firmware_bridge.files.options import ReadOptions

# A file's clock can be checked against its rows, so more names may be one than in a stream.
_MAYBE_TIME = re.compile(
    r"t|us|ns|s|secs?|nanos|(milli|micro|nano)?seconds|date|epoch|clock|zeit|temps|tiempo|tempo"
    r"|tijd|epoc|chiptime|.*elapsed.*|(.*_|date|up|unix|epoch)?time(_?stamps?)?(_.*)?"
)
_LABEL = re.compile(
    r"(.*_)?(labels?|class|activity|gesture|exercise|fault|condition|behaviou?r|annotation)"
    r"(_?(name|id|type|label|code|\d+))?|target|category|state|gt|act|ground_?truth"
)
_COUNTER = re.compile(
    r"n|no|nr|idx|index|id|row|seq|sequence|count|counter|.*_id"
    r"|(.*_)?(sample|row|packet|frame|seq|sequence|message|msg|record)"
    r"_?(no|nr|num|number|index|count|counter)?"
)
_DOMAIN = re.compile(
    r"(domain|subject|subj|user|person|participant|patient|volunteer|wearer|animal|cow|machine)"
    r"(_?(id|name|no|nr|number))?"
)
_RATE = re.compile(r"fs|sr|sf|odr|sampl(e|ing)_?(rate|freq|frequency)(_?hz)?|samples?_?per_?s\w*")
_RPM = re.compile(r"(.*_)?rpm")
_OTHER = re.compile(
    r"|unnamed(_\d+)?|device|session|trial|take|run|recording|burst|(.*_)?(accuracy|status|flags?)"
    r"|abs(olute)?(_.*)?|(.*_)?(magnitude|norm|resultant|total)|tgf|battery(_.*)?|rssi|version"
    r"|lat|lon|lng|latitude|longitude|alt|altitude|age|gender|sex|marker|event|comment|.+_hz"
    r"|(utc_)?(year|month|day|hour|minute|second|nano)s?|(milli|micro)seconds?"
)
_ORIGIN = re.compile(r"(sensor|device|node)(_?(id|name|type))?|id|name|type|source|address")
# The parts of a time of day that has a column for each, and their seconds.
_TIME_PARTS = (
    (re.compile(r"hours?|hr|hh?"), 3600.0),
    (re.compile(r"minutes?|min|mm?"), 60.0),
    (re.compile(r"seconds?|sec|ss?"), 1.0),
    (re.compile(r"milli_?sec(ond)?s?|millis|msec|ms"), 1e-3),
    (re.compile(r"micro_?sec(ond)?s?|micros|usec|us|[uμ]_?seconds?"), 1e-6),
)


def same_heading(one: str, other: str) -> bool:
    return parse_channel(one)[0] == parse_channel(other)[0]


def is_time(heading: str, options: ReadOptions) -> bool:
    if options.time_column:
        return same_heading(heading, options.time_column)
    name, unit = parse_channel(heading)
    return is_clock(heading) or (
        bool(_MAYBE_TIME.fullmatch(name)) and quantity(unit) in (None, "time")
    )


def is_label(heading: str, options: ReadOptions) -> bool:
    if options.label_column:
        return same_heading(heading, options.label_column)
    return bool(_LABEL.fullmatch(parse_channel(heading)[0]))


def is_domain(heading: str, options: ReadOptions) -> bool:
    if options.domain_column:
        return same_heading(heading, options.domain_column)
    return _is(heading, _DOMAIN)


def is_text(heading: str, options: ReadOptions) -> bool:
    """Whether its cells are names, even where they are written as numbers."""
    return is_label(heading, options) or is_domain(heading, options)


def is_origin(heading: str) -> bool:
    """Whether the column says whose row it is."""
    return _is(heading, _ORIGIN, _DOMAIN)


def is_counter(heading: str) -> bool:
    return _is(heading, _COUNTER)


def is_rate(heading: str) -> bool:
    return _is(heading, _RATE)


def is_rpm(heading: str) -> bool:
    return _is(heading, _RPM) or parse_channel(heading) in (
        ("speed", "rpm"),
        ("shaft_speed", "rpm"),
    )


def is_bookkeeping(heading: str) -> bool:
    """Counters, ids, places and values derived from the axes are no channels unless asked for."""
    known = _is(heading, _COUNTER, _DOMAIN, _RATE, _OTHER, _MAYBE_TIME, _LABEL)
    return known or is_clock(heading) or is_rpm(heading)


def time_parts(headings: list[str]) -> dict[int, float]:
    """The seconds that each column counts, where hours, minutes and seconds stand apart."""
    names = [parse_channel(heading)[0] for heading in headings]
    parts = {
        position: seconds
        for position, name in enumerate(names)
        for known, seconds in _TIME_PARTS
        if known.fullmatch(name)
    }
    counted = sorted(parts.values())
    return parts if counted[-3:] == [1, 60, 3600] and len(set(counted)) == len(counted) else {}


def _is(heading: str, *known: re.Pattern[str]) -> bool:
    name = parse_channel(heading)[0]
    return any(pattern.fullmatch(name) for pattern in known)
