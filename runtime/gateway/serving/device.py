"""Everything that the gateway holds about one device. Only the serving thread changes it."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Self

from edgeda.core.signal import Floats
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Windower
from edgeda.runtime.gateway.records import OFFLINE, Counts, DeviceStatus, Memory
from edgeda.runtime.gateway.serving.debouncing import Debouncer
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.reservoir import Reservoir
from edgeda.runtime.gateway.store.watch import Watch

PAUSES_KEPT = 5
CHANGES_KEPT, CHANGES_REPORTED = 200, 6
STEADY_SECONDS = 60.0
SILENT_INTERVALS = 3
# Until a second burst shows a battery sensor's interval, it is taken to be an hour.
FIRST_BURST_INTERVAL = 3600.0


@dataclass(slots=True, eq=False, kw_only=True)
class Device:
    """Times are monotonic, but for `last_seen`, so that a clock jump changes nothing."""

    name: str
    domain: str
    topic: str
    served: Served
    windower: Windower
    backlog: deque[tuple[Samples, float]] = field(default_factory=deque)
    backlog_bytes: int = 0
    shed: int = 0
    withheld: int = 0
    gaps: int = 0

    online: bool = False
    seen: float
    awake_since: float
    last_seen: float
    pauses: list[float] = field(default_factory=list)
    burst: int | None = None

    debouncer: Debouncer
    between_segments: bool = True
    alarm: bool = False
    problem: str | None = None
    mismatch: str | None = None
    check_at: int = 0
    probe: list[Floats] = field(default_factory=list)
    barren_since: tuple[int, int] = (-1, 0)
    said: dict[str, float] = field(default_factory=dict)
    windows: int = 0
    latest: Floats | None = None
    timeline: tuple[tuple[float, str], ...] = ()

    watch: Watch = field(default_factory=Watch)
    strangeness: int = 0
    strange: bool = False
    drift: float = 0.0
    drift_windows: int = 0
    drifting: bool = False

    reservoir: Reservoir = field(default_factory=Reservoir)
    periods: list[tuple[float, float, str]] = field(default_factory=list)
    new_windows: int = 0
    since: float
    hold_until: float = 0.0
    wanted: str | None = None

    @classmethod
    def new(cls, name: str, served: Served, settings: Settings, now: float) -> Self:
        windower = Windower(served.model.manifest.signal, settings.hop)
        return cls(
            name=name,
            domain=settings.domain_of(name),
            topic=f"edgeda/{name}/prediction",
            served=served,
            windower=windower,
            debouncer=Debouncer(windower.signal, windower.hop),
            seen=now,
            awake_since=now,
            last_seen=time.time(),
            since=now,
        )

    def resume(self, now: float) -> None:
        """Note a message that follows a pause. A steady sender's first one is an outage."""
        if self.seen - self.awake_since > STEADY_SECONDS:
            self.pauses = [0.0]
        self.pauses = [*self.pauses[1 - PAUSES_KEPT :], now - self.seen]
        self.awake_since = now

    def interval(self) -> float:
        """The usual pause between messages. One outage does not count once data flows again."""
        if self.seen - self.awake_since > STEADY_SECONDS:
            return 0.0
        if self.pauses:
            return sorted(self.pauses)[(len(self.pauses) - 1) // 2]
        return 0.0 if self.burst is None else FIRST_BURST_INTERVAL

    def is_silent(self, now: float, at_least: float) -> bool:
        return now - self.seen > at_least and now - self.seen > SILENT_INTERVALS * self.interval()

    def note_state(self, state: str) -> None:
        if not self.timeline or self.timeline[-1][1] != state:
            self.timeline = (*self.timeline[1 - CHANGES_KEPT :], (round(time.time(), 2), state))

    def counts(self) -> Counts:
        windower = self.windower
        waiting = sum(len(samples.values) for samples, _ in self.backlog)
        withheld = min(self.withheld, windower.used)
        dropped = {**windower.dropped, "overload": self.shed, "implausible": withheld}
        return Counts(
            windower.received + waiting + self.shed,
            windower.used - withheld,
            windower.pending + waiting,
            {reason: count for reason, count in dropped.items() if count},
            self.gaps,
        )

    def status(self, now: float) -> DeviceStatus:
        refusal = self.windower.refusal
        return DeviceStatus(
            id=self.name,
            domain=self.domain,
            online=self.online,
            state=self.debouncer.state if self.online else OFFLINE,
            alarm=self.alarm,
            problem=refusal.message if refusal else self.mismatch or self.problem,
            last_seen=self.last_seen,
            drift=round(self.drift, 3),
            model=self.served.name,
            held="rolled back" if now < self.hold_until else None,
            windows=self.windows,
            buffered=self.reservoir.count,
            new_windows=self.new_windows,
            samples=self.counts(),
            drifting=self.drifting,
            timeline=self.timeline[-CHANGES_REPORTED:],
        )

    def save(self, now: float, shift: float) -> bytes:
        """`shift` turns monotonic time into the running clock, which outlives the process."""
        memory = Memory(
            status=self.status(now),
            reservoir=self.reservoir.save(),
            watch=self.watch,
            interval=self.interval(),
            silence=now - self.seen,
            drifting=self.drifting,
            since=self.since + shift,
            hold_until=self.hold_until + shift,
            wanted=self.wanted,
        )
        return memory.pack()

    def restore(self, memory: Memory, shift: float) -> None:
        status = memory.status
        if not self.windower.received:
            self.online, self.alarm, self.last_seen = status.online, status.alarm, status.last_seen
            self.debouncer.state = status.state if status.online else None
            self.seen = self.awake_since = self.seen - memory.silence
        self.windows, self.new_windows = status.windows, status.new_windows
        self.drift, self.drifting = status.drift, memory.drifting
        self.reservoir, self.watch = Reservoir.restore(memory.reservoir), memory.watch
        self.pauses = [memory.interval] if memory.interval else []
        self.since, self.hold_until = memory.since - shift, memory.hold_until - shift
        self.wanted = memory.wanted
