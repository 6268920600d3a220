"""Samples from the devices that publish to an MQTT broker."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.batch import Batch, Reason, Rejected
from edgeda.firmware_bridge.decoders.limits import MAX_NAME
from edgeda.firmware_bridge.decoders.message import TOO_LARGE, decode_message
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
    device_id,
    filters_matching,
    without_overlap,
)

CLASH = (
    "Another gateway has this one's name and state, as on a cloned card, so this one has taken a "
    "new MQTT session. Give each its own --name and --topic."
)

_REMEMBERED_TOPICS = 16384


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
        client_id: str | None = None,
    ) -> None:
        if client_id:
            session = KeptSession(Path(tempfile.gettempdir()) / f"{client_id}.json", client_id)
        self.name = broker.url
        self._stream = stream
        self._patterns = [TopicPattern(topic) for topic in topics]
        self._other = {TopicPattern(topic): call for topic, call in (other or {}).items()}
        self._devices: dict[str, str] = {}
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

    def read(self) -> Batch:
        batch, messages = Batch(), self.client.receive()
        for message in messages:
            topic, payload = message.topic, message.payload
            device = self._devices.get(topic)
            try:
                if device is None and (device := self._route(message, batch)) is None:
                    continue
                if payload is None:
                    _reject(batch, device, topic, "too large", TOO_LARGE)
                elif message.retained:
                    _reject(batch, device, topic, "retained", "A retained message is not new data.")
                elif payload.startswith(STARTS):
                    batch.reports.append(decode_report(payload, device or _named_after(topic)))
                else:
                    for samples in decode_message(payload, self._stream):
                        samples.device = device or _named_after(topic, samples.device)
                        batch.samples.append(samples)
            except DecodeError as error:
                if payload != CHECK_PAYLOAD:
                    _reject(batch, device, topic, "undecodable", str(error))
        if self._access and self._access.tend(len(messages)):
            self._devices.clear()
        if self._session and self._session.renamed and not self._clash_said:
            self._clash_said = True
            log.warning("%s", CLASH)
        return batch

    def _route(self, message: Message, batch: Batch) -> str | None:
        """The device that the topic names ("" for none), or None if it carries no samples."""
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
                device = device_id(name)
                if len(self._devices) >= _REMEMBERED_TOPICS:
                    self._devices.clear()
                if len(topic) < 512:
                    self._devices[topic] = device
                return device
        if stray:
            _reject(batch, None, topic, "topic", f"No topic pattern matches {topic[:80]!a}.")
        return None

    def _unsubscribe_others(self, topic: str) -> None:
        """A broker cannot be asked what a kept session subscribes to, so drop all that it might."""
        if len(self._unsubscribed) < _REMEMBERED_TOPICS and len(topic) < 512:
            filters = [f for f in filters_matching(topic) if f not in self._unsubscribed]
            self._unsubscribed.update(filters)
            self.client.unsubscribe(filters)


def _reject(batch: Batch, device: str | None, topic: str, reason: Reason, detail: str) -> None:
    batch.rejected.append(Rejected(device or _named_after(topic[:MAX_NAME]), reason, detail))


@lru_cache(maxsize=4096)
def _named_after(topic: str, own_name: str | None = None) -> str:
    return device_id(own_name or topic.replace("/", "."))
