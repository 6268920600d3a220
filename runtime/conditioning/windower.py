"""One sensor's messages in, a model's windows out."""

from math import inf

import msgspec
import numpy as np
from numpy import vdot

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning.clock import MAX_RATE_ERROR, ON_TIME, ArrivalPace, Clock
from edgeda.runtime.conditioning.cut import Cut, EndReason, Ledger, Notice
from edgeda.runtime.conditioning.layout import Layout, UnitError, find_layout
from edgeda.runtime.conditioning.order import HOLD_SECONDS, Order, fingerprint
from edgeda.runtime.conditioning.resample import MAX_RATIO, MIN_RATIO
from edgeda.runtime.conditioning.timeline import Timeline

MIN_SILENCE = 2.0
LATEST_TIME = 1e12  # seconds; a later `t` is in another unit, or is noise

_FLOAT32 = np.dtype(np.float32)
_MAX_WAITING_BYTES = 1 << 20
_MAX_LAG = 10.0


class Windower:
    """Conditions one stream and cuts it into windows, `hop` samples apart (half a window).

    `rate`, `channels` and `units` describe the sender where its messages do not; failing both,
    they are taken to be the model's. Bad data never raises: it is dropped, counted and noticed,
    so that `received == used + pending + sum(dropped.values())` in input rows at all times.
    """

    def __init__(
        self,
        signal: Signal,
        hop: int | None = None,
        *,
        rate: float | None = None,
        channels: tuple[str, ...] | None = None,
        units: tuple[str | None, ...] | None = None,
    ) -> None:
        self.hop = max(1, signal.window // 2) if hop is None else hop
        if not 1 <= self.hop <= signal.window:
            raise UsageError(f"A hop of {hop} does not fit.", f"Use 1 to {signal.window} samples.")
        self.signal = signal
        self.received = 0
        self.clocked = False  # whether times are the sender's, or counted from arrival
        self.refusal: Notice | None = None  # why the current messages cannot be used
        self._channels, self._units = channels, units
        self._ledger = Ledger(signal)
        self._timeline = Timeline(signal, self.hop, self._ledger)
        self._order = Order()
        self._stated = rate
        self._timeline.rate = rate or signal.rate
        self._layout: Layout | None = None
        self._form: tuple[object, ...] = ()
        self._burst: int | None = None
        self._waiting: list[Samples] | None = []  # for the clock to confirm the rate; then None
        self._waiting_bytes = 0
        self._pace: ArrivalPace | None = None
        self._steady = False  # whether a message like the last can take the short path
        self._silence = max(MIN_SILENCE, signal.window / signal.rate)
        self._silent_at = inf
        self._min_step = 1 / (MAX_RATIO * signal.rate)

    @property
    def rate(self) -> float:
        """The input rate in force."""
        return self._timeline.rate

    @property
    def dropped(self) -> dict[str, int]:
        return self._ledger.dropped

    @property
    def pending(self) -> int:
        """Rows that may yet become part of a window."""
        kept = [*self._order.held.values(), *(self._waiting or ())]
        segment = self._timeline.segment
        return sum(len(samples.values) for samples in kept) + (segment.uncovered if segment else 0)

    @property
    def used(self) -> int:
        return self.received - self.pending - sum(self.dropped.values())

    def push(self, samples: Samples, arrived: float) -> Cut | None:
        """Take a message that arrived at `arrived` seconds on a steady clock."""
        values, t, seq, order = samples.values, samples.t, samples.seq, self._order
        rows, width = values.shape
        self.received += rows
        timeline = self._timeline
        clock, segment, rate = timeline.clock, timeline.segment, timeline.rate
        form = (width, samples.rate, samples.burst, samples.channels, samples.units, t is None)
        if not (
            segment
            and self._steady
            and form == self._form
            and seq == order.expected
            and not samples.restart
            and values.dtype is _FLOAT32
            and rows
            and vdot(values, values) < 1e30
        ):
            follows = False
        elif samples.times is not None:
            follows = rows == 1 and t is not None and self._min_step < t - clock.last_t <= clock.gap
        elif segment.rate is None:
            follows = False
        elif t is None:
            follows = arrived < self._silent_at
        else:
            follows = abs(t - clock.next_t) * rate < ON_TIME * clock.last_rows or self._jitters(t)
        if not (follows and segment):
            return self._push_with_care(samples, arrived) if rows else None

        # The short path, for a message that simply continues the one before.
        data = values.tobytes()
        if seq is not None:
            order.expected = seq + 1
        if seq is not None or t is not None:
            order.remember(fingerprint(samples, data))
        if t is not None and samples.times is not None:
            segment.stamp_one(t)
        if self._layout is not None:
            data = self._layout.apply(values).tobytes()
        start = clock.next_t if t is None else t
        clock.last_t, clock.last_rows, clock.next_t = start, rows, start + rows / rate
        self._silent_at = arrived + rows / rate + self._silence
        if not segment.add(data, rows):
            return None
        if t is None:
            self._watch_arrival(arrived)
        segment.cut(self._ledger, clock.next_t)
        return self._ledger.collect()

    def poll(self, now: float) -> Cut | None:
        """Let time pass: give up on a missing message, and end a burst that has gone silent."""
        if now < self._silent_at and not self._order.held:
            return None
        while self._order.overdue(now):
            self._release(now)
        if now >= self._silent_at and not self._order.held:
            self._fall_silent()
        return self._ledger.collect()

    def flush(self) -> Cut | None:
        """End the stream. What is pushed next is a new one."""
        self._start_afresh("flush")
        return self._ledger.collect()

    def _start_afresh(self, reason: EndReason) -> None:
        self._break(reason, self._order.deadline)
        self._order, self._silent_at, self._steady = Order(), inf, False
        if self.clocked:  # times counted from arrival must not go back
            self._timeline.clock = Clock(self.signal)

    def _jitters(self, t: float) -> bool:
        """Whether a message that is not quite on time still continues the segment."""
        clock = self._timeline.clock
        if not clock.last_t < t <= clock.next_t + clock.gap:
            return False
        self._follow_clock(clock.watch(t, self.rate, self.received), clock.last_rows)
        return self._timeline.segment is not None

    def _push_with_care(self, samples: Samples, arrived: float) -> Cut | None:
        if samples.restart:
            self._start_afresh("reset")
        order, seq = self._order, samples.seq
        # Under a clock of whole seconds, one row may well equal another.
        stamped = samples.t is not None and not (len(samples.values) == 1 and samples.t % 1 == 0)
        if seq is not None or stamped:
            mark = fingerprint(samples, samples.values.tobytes())
            if order.has_seen(mark):
                self._ledger.drop("duplicate", len(samples.values))
                return None
            order.remember(mark)
        if arrived >= self._silent_at and not self.clocked and not order.held:
            self._fall_silent()
        place = order.place(seq)
        if place == "next" or self._continues_clock(samples):
            self._accept(samples, arrived)
        elif place == "late":
            self._ledger.drop("late", len(samples.values))
        elif place == "early":
            order.hold(seq or 0, samples, arrived)
        else:
            self._break(place, arrived)
            self._accept(samples, arrived)
        while order.held and (order.expected in order.held or order.overdue(arrived)):
            self._release(arrived)
        self._steady = not (order.held or self._waiting or self.refusal)
        return self._ledger.collect()

    def _continues_clock(self, samples: Samples) -> bool:
        """Whether the clock shows that nothing is missing, whatever `seq` says."""
        t = samples.t if samples.times is None else float(samples.times[0])
        return t is not None and abs(t - self._timeline.clock.next_t) * self.rate < 0.5

    def _release(self, now: float) -> None:
        """Accept the earliest held message, and those that follow on from it."""
        order = self._order
        seq: int | None = min(order.held)
        while seq in order.held:
            samples = order.held.pop(seq)
            if seq != order.expected and samples.times is None:
                self._settle_rate()
                if not self._continues_clock(samples):
                    self._timeline.end("lost")
                    self._timeline.clock.last_rows = 0
            self._accept(samples, now)
            seq = order.expected

    def _break(self, reason: EndReason, now: float) -> None:
        while self._order.held:
            self._release(now)
        self._settle_rate()
        self._timeline.end(reason)
        self._timeline.clock.last_rows = 0

    def _fall_silent(self) -> None:
        self._settle_rate()
        self._silent_at, self._pace, self._steady = inf, None, False
        if self.clocked:
            self._timeline.pause("silence")
        else:
            self._timeline.end("silence")

    def _accept(self, samples: Samples, arrived: float) -> None:
        """Take the message that comes next in the sender's order."""
        self._order.advance(samples.seq)
        rows, width = samples.values.shape
        t = samples.t
        form = (width, samples.rate, samples.burst, samples.channels, samples.units, t is None)
        if form != self._form:
            self._form = form
            self._adopt_form(samples)
        if self.refusal:
            self._ledger.drop(self.refusal.kind, rows)
            return
        self._silent_at = arrived + rows / self.rate + self._silence
        values = samples.values
        if self._layout is not None or values.dtype is not _FLOAT32:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32, copy=False)
                values = self._layout.apply(values) if self._layout else values
        if samples.times is not None:
            self._settle_rate()
            self.clocked = True
            times = np.where(np.abs(samples.times) < LATEST_TIME, samples.times, np.nan)
            self._timeline.add_timed(values, times, even=self._stated is not None)
        elif t is None:
            self.clocked = False
            start = self._timeline.clock.next_t
            if self._timeline.segment is None:
                start = max(start, arrived - rows / self.rate)
            self._timeline.add_even(values, start)
        elif not abs(t) < LATEST_TIME:
            self._timeline.end("invalid")
            self._ledger.drop("invalid", rows)
            self._ledger.say("invalid", "`t` is not a time in seconds, so rows are dropped.")
        else:
            self.clocked = True
            self._add_clocked(msgspec.structs.replace(samples, values=values), arrived)

    def _add_clocked(self, samples: Samples, arrived: float) -> None:
        """A stream's first messages wait for its clock to show the rate, so none is misread."""
        waiting = self._waiting
        whole = len(samples.values) / self.rate >= self.signal.window / self.signal.rate
        if waiting is None or (self._stated and whole and not waiting):
            self._waiting = None
            self._lay(samples)
            return
        waiting.append(samples)
        self._waiting_bytes += samples.values.nbytes
        self._silent_at = min(self._silent_at, arrived + HOLD_SECONDS)
        full = len(waiting) > 1 and self._waiting_bytes > _MAX_WAITING_BYTES
        if full or self._timeline.clock.enough_to_measure(waiting, self.rate):
            self._settle_rate()

    def _settle_rate(self) -> None:
        if not (waiting := self._waiting):
            return
        self._waiting, self._waiting_bytes = None, 0
        rate = self._timeline.clock.first_rate(waiting, self.rate, self._stated is not None)
        self._follow_clock(rate, len(waiting[0].values))
        for samples in waiting:
            self._lay(samples)

    def _lay(self, samples: Samples) -> None:
        timeline, t, rows = self._timeline, samples.t or 0.0, len(samples.values)
        clock = timeline.clock
        if abs(t - clock.next_t) * self.rate >= ON_TIME * clock.last_rows:
            self._follow_clock(clock.watch(t, self.rate, self.received), rows)
            fault = clock.find_break(t, numbered=samples.seq is not None)
            if fault == "late":
                self._ledger.drop("late", rows)
                return
            if fault:
                timeline.end(fault)
        timeline.add_even(samples.values, t)

    def _follow_clock(self, rate: float, rows: int) -> None:
        if rate == self.rate or not MIN_RATIO <= rate / self.signal.rate <= MAX_RATIO:
            return
        if stated := self._stated:
            bursts = rate < stated and rows / stated >= self.signal.window / self.signal.rate
            trusted = not bursts and rate < MAX_RATE_ERROR * stated
            self._ledger.say(
                "rate",
                f"The rate is stated as {stated:g} Hz, but by their timestamps rows come at "
                f"{rate:.3g} Hz. The {'timestamps are' if trusted else 'stated rate is'} followed.",
            )
            if not trusted:
                return
        elif rate > MAX_RATE_ERROR * self.signal.rate:
            self._ledger.say(
                "rate",
                f"By their timestamps rows come at {rate:.3g} Hz, and are resampled from that. "
                "If `t` is the time of sending rather than of the first row, send `rate` too.",
            )
        self._timeline.end("changed")
        self._timeline.rate = rate

    def _watch_arrival(self, arrived: float) -> None:
        clock = self._timeline.clock
        if arrived - clock.next_t > _MAX_LAG:
            clock.next_t = arrived
        if self._stated is not None:
            return
        if self._pace is None:
            self._pace = ArrivalPace(arrived, self.received)
        elif (pace := self._pace.watch(arrived, self.received, self.rate)) != self.rate:
            self._ledger.say(
                "rate",
                f"Rows have no clock or rate and are read at {self.rate:g} Hz, but keep arriving "
                f"at about {float(f'{pace:.2g}'):g} Hz. Unless this is a replay, predictions are "
                "wrong: send `rate`, or state the device's rate.",
            )

    def _adopt_form(self, samples: Samples) -> None:
        """Work out what a message with other channels, units, rate or burst number needs."""
        if samples.burst != self._burst or samples.t is None:
            self._settle_rate()
        if samples.burst != self._burst:
            self._burst = samples.burst
            self._timeline.end("burst")
            self._timeline.clock = Clock(self.signal) if self.clocked else self._timeline.clock
        stated = self._stated if samples.rate is None else samples.rate
        self.refusal, layout = None, None
        try:
            channels, units = samples.channels or self._channels, samples.units or self._units
            layout = find_layout(self.signal, samples.values.shape[1], channels, units)
        except DataError as error:
            self.refusal = Notice(
                "units" if isinstance(error, UnitError) else "channels", str(error)
            )
        if stated is not None and not MIN_RATIO <= stated / self.signal.rate <= MAX_RATIO:
            self.refusal = Notice(
                "rate",
                f"The data is at {stated:g} Hz, too far from the model's {self.signal.rate:g} Hz "
                "to resample. If that rate is wrong, state the right one.",
            )
        if self.refusal:
            self._settle_rate()
            self._timeline.end("invalid")
            self._ledger.say(self.refusal.kind, self.refusal.message)
            return
        new_rate = stated is not None and abs((self._stated or 0) / stated - 1) > 0.01
        if layout is not self._layout or (new_rate and stated != self.rate):
            self._settle_rate()
            self._timeline.end("changed")
        self._layout = layout
        if stated is not None and new_rate:
            self._stated = self._timeline.rate = stated
        if self.rate < 0.75 * self.signal.rate:
            self._ledger.say(
                "rate",
                f"The data is at {self.rate:g} Hz, so it lacks the faster motion that the model "
                f"learned from at {self.signal.rate:g} Hz. Sample faster, or train at this rate.",
            )
