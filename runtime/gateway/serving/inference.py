"""The hot path: windows of many devices through their models, and what follows from each."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from edgeda.runtime.alarms import StateChange
from edgeda.runtime.alarms.results import (
    FROZEN_FLAG,
    SENSOR_FAULT,
    STOPPED,
    UNKNOWN,
    Result,
    classify,
    flag_windows,
)
from edgeda.runtime.conditioning import Cut
from edgeda.runtime.gateway.device_clock import Dating
from edgeda.runtime.gateway.records import Prediction
from edgeda.runtime.gateway.serving.collector import Collector, Offer
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.serving.publisher import Publisher
from edgeda.runtime.health import Reading

log = logging.getLogger("edgeda.gateway")

Entry = tuple[Device, Cut, Dating]

# An impact clips a window or two, and is no fault of the sensor.
CLIPPED_RUN = 5
BARREN = "Its samples give no windows; see the reasons that they are dropped."
REPEATING = "It only repeats its last message."


class Inference:
    def __init__(self, publisher: Publisher, collector: Collector, stopped_below: float) -> None:
        self.windows = 0
        self._publisher = publisher
        self._collector = collector
        self._stopped_below = stopped_below

    def serve(self, entries: Sequence[Entry], now: float) -> None:
        """Predict every window. A device's cuts are in order, and stay so."""
        by_model: dict[Served, list[Entry]] = {}
        for entry in entries:
            device, cut, _ = entry
            if cut.notices or cut.frozen or device.windows >= device.intake.check_at:
                self._check(device, cut, now)
            by_model.setdefault(device.served, []).append(entry)
        if len(by_model) > 1:
            entries = [entry for group in by_model.values() for entry in group]
        x = entries[0][1].x if len(entries) == 1 else np.concatenate([e[1].x for e in entries])

        first = entries[0][0].served
        below = self._stopped_below if first.rules.normal is not None else 0
        flags = flag_windows(x, first.model.manifest.profile, below)
        results: list[Result] = []
        for served, group in by_model.items():
            count = len(x) if len(by_model) == 1 else sum(len(cut.t) for _, cut, _ in group)
            rows = slice(len(results), len(results) + count)
            results += classify(served.model, x[rows], flags[rows])

        predictions: list[Prediction] = []
        offers: list[Offer] = []
        for device, cut, dating in entries:
            row, count = len(predictions), len(cut.t)
            own = results[row : row + count]
            if cut.frozen:
                own = [(*result[:4], FROZEN_FLAG) for result in own]
            self.follow(device, cut, dating, own, device.served.name, predictions, offers, now)
            if count:
                device.latest = cut.x if count == 1 else cut.x[-1:].copy()
        if predictions:
            self._publisher.predictions(predictions)
            self._collector.add(x, offers, predictions, time.time())

    def follow(
        self,
        device: Device,
        cut: Cut,
        dating: Dating,
        results: Sequence[Result],
        model: str,
        predictions: list[Prediction],
        offers: list[Offer],
        now: float,
    ) -> None:
        """Follow one device's results to its state and alarm, and add to the two lists.

        Only a machine's baseline needs the windows themselves, `cut.x`.
        """
        name, indices, intake = device.name, device.served.indices, device.intake
        to_stamp, to_date, approximate = dating
        for t, (label, confidence, novelty, score, flag) in zip(cut.t, results, strict=True):
            said = Prediction(
                name, label, round(confidence, 4), round(t, 6), model, not novelty <= 1, flag
            )
            if to_date is not None or approximate:
                said.at, said.approximate = dating.spell(t + to_stamp)[1], approximate
            if score is not None:
                said.score = round(score, 3)
            device.windows += 1
            if flag is None:
                stamp = t + to_stamp
                offers.append(
                    (len(predictions), device, said, device.windows, indices[label], stamp)
                )
                if event := device.drift.follow(novelty):
                    if event[0] == "drift":
                        device.schedule.want("drift")
                    self._publisher.complain(device, event[0], *event, now, stamp)
            else:
                self._flagged(device, flag, now, t + to_stamp)
            predictions.append(said)
        self.windows += len(results)
        device.assessor.follow(cut, results, to_stamp, intake.rpm, intake.numbered)
        if device.assessor.news:
            self.announce(device, dating)

    def measure(self, device: Device, cut: Cut, dating: Dating) -> None:
        """Take windows that were cut for a machine's baseline alone."""
        device.assessor.measure(cut, device.intake.rpm, dating.to_stamp)
        self.announce(device, dating)

    def announce(self, device: Device, dating: Dating) -> None:
        """Publish and store what the device's assessor has found."""
        publisher, collector = self._publisher, self._collector
        for news in device.assessor.take():
            t, at = dating.spell(news.t)
            date = t if at is None else at
            if isinstance(news, StateChange):
                self._state_changed(device, news, date)
            elif isinstance(news, Reading):
                if news.summary:
                    publisher.reading(device, news, dating)
                    collector.add_reading(device, date, news)
            else:
                publisher.alarm(device, news, dating)
                collector.save_now(device)
        if device.has_new_baseline():
            collector.save_now(device)

    def check_barren(self, device: Device, now: float) -> None:
        """A device whose messages give no windows must not keep its last healthy state."""
        if device.intake.is_barren(device.windows):
            self.set_faulty(device, "barren", BARREN, now)

    def _state_changed(self, device: Device, change: StateChange, date: float) -> None:
        device.problem = None
        if self._publisher.state(device, change.state, date):
            self._collector.add_state(device, date, change.state)
        if change.state == UNKNOWN and device.drift.turns_strange() and not _watched(device):
            message = "It has left normal for an unknown state."
            self._publisher.event(device, "unknown", message, change.t)
        elif change.state == device.served.rules.normal:
            device.drift.recognise()
        self._collector.changed.add(device)

    def set_faulty(self, device: Device, about: str, problem: str, now: float) -> None:
        if device.assessor.state != SENSOR_FAULT:
            device.assessor.interrupt(SENSOR_FAULT)
            date = device.clock.date_at(time.time())
            self._state_changed(device, StateChange(date, SENSOR_FAULT), date)
            self._publisher.complain(device, "sensor_fault", about, problem, now)
        device.problem = problem

    def _flagged(self, device: Device, flag: str, now: float, stamp: float) -> None:
        self._collector.unbuffered[flag] += 1
        first, last = device.flagged
        device.flagged = (first if last + 1 == device.windows else device.windows, device.windows)
        brief = device.windows - device.flagged[0] + 1 < CLIPPED_RUN
        if flag == FROZEN_FLAG or not (flag == STOPPED or brief):
            message = f"The signal is {flag}. Such windows are kept out of adaptation."
            self._publisher.complain(device, "sensor_fault", flag, message, now, stamp)

    def _check(self, device: Device, cut: Cut, now: float) -> None:
        """Report what is wrong with a stream, and withhold windows in the wrong units."""
        for notice in cut.notices:
            if notice.kind == "lost":
                log.warning("%s: %s", device.name, notice.message)
            else:
                self._publisher.complain(device, "sensor_fault", notice.kind, notice.message, now)
        intake, profile = device.intake, device.served.model.manifest.profile
        due = cut.t and device.windows >= intake.check_at
        if cut.frozen:
            self.set_faulty(device, FROZEN_FLAG, REPEATING, now)
        elif due and intake.withholds(cut, device.windows, profile):
            self.set_faulty(device, "mismatch", intake.mismatch or "", now)


def _watched(device: Device) -> bool:
    """Whether an alarm or the owner's baseline already says more than `unknown` would."""
    return device.assessor.alarm.level != "none" or bool(device.health and device.health.vouched)
