"""Everything that the gateway holds about one device. Only the serving thread changes it."""

import time

from edgeda.core.signal import Floats
from edgeda.runtime.gateway.records import OFFLINE, DeviceStatus, Memory
from edgeda.runtime.gateway.serving.debouncing import Debouncer
from edgeda.runtime.gateway.serving.drift import Drift
from edgeda.runtime.gateway.serving.intake import Intake
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.serving.presence import Presence
from edgeda.runtime.gateway.serving.schedule import Schedule
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.device_buffer import DeviceBuffer
from edgeda.runtime.gateway.store.reservoir import Reservoir

CHANGES_KEPT, CHANGES_REPORTED = 200, 6


class Device:
    """Each part keeps its own state. The collector drives `buffer`, the scheduler `schedule`."""

    def __init__(self, name: str, served: Served, settings: Settings, now: float) -> None:
        self.name, self.domain, self.served = name, settings.domain_of(name), served
        self.topic = f"edgeda/{name}/prediction"
        self.presence = Presence(settings.offline_after, now)
        self.intake = Intake(served.model.manifest.signal, settings.hop)
        self.drift = Drift()
        self.buffer = DeviceBuffer()
        self.schedule = Schedule(now)
        # Inference's.
        self.debouncer = Debouncer(self.intake.windower.signal, self.intake.windower.hop)
        self.between_segments = True
        self.alarm = False
        self.problem: str | None = None
        self.windows = 0
        self.latest: Floats | None = None
        # The publisher's.
        self.said: dict[str, float] = {}
        self.timeline: tuple[tuple[float, str], ...] = ()

    @property
    def state(self) -> str | None:
        return self.debouncer.state if self.presence.online else OFFLINE

    def note_state(self, state: str) -> None:
        if not self.timeline or self.timeline[-1][1] != state:
            self.timeline = (*self.timeline[1 - CHANGES_KEPT :], (round(time.time(), 2), state))

    def status(self, now: float) -> DeviceStatus:
        return DeviceStatus(
            id=self.name,
            domain=self.domain,
            online=self.presence.online,
            state=self.state,
            alarm=self.alarm,
            problem=self.intake.problem or self.problem,
            last_seen=self.presence.last_seen,
            drift=round(self.drift.score, 3),
            model=self.served.name,
            held="rolled back" if now < self.schedule.hold_until else None,
            windows=self.windows,
            buffered=self.buffer.reservoir.count,
            new_windows=self.buffer.new_windows,
            samples=self.intake.counts(),
            drifting=self.drift.drifting,
            timeline=self.timeline[-CHANGES_REPORTED:],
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
        )
        return memory.pack()

    def restore(self, memory: Memory, shift: float) -> None:
        status = memory.status
        if not self.intake.windower.received:
            self.presence.restore(status.online, status.last_seen, memory.silence, memory.interval)
            self.alarm = status.alarm
            self.debouncer.state = status.state if status.online else None
        self.windows = status.windows
        self.drift = Drift(status.drift, drifting=memory.drifting)
        reservoir = Reservoir.restore(memory.reservoir)
        self.buffer = DeviceBuffer(reservoir, memory.watch, [], status.new_windows)
        self.schedule = Schedule(memory.since - shift, memory.hold_until - shift, memory.wanted)
