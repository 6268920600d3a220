"""Holds a stream's rate against its clock, and lays its messages on the timeline."""

from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning.clock import MAX_RATE_ERROR, ON_TIME, ArrivalPace, whole_seconds
from edgeda.runtime.conditioning.resample import MAX_RATIO, MIN_RATIO
from edgeda.runtime.conditioning.timeline import Timeline

_MAX_WAITING_BYTES = 1 << 20
_MAX_LAG = 10.0


class Pacing:
    """`stated` is the sender's or the user's rate. `received` counts the stream's rows."""

    __slots__ = ("_signal", "_timeline", "_waiting_bytes", "arrivals", "stated", "waiting")

    def __init__(self, signal: Signal, timeline: Timeline, stated: float | None) -> None:
        self._signal, self._timeline, self.stated = signal, timeline, stated
        self.waiting: list[Samples] | None = []  # for the clock to confirm the rate; then None
        self._waiting_bytes = 0
        self.arrivals: ArrivalPace | None = None
        timeline.rate = stated or signal.rate

    def add(self, samples: Samples, received: int) -> None:
        """A stream's first messages wait for its clock to show the rate, so none is misread."""
        waiting, rate = self.waiting, self._timeline.rate
        whole = len(samples.values) / rate >= self._signal.window / self._signal.rate
        if waiting is None or (self.stated and whole and not waiting):
            self.waiting = None
            self._lay(samples, received)
            return
        waiting.append(samples)
        self._waiting_bytes += samples.values.nbytes
        full = len(waiting) > 1 and self._waiting_bytes > _MAX_WAITING_BYTES
        if full or self._timeline.clock.enough_to_measure(waiting, rate):
            self.settle(received)

    def settle(self, received: int) -> None:
        """Wait no longer for the rate."""
        if not (waiting := self.waiting):
            return
        self.waiting, self._waiting_bytes, timeline = None, 0, self._timeline
        rate = timeline.clock.first_rate(waiting, timeline.rate, self.stated is not None)
        self._follow_clock(rate, len(waiting[0].values))
        for samples in waiting:
            self._lay(samples, received)

    def jitters(self, t: float, numbered: bool, received: int) -> bool:
        """Whether a message that is not quite on time plainly continues the segment."""
        timeline = self._timeline
        clock, rate = timeline.clock, timeline.rate
        allowed = clock.gap if numbered else min(clock.gap, 0.49 * clock.last_rows / rate)
        if not clock.last_t < t <= clock.next_t + allowed or whole_seconds(t, clock.last_t):
            return False
        if not numbered:
            clock.lost_rows(t, rate, received)  # none, but it shows how much the clock jitters
        self._follow_clock(clock.watch(t, rate, received), clock.last_rows)
        return timeline.segment is not None

    def watch_arrival(self, arrived: float, received: int) -> None:
        clock, rate = self._timeline.clock, self._timeline.rate
        if arrived - clock.next_t > _MAX_LAG:
            clock.next_t = arrived
        if self.stated is not None:
            return
        if self.arrivals is None:
            self.arrivals = ArrivalPace(arrived, received)
        elif (pace := self.arrivals.watch(arrived, received, rate)) != rate:
            self._timeline.ledger.say(
                "rate",
                f"Rows have no clock or rate and are read at {rate:g} Hz, but keep arriving "
                f"at about {float(f'{pace:.2g}'):g} Hz. Unless this is a replay, predictions are "
                "wrong: send `rate`, or state the device's rate.",
            )

    def _lay(self, samples: Samples, received: int) -> None:
        timeline, t, rows = self._timeline, samples.t or 0.0, len(samples.values)
        clock, numbered = timeline.clock, samples.seq is not None
        if abs(t - clock.next_t) * timeline.rate >= ON_TIME * clock.last_rows:
            self._follow_clock(clock.watch(t, timeline.rate, received), rows)
            fault = clock.find_break(t, numbered)
            if fault == "late":
                timeline.ledger.drop("late", rows)
                return
            if fault == "gap" and not numbered:
                timeline.jump(t - clock.next_t)
            elif fault:
                timeline.end(fault)
            elif not numbered and (lost := clock.lost_rows(t, timeline.rate, received)):
                timeline.lose(lost)
        timeline.add_even(samples.values, t)

    def _follow_clock(self, rate: float, rows: int) -> None:
        timeline = self._timeline
        if rate == timeline.rate or not MIN_RATIO <= rate / self._signal.rate <= MAX_RATIO:
            return
        if stated := self.stated:
            bursts = rate < stated and rows / stated >= self._signal.window / self._signal.rate
            trusted = not bursts and rate < MAX_RATE_ERROR * stated
            timeline.ledger.say(
                "rate",
                f"The rate is stated as {stated:g} Hz, but by their timestamps rows come at "
                f"{rate:.3g} Hz. The {'timestamps are' if trusted else 'stated rate is'} followed.",
            )
            if not trusted:
                return
        elif rate > MAX_RATE_ERROR * self._signal.rate:
            timeline.ledger.say(
                "rate",
                f"By their timestamps rows come at {rate:.3g} Hz, and are resampled from that. "
                "If `t` is the time of sending rather than of the first row, send `rate` too.",
            )
        timeline.end("changed")
        timeline.rate = rate
