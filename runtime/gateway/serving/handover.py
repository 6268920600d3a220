"""What the writer asks of the serving thread, and tells it. Each method runs on that thread."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from edgeda.runtime.gateway.records import Event, Memory
from edgeda.runtime.gateway.serving.collector import Row
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.publisher import Message
from edgeda.runtime.gateway.store.reservoir import Reservoir
from edgeda.runtime.gateway.store.versions import BASE

Periods = list[tuple[float, float, str]]


class Changes(NamedTuple):
    """What is to be written. `devices` are packed memories, and `unsent` is the whole outbox."""

    evicted: list[str]
    windows: dict[tuple[str, int], Row | None]
    chunks: list[bytes]
    devices: list[tuple[str, bytes]]
    events: list[Event]
    unsent: dict[int, Message]


class Handover:
    """`shift` turns monotonic time into the running clock, which outlives the process."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._collector = fleet, fleet.collector

    def restore(
        self,
        memories: Iterable[Memory],
        periods: Mapping[str, Periods],
        unsent: dict[int, Message],
        shift: float,
    ) -> None:
        """Match a database that has just been opened, which may be in mid-service."""
        fleet, collector = self._fleet, self._collector
        collector.settle(time.time())
        collector.rows.clear()
        collector.changed.update(fleet.devices.values())
        for device in fleet.devices.values():
            device.buffer.reservoir, device.buffer.new_windows = Reservoir(), 0
        fleet.publisher.restore(unsent)
        fleet.restore(memories, shift, time.monotonic())
        for name, device in fleet.devices.items():
            device.buffer.periods = periods.get(name, [])

    def changes(self, shift: float, everyone: bool) -> Changes:
        """All that has changed since the last call; with `everyone`, every online device too."""
        fleet, collector, now = self._fleet, self._collector, time.monotonic()
        collector.settle(time.time())
        if collector.changed or everyone:
            collector.enforce_caps(fleet.devices.values())
        windows, chunks, changed = collector.take()
        if everyone:
            changed.update(device for device in fleet.devices.values() if device.presence.online)
        present = (device for device in changed if fleet.devices.get(device.name) is device)
        devices = [(device.name, device.save(now, shift)) for device in present]
        events, unsent = fleet.publisher.hand_over()
        return Changes(fleet.take_evicted(), windows, chunks, devices, events, unsent)

    def relabel(self, name: str, labels: list[tuple[int, str]], periods: Periods) -> None:
        """Take up the owner's labels, by slot: keep those windows, and learn from them soon."""
        if (device := self._fleet.devices.get(name)) is None:
            return
        device.buffer.periods = periods
        places = {known: index for index, known in enumerate(device.served.classes)}
        slots = {slot: places[label] for slot, label in labels if label in places}
        device.buffer.reservoir.relabel(slots)
        if labels:
            device.schedule.want("labels")
        self._fleet.changed(device)

    def release(self, domain: str, adapt: bool) -> None:
        """End the hold that follows a rollback, and perhaps ask for a round."""
        for device in self._fleet.devices.values():
            if domain in (BASE, device.domain):
                device.schedule.release()
                if adapt:
                    device.schedule.want("request")
                self._fleet.changed(device)
