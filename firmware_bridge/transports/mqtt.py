"""Samples from the devices that publish to an MQTT broker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.batch import Arrivals, Rejected
from edgeda.firmware_bridge.decoders.limits import MAX_NAME
from edgeda.firmware_bridge.decoders.message import TOO_LARGE, parse_message, sender_of
from edgeda.firmware_bridge.decoders.parts import DeviceParts
from edgeda.firmware_bridge.decoders.reports import STARTS, decode_report
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.transports.base import log
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_access import CHECK_PAYLOAD, AccessCheck
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.mqtt_link import Message
from edgeda.firmware_bridge.transports.mqtt_session import KeptSession
from edgeda.firmware_bridge.transports.topics import (
    DEFAULT_TOPICS,
    TopicPattern,
    TopicSuffix,
    device_id,
    filters_matching,
    without_overlap,
)

CLASH = (
    "Another gateway has this one's name and state, as on a cloned card, so this one has taken a "
    "new MQTT session. Give each its own --name and --topic."
)

_REMEMBERED_TOPICS = 16384
_RETAINED = "A retained message is not new data."
_device_id = lru_cache(maxsize=4096)(device_id)


class _Route(NamedTuple):
    """`device` is `fixed` if the pattern has a place for it; else a message may name another."""

    device: str
    fixed: bool
    part: TopicSuffix | None


class MqttTransport:
    """A device is named by its topic, else by its message, else after the whole topic.

    `other` gives a callback for each further topic filter; `read` calls them. Publish through
    `client`, which also explains `session` and `status_topic`.
    """

    def __init__(
        self,
        broker: Broker,
        stream: StreamFormat = AS_SENT,
        topics: Sequence[str] = DEFAULT_TOPICS,
        *,
        session: KeptSession | None = None,
        status_topic: str | None = None,
        other: Mapping[str, Callable[[Message], object]] | None = None,
    ) -> None:
        self.name = broker.url
        self._stream = stream
        self._patterns = [TopicPattern(topic) for topic in topics]
        self._other = {TopicPattern(topic): call for topic, call in (other or {}).items()}
        self._routes: dict[str, _Route] = {}
        self._parts = DeviceParts()
        filters = without_overlap(pattern.filter for pattern in (*self._patterns, *self._other))
        self._filters = [TopicPattern(topic) for topic in filters]
        self._session, self._clash_said = session, False
        self._unsubscribed: set[str] = set()
        self.client = MqttClient(broker, filters, session, status_topic)
        sampled = [pattern.filter for pattern in self._patterns]
        self._access = AccessCheck(self.client, sampled) if session else None

    @property
    def connected(self) -> bool:
        return self.client.connected

    @property
    def problem(self) -> str | None:
        access = self._access.problem if self._access else None
        clash = CLASH if self._session and self._session.renamed else None
        return self.client.problem or " ".join(filter(None, (access, clash))) or None

    def fileno(self) -> int | None:
        return self.client.fileno()

    def patience(self) -> float:
        return self.client.patience()

    def close(self) -> None:
        self.client.close()

    def read(self) -> Arrivals:
        batch, messages = Arrivals(), self.client.receive()
        for message in messages:
            route = self._routes.get(message.topic) or self._route(message, batch)
            if route is None:
                continue
            if (payload := message.payload) is None:
                batch.rejected.append(Rejected(route.device, "too large", TOO_LARGE))
            elif message.retained:
                batch.rejected.append(Rejected(route.device, "retained", _RETAINED))
            elif payload != CHECK_PAYLOAD:
                try:
                    self._decode(payload, route, batch)
                except DecodeError as error:
                    own = None if route.fixed else sender_of(payload)
                    sender = _device_id(own) if own else route.device
                    batch.rejected.append(Rejected(sender, "undecodable", str(error)))
        for samples in self._parts.due():
            with suppress(DecodeError):  # the device's next message will say the same
                batch.samples.append(self._stream.complete(samples))
        if self._access and self._access.tend(len(messages)):
            self._routes.clear()
        if self._session and self._session.renamed and not self._clash_said:
            self._clash_said = True
            log.warning("%s", CLASH)
        return batch

    def _decode(self, payload: bytes, route: _Route, batch: Arrivals) -> None:
        if payload.startswith(STARTS):
            batch.reports.append(decode_report(payload, route.device))
            return
        stream, (device, fixed, part) = self._stream, route
        for samples in parse_message(payload, stream):
            samples.device = device if fixed or not samples.device else _device_id(samples.device)
            if part and not stream.channels:
                if part.axis and len(samples.values) == 1 and samples.channels is None:
                    samples.values = samples.values.T  # a short bare list is not one row here
                samples.channels = part.channels(samples.values.shape[1], samples.channels)
            for whole in self._parts.push(samples, part is not None):
                batch.samples.append(stream.complete(whole))

    def _route(self, message: Message, batch: Arrivals) -> _Route | None:
        """None if the topic carries no samples."""
        topic = message.topic
        stray = all(pattern.match(topic) is None for pattern in self._filters)
        if stray or self.client.unknown_subscriptions:
            self._unsubscribe_others(topic)
        if self._access:
            self._access.hear(topic)
        for pattern, call in self._other.items():
            if pattern.match(topic) is not None:
                call(message)
                return None
        for pattern in self._patterns:
            if (name := pattern.match(topic)) is not None:
                part = pattern.part_in(topic)
                levels = topic.split("/")
                levels = (levels[: -part.levels] if part and part.axis else None) or levels
                try:
                    route = _Route(device_id(name or ".".join(levels)), bool(name), part)
                except DecodeError as error:
                    batch.rejected.append(Rejected(_cut_short(topic), "undecodable", str(error)))
                    return None
                if len(self._routes) >= _REMEMBERED_TOPICS:
                    self._routes.clear()
                if len(topic) < 512:
                    self._routes[topic] = route
                return route
        if stray:
            detail = f"No topic pattern matches {topic[:80]!a}."
            batch.rejected.append(Rejected(_cut_short(topic), "topic", detail))
        return None

    def _unsubscribe_others(self, topic: str) -> None:
        """A broker cannot be asked what a kept session subscribes to, so drop all that it might."""
        if len(self._unsubscribed) < _REMEMBERED_TOPICS and len(topic) < 512:
            filters = [f for f in filters_matching(topic) if f not in self._unsubscribed]
            self._unsubscribed.update(filters)
            self.client.unsubscribe(filters)


def _cut_short(topic: str) -> str:
    return device_id(topic.replace("/", ".")[:MAX_NAME])
