"""What the writer asks of the serving thread, and tells it. Each method runs on that thread."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from edgeda.runtime.gateway.records import Event, Memory
from edgeda.runtime.gateway.serving.collector import Unwritten
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.loaded_models import LoadedModels
from edgeda.runtime.gateway.serving.publisher import Message
from edgeda.runtime.gateway.store.device_buffer import DeviceBuffer
from edgeda.runtime.gateway.store.devices import Progress
from edgeda.runtime.gateway.store.labels import LabelledPeriod, healthy_ranges
from edgeda.runtime.gateway.store.versions import BASE
from edgeda.runtime.gateway.store.window_files import Row, Shrinking


class StoredDevice(NamedTuple):
    """A device as the disk has it. `slots` is the number of windows in its file."""

    memory: Memory
    periods: list[LabelledPeriod]
    slots: int


class WindowChanges(NamedTuple):
    """What is to be written to the buffer's files: first the rows, and then they shrink."""

    rows: dict[tuple[str, int], Row]
    shrunk: dict[str, Shrinking]


class Changes(NamedTuple):
    """What is to be written to the database. `unsent` is the whole outbox."""

    evicted: list[str]
    memories: list[tuple[str, bytes]]
    baselines: list[tuple[str, bytes]]
    progress: dict[str, Progress]
    collected: Unwritten
    events: list[Event]
    unsent: dict[int, Message]


class Handover:
    """`shift` turns monotonic time into the running clock, which outlives the process."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._collector = fleet, fleet.collector

    def restore(self, stored: list[StoredDevice], unsent: dict[int, Message], shift: float) -> None:
        """Match a database that has just been opened, which may be in mid-service."""
        fleet, collector = self._fleet, self._collector
        collector.settle(time.time())
        collector.rows.clear()
        for device in fleet.devices.values():
            device.buffer = DeviceBuffer(watch=device.buffer.watch)
        fleet.publisher.restore(unsent)
        fleet.restore([each.memory for each in stored], shift, time.monotonic())
        for memory, periods, slots in stored:
            device = fleet.devices[memory.status.id]
            device.buffer.periods = periods
            device.buffer.reservoir.resize(slots)
            device.buffer.new_windows = min(device.buffer.new_windows, slots)
            device.buffer.saved_revision = device.health.revision if device.health else None
            if (memory.status.domain, memory.status.model) == (device.domain, device.served.name):
                device.buffer.saved_windows = device.windows
            # What was restored may be newer than the memory, in which it has yet to be written.
            collector.changed.add(device)

    def changes(
        self, shift: float, everyone: bool, with_windows: bool
    ) -> tuple[Changes, WindowChanges | None]:
        """All that is to be written now. With `everyone`, every memory that has changed is."""
        fleet, collector, now = self._fleet, self._collector, time.monotonic()
        collector.settle(time.time())
        windows = None
        if with_windows:
            windows = WindowChanges(collector.rows, collector.enforce_caps(fleet.devices.values()))
            collector.rows = {}
        saved, progress = [], {}
        for device in fleet.devices.values():
            count = device.buffer.saved_windows
            moved = count != device.windows or device in collector.changed
            due = everyone and (moved or device.presence.online)
            if due or count is None or device in collector.pressing or _has_new_baseline(device):
                saved.append(device)
            elif moved:
                progress[device.name] = _progress(device)
        baselines = [
            (d.name, d.health.save_baseline()) for d in saved if d.health and _has_new_baseline(d)
        ]
        for device in saved:
            device.buffer.saved_windows = device.windows
            device.buffer.saved_revision = device.health.revision if device.health else None
        collector.pressing.clear()
        collector.changed.difference_update(saved)
        memories = [(device.name, device.save(now, shift)) for device in saved]
        events, unsent = fleet.publisher.hand_over()
        collected = collector.hand_over()
        return Changes(
            fleet.take_evicted(), memories, baselines, progress, collected, events, unsent
        ), windows

    def switch(self, models: LoadedModels) -> None:
        before = {device: device.served for device in self._fleet.devices.values()}
        self._fleet.switch(models, time.monotonic())
        self._save(device for device, served in before.items() if device.served is not served)

    def save(self, name: str) -> None:
        self._save(filter(None, [self._fleet.devices.get(name)]))

    def relabel(
        self, name: str, labels: Mapping[int, str], periods: list[LabelledPeriod], adapt: bool
    ) -> list[tuple[float, float]]:
        """Take up the owner's labels, by slot: keep those windows, and perhaps ask for a round.

        Returns the ranges of stamps in which the device was healthy.
        """
        if (device := self._fleet.devices.get(name)) is None:
            return []
        device.buffer.periods = periods
        places = {known: index for index, known in enumerate(device.served.classes)}
        slots = {slot: places[label] for slot, label in labels.items() if label in places}
        device.buffer.reservoir.relabel(slots)
        if slots and adapt:
            device.schedule.want("labels")
        elif not slots and device.schedule.wanted == "labels":
            device.schedule.wanted = None
        self._save([device])
        return healthy_ranges(periods, device.clock, device.served.normal or "normal")

    def release(self, domain: str, adapt: bool) -> None:
        """End the hold that follows a rollback, and perhaps ask for a round."""
        now = time.monotonic()
        for device in self._fleet.devices.values():
            if domain in (BASE, device.domain) and (adapt or now < device.schedule.hold_until):
                device.schedule.release()
                if adapt:
                    device.schedule.want("request")
                self._save([device])

    def _save(self, devices: Iterable[Device]) -> None:
        for device in devices:
            self._collector.save_now(device)


def _has_new_baseline(device: Device) -> bool:
    return device.health is not None and device.health.revision != device.buffer.saved_revision


def _progress(device: Device) -> Progress:
    buffer, last_seen = device.buffer, int(device.presence.last_seen)
    return Progress(
        device.windows, buffer.new_windows, buffer.reservoir.count, device.state, last_seen
    )
