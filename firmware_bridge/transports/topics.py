"""Topic patterns, which say where in a topic the device's id is."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from edgeda.core.channels import AXES, parse_channel, sensor_named, split_axis
from edgeda.core.errors import DecodeError, UsageError
from edgeda.firmware_bridge.decoders.limits import MAX_NAME
from edgeda.firmware_bridge.decoders.named import of_sensor, sensor_in

SAMPLES_TOPIC = "edgeda/{device}/samples"
DEFAULT_TOPICS = (SAMPLES_TOPIC, "sensor-logger")
_DEVICE = "{device}"
_USUAL_LEVELS = 7


class TopicSuffix(NamedTuple):
    """What the last `levels` of a topic say of the values in its messages."""

    sensor: str
    axis: str | None
    levels: int

    def channels(self, width: int, own: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if own is None and width == (1 if self.axis else len(AXES)):
            own = (self.axis,) if self.axis else AXES
        return of_sensor(self.sensor, own) if own and self.sensor else own


class TopicPattern:
    """An MQTT filter in which `{device}` stands for a level. Several are joined with dots."""

    def __init__(self, pattern: str) -> None:
        levels = pattern.split("/")
        plain = [level for level in levels if level not in (_DEVICE, "+", "#")]
        if (
            not (pattern and pattern.isprintable())
            or "#" in levels[:-1]
            or re.search("[+#{}]", "".join(plain))
        ):
            raise UsageError(
                f"The topic pattern {pattern!r} is not valid.",
                "{device}, + and a final # each fill a whole level, as in plant/+/{device}/imu.",
            )
        self._levels = levels
        self.filter = pattern.replace(_DEVICE, "+")
        parts = {_DEVICE: "/([^/]+)", "+": "/[^/]*", "#": "(?:/.*)?"}
        self._regex = re.compile("".join(parts.get(x, "/" + re.escape(x)) for x in levels), re.S)

    def match(self, topic: str) -> str | None:
        """The device's id, "" if the pattern has no place for one, or None if it is no match."""
        match = self._regex.fullmatch("/" + topic)
        return ".".join(match.groups()) if match else None

    def part_in(self, topic: str) -> TopicSuffix | None:
        """The sensor or axis with which a topic ends, as in `pump/accel/x` or `pump/gyro`."""
        pairs = itertools.zip_longest(topic.split("/"), self._levels)
        *_, above, last = ("", "", *("" if own == _DEVICE else level or "" for level, own in pairs))
        sensor, axis = split_axis(parse_channel(last[:MAX_NAME])[0])
        if axis and not sensor and (named := sensor_in(above[:MAX_NAME])):
            return TopicSuffix(named, axis, 2)
        if axis and (not sensor or sensor_named(sensor)):
            return TopicSuffix(sensor, axis, 1)
        return TopicSuffix(named, None, 1) if (named := sensor_in(last[:MAX_NAME])) else None


def without_overlap(filters: Iterable[str]) -> list[str]:
    """Filters that match all that these do, but no topic twice: brokers may send it for each."""
    kept: list[str] = []
    for new in filters:
        while old := next((old for old in kept if _widened(old, new)), None):
            kept.remove(old)
            new = _widened(old, new) or new
        kept.append(new)
    return kept


def _widened(first: str, second: str) -> str | None:
    """The narrowest filter that covers both, if some topic matches both."""
    levels: list[str] = []
    for one, other in itertools.zip_longest(first.split("/"), second.split("/")):
        if "#" in (one, other):
            return "/".join([*levels, "#"])
        if None in (one, other) or (one != other and "+" not in (one, other)):
            return None
        levels.append(one if one == other else "+")
    return "/".join(levels)


def filters_matching(topic: str) -> list[str]:
    """Every filter that could have brought `topic`, if it has no more levels than is usual."""
    levels = topic.split("/")
    if len(levels) > _USUAL_LEVELS:
        return [topic]
    choices = [(level, "+") for level in levels]
    whole = list(itertools.product(*choices))
    starts = {form[:depth] for form in whole for depth in range(len(levels) + 1)}
    return ["/".join(form) for form in (*whole, *((*start, "#") for start in sorted(starts)))]


def device_id(name: str) -> str:
    """`name` made fit to be one level of a topic: what is not, is percent-encoded."""
    if len(name) > MAX_NAME:
        raise DecodeError(f"A device's id is longer than {MAX_NAME} characters.")
    return "".join(
        letter
        if letter.isprintable() and letter not in "/+#"
        else quote(letter, "", "utf-8", "ignore")
        for letter in name
    )


def topic_for(pattern: str, device: str) -> str:
    """The topic on which `device` publishes."""
    topic = pattern.replace(_DEVICE, device_id(device))
    if not device or re.search("[+#]", topic) or TopicPattern(pattern).match(topic) is None:
        raise UsageError(f"Cannot publish to {topic}.", "Name the device, and use no + or #.")
    return topic
