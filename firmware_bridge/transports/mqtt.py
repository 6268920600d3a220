"""Samples from the devices that publish to an MQTT broker."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from edgeda.core.errors import DecodeError
from edgeda.firmware_bridge.batch import Batch, Reason, Rejected
from edgeda.firmware_bridge.decoders.message import TOO_LARGE, decode_message
from edgeda.firmware_bridge.decoders.stream_format import AS_SENT, StreamFormat
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.topics import DEFAULT_TOPICS, TopicPattern, device_id
from edgeda.firmware_bridge.transports.wire import Message

_REMEMBERED_TOPICS = 16384
_device_id = lru_cache(maxsize=4096)(device_id)


class MqttTransport:
    """A device is named by its topic, else by its message, else after the whole topic.

    `other` gives a callback for each further topic filter; `read` calls them. Publish through
    `client`, which also explains `client_id` and `status_topic`.
    """

    def __init__(
        self,
        broker: Broker,
        stream: StreamFormat = AS_SENT,
        topics: Sequence[str] = DEFAULT_TOPICS,
        *,
        client_id: str | None = None,
        status_topic: str | None = None,
        other: Mapping[str, Callable[[Message], object]] | None = None,
    ) -> None:
        self.name = broker.url
        self._stream = stream
        self._patterns = [TopicPattern(topic) for topic in topics]
        self._other = {TopicPattern(topic): call for topic, call in (other or {}).items()}
        self._devices: dict[str, str] = {}
        filters = dict.fromkeys(pattern.filter for pattern in (*self._patterns, *self._other))
        self.client = MqttClient(broker, list(filters), client_id, status_topic)

    @property
    def connected(self) -> bool:
        return self.client.connected

    @property
    def problem(self) -> str | None:
        return self.client.problem

    def fileno(self) -> int | None:
        return self.client.fileno()

    def patience(self) -> float:
        return self.client.patience()

    def close(self) -> None:
        self.client.close()

    def read(self) -> Batch:
        batch = Batch()
        for message in self.client.receive():
            device = self._devices.get(message.topic)
            try:
                if device is None and (device := self._route(message, batch)) is None:
                    continue
                if message.payload is None:
                    _reject(batch, device, "too large", TOO_LARGE)
                elif message.retained:
                    _reject(batch, device, "retained", "A retained message is not new data.")
                else:
                    for samples in decode_message(message.payload, self._stream):
                        samples.device = device or _device_id(
                            samples.device or message.topic.replace("/", ".")
                        )
                        batch.samples.append(samples)
            except DecodeError as error:
                _reject(batch, device, "undecodable", str(error))
        return batch

    def _route(self, message: Message, batch: Batch) -> str | None:
        """The device that the topic names ("" for none), or None if it carries no samples."""
        for pattern, call in self._other.items():
            if pattern.match(message.topic) is not None:
                call(message)
                return None
        for pattern in self._patterns:
            if (name := pattern.match(message.topic)) is not None:
                device = device_id(name)
                if len(self._devices) >= _REMEMBERED_TOPICS:
                    self._devices.clear()
                if len(message.topic) < 512:
                    self._devices[message.topic] = device
                return device
        _reject(batch, None, "topic", f"No topic pattern matches {message.topic[:80]!a}.")
        return None


def _reject(batch: Batch, device: str | None, reason: Reason, detail: str) -> None:
    batch.rejected.append(Rejected(device or None, reason, detail))
