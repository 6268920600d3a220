"""One device's samples on their way to being windows, and the account of them."""

from collections import deque

import numpy as np

from edgeda.core.signal import Floats, Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Cut, SourceProfile, Windower, find_mismatch
from edgeda.runtime.gateway.records import Counts

TURN_MESSAGES = 64
TURN_WINDOWS = 32
MESSAGE_OVERHEAD = 400
# Units are checked on a device's first windows, and then on a few in every so many. A
# gyroscope's show only in several windows together.
PROBE_WINDOWS = 4
CHECK_EVERY = 256
# A sensor is at fault once this many windows' worth of samples in a row were of no use.
BARREN_WINDOWS = 4


class Intake:
    """`numbered`: the sender counts its bursts. `mismatch` says why windows are withheld."""

    def __init__(self, signal: Signal, hop: int | None) -> None:
        self.windower = Windower(signal, hop)
        self.backlog: deque[tuple[Samples, float]] = deque()
        self.backlog_bytes = 0
        self.numbered = False
        self.mismatch: str | None = None
        self.check_at = 0
        self._shed = self._withheld = self._gaps = 0
        self._probe: list[Floats] = []
        self._barren_since = (-1, 0)

    def add(self, samples: Samples, now: float) -> int:
        """Queue a message. Returns the bytes that it takes."""
        size = samples.values.nbytes + MESSAGE_OVERHEAD
        self.backlog.append((samples, now))
        self.backlog_bytes += size
        return size

    def shed(self, samples: Samples) -> None:
        self._shed += len(samples.values)

    def note_gap(self) -> None:
        self._gaps += 1

    def turn(self) -> list[Cut]:
        """Cut as much of the backlog as one device may before the next is served."""
        backlog, push, cuts, windows = self.backlog, self.windower.push, [], 0
        for _ in range(TURN_MESSAGES):
            samples, arrived = backlog.popleft()
            self.backlog_bytes -= samples.values.nbytes + MESSAGE_OVERHEAD
            self.numbered = samples.burst is not None
            if cut := push(samples, arrived):
                cuts.append(cut)
                windows += len(cut.t)
            if not backlog or windows >= TURN_WINDOWS:
                break
        return cuts

    def is_barren(self, served: int) -> bool:
        """Whether many samples were dropped since the count of `served` windows last rose."""
        windower = self.windower
        dropped = sum(windower.dropped.values()) - windower.dropped.get("duplicate", 0)
        windows, dropped_then = self._barren_since
        if windows != served:
            self._barren_since = (served, dropped)
            return False
        window = windower.signal.window * windower.rate / windower.signal.rate
        return dropped - dropped_then > BARREN_WINDOWS * window

    def withholds(self, cut: Cut, served: int, profile: SourceProfile | None) -> bool:
        """Empty `cut` if its windows are plainly in the wrong units."""
        windower, most = self.windower, 2 * PROBE_WINDOWS
        probe = self._probe = [*self._probe, *cut.x[-most:]][-most:]
        if len(probe) < PROBE_WINDOWS and served and not self.mismatch:
            return False
        error = find_mismatch(np.array(probe), windower.signal, profile)
        self.mismatch = str(error) if error else None
        if error is None:
            if len(probe) >= PROBE_WINDOWS:
                self.check_at, self._probe = served + CHECK_EVERY, []
            return False
        self._withheld += round(len(cut.t) * windower.hop * windower.rate / windower.signal.rate)
        cut.x, cut.t, cut.ends = cut.x[:0], [], ()
        return True

    @property
    def problem(self) -> str | None:
        refusal = self.windower.refusal
        return refusal.message if refusal else self.mismatch

    def counts(self) -> Counts:
        windower = self.windower
        waiting = sum(len(samples.values) for samples, _ in self.backlog)
        withheld = min(self._withheld, windower.used)
        dropped = {**windower.dropped, "overload": self._shed, "implausible": withheld}
        return Counts(
            windower.received + waiting + self._shed,
            windower.used - withheld,
            windower.pending + waiting,
            {reason: count for reason, count in dropped.items() if count},
            self._gaps,
        )
