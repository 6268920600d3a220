"""Everything that goes out: predictions at once; states and events in order, until confirmed."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from edgeda.runtime.gateway.records import Event, Prediction
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.home_assistant import Discovery

if TYPE_CHECKING:
    from edgeda.firmware_bridge.transports.mqtt_client import MqttClient

log = logging.getLogger("edgeda.gateway")

MAX_UNSENT = 20_000
MAX_UNSTORED_EVENTS = 5_000
MAX_MESSAGE = 500
REPEAT_SECONDS = 60.0
WARNINGS = ("alarm", "sensor_fault", "unknown", "failure")

Listener = Callable[[Sequence[Prediction]], None]
# The device, the topic's last level (or the whole of a topic elsewhere), and the payload.
Message = tuple[str, str, bytes]

encode = msgspec.json.Encoder().encode


class Publisher:
    """`unsent` holds each QoS 1 message until the broker confirms it; the writer stores a copy."""

    def __init__(self, client: "MqttClient | None", listener: Listener | None) -> None:
        self.client = client
        self.discovery: Discovery | None = None
        self.unsent: dict[int, Message] = {}
        self.overflowed = 0
        self.events: deque[Event] = deque(maxlen=MAX_UNSTORED_EVENTS)
        self._listener = listener
        self._waiting: deque[int] = deque()
        self._in_flight: dict[int, int] = {}
        self._number = 0

    def restore(self, stored: dict[int, Message]) -> None:
        """Take up what an earlier run could not send."""
        if self.client and not self._number:
            self._number = max(stored, default=0)
            self.unsent.update(stored)
            self._waiting.extend(stored)

    def hand_over(self) -> tuple[list[Event], dict[int, Message]]:
        """The events since the last call, and all that is unconfirmed."""
        events = list(self.events)
        self.events.clear()
        return events, dict(self.unsent)

    def predictions(self, devices: Sequence[Device], predictions: Sequence[Prediction]) -> None:
        if self.client:
            publish = self.client.publish
            for device, prediction in zip(devices, predictions, strict=True):
                publish(device.topic, encode(prediction))
        if self._listener:
            self._listener(predictions)

    def state(self, device: Device) -> None:
        if state := device.state:
            device.note_state(state)
            self._queue(device.name, "state", state.encode())

    def introduce(self, device: Device) -> None:
        if self.discovery:
            payload = self.discovery.payload(device.name, device.served.alarms)
            self._queue(device.name, self.discovery.topic(device.name), payload)

    def availability(self, device: Device) -> None:
        self.introduce(device)
        online = device.presence.online
        self._queue(device.name, "availability", b"online" if online else b"offline")

    def event(self, device: Device, kind: str, message: str) -> None:
        event = Event(device.name, kind, round(time.time(), 3), message[:MAX_MESSAGE])
        level = logging.WARNING if kind in WARNINGS else logging.INFO
        log.log(level, "%s: %s", device.name, event.message, extra={"kind": kind})
        self.events.append(event)
        self._queue(device.name, "event", encode(event))

    def complain(self, device: Device, kind: str, about: str, message: str, now: float) -> None:
        """An event that a broken sensor could raise without end: once a minute at most."""
        if now >= device.said.get(about, 0):
            device.said[about] = now + REPEAT_SECONDS
            self.event(device, kind, message)

    def withdraw(self, names: Collection[str]) -> None:
        """Drop what waits to be said of these devices, and clear their retained topics."""
        self.unsent = {n: message for n, message in self.unsent.items() if message[0] not in names}
        self.events = deque((e for e in self.events if e.device not in names), MAX_UNSTORED_EVENTS)
        for name in names:
            self._queue(name, "state", b"")
            self._queue(name, "availability", b"")
            if self.discovery:
                self._queue(name, self.discovery.topic(name), b"")

    def republish(self, devices: Iterable[Device]) -> None:
        """Say again what a restarted broker may have lost, unless newer word is on its way."""
        waiting = {message[:2] for message in self.unsent.values()}
        for device in devices:
            if (device.name, "availability") not in waiting:
                self.availability(device)
            if (device.name, "state") not in waiting:
                self.state(device)

    def send(self) -> None:
        if (client := self.client) is None:
            return
        if self._in_flight:
            for ticket in client.confirmed():
                self.unsent.pop(self._in_flight.pop(ticket, 0), None)
        while self._waiting:
            if message := self.unsent.get(self._waiting[0]):
                name, kind, payload = message
                topic = kind if "/" in kind else f"edgeda/{name}/{kind}"
                sent = client.publish_confirmed(topic, payload, kind != "event")
                if sent is None:
                    break
                self._in_flight[sent] = self._waiting[0]
            self._waiting.popleft()
        client.flush()

    def _queue(self, name: str, kind: str, payload: bytes) -> None:
        if self.client is None:
            return
        if len(self._waiting) >= MAX_UNSENT:
            self.unsent.pop(self._waiting.popleft(), None)
            self.overflowed += 1
            log.warning("Too many states and events await the broker; the oldest are dropped.")
        self._number += 1
        self.unsent[self._number] = (name, kind, payload)
        self._waiting.append(self._number)
