"""Everything that the gateway holds about one device. Only the serving thread changes it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field

from edgeda.core.errors import EdgedaError, StateError
from edgeda.core.signal import Floats
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.alarms import Alarm, Assessor, AssessorState
from edgeda.runtime.conditioning.resample import MAX_RATIO
from edgeda.runtime.gateway.device_clock import DeviceClock
from edgeda.runtime.gateway.drift import DRIFT_WINDOWS, Drift
from edgeda.runtime.gateway.records import OFFLINE, SENSOR_FAULT, DeviceStatus, Memory
from edgeda.runtime.gateway.serving.intake import Intake
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.serving.presence import Presence
from edgeda.runtime.gateway.serving.schedule import RoundSchedule
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.device_buffer import DeviceBuffer
from edgeda.runtime.gateway.store.reservoir import Reservoir
from edgeda.runtime.health import MachineHealth, watched_signal

log = logging.getLogger("edgeda.gateway")

CHANGES_REPORTED = 6


@dataclass(slots=True)
class Published:
    """What the publisher has said of a device.

    `quiet_until` holds back each kind of complaint. `untold`: a notification is not yet delivered.
    """

    alarm: Alarm = field(default_factory=Alarm)
    timeline: tuple[tuple[float, str], ...] = ()
    quiet_until: dict[str, float] = field(default_factory=dict)
    untold: bool = False


class Device:
    """Each part keeps its own state. The collector drives `buffer`, the scheduler `schedule`."""

    def __init__(self, name: str, served: Served, settings: Settings, now: float) -> None:
        self.name, self.domain, self.served = name, settings.domain_of(name), served
        self.presence = Presence(settings.offline_after, now)
        self.intake = Intake(served.model.manifest.signal, settings.hop, settings.rpm)
        windower = self.intake.windower
        self.assessor = Assessor(windower.signal, windower.hop, served.rules)
        self.drift = Drift()
        self.published = Published()
        self.buffer = DeviceBuffer()
        self.schedule = RoundSchedule(now)
        # Inference keeps these: the count of windows, the latest run of flagged ones, the last
        # one, and why the sensor is at fault.
        self.windows = 0
        self.flagged = (0, -1)
        self.latest: Floats | None = None
        self.problem: str | None = None
        self._orders = settings.orders
        self._revision = 0

    @property
    def state(self) -> str | None:
        return self.assessor.state if self.presence.online else OFFLINE

    @property
    def clock(self) -> DeviceClock:
        return self.intake.clock

    @property
    def health(self) -> MachineHealth | None:
        return self.assessor.health

    def watch(self, samples: Samples) -> bool:
        """Give a machine a baseline on all of its signal. Returns whether it is a new one.

        Until the first reading, any message may show that the signal is another.
        """
        health, model = self.assessor.health, self.served.model
        if health and (health.latest or health.baseline):
            return False
        signal = model.manifest.signal
        if (samples.rate or 0) <= MAX_RATIO * signal.rate:
            with suppress(EdgedaError):
                signal = watched_signal(
                    model.manifest, samples.channels, samples.rate, samples.units
                )
        if len(set(signal.channels) - {""}) < len(signal.channels):
            signal = model.manifest.signal
        if health and health.signal == signal:
            return False
        self._use_health(MachineHealth(signal, model.baseline, self._orders))
        return True

    def use(self, served: Served) -> None:
        """Change models. The baseline and the alarm stay as they are; drift starts anew."""
        self.served, self.drift = served, Drift(recognised=self.drift.recognised)
        self.assessor.use(served.rules)
        if self.health:
            self.health.adopt(served.model.baseline)
            self._use_health(self.health)

    def has_new_baseline(self) -> bool:
        """Whether the baseline has changed since this was last asked."""
        before, self._revision = self._revision, self.health.revision if self.health else 0
        return before != self._revision

    def status(self, now: float) -> DeviceStatus:
        alarm, reading = self.published.alarm, self.health and self.health.latest
        frozen = "The signal is frozen." if self.assessor.state == SENSOR_FAULT else None
        return DeviceStatus(
            id=self.name,
            domain=self.domain,
            online=self.presence.online,
            state=self.state,
            alarm=alarm.level != "none",
            problem=self.intake.problem or self.problem or frozen,
            last_seen=self.presence.last_seen,
            drift=round(self.drift.score, 3),
            model=self.served.name,
            held="rolled back" if now < self.schedule.hold_until else None,
            windows=self.windows,
            buffered=self.buffer.reservoir.count,
            new_windows=self.buffer.new_windows,
            samples=self.intake.counts(),
            drifting=self.drift.drifting,
            timeline=self.published.timeline[-CHANGES_REPORTED:],
            standing=None if alarm.level == "none" else alarm,
            machine=self.health is not None,
            reading=self.intake.dating.spell_reading(reading) if reading else None,
            clock_behind=self.clock.behind,
        )

    def save(self, now: float, shift: float) -> bytes:
        """`shift` turns monotonic time into the running clock, which outlives the process."""
        memory = Memory(
            status=self.status(now),
            reservoir=self.buffer.reservoir.save(),
            watch=self.buffer.watch,
            interval=self.presence.interval(),
            silence=self.presence.silence(now),
            drifting=self.drift.drifting,
            since=self.schedule.since + shift,
            hold_until=self.schedule.hold_until + shift,
            wanted=self.schedule.wanted,
            awake=self.presence.awake(),
            drift=self.drift,
            clock=self.clock,
            assessor=self.assessor.saved,
            untold=self.published.untold,
            health=self.health.save() if self.health else b"",
        )
        return memory.pack()

    def restore(self, memory: Memory, shift: float) -> None:
        status = memory.status
        if not self.intake.windower.received:
            self._resume(memory)
        self.windows = status.windows
        reservoir = Reservoir.restore(memory.reservoir)
        self.buffer = DeviceBuffer(reservoir, memory.watch, [], status.new_windows)
        self.schedule = RoundSchedule(
            memory.since - shift, memory.hold_until - shift, memory.wanted
        )

    def _resume(self, memory: Memory) -> None:
        status = memory.status
        self.presence.restore(memory)
        self.intake.restore(memory.clock)
        self.drift = memory.drift or Drift(status.drift, DRIFT_WINDOWS, memory.drifting)
        state, last = status.state if status.online else None, self.clock.stamp_at(status.last_seen)
        self.assessor.restore(memory.assessor or AssessorState(), state, last)
        if status.alarm and memory.assessor is None:
            # Format 1 kept only that there was an alarm.
            since, fault = next(
                (each for each in status.timeline[::-1] if each[1] in self.served.rules.classes),
                (status.last_seen, state or "a fault"),
            )
            self.assessor.assume(fault, since)
        self.problem = status.problem if state == SENSOR_FAULT else None
        alarm = status.standing or self.assessor.alarm
        self.published = Published(alarm, status.timeline, untold=memory.untold)
        if memory.health or memory.baseline:
            try:
                health = MachineHealth.restore(memory.health, memory.baseline, self._orders)
            except StateError as error:
                log.error("%s: %s It learns a new baseline.", self.name, error.message)
            else:
                self._use_health(health)
                self._revision = health.revision

    def _use_health(self, health: MachineHealth) -> None:
        self.intake.watch(health.signal)
        self.assessor.health, self.assessor.shared = health, self.intake.wide is None
