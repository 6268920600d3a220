"""One line of text as a row of numbers, named by whatever words stand between them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby

from edgeda.core.channels import AXES, parse_channel, sensor_named, split_axis
from edgeda.core.units import canonical_unit, quantity
from edgeda.firmware_bridge.decoders.limits import MAX_CHANNELS, MAX_NAME

# The names of a line's values ("" for one that has none) or, where none has, their number.
Shape = int | tuple[str, ...]

STAMP = "stamp_s"  # the name of a time of day that begins a line

_LONGEST_LABELLED = MAX_CHANNELS * MAX_NAME
_SEPARATORS = bytes.maketrans(b",;\t|", b"    ")
_PUNCTUATION = ",;|()[]<>$#§ \t"
# Digits in a name or a unit (`ch1`, `Sensor 2:`, `m/s^2`) are no value.
_NUMBER = re.compile(
    rb"(?<![\w^.])((?>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-?(?i:nan|inf|(?-i:ovf))\b))"
    rb"(?!]? ?[:=])"
)
_STAMP = re.compile(
    rb"\[?(?:(\d{4}-\d\d-\d\d)|\d{1,4}[/.-]\d\d?[/.-]\d{2,4})?[T ,;\t]{0,2}"
    rb"(\d\d?):(\d\d):(\d\d(?:\.\d{1,9})?)(Z|[-+]\d\d:\d\d)?]?(?: ->)?"
)
# Teleplot: `>name:value` or `>name:milliseconds:value`, and flags after a bar.
_TELEPLOT = re.compile(rb">([^:]+):(?:(\d+\.?\d*):)?([^:|]+)(?:\|[a-z,]*)?")
_HEXADECIMAL = re.compile(r"x[0-9a-fA-F]+\b(?! ?[:=])")  # what is left of 0x3f, as in boot text
_SUFFIX = re.compile(r"[ §]?([^\s,;|:=()\[\]]+)(?=[\s,;|)\]]|$)(?!\s*[:=])")


def parse_line(line: bytes) -> tuple[Shape, list[float]]:
    """`1,2,3`, `ax:1 ay:2`, `Acc: 1 2 3 g` and the like. Anything else is a ValueError."""
    if b":" not in line:
        words = line.translate(_SEPARATORS).strip(b" ()[]").split()
        if len(words) <= MAX_CHANNELS:
            try:
                return len(words), list(map(float, words))
            except ValueError:
                pass
    if len(line) > _LONGEST_LABELLED:
        raise ValueError
    if line[0] in b"[0123456789" and (stamp := _STAMP.match(line)):
        if _STAMP.match(rest := line[stamp.end() :].strip()):
            raise ValueError
        shape, row = parse_line(rest)
        if not row:
            raise ValueError
        names = ("",) * shape if isinstance(shape, int) else shape
        return (STAMP, *names), [_seconds(stamp), *row]
    if line.startswith(b">") and (plot := _TELEPLOT.fullmatch(line)):
        line = (b"t_ms:%s " % plot[2] if plot[2] else b"") + plot[1] + b":" + plot[3]
    pieces = _NUMBER.split(line)
    if (shape_found := _shape(tuple(pieces[::2]))) is None:
        raise ValueError
    try:
        return shape_found, list(map(float, pieces[1::2]))
    except ValueError:
        # Arduino prints "ovf" for a float that it cannot format.
        return shape_found, [math.nan if b"ovf" in word else float(word) for word in pieces[1::2]]


def _seconds(stamp: re.Match[bytes]) -> float:
    """Only an ISO date says which number is the month. Without one, this is the time of day."""
    date, hours, minutes, seconds, zone = stamp.groups()
    midnight = 0.0
    if date:
        with suppress(ValueError):
            day = datetime.fromisoformat((date + b"T00:00" + (zone or b"")).decode())
            midnight = day.replace(tzinfo=day.tzinfo or UTC).timestamp()
    return midnight + 3600 * int(hours) + 60 * int(minutes) + float(seconds)


@lru_cache(maxsize=256)
def _shape(between: tuple[bytes, ...]) -> Shape | None:
    """What the text before, between and after the numbers makes of them; None if it is prose."""
    count = len(between) - 1
    if not 0 < count <= MAX_CHANNELS:
        return None
    labels: list[str] = []
    units: list[str | None] = []
    for place, piece in enumerate(between):
        text = piece.decode(errors="replace")
        if place:
            unit, text = _split_suffix(text)
            units.append(unit)
        if place == count:
            trailing = text.strip(_PUNCTUATION)
            if re.search(r"[\d:=]", trailing) or (trailing and not any(labels)):
                return None
        elif (label := _label(text, is_tag=place == 0 and count >= len(AXES))) is None:
            return None
        else:
            labels.append(label)
    names = _with_units(_spread(labels), units)
    return tuple(name[:MAX_NAME] for name in names) if any(names) else count


def _split_suffix(text: str) -> tuple[str | None, str]:
    """The unit that follows a number, and the rest."""
    if (suffix := _SUFFIX.match(text)) and quantity(unit := canonical_unit(suffix[1])):
        return unit, text[suffix.end() :]
    return None, text


def _label(text: str, is_tag: bool) -> str | None:
    """Without a colon, only a sensor, an axis or the one word that tags a line is a label."""
    stated, colon, rest = text.replace("=", ":").rpartition(":")
    if not colon:
        label = text.strip(_PUNCTUATION)
        known = sensor_named(label) or split_axis(parse_channel(label)[0])[1]
        tag = is_tag and label.isalnum() and text[-1] in ",;\t"
        return label if known or tag or not text.strip(",;|()[] \t") else None
    label = re.split("[,;|\t]", stated.strip(",;| \t"))[-1].lstrip(_PUNCTUATION).strip()
    if rest.strip(_PUNCTUATION) or '"' in stated or _HEXADECIMAL.match(text):
        return None
    if ":" in label:  # as in `Accel: X: 1`
        label = label.replace(":", " ")
        return label if split_axis(parse_channel(label)[0])[1] else None
    return label or None


def _spread(labels: list[str]) -> list[str]:
    """`Acc: 1 2 3` names three values, and `Acc X: 1, Y: 2` names the sensor for both."""
    starts = [place for place, label in enumerate(labels) if label]
    names, sensor = [""] * len(labels), ""
    for start, stop in zip(starts, [*starts[1:], len(labels)], strict=False):
        label, count = labels[start], stop - start
        name, unit = parse_channel(label)
        ending = f" ({unit})" if unit else ""
        if count > 1:
            sensors = [sensor_named(name)]
            if re.fullmatch(r"\w+(/\w+)+", label):  # as in `a/g:`
                sensors, ending = list(map(sensor_named, label.split("/"))), ""
            axes = [f"{one}_{axis}{ending}" for one in sensors if one for axis in AXES]
            if len(axes) >= count and count % len(AXES) == 0:
                names[start:stop] = axes[:count]
        elif name in AXES and sensor:
            names[start] = f"{sensor} {label}"
        else:
            names[start] = label
            sensor = split_axis(name)[0] if split_axis(name)[1] and " " in label else ""
    return names


def _with_units(names: list[str], units: list[str | None]) -> list[str]:
    """A unit after a sensor's last axis is that of all its axes."""
    headings: list[str] = []
    places = range(len(names))
    for sensor, group in groupby(places, lambda i: split_axis(parse_channel(names[i])[0])[0]):
        members = list(group)
        for place in members:
            name, unit = names[place], units[place] or units[members[-1]]
            if sensor == "rotation" and quantity(unit) == "rotation":
                name = name.lower().replace("rotation", "gyro")
            if unit and not parse_channel(name)[1]:
                name = f"{name or f'ch{place + 1}'} ({unit})"
            headings.append(name)
    return headings
