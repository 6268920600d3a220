"""The hot path: windows of many devices through their models, and what follows from each."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from edgeda.core.signal import Floats
from edgeda.runtime.conditioning import FROZEN, Cut, describe_faults, window_faults
from edgeda.runtime.gateway.records import SENSOR_FAULT, STOPPED, UNKNOWN, Prediction
from edgeda.runtime.gateway.serving.collector import Collector, Offer
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.loaded_models import Served
from edgeda.runtime.gateway.serving.publisher import Publisher
from edgeda.runtime.gateway.store.watch import stopped

log = logging.getLogger("edgeda.gateway")


class Inference:
    def __init__(self, publisher: Publisher, collector: Collector, stopped_below: float) -> None:
        self.windows = 0
        self._publisher = publisher
        self._collector = collector
        self._stopped_below = stopped_below

    def serve(self, cuts: Sequence[tuple[Device, Cut]], now: float) -> None:
        """Predict every window. A device's cuts are in order, and stay so."""
        by_model: dict[Served, list[tuple[Device, Cut]]] = {}
        for entry in cuts:
            device, cut = entry
            if cut.notices or device.windows >= device.intake.check_at:
                self._check(device, cut, now)
            by_model.setdefault(device.served, []).append(entry)
        if len(by_model) > 1:
            cuts = [entry for entries in by_model.values() for entry in entries]
        x = cuts[0][1].x if len(cuts) == 1 else np.concatenate([cut.x for _, cut in cuts])

        guesses: list[int] = []
        confidences: list[float] = []
        novelties: list[float] = []
        for served, entries in by_model.items():
            count = len(x) if len(by_model) == 1 else sum(len(cut.t) for _, cut in entries)
            if count:
                outputs = served.model.run(x[len(guesses) : len(guesses) + count])
                # Most batches are small, and then a numpy call costs more than this loop.
                for probabilities in outputs.probabilities.tolist():
                    confidences.append(best := max(probabilities))
                    guesses.append(probabilities.index(best))
                novelties += served.model.novelty(outputs.embedding).tolist()
        flags = self._flags(x, cuts[0][0].served)

        wall = time.time()
        senders: list[Device] = []
        predictions: list[Prediction] = []
        offers: list[Offer] = []
        row = 0
        for device, cut in cuts:
            served, debouncer, first = device.served, device.debouncer, row
            ends = list(cut.ends) if cut.ends else None
            offset = 0.0 if device.intake.windower.clocked else wall - now
            for t in cut.t:
                while ends and ends[0].after == row - first:
                    self._end_segment(device, ends.pop(0).reason)
                if device.between_segments:
                    device.between_segments = False
                    debouncer.begin(t, device.intake.numbered)
                guess, novelty, flag = guesses[row], novelties[row], flags[row]
                label = verdict = served.classes[guess]
                unknown = not novelty <= 1
                confidence = round(confidences[row], 4)
                said = Prediction(
                    device.name, label, confidence, round(t + offset, 6), served.name, unknown, flag
                )
                senders.append(device)
                predictions.append(said)
                device.windows += 1
                if flag is None:
                    if event := device.drift.follow(novelty):
                        self._drifted(device, *event, now)
                    marks = 0
                    if served.normal is not None and (label == served.normal or unknown):
                        marks = device.buffer.watch.mark(label == served.normal, unknown)
                        if unknown and label not in served.alarms:
                            verdict = UNKNOWN
                    elif served.normal is not None and label in served.alarms:
                        marks = device.buffer.watch.mark(False, unknown)
                    offers.append((row, device, said, device.windows, guess, marks))
                else:
                    verdict = self._flagged(device, flag, label, now)
                if debouncer.push(verdict, t):
                    self._announce(device)
                row += 1
            for end in ends or ():
                self._end_segment(device, end.reason)
            if row > first:
                device.latest = cut.x if row == first + 1 else cut.x[-1:].copy()
        if predictions:
            self.windows += row
            self._publisher.predictions(senders, predictions)
            self._collector.add(x, offers, predictions, wall)

    def check_barren(self, device: Device, now: float) -> None:
        """A device whose messages give no windows must not keep its last healthy state."""
        if device.intake.is_barren(device.windows) and self._set_faulty(device):
            device.problem = "Its samples give no windows; see the reasons that they are dropped."
            self._publisher.complain(device, "sensor_fault", "barren", device.problem, now)

    def _set_faulty(self, device: Device) -> bool:
        if device.debouncer.state == SENSOR_FAULT:
            return False
        device.debouncer.forget()
        device.debouncer.state = SENSOR_FAULT
        self._publisher.state(device)
        self._collector.changed.add(device)
        return True

    def _flags(self, x: Floats, served: Served) -> list[str | None]:
        """Why each window's label means little, if it does."""
        profile = served.model.manifest.profile
        flags: list[str | None] = [None] * len(x)
        faults = window_faults(x, profile)
        if served.normal is not None:
            for row in stopped(x, profile, self._stopped_below).nonzero()[0].tolist():
                flags[row] = STOPPED
        for row in faults.nonzero()[0].tolist():
            if flags[row] is None or faults[row] & FROZEN:
                flags[row] = describe_faults(faults[row])
        return flags

    def _flagged(self, device: Device, flag: str, label: str, now: float) -> str:
        self._collector.unbuffered[flag] += 1
        if flag == STOPPED:
            return STOPPED
        message = f"The signal is {flag}. Such windows are kept out of adaptation."
        self._publisher.complain(device, "sensor_fault", flag, message, now)
        # A hard fault can saturate the sensor, and must still raise its alarm.
        return SENSOR_FAULT if flag == describe_faults(FROZEN) else label

    def _drifted(self, device: Device, kind: str, message: str, now: float) -> None:
        if kind == "drift":
            device.schedule.want(kind)
        self._publisher.complain(device, kind, kind, message, now)

    def _end_segment(self, device: Device, reason: str) -> None:
        device.between_segments = True
        if reason == "lost":
            device.intake.note_gap()
            log.warning("Messages from %s were lost on the way, or by the broker.", device.name)
        if device.debouncer.end(final=reason != "silence"):
            self._announce(device)

    def _announce(self, device: Device) -> None:
        state, served = device.debouncer.state, device.served
        self._publisher.state(device)
        device.problem = "The signal is frozen." if state == SENSOR_FAULT else None
        alarm = state in served.alarms
        if alarm and not device.alarm:
            self._publisher.event(device, "alarm", f"Alarm: {state}.")
        elif state == UNKNOWN and device.buffer.watch.recognised and device.drift.turns_strange():
            self._publisher.event(device, "unknown", "It has left normal for an unknown state.")
        device.alarm = alarm
        # What is stored of a device must agree with what waits to be said of it.
        self._collector.changed.add(device)

    def _check(self, device: Device, cut: Cut, now: float) -> None:
        """Report what is wrong with a stream, and withhold windows in the wrong units."""
        for notice in cut.notices:
            self._publisher.complain(device, "sensor_fault", notice.kind, notice.message, now)
        if not cut.t or device.windows < device.intake.check_at:
            return
        if device.intake.withholds(cut, device.windows, device.served.model.manifest.profile):
            message = device.intake.mismatch or ""
            self._publisher.complain(device, "sensor_fault", "mismatch", message, now)
            self._set_faulty(device)
