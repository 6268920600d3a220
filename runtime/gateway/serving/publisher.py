"""Everything that goes out: predictions at once; states and events in order, until confirmed."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from edgeda.runtime.alarms import AlarmChange
from edgeda.runtime.gateway.device_clock import Dating
from edgeda.runtime.gateway.notifier import Notifier
from edgeda.runtime.gateway.records import Event, Prediction
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.home_assistant import Discovery
from edgeda.runtime.health import Reading

if TYPE_CHECKING:
    from edgeda.firmware_bridge.transports.mqtt_client import MqttClient

log = logging.getLogger("edgeda.gateway")

MAX_UNSENT = 20_000
MAX_UNSTORED_EVENTS = 5_000
MAX_MESSAGE = 500
REPEAT_SECONDS = 60.0
CHANGES_KEPT = 200
# An alarm goes out once it is on disk, so that no crash takes it back; but it waits no longer.
STORING_SECONDS = 1.0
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
        self.notifier: Notifier | None = None
        self.unsent: dict[int, Message] = {}
        self.overflowed = 0
        self.events: deque[Event] = deque(maxlen=MAX_UNSTORED_EVENTS)
        self._listener = listener
        self._waiting: deque[int] = deque()
        self._in_flight: dict[int, int] = {}
        self._number = self._stored = 0
        self._held_until: dict[int, float] = {}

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

    def note_stored(self, numbers: Iterable[int]) -> None:
        """These messages, and what they tell of, are on disk."""
        self._stored = max(numbers, default=self._stored)
        if self._held_until:
            self.send()

    def predictions(self, predictions: Sequence[Prediction]) -> None:
        if self.client:
            publish = self.client.publish
            for prediction in predictions:
                publish(f"edgeda/{prediction.device}/prediction", encode(prediction))
        if self._listener:
            self._listener(predictions)

    def state(self, device: Device, state: str, date: float) -> bool:
        """Returns whether the state is a new one."""
        self._queue(device.name, "state", state.encode())
        timeline = device.published.timeline
        if timeline and timeline[-1][1] == state:
            return False
        device.published.timeline = (*timeline[1 - CHANGES_KEPT :], (round(date, 2), state))
        return True

    def reading(self, device: Device, reading: Reading, dating: Dating) -> None:
        """Only the newest matters, so one that cannot be sent does not wait."""
        if self.client:
            payload = encode(dating.spell_reading(reading))
            self.client.publish(f"edgeda/{device.name}/health", payload, True)

    def alarm(self, device: Device, change: AlarmChange, dating: Dating) -> None:
        alarm, before = change.alarm, device.published.alarm
        if alarm.since is not None:
            since, at = dating.spell(alarm.since)
            # A reboot since then must not move the start.
            if before.since is not None and change.kind != "withdrawn":
                since, at = before.since, before.at
            alarm = msgspec.structs.replace(alarm, since=since, at=at)
        device.published.alarm = alarm
        self.standing(device)
        if change.kind == "alarm" and self.client:
            self._held_until[self._number] = time.monotonic() + STORING_SECONDS
        if change.kind:
            t, at = dating.spell(change.t)
            details = at, change.level, change.cause, change.step
            self._send_event(device, Event(device.name, change.kind, t, change.message, *details))

    def standing(self, device: Device) -> None:
        fields = msgspec.structs.asdict(device.published.alarm)
        extras = {key: value for key in ("cleared", "at") if (value := fields.pop(key))}
        self._queue(device.name, "alarm", encode(fields | extras))

    def remind(self, device: Device) -> None:
        """Notify of a standing alarm that the last run could not deliver."""
        alarm = device.published.alarm
        device.published.untold = False
        if self.notifier and alarm.since is not None and not alarm.acknowledged:
            message = f"Alarm: {alarm.cause}."
            event = Event(device.name, "alarm", alarm.since, message, alarm.at, alarm.level)
            device.published.untold = self.notifier.tell(event)

    def introduce(self, device: Device) -> None:
        if self.discovery:
            signal = device.health.signal if device.health else None
            alarms = bool(signal or device.served.rules.classes or device.published.alarm.cause)
            payload = self.discovery.payload(device.name, alarms, signal)
            self._queue(device.name, self.discovery.topic(device.name), payload)

    def availability(self, device: Device) -> None:
        self.introduce(device)
        online = device.presence.online
        self._queue(device.name, "availability", b"online" if online else b"offline")

    def event(self, device: Device, kind: str, message: str, stamp: float | None = None) -> None:
        """Without the `stamp` of a sample, it is dated by what the device's clock shows now."""
        stamp = device.clock.stamp_at(time.time()) if stamp is None else stamp
        t, at = device.intake.dating.spell(stamp)
        self._send_event(device, Event(device.name, kind, t, message, at))

    def complain(
        self,
        device: Device,
        kind: str,
        about: str,
        message: str,
        now: float,
        stamp: float | None = None,
    ) -> None:
        """An event that a broken sensor could raise without end: once a minute at most."""
        if now >= device.published.quiet_until.get(about, 0):
            device.published.quiet_until[about] = now + REPEAT_SECONDS
            self.event(device, kind, message, stamp)

    def withdraw(self, names: Collection[str]) -> None:
        """Drop what waits to be said of these devices, and clear their retained topics."""
        self.unsent = {n: message for n, message in self.unsent.items() if message[0] not in names}
        self.events = deque((e for e in self.events if e.device not in names), MAX_UNSTORED_EVENTS)
        for name in names:
            for kind in ("state", "availability", "alarm", "health"):
                self._queue(name, kind, b"")
            if self.discovery:
                self._queue(name, self.discovery.topic(name), b"")

    def republish(self, devices: Iterable[Device]) -> None:
        """Say again what a restarted broker may have lost, unless newer word is on its way."""
        waiting = {message[:2] for message in self.unsent.values()}
        for device in devices:
            if (device.name, "availability") not in waiting:
                self.availability(device)
            if (device.name, "state") not in waiting and (state := device.state):
                self._queue(device.name, "state", state.encode())
            if (device.name, "alarm") not in waiting:
                self.standing(device)
            if device.health and device.health.latest:
                self.reading(device, device.health.latest, device.intake.dating)

    def send(self) -> None:
        if (client := self.client) is None:
            return
        if self._in_flight:
            for ticket in client.confirmed():
                self.unsent.pop(self._in_flight.pop(ticket, 0), None)
        while self._waiting and not (self._held_until and self._is_held(self._waiting[0])):
            if message := self.unsent.get(self._waiting[0]):
                name, kind, payload = message
                topic = kind if "/" in kind else f"edgeda/{name}/{kind}"
                sent = client.publish_confirmed(topic, payload, kind != "event")
                if sent is None:
                    break
                self._in_flight[sent] = self._waiting[0]
            self._waiting.popleft()
        client.flush()

    def _is_held(self, number: int) -> bool:
        if number > self._stored and time.monotonic() < self._held_until.get(number, 0):
            return True
        self._held_until.pop(number, None)
        return False

    def _send_event(self, device: Device, event: Event) -> None:
        event.message = event.message[:MAX_MESSAGE]
        level = logging.WARNING if event.kind in WARNINGS else logging.INFO
        log.log(level, "%s: %s", device.name, event.message, extra={"kind": event.kind})
        self.events.append(event)
        self._queue(device.name, "event", encode(event))
        if self.notifier and self.notifier.tell(event) and event.kind == "alarm":
            device.published.untold = True

    def _queue(self, name: str, kind: str, payload: bytes) -> None:
        if self.client is None:
            return
        if len(self._waiting) >= MAX_UNSENT:
            self.unsent.pop(oldest := self._waiting.popleft(), None)
            self._held_until.pop(oldest, None)
            self.overflowed += 1
            log.warning("Too many states and events await the broker; the oldest are dropped.")
        self._number += 1
        self.unsent[self._number] = (name, kind, payload)
        self._waiting.append(self._number)
