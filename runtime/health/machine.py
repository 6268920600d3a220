"""One machine's health: learns its baseline, holds its windows against it, and saves both."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.core.channels import parse_channel
from edgeda.core.signal import Floats, Signal
from edgeda.runtime.health import thresholds
from edgeda.runtime.health.baseline import FORMAT, Baseline, check_format, damaged, thinned
from edgeda.runtime.health.condition import Condition
from edgeda.runtime.health.features import BANDS, analyser_of
from edgeda.runtime.health.periods import MeasuredPeriod, Periods
from edgeda.runtime.health.reading import STOPPED, Reading
from edgeda.runtime.model_folder.manifest import Manifest

# Summaries held in memory, and the most that a baseline is fitted on.
_REMEMBERED, _FITTED = 300, 2000
# Seconds between a stream's stored readings: its first ones are close, to make a baseline from.
_STORED_EVERY, _STORED_EVERY_AT_FIRST, _FIRST_STORED = 60.0, 4.0, 60
# A device's rate is its own once it is this many times the model's.
_FASTER = 1.1


class _Header(msgspec.Struct):
    format: int


class _Saved(_Header):
    signal: Signal
    latest: Reading | None
    recent: list[bytes]
    healthy: list[tuple[float, float]]
    final: bool
    stored: int


class MachineHealth:
    """`revision` counts changes of the baseline, so that it is written only when it has changed.

    `baseline` is a monitor's, which serves until the owner vouches for a period. `orders` are
    defect frequencies as multiples of the shaft's speed.
    """

    def __init__(
        self,
        signal: Signal,
        baseline: Baseline | None = None,
        orders: Mapping[str, float] | None = None,
    ) -> None:
        self.latest: Reading | None = None
        self.revision = 0
        self._orders = orders or {}
        self._healthy: list[tuple[float, float]] = []
        self._stored, self._stored_at = 0, -math.inf
        self._watch(signal if baseline is None else baseline.signal)
        self._use(baseline)
        self._monitors = baseline if self.vouched and not self.set_by_owner else None

    @property
    def vouched(self) -> bool:
        return self.baseline is not None and self.baseline.vouched

    @property
    def set_by_owner(self) -> bool:
        """A monitor's baseline is vouched for too, but holds no rows."""
        return self.baseline is not None and self.baseline.vouched and len(self.baseline.rows) > 0

    def push(self, x: Floats, t: Sequence[float], rpm: float | None = None) -> list[Reading]:
        """Windows of `signal` that start at `t`. Gives a reading for each period that they end."""
        return [self._read(period) for period in self._periods.push(x, t, rpm)]

    def end(self) -> Reading | None:
        """The burst or segment is over."""
        return next((self._read(period) for period in self._periods.end()), None)

    def set_healthy(
        self, periods: Iterable[tuple[float, float]], stored: Iterable[bytes] = ()
    ) -> None:
        """Set the baseline from all the periods that the owner calls healthy, past or to come.

        `stored` are the summaries of readings that were kept from those periods.
        """
        healthy = sorted((float(start), float(end)) for start, end in periods)
        changed, self._healthy = healthy != self._healthy, healthy
        rows = self._known([*stored, *self._recent])
        rows = rows[self._is_healthy(rows["t"])]
        if len(rows) >= thresholds.RUN:
            if changed or not self.set_by_owner:
                self._fit(rows, vouched=True)
                self._assess_again()
        elif changed and self.set_by_owner:
            self._use(None)
            self._final, self.latest = False, None
            self.adopt(self._monitors)

    def adopt(self, baseline: Baseline | None) -> None:
        """Take a monitor's baseline, unless the owner has set one or an alarm would be lost."""
        self._monitors = baseline or self._monitors
        if baseline is None or self.set_by_owner or (self.latest and self.latest.level != "none"):
            return
        if self.baseline is None or not np.array_equal(self.baseline.limits, baseline.limits):
            if baseline.signal != self.signal:
                self._watch(baseline.signal)
            self._use(baseline)

    def usual(self, x: Floats, signal: Signal | None = None) -> NDArray[np.bool_] | None:
        """Which windows are no worse than healthy; None if the baseline cannot tell."""
        if self.baseline is None or signal not in (None, self.signal):
            return None
        found = map(self.baseline.compare, self._analyser.summaries(x))
        return np.array([(it.rise <= it.allowed).all() and it.pattern <= 1 for it in found], bool)

    def spectra(self) -> dict[str, Any] | None:
        """The bands' latest levels beside the baseline's and its limits, in dB."""
        if self.baseline is None or not self._recent:
            return None
        summary = self._analyser.parse([self._recent[-1]])[0]
        found, edges = self.baseline.compare(summary), self._analyser.edges_hz
        typical = self.baseline.typical[found.nearest]
        curves = {"baseline": typical, "limit": typical + found.allowed, "now": summary["levels"]}
        return {
            "hz": ((edges[:-1] + edges[1:]) / 2).round(1).tolist(),
            "unit": self.signal.units[0] if self.signal.units else None,
            "channels": {
                name: {
                    k: it[row, BANDS].astype(float).round(1).tolist() for k, it in curves.items()
                }
                for row, name in enumerate(self.signal.channels)
            },
        }

    def save(self) -> bytes:
        """All but the baseline. It is small, except while there is no baseline yet."""
        count = thresholds.FIRST_ROWS if self.baseline is None else thresholds.RUN
        latest = self.latest and msgspec.structs.replace(self.latest, summary=b"")
        recent = list(self._recent)[-count:]
        saved = _Saved(
            FORMAT, self.signal, latest, recent, self._healthy, self._final, self._stored
        )
        return msgspec.msgpack.encode(saved)

    def save_baseline(self) -> bytes:
        return b"" if self.baseline is None else self.baseline.pack()

    @classmethod
    def restore(
        cls, saved: bytes, baseline: bytes, orders: Mapping[str, float] | None = None
    ) -> Self:
        """From what `save` and `save_baseline` gave. One of the two may be empty."""
        known = Baseline.unpack(baseline) if baseline else None
        if known is not None and not saved:
            return cls(known.signal, known, orders)
        try:
            check_format(msgspec.msgpack.decode(saved, type=_Header).format)
            state = msgspec.msgpack.decode(saved, type=_Saved)
        except msgspec.DecodeError as error:
            raise damaged(error) from error
        health = cls(state.signal, known, orders)
        health.latest, health._healthy = state.latest, state.healthy
        health._final, health._stored = state.final, state.stored
        if state.signal == health.signal:
            health._recent += state.recent
        if health._condition is None:
            health._waiting += state.recent
        else:
            for summary in health._analyser.parse(health._recent):
                if not health._is_healthy(summary["t"]):
                    health._condition.remember(summary)
        return health

    def _watch(self, signal: Signal) -> None:
        self.signal, self._analyser = signal, analyser_of(signal)
        self._periods = Periods(self._analyser)
        self._recent: deque[bytes] = deque(maxlen=_REMEMBERED)
        self._final = False

    def _use(self, baseline: Baseline | None) -> None:
        self.baseline = baseline
        self._condition = None if baseline is None else Condition(baseline, self._orders)
        # Summaries that the next fit will add.
        self._waiting: list[bytes] = []
        self.revision += 1

    def _fit(self, rows: NDArray[np.void], vouched: bool) -> None:
        self._use(Baseline.fit(self.signal, thinned(rows, _FITTED), vouched=vouched))

    def _is_healthy(self, t: Any) -> Any:
        inside = np.zeros_like(t, bool)
        for start, end in self._healthy:
            inside |= (start <= t) & (t <= end)
        return inside

    def _known(self, more: Iterable[bytes] = ()) -> NDArray[np.void]:
        """The baseline's rows, those that wait and `more`: each once, in time order."""
        rows = self._analyser.parse([*self._waiting, *more])
        if self.baseline is not None:
            rows = np.concatenate([self.baseline.rows, rows])
        return rows[np.unique(rows["t"], return_index=True)[1]]

    def _read(self, period: MeasuredPeriod) -> Reading:
        summary, packed = period.summary[0], period.summary.tobytes()
        t, rpm = float(summary["t"]), float(summary["rpm"])
        healthy = any(start <= t <= end for start, end in self._healthy)
        self._learn_vouched(packed if healthy else None)
        self._recent.append(packed)
        before = self.latest or Reading(t=t)
        if self._condition is None:
            reading = Reading(t=t, clears=healthy)
        else:
            reading = self._condition.assess(summary, before, healthy)
        if not (healthy or self.vouched or self._final or rpm == 0):
            self._learn_first(packed, reading)

        every = _STORED_EVERY_AT_FIRST if self._stored < _FIRST_STORED else _STORED_EVERY
        due = summary["burst"] or not 0 <= t - self._stored_at < every
        if keep := bool(due or reading.level != before.level):
            self._stored, self._stored_at = self._stored + 1, t
        self.latest = msgspec.structs.replace(
            reading,
            rpm=None if math.isnan(rpm) else round(rpm, 1),
            trend=self._analyser.trend(period.sums),
            summary=packed if keep else b"",
        )
        return self.latest

    def _learn_vouched(self, packed: bytes | None) -> None:
        """Follow a healthy period as it runs: fit each time it has doubled, and when it ends."""
        if packed is not None:
            self._waiting.append(packed)
            held = len(self.baseline.rows) if self.baseline and self.baseline.vouched else 0
            if len(self._waiting) < max(held, thresholds.FIRST_ROWS):
                return
        if self._waiting and self._healthy:
            rows = self._known(self._recent)
            if len(rows := rows[self._is_healthy(rows["t"])]) >= thresholds.RUN:
                self._fit(rows, vouched=True)

    def _learn_first(self, packed: bytes, reading: Reading) -> None:
        """A device's first data is its baseline, up to the first sign of a rise."""
        if reading.level != "none":
            self._final, self._waiting = True, []
        elif reading.state != STOPPED and (reading.score or 0) <= 1:
            self._waiting.append(packed)
            if len(self._waiting) >= thresholds.FIRST_ROWS:
                rows = self._known()
                self._fit(rows, vouched=False)
                self._final = len(rows) >= thresholds.FIRST_ROWS_AT_MOST

    def _assess_again(self) -> None:
        """Hold the latest periods against the new baseline, from a clean slate."""
        if self._condition is None or self.latest is None:
            return
        reading = Reading(t=self.latest.t)
        for summary in self._analyser.parse(self._recent):
            reading = self._condition.assess(summary, reading, bool(self._is_healthy(summary["t"])))
        self.latest = msgspec.structs.replace(reading, rpm=self.latest.rpm, trend=self.latest.trend)


def watched_signal(
    manifest: Manifest,
    channels: tuple[str, ...] | None,
    rate: float | None,
    units: tuple[str | None, ...] | None,
) -> Signal:
    """The signal that a device's baseline is learned on, given what the device says of itself.

    It is the model's, unless that would leave out channels or high frequencies that the device has.
    """
    signal = manifest.signal
    wider = channels is not None and len(channels) > len(signal.channels)
    faster = rate is not None and rate > _FASTER * signal.rate
    if manifest.is_monitor or not (wider or faster):
        return signal
    if channels is not None and wider:
        if not units or len(units) != len(channels):
            units = (units[0] if units else None,) * len(channels)
        names, stated = zip(*map(parse_channel, channels, units), strict=True)
        signal = msgspec.structs.replace(signal, channels=names, units=stated)
    if rate is not None and faster:
        # No longer in seconds than the model's window, so that any burst that it takes will do.
        window = signal.window << int(math.log2(rate / signal.rate))
        signal = msgspec.structs.replace(signal, rate=rate, window=window)
    return signal
