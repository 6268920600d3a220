"""One device's samples on their way to being windows, and the account of them."""

import time
from collections import deque

import numpy as np

from edgeda.core.signal import Floats, Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Cut, SourceProfile, Windower, find_mismatch
from edgeda.runtime.conditioning.windower import LATEST_TIME
from edgeda.runtime.gateway.device_clock import AS_SENT, Dating, DeviceClock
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

# A cut, how to date it, and whether it is for the model or for the baseline alone.
DatedCut = tuple[Cut, Dating, bool]


class Intake:
    """`numbered`: the sender counts its bursts. `mismatch` says why windows are withheld.

    `wide` cuts a machine's full signal, where its baseline watches more than the model does.
    """

    def __init__(self, signal: Signal, hop: int | None, rpm: float | None) -> None:
        self.windower = Windower(signal, hop)
        self.wide: Windower | None = None
        self.clock = DeviceClock()
        self.dating = AS_SENT
        self.rpm = rpm
        self.backlog: deque[tuple[Samples, float, float]] = deque()
        self.backlog_bytes = 0
        self.numbered = False
        self.mismatch: str | None = None
        self.check_at = 0
        self._shed = self._withheld = 0
        self._undated: tuple[Samples, float, float] | None = None
        self._anew = True
        self._probe: list[Floats] = []
        self._barren_since = (-1, 0)

    def add(self, samples: Samples, now: float, waited: float) -> int:
        """Queue a message that may have `waited` at the broker. Returns the bytes that it takes."""
        size = samples.values.nbytes + MESSAGE_OVERHEAD
        self.backlog.append((samples, now, waited))
        self.backlog_bytes += size
        return size

    def shed(self, samples: Samples) -> None:
        self._shed += len(samples.values)

    def turn(self) -> list[DatedCut]:
        """Cut as much of the backlog as one device may before the next is served."""
        backlog, push, wide = self.backlog, self.windower.push, self.wide
        cuts: list[DatedCut] = []
        windows = 0
        for _ in range(TURN_MESSAGES):
            # A turn's windows all share one speed.
            if backlog[0][0].rpm not in (None, self.rpm):
                if cuts:
                    break
                self.rpm = backlog[0][0].rpm
            samples, arrived, _ = self._undated = backlog.popleft()
            self.backlog_bytes -= samples.values.nbytes + MESSAGE_OVERHEAD
            if wide and (cut := wide.push(samples, arrived)):
                cuts.append((cut, self._date(cut, wide), False))
            if cut := push(samples, arrived):
                cuts.append((cut, self._date(cut, self.windower), True))
                windows += len(cut.t)
            if not backlog or windows >= TURN_WINDOWS:
                break
        return cuts

    def poll(self, now: float | None) -> list[DatedCut]:
        """Let time pass, or with None end the stream."""
        cuts: list[DatedCut] = []
        for windower in (self.wide, self.windower) if self.wide else (self.windower,):
            if cut := windower.flush() if now is None else windower.poll(now):
                cuts.append((cut, self._date(cut, windower), windower is self.windower))
        return cuts

    def watch(self, signal: Signal | None) -> None:
        """Cut `signal` too, if it is not the model's."""
        if signal is None or signal == self.windower.signal:
            self.wide = None
        elif self.wide is None or self.wide.signal != signal:
            self.wide = Windower(signal)

    def restore(self, clock: DeviceClock) -> None:
        self.clock, self.dating = clock, clock.dating()

    def _date(self, cut: Cut, windower: Windower) -> Dating:
        """Show the clock the message that completed `cut`. Counted times become dates."""
        self._anew = self._anew or bool(cut.ends)
        if not cut.t:
            return self.dating
        to_wall = time.time() - time.monotonic()
        counted = not windower.clocked
        if counted:
            cut.t = [t + to_wall for t in cut.t]
        if self._undated is None or (counted and windower is self.wide):
            return self.dating
        (samples, arrived, waited), self._undated = self._undated, None
        self.numbered = samples.burst is not None
        t = samples.t
        if samples.times is not None:
            t, end = float(samples.times[0]), float(samples.times[-1])
        elif t is not None:
            end = t + len(samples.values) / windower.rate
        if counted or t is None or not abs(t) + abs(end) < LATEST_TIME:
            t, end = cut.t[0], cut.t[-1] + windower.signal.window / windower.signal.rate
        anew, self._anew = counted and self._anew, False
        if self.clock.observe(min(t, cut.t[0]), t, end, arrived + to_wall, waited, counted, anew):
            self.dating = self.clock.dating()
        return self.dating

    def date(self, t: float, end: float, waited: float) -> Dating:
        """Show the clock a message of labels, whose windows span from `t` to `end`."""
        if self.clock.observe(t, t, end, time.time(), waited):
            self.dating = self.clock.dating()
        return self.dating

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
        if refusal := self.windower.refusal:
            return refusal.message
        if self.wide and (refusal := self.wide.refusal):
            return f"Its baseline was learned on another signal, so reset it. {refusal.message}"
        return self.mismatch

    def counts(self) -> Counts:
        windower = self.windower
        waiting = sum(len(samples.values) for samples, *_ in self.backlog)
        withheld = min(self._withheld, windower.used)
        dropped = {**windower.dropped, "overload": self._shed, "implausible": withheld}
        return Counts(
            windower.received + waiting + self._shed,
            windower.used - withheld,
            windower.pending + waiting,
            {reason: count for reason, count in dropped.items() if count},
            windower.gaps,
        )
