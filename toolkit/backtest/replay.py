"""Plays samples to one device's windowers and assessor, in messages as a sensor would send them."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.kinds import MIN_SPECTRUM
from edgeda.core.signal import VIBRATION_RATE, Signal
from edgeda.firmware_bridge.rates import measure_rate, shortest_rate
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.alarms import AlarmChange, AlarmRules, Assessor
from edgeda.runtime.conditioning import Cut, Windower, find_mismatch
from edgeda.runtime.health import MachineHealth, Reading, watched_signal
from edgeda.runtime.model import Model

log = logging.getLogger("edgeda")

WINDOW, SLOW_WINDOW = 2048, 256
# A message is this many windows long at most, so the classifier never runs far behind the baseline.
_MESSAGE_WINDOWS = 16
_TREND_POINTS = 1000


class Replay:
    """`first` are the history's first samples, which tell its channels, rate and burst length.

    `rises` has each rise of the level with its `since`, and `trend` an even sample of the readings.
    """

    def __init__(
        self,
        first: Sequence[Samples],
        model: Model | None,
        healthy_until: float | None,
        orders: Mapping[str, float],
    ) -> None:
        self.rises: list[tuple[AlarmChange, float]] = []
        self.trend: list[Reading] = []
        self.readings = 0
        self._stride = 1
        self._model, self._until = model, healthy_until
        self._guesses: Counter[str] = Counter()
        self._checked = False
        sent = _signal_as_sent(first)
        signal, rules, self._windower = sent, None, None
        if model is not None:
            manifest = model.manifest
            signal = watched_signal(manifest, sent.channels, sent.rate, sent.units)
            rules, self._windower = AlarmRules.of(manifest), _model_windower(manifest.signal, sent)
        self.health = MachineHealth(signal, model.baseline if model else None, orders)
        self._own = Windower(self.health.signal)
        paced = self._windower or self._own
        self._assessor = Assessor(paced.signal, paced.hop, rules, self.health, shared=False)
        if healthy_until is not None:
            self._assessor.set_healthy([(-math.inf, healthy_until)])

    def push(self, samples: Samples) -> None:
        for message in _messages(samples, _MESSAGE_WINDOWS * self._own.signal.window):
            cut = self._windower.push(message, 0.0) if self._windower else None
            self._follow(self._own.push(message, 0.0), cut, message.rpm)

    def finish(self) -> None:
        self._follow(self._own.flush(), self._windower.flush() if self._windower else None, None)
        if self.health.latest and self.trend[-1] is not self.health.latest:
            self.trend.append(self.health.latest)

    def _follow(self, own: Cut | None, cut: Cut | None, rpm: float | None) -> None:
        for windower in filter(None, (self._own, self._windower)):
            if windower.refusal:
                raise DataError(windower.refusal.message)
        if own:
            self._assessor.measure(own, rpm)
        if cut and self._model:
            self._classify(cut, self._model, rpm)
        while news := self._assessor.take():
            for each in news:
                if isinstance(each, Reading):
                    self._keep(each)
                elif isinstance(each, AlarmChange):
                    self._note(each)

    def _classify(self, cut: Cut, model: Model, rpm: float | None) -> None:
        manifest = model.manifest
        if cut.t and not self._checked:
            self._checked = True
            if error := find_mismatch(cut.x, manifest.signal, manifest.profile):
                raise error
        if model.is_monitor:
            return
        if self._until is not None:
            if not cut.t:
                return
            if cut.t[0] <= self._until:
                # What a gateway raised here would be withdrawn. Only the model's mistakes matter.
                guesses = model.run(cut.x).probabilities.argmax(axis=1).tolist()
                self._guesses.update(manifest.classes[guess] for guess in guesses)
                return
            self._assessor.set_healthy([(-math.inf, self._until)], (), self._guesses.elements())
            self._until = None
        self._assessor.feed(cut, model, rpm)

    def _note(self, change: AlarmChange) -> None:
        if change.step in ("raised", "escalated", "returned"):
            since = self._assessor.alarm.since
            self.rises.append((change, change.t if since is None else min(since, change.t)))
        elif change.kind == "cleared":
            # Nobody is there to do it, and a standing alarm would hide the next rise.
            self._assessor.acknowledge(change.t)

    def _keep(self, reading: Reading) -> None:
        if self.readings % self._stride == 0:
            self.trend.append(reading)
        self.readings += 1
        if len(self.trend) >= 2 * _TREND_POINTS:
            self.trend, self._stride = self.trend[::2], 2 * self._stride


def _signal_as_sent(first: Sequence[Samples]) -> Signal:
    samples = first[0]
    count, rate = samples.values.shape[1], samples.rate
    if (
        rate is None
        and samples.times is not None
        and (pace := measure_rate(np.diff(samples.times)))
    ):
        rate = shortest_rate(pace.rate, len(samples.times))
    if rate is None:
        raise DataError("The data does not tell its rate.", "Give it with --rate.")
    lengths: Counter[int | None] = Counter()
    for each in first:
        lengths[each.burst] += len(each.values)
    window = min(WINDOW if rate >= VIBRATION_RATE else SLOW_WINDOW, max(lengths.values()))
    if window < MIN_SPECTRUM:
        raise DataError(
            f"The data has stretches of {window} samples, and a spectrum needs {MIN_SPECTRUM}.",
            "Give raw vibration samples, not figures worked out from them.",
        )
    stated = samples.units or (None,)
    named = samples.channels or unnamed_channels(count)
    channels, units = zip(*map(parse_channel, named, stated * (count // len(stated))), strict=True)
    return Signal(channels, rate, window, units)


def _model_windower(signal: Signal, sent: Signal) -> Windower:
    """A model of one sensor, on a machine with several that are named otherwise, gets the first."""
    if len(signal.channels) == 1 < len(sent.channels) and signal.channels[0] not in sent.channels:
        log.warning("The model takes one channel, and is given %s.", sent.channels[0])
        signal = msgspec.structs.replace(signal, channels=sent.channels[:1])
    return Windower(signal)


def _messages(samples: Samples, rows: int) -> Iterator[Samples]:
    for at in range(0, len(samples.values), rows):
        t, times = samples.t, None if samples.times is None else samples.times[at : at + rows]
        if times is not None:
            t = float(times[0])
        elif t is not None and samples.rate:
            t += at / samples.rate
        yield msgspec.structs.replace(
            samples, values=samples.values[at : at + rows], t=t, times=times
        )
