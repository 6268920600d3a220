"""What the gateway publishes, stores and reports."""

from struct import Struct
from typing import Any
from zlib import crc32

import msgspec

from edgeda.core.signal import Floats, Signal
from edgeda.runtime.alarms import Alarm, AssessorState
from edgeda.runtime.alarms.results import OFFLINE, SENSOR_FAULT, STOPPED, UNKNOWN
from edgeda.runtime.gateway.device_clock import EPOCH, DeviceClock
from edgeda.runtime.gateway.drift import Drift
from edgeda.runtime.gateway.store.reservoir import SavedReservoir
from edgeda.runtime.gateway.store.watch import Watch

__all__ = ["EPOCH", "OFFLINE", "SENSOR_FAULT", "STOPPED", "UNKNOWN"]

# A device's health in one word, worst first.
HEALTHS = ("alarm", "fault", "offline", "unknown", "drifting", "ok")
OUTCOMES = ("promoted", "refused", "failed")
TRAILER = Struct("<II")


class Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    """`flag` is `stopped`, `frozen` or `clipped` where the label means little.

    `t` is on the device's clock, and `at` its date if `t` is not one. An `approximate` date may be
    too late, as the window came in a backlog. `score` is a monitor's.
    """

    device: str
    label: str
    confidence: float
    t: float
    model: str
    unknown: bool
    flag: str | None = None
    at: float | None = None
    approximate: bool = False
    score: float | None = None

    @property
    def date(self) -> float:
        return self.t if self.at is None else self.at


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """`t` and `at` are as in a prediction. The last three tell of an alarm."""

    device: str
    kind: str
    t: float
    message: str
    at: float | None = None
    level: str | None = None
    cause: str | None = None
    step: str | None = None

    @property
    def date(self) -> float:
        return self.t if self.at is None else self.at


class Round(msgspec.Struct):
    """`outcome` is `promoted`, `refused` or `failed`, and `model` what served afterwards."""

    domain: str
    t: float
    seconds: float
    cause: str
    windows: int
    outcome: str
    reason: str
    model: str


class Counts(msgspec.Struct):
    """Samples since the gateway started: `received == served + pending + sum(dropped)`.

    `gaps` counts the times that `seq` showed messages to be lost before they reached the gateway.
    """

    received: int = 0
    served: int = 0
    pending: int = 0
    dropped: dict[str, int] = {}
    gaps: int = 0

    def add(self, other: "Counts") -> None:
        self.received += other.received
        self.served += other.served
        self.pending += other.pending
        self.gaps += other.gaps
        for reason, count in other.dropped.items():
            self.dropped[reason] = self.dropped.get(reason, 0) + count


class DeviceStatus(msgspec.Struct, kw_only=True):
    """`last_seen` is on the wall clock. `held` says why no round will start, if none will.

    `timeline` has the latest changes of state: the date of each, and the new state. `reading` is a
    machine's latest, and `clock_behind` the seconds by which its dates have proved to be slow.
    """

    id: str
    domain: str
    online: bool
    state: str | None
    alarm: bool
    problem: str | None
    last_seen: float
    drift: float
    model: str
    held: str | None = None
    windows: int
    buffered: int
    new_windows: int
    samples: Counts
    drifting: bool = False
    health: str = ""
    timeline: tuple[tuple[float, str], ...] = ()
    standing: Alarm | None = None
    machine: bool = False
    reading: dict[str, Any] | None = None
    clock_behind: float | None = None

    def summary(self) -> str:
        """Its health in one word. A standing alarm comes first, whatever the state."""
        if self.alarm:
            return "alarm"
        if not self.online:
            return OFFLINE
        if self.problem or self.state == SENSOR_FAULT:
            return "fault"
        if self.state == UNKNOWN:
            return UNKNOWN
        return "drifting" if self.drifting else "ok"


class Live(msgspec.Struct):
    """A device's latest window, its changes of state, and why it awaits a round, if it does."""

    signal: Signal
    classes: tuple[str, ...]
    window: Floats | None
    timeline: tuple[tuple[float, str], ...]
    wanted: str | None
    spectra: dict[str, Any] | None


class Memory(msgspec.Struct, kw_only=True):
    """What is kept of a device over a restart. Times are on the gateway's running clock."""

    watch: Watch
    reservoir: SavedReservoir = msgspec.field(name="variety")
    status: DeviceStatus
    interval: float
    silence: float
    drifting: bool
    since: float
    hold_until: float
    wanted: str | None
    awake: float = 0.0
    drift: Drift | None = None
    clock: DeviceClock = msgspec.field(default_factory=DeviceClock)
    assessor: AssessorState | None = None
    untold: bool = False
    health: bytes = b""
    # Stored apart, as it is large and seldom changes. The writer fills it in after unpacking.
    baseline: bytes = b""

    def pack(self) -> bytes:
        """With a checksum, as SQLite notices no damage inside a value.

        If the size stays the same it rewrites only the pages that differ. Hence the padding, and
        the large, steady fields first.
        """
        content = msgspec.msgpack.encode(self)
        return content + bytes(-len(content) % 512) + TRAILER.pack(len(content), crc32(content))

    @staticmethod
    def unpack(packed: bytes) -> "Memory":
        size, checksum = TRAILER.unpack(packed[-TRAILER.size :].rjust(TRAILER.size))
        if crc32(packed[:size]) != checksum:
            raise ValueError("its checksum is wrong")
        return msgspec.msgpack.decode(packed[:size], type=Memory)


class Status(msgspec.Struct, kw_only=True):
    """One snapshot for every view. Counts are since the gateway last started.

    `rejected` counts messages that gave no samples, and `unbuffered` windows that were kept from
    the buffer, both by reason. `rounds` and `events` are the latest, oldest first.
    """

    running: bool = False
    name: str = ""
    started: float | None = None
    model: str | None = None
    precision: str | None = None
    classes: tuple[str, ...] = ()
    normal: str | None = None
    alarm_classes: tuple[str, ...] = ()
    transports: dict[str, bool] = {}
    problems: list[str] = []
    adaptation: str = ""
    paused: bool = False
    outcomes: dict[str, int] = {}
    adapting: str | None = None
    windows: int = 0
    samples: Counts = msgspec.field(default_factory=Counts)
    rejected: dict[str, int] = {}
    unbuffered: dict[str, int] = {}
    unsent: int = 0
    unpublished: int = 0
    buffered: int = 0
    devices: list[DeviceStatus] = []
    rounds: list[Round] = []
    events: list[Event] = []
