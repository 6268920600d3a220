"""One sensor's messages in, a model's windows out."""

from math import inf

import msgspec
import numpy as np
from numpy import vdot

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning.clock import ON_TIME, Clock
from edgeda.runtime.conditioning.cut import Cut, EndReason, Ledger, Notice
from edgeda.runtime.conditioning.layout import Layout, UnitError, find_layout
from edgeda.runtime.conditioning.order import HOLD_SECONDS, Order, Repeats, fingerprint
from edgeda.runtime.conditioning.pacing import Pacing
from edgeda.runtime.conditioning.resample import MAX_RATIO, MIN_RATIO
from edgeda.runtime.conditioning.timeline import ROW_JITTER, Timeline

MIN_SILENCE = 2.0
LATEST_TIME = 1e12  # seconds; a later `t` is in another unit, or is noise

_FLOAT32 = np.dtype(np.float32)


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
        self._pacing = Pacing(signal, self._timeline, rate)
        self._repeats = Repeats(signal.window)
        self._layout: Layout | None = None
        self._form: tuple[object, ...] = ()
        self._burst: int | None = None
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
    def gaps(self) -> int:
        """How often rows were lost on the way."""
        return self._timeline.gaps

    @property
    def pending(self) -> int:
        """Rows that may yet become part of a window."""
        kept = [*self._order.held.values(), *(self._pacing.waiting or ())]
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
            step = t - clock.last_t if rows == 1 and t is not None else inf
            even = segment.rate is None or abs(step * rate - 1) <= ROW_JITTER
            follows = even and self._min_step < step <= clock.gap
        elif segment.rate is None:
            follows = False
        elif t is None:
            follows = arrived < self._silent_at
        else:
            on_time = abs(t - clock.next_t) * rate < ON_TIME * clock.last_rows
            follows = on_time or (
                arrived < self._silent_at
                and self._pacing.jitters(t, seq is not None, self.received)
            )
        if not (follows and segment):
            return self._push_with_care(samples, arrived) if rows else None

        # The short path, for a message that simply continues the one before.
        data = values.tobytes()
        self._ledger.frozen = rows > 1 and self._repeats.same_values(data, values)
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
            self._pacing.watch_arrival(arrived, self.received)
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

    def _push_with_care(self, samples: Samples, arrived: float) -> Cut | None:
        if samples.restart:
            self._start_afresh("reset")
        t, seq, silent = samples.t, samples.seq, not arrived < self._silent_at < inf
        # Under a clock of whole seconds, one row may well equal another.
        stamped = t is not None and not (len(samples.values) == 1 and t % 1 == 0)
        mark = (
            fingerprint(samples, samples.values.tobytes()) if seq is not None or stamped else None
        )
        if mark is not None and self._order.has_seen(mark):
            self._ledger.drop("duplicate", len(samples.values))
            if self._repeats.same_message(mark) and silent:
                self._ledger.frozen = True
                return self._ledger.collect()
            return None
        if silent and t is not None and self.clocked and self._order.place(seq) != "late":
            self._pacing.settle(self.received)
            if self._timeline.clock.overlaps(t):  # a sensor that boots for each burst
                self._start_afresh("reset")
        order = self._order
        if mark is not None:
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
            self._timeline.gaps += place == "lost"
            self._accept(samples, arrived)
        while order.held and (order.expected in order.held or order.overdue(arrived)):
            self._release(arrived)
        self._steady = not (order.held or self._pacing.waiting or self.refusal)
        return self._ledger.collect()

    def _continues_clock(self, samples: Samples) -> bool:
        """Whether the clock shows that nothing is missing, whatever `seq` says."""
        t = samples.t if samples.times is None else float(samples.times[0])
        return t is not None and abs(t - self._timeline.clock.next_t) * self.rate < 0.5

    def _release(self, now: float) -> None:
        """Accept the earliest held message, and those that follow on from it."""
        order, timeline = self._order, self._timeline
        seq: int | None = min(order.held)
        while seq in order.held:
            samples = order.held.pop(seq)
            if seq != order.expected:
                self._pacing.settle(self.received)
            if seq != order.expected and not self._continues_clock(samples):
                if samples.times is None:
                    timeline.lose((seq - (order.expected or 0)) * timeline.clock.last_rows)
                elif not self._pacing.stated:  # rows at their own times keep their places anyway
                    timeline.gaps += bool(
                        samples.times[0] - timeline.clock.last_t <= timeline.clock.gap
                    )
            self._accept(samples, now)
            seq = order.expected

    def _break(self, reason: EndReason, now: float) -> None:
        while self._order.held:
            self._release(now)
        self._pacing.settle(self.received)
        self._timeline.end(reason)
        self._timeline.clock.last_rows = 0

    def _fall_silent(self) -> None:
        self._pacing.settle(self.received)
        self._silent_at, self._pacing.arrivals, self._steady = inf, None, False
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
        tail = values[-Repeats.COMPARED_BYTES :].tobytes()
        self._ledger.frozen = rows > 1 and self._repeats.same_values(tail, values)
        if self._layout is not None or values.dtype is not _FLOAT32:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32, copy=False)
                values = self._layout.apply(values) if self._layout else values
        if samples.times is not None:
            self._pacing.settle(self.received)
            self.clocked = True
            times = np.where(np.abs(samples.times) < LATEST_TIME, samples.times, np.nan)
            self._timeline.add_timed(values, times, even=self._pacing.stated is not None)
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
            self._pacing.add(msgspec.structs.replace(samples, values=values), self.received)
            if self._pacing.waiting:
                self._silent_at = min(self._silent_at, arrived + HOLD_SECONDS)

    def _adopt_form(self, samples: Samples) -> None:
        """Work out what a message with other channels, units, rate or burst number needs."""
        if samples.burst != self._burst or samples.t is None:
            self._pacing.settle(self.received)
        if samples.burst != self._burst:
            self._burst = samples.burst
            self._timeline.end("burst")
            self._timeline.clock = Clock(self.signal) if self.clocked else self._timeline.clock
        stated = self._pacing.stated if samples.rate is None else samples.rate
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
            self._pacing.settle(self.received)
            self._timeline.end("invalid")
            self._ledger.say(self.refusal.kind, self.refusal.message)
            return
        new_rate = stated is not None and abs((self._pacing.stated or 0) / stated - 1) > 0.01
        if layout is not self._layout or (new_rate and stated != self.rate):
            self._pacing.settle(self.received)
            self._timeline.end("changed")
        self._layout = layout
        if stated is not None and new_rate:
            self._pacing.stated = self._timeline.rate = stated
        if self.rate < 0.75 * self.signal.rate:
            self._ledger.say(
                "rate",
                f"The data is at {self.rate:g} Hz, so it lacks the faster motion that the model "
                f"learned from at {self.signal.rate:g} Hz. Sample faster, or train at this rate.",
            )
