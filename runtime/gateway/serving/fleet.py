"""The devices: who is there, whose turn it is, and who has gone silent."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from edgeda.firmware_bridge.batch import Rejected
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.gateway.records import OFFLINE, Counts, Memory
from edgeda.runtime.gateway.serving.collector import Collector
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.inference import Entry, Inference
from edgeda.runtime.gateway.serving.intake import DatedCut
from edgeda.runtime.gateway.serving.loaded_models import LoadedModels, Served
from edgeda.runtime.gateway.serving.publisher import Publisher
from edgeda.runtime.gateway.serving.unreadable import UnreadableSenders
from edgeda.runtime.gateway.settings import Settings

log = logging.getLogger("edgeda.gateway")

BATCH_VALUES = 64 * 1024
# Past this backlog nothing more is read, so the broker holds it instead. If that goes on for
# longer than catching up would, a device that is far behind by itself loses its newest messages
# rather than hold up those who are not.
MAX_BACKLOG_BYTES = 16 * 10**6
FLOOD_BYTES = 2 * 10**6
FLOOD_SECONDS = 5.0
# At --max-devices, a silent id that gave fewer windows than this makes room.
STRAY_WINDOWS = 16


class Fleet:
    def __init__(self, settings: Settings, models: LoadedModels, publisher: Publisher) -> None:
        signal = models.base.model.manifest.signal
        values = len(signal.channels) * signal.window
        self.devices: dict[str, Device] = {}
        self.models = models
        self.publisher = publisher
        self.collector = Collector(settings, signal)
        self.inference = Inference(publisher, self.collector, settings.stopped_below)
        self.rejected: Counter[str] = Counter()
        self.unreadable = UnreadableSenders()
        self.departed = Counts()
        self.behind: dict[Device, None] = {}
        self._settings = settings
        self._evicted: list[str] = []
        self._batch = max(1, BATCH_VALUES // values)
        self._backlog_bytes = 0
        self._relaxed_at = time.monotonic()
        self._shedding = False
        self._crowded = False

    @property
    def accepting(self) -> bool:
        return self._backlog_bytes < MAX_BACKLOG_BYTES

    def restore(self, memories: Iterable[Memory], shift: float, now: float) -> None:
        for memory in memories:
            device = self.devices.get(memory.status.id) or self._add(memory.status.id, now)
            device.restore(memory, shift)
            if memory.status.model != device.served.name:
                self._switched(device, device.served, now)
            if memory.untold:
                self.publisher.remind(device)

    def receive(self, messages: Sequence[Samples], now: float, waited: float = 0.0) -> None:
        """Queue messages, which may have `waited` at the broker for that many seconds."""
        devices, behind, wall = self.devices, self.behind, time.time()
        for samples in messages:
            name = samples.device or ""
            device = devices.get(name) or self.admit(name, len(samples.values), now)
            if device is None:
                continue
            if device.served.machine and device.watch(samples):
                self.publisher.introduce(device)
            if device.presence.hear(samples.burst, now, wall):
                self.presence_changed(device)
            if device.intake.backlog_bytes > FLOOD_BYTES and self._must_shed():
                device.intake.shed(samples)
                message = "It sends faster than the gateway can serve, so samples are dropped."
                self.publisher.complain(device, "sensor_fault", "overload", message, now)
                continue
            self._backlog_bytes += device.intake.add(samples, now, waited)
            behind[device] = None
        self.unreadable.clear(messages)

    def reject(self, rejected: Iterable[Rejected]) -> None:
        for message in rejected:
            self.rejected[message.reason] += 1
            if message.reason != "retained":
                self.unreadable.note(message, message.device in self.devices)
                log.warning("Bad message from %s: %s", message.device or "?", message.detail)

    def serve(self, now: float) -> None:
        """Give every device with a backlog one turn."""
        waiting, self.behind = self.behind, {}
        cuts: list[Entry] = []
        windows = 0
        for device in waiting:
            intake, before = device.intake, windows
            self._backlog_bytes -= intake.backlog_bytes
            windows += self._gather(device, intake.turn(), cuts)
            if intake.backlog:
                self._backlog_bytes += intake.backlog_bytes
                self.behind[device] = None
            if windows == before and intake.windower.dropped:
                self.inference.check_barren(device, now)
            if windows >= self._batch:
                self.inference.serve(cuts, now)
                self.publisher.send()
                cuts, windows = [], 0
        if cuts:
            self.inference.serve(cuts, now)

    def tick(self, now: float, caught_up: bool) -> None:
        """Let time pass. Silence means nothing while messages may be waiting unread."""
        quiet = [d for d in self.devices.values() if d.presence.online and not d.intake.backlog]
        if self._backlog_bytes < MAX_BACKLOG_BYTES / 4:
            self._relaxed_at = now
        self._shedding = bool(quiet) and now - self._relaxed_at > FLOOD_SECONDS
        if not caught_up:
            return
        self._poll(quiet, now, now)
        for device in quiet:
            if device.presence.has_left(now):
                self.presence_changed(device)
        self.note_delivered()
        if self._crowded:
            self._crowded = False
            strays = {
                name
                for name, device in self.devices.items()
                if device.windows < STRAY_WINDOWS and not device.presence.online
                if device.published.alarm.level == "none"
            }
            if strays:
                self.remove(strays)
                self._evicted += strays

    def finish(self, now: float) -> None:
        """Serve all that has been received."""
        while self.behind:
            self.serve(now)
        self._poll(self.devices.values(), None, now)

    def switch(self, models: LoadedModels, now: float) -> None:
        """Change models between two batches, so that no window is lost."""
        self.models = models
        for device in self.devices.values():
            served = models.serving(device.domain)
            if served is not device.served:
                self._switched(device, served, now)

    def remove(self, names: Collection[str]) -> None:
        self.publisher.withdraw(names)
        self.collector.settle(time.time())
        self.collector.drop(names)
        for device in [self.devices.pop(name) for name in names if name in self.devices]:
            self.behind.pop(device, None)
            self._backlog_bytes -= device.intake.backlog_bytes
            counts = device.intake.counts()
            if counts.pending:
                counts.dropped["removed"], counts.pending = counts.pending, 0
            self.departed.add(counts)

    def take_evicted(self) -> list[str]:
        evicted, self._evicted = self._evicted, []
        return evicted

    def changed(self, device: Device) -> None:
        """Have the device's memory written soon."""
        self.collector.changed.add(device)

    def report(self, device: Device, kind: str, message: str) -> None:
        self.publisher.event(device, kind, message)

    def acknowledge(self, name: str) -> bool:
        """Returns whether the device had an alarm that nobody had acknowledged."""
        if (device := self.devices.get(name)) is None:
            return False
        before = device.assessor.alarm
        device.assessor.acknowledge(device.clock.stamp_at(time.time()))
        self.inference.announce(device, device.intake.dating)
        return device.assessor.alarm != before

    def set_healthy(
        self,
        name: str,
        periods: Sequence[tuple[float, float]],
        stored: Iterable[bytes] = (),
        guesses: Iterable[str] = (),
    ) -> None:
        """Take all of a device's healthy periods, as stamps; see `Assessor.set_healthy`."""
        if device := self.devices.get(name):
            device.assessor.set_healthy(
                periods, stored, guesses, device.clock.stamp_at(time.time())
            )
            self.inference.announce(device, device.intake.dating)
            if device.health and device.health.latest:
                self.publisher.reading(device, device.health.latest, device.intake.dating)
            self.collector.save_now(device)

    def note_delivered(self) -> None:
        notifier = self.publisher.notifier
        for name in notifier.delivered() if notifier else ():
            if (device := self.devices.get(name)) and device.published.untold:
                device.published.untold = False
                self.collector.save_now(device)

    def reset(self, name: str) -> None:
        """Start a device afresh, without leaving its old state retained."""
        old = self.devices.get(name)
        self.remove([name])
        if old is not None:
            device = self._add(name, now := time.monotonic())
            if old.presence.online:
                device.presence.hear(None, now, time.time())
            self.presence_changed(device)
            self.publisher.standing(device)

    def admit(self, name: str, rows: int, now: float) -> Device | None:
        """A new device, unless there are too many."""
        if len(self.devices) < self._settings.max_devices:
            device = self._add(name, now)
            self.publisher.standing(device)
            return device
        self._crowded = True
        self.departed.add(Counts(rows, dropped={"too many devices": rows}))
        log.warning("New devices are refused: there are %d (--max-devices).", len(self.devices))
        return None

    def _add(self, name: str, now: float) -> Device:
        served = self.models.serving(self._settings.domain_of(name))
        device = self.devices[name] = Device(name, served, self._settings, now)
        return device

    def _must_shed(self) -> bool:
        return self._shedding and self._backlog_bytes > 0.5 * MAX_BACKLOG_BYTES

    def presence_changed(self, device: Device) -> None:
        online = device.presence.online
        device.assessor.interrupt(None)
        self.inference.announce(device, device.intake.dating)
        self.publisher.availability(device)
        date = device.clock.date_at(time.time())
        if not online and self.publisher.state(device, OFFLINE, date):
            self.collector.add_state(device, date, OFFLINE)
        self.collector.save_now(device)
        log.info("%s is %s.", device.name, "online" if online else "offline")

    def _gather(self, device: Device, cuts: list[DatedCut], entries: list[Entry]) -> int:
        """Add the model's cuts to `entries`, and count their windows. The baseline's go first."""
        windows = 0
        for cut, dating, for_model in cuts:
            if for_model:
                entries.append((device, cut, dating))
                windows += len(cut.t)
            else:
                self.inference.measure(device, cut, dating)
        return windows

    def _poll(self, devices: Iterable[Device], until: float | None, now: float) -> None:
        entries: list[Entry] = []
        for device in devices:
            if cuts := device.intake.poll(until):
                self._gather(device, cuts, entries)
        if entries:
            self.inference.serve(entries, now)

    def _switched(self, device: Device, served: Served, now: float) -> None:
        device.use(served)
        if device.has_new_baseline():
            self.collector.save_now(device)
        self.collector.changed.add(device)
        self.publisher.introduce(device)
        change = self.models.last_change(device.domain)
        _, kind, message = change
        if kind == "rollback" and change == self.models.index.line(device.domain).change:
            device.schedule.hold(now + self._settings.rollback_hold)
        if kind:
            self.publisher.event(device, kind, message)
