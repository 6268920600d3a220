"""Devices that classify by themselves: their labels, their few raw windows, and their updates."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from edgeda.core.errors import DecodeError, EdgedaError
from edgeda.core.signal import Floats
from edgeda.firmware_bridge.batch import Rejected
from edgeda.firmware_bridge.decoders.frame import wrap
from edgeda.firmware_bridge.decoders.reports import Report, WeightsRequest, unpack_window
from edgeda.firmware_bridge.transports import Transport
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.serial import SerialTransport
from edgeda.firmware_bridge.updates import UpdateKey
from edgeda.runtime.alarms.results import Result
from edgeda.runtime.conditioning import FROZEN, Cut, find_mismatch, window_faults
from edgeda.runtime.conditioning.cut import End
from edgeda.runtime.gateway.records import Prediction
from edgeda.runtime.gateway.serving import weight_updates
from edgeda.runtime.gateway.serving.collector import Offer
from edgeda.runtime.gateway.serving.device import Device
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.model_folder.manifest import Manifest
from edgeda.runtime.model_folder.sensor_weights import model_id, signature

OTHER_MODEL = (
    "Its model has other classes, channels or windows than the gateway's. "
    "Build it from this one, with `edgeda export MODEL --c DIR`."
)
IN_FIRMWARE = "The firmware must give the channels and units that edgeda_model.h lists."
NO_KEY = "It asks for its new weights, but the gateway was started without --update-key."
# A broker repeats no more than the messages that it had in flight.
_REPORTS_REMEMBERED = 32
# Sensors favour odd windows, so a few can look like the wrong units or channels by themselves.
_PROBE_WINDOWS = 12


@dataclass
class _Sensor:
    """`next_t` is when its next window should start.

    `models` are the one that it ran and the one meant for it. `told` is the last update problem.
    """

    next_t: float | None = None
    models: tuple[str, str] | None = None
    told: str | None = None
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=_REPORTS_REMEMBERED))
    last_t: float = 0.0
    probe: list[Floats] = field(default_factory=list)
    mismatch: str | None = None

    def check_units(self, report: Report, x: Floats, manifest: Manifest) -> str | None:
        """Why its labels cannot be right. Firmware that has passed is trusted until it restarts."""
        if report.t < self.last_t:
            self.probe, self.mismatch = [], None
        self.last_t = report.t
        if len(x) and (self.mismatch or len(self.probe) < _PROBE_WINDOWS):
            self.probe = [*self.probe[1 - _PROBE_WINDOWS :], x[0]]
            if len(self.probe) == _PROBE_WINDOWS:
                error = find_mismatch(np.array(self.probe), manifest.signal, manifest.profile)
                self.mismatch = f"{error.message} {IN_FIRMWARE}" if error else None
        return self.mismatch


class OnSensor:
    """Runs on the serving thread. Without a `key`, no sensor is sent any weights."""

    def __init__(self, fleet: Fleet, key: UpdateKey | None) -> None:
        self._fleet, self._key = fleet, key
        self._sensors: WeakKeyDictionary[Device, _Sensor] = WeakKeyDictionary()

    def receive(
        self,
        messages: Sequence[Report | WeightsRequest],
        transport: Transport,
        now: float,
        waited: float,
    ) -> None:
        """Take messages, which may have `waited` at the broker for that many seconds."""
        fleet = self._fleet
        for message in messages:
            name = message.device or ""
            if (device := fleet.devices.get(name) or fleet.admit(name, 0, now)) is None:
                continue
            sensor = self._sensors.setdefault(device, _Sensor())
            if isinstance(message, WeightsRequest):
                self._answer(device, sensor, message, transport)
                continue
            if device.presence.hear(None, now, time.time()):
                fleet.presence_changed(device)
            device.presence.expect(message.pause)
            mark = hash((message.t, *message.confidences))
            try:
                if mark not in sensor.recent:
                    self._follow(device, sensor, message, now, waited)
                    sensor.recent.append(mark)
            except DecodeError as error:
                fleet.reject([Rejected(name, "undecodable", str(error))])

    def _follow(
        self, device: Device, sensor: _Sensor, report: Report, now: float, waited: float
    ) -> None:
        fleet, manifest = self._fleet, device.served.model.manifest
        signal, classes = manifest.signal, manifest.classes
        if report.signature != signature(manifest):
            fleet.inference.set_faulty(device, "mismatch", OTHER_MODEL, now)
            return
        if max(report.guesses) >= len(classes):
            raise DecodeError("The report names a class that the model lacks.")
        step = report.hop / signal.rate
        times = [report.t + row * step for row in range(len(report.guesses))]
        none = x = np.empty((0, len(signal.channels), signal.window), np.float32)
        if report.window:
            x = _restored(unpack_window(report.window, *x.shape[1:])[None])
        if mismatch := sensor.check_units(report, x, manifest):
            fleet.inference.set_faulty(device, "mismatch", mismatch, now)
            return

        follows = sensor.next_t is not None and abs(report.t - sensor.next_t) < step / 2
        ends = () if follows and not report.starts else (End(0, "gap"),)
        sensor.next_t = times[-1] + step
        dating = device.intake.date(times[0], times[-1] + signal.window / signal.rate, waited)
        rows = zip(report.guesses, report.confidences, report.novelties, report.faults, strict=True)
        results: list[Result] = [(classes[g], sure, far, None, flag) for g, sure, far, flag in rows]
        predictions: list[Prediction] = []
        offers: list[Offer] = []
        model = self._model_name(device, sensor, report.model)
        cut = Cut(none, times, ends)
        fleet.inference.follow(device, cut, dating, results, model, predictions, offers, now)
        fleet.publisher.predictions(predictions)

        sound = len(x) and not report.faults[-1] and not window_faults(x, manifest.profile)[0]
        offers = [(0, *offers[-1][1:])] if sound else []
        if sound and report.favoured:
            device.buffer.favoured.add(device.windows)
        fleet.collector.add(x, offers, predictions, time.time())
        if len(x):
            device.latest = x

    def _model_name(self, device: Device, sensor: _Sensor, model: bytes) -> str:
        """The gateway's name for the version that the sensor runs, if it is a current one."""
        known = (device.served, self._fleet.models.base)
        name = next((it.name for it in known if model_id(it.model.manifest) == model), model.hex())
        meant = device.served.name
        if (name, meant) != sensor.models and (sensor.models or name != meant):
            news = (
                f"now runs {name}" if name == meant else f"runs {name}, and has yet to get {meant}"
            )
            self._fleet.report(device, "update", f"The sensor {news}.")
        sensor.models = name, meant
        return name

    def _answer(
        self, device: Device, sensor: _Sensor, request: WeightsRequest, transport: Transport
    ) -> None:
        model = device.served.model
        if self._key is None:
            if request.model != model_id(model.manifest):
                self._tell(device, sensor, NO_KEY)
            return
        try:
            piece = weight_updates.answer(self._key, device.name, request, model)
        except EdgedaError as error:
            self._tell(device, sensor, str(error))
            return
        if refusal := weight_updates.refusal(request):
            self._tell(device, sensor, refusal)
        if piece and isinstance(transport, SerialTransport):
            transport.write(wrap(piece))
        elif piece and isinstance(transport, MqttTransport):
            transport.client.publish(f"edgeda/{device.name}/weights", piece)

    def _tell(self, device: Device, sensor: _Sensor, message: str) -> None:
        """A sensor asks every few minutes, so nothing is said twice running."""
        if message != sensor.told:
            sensor.told = message
            self._fleet.report(device, "update", message)


def _restored(x: Floats) -> Floats:
    """Beside a hard knock, rounding to bytes flattens faint movement, which then looks frozen.

    The sensor has seen that it is not, so noise of the rounding's size stands in for it.
    """
    if not window_faults(x)[0] & FROZEN:
        return x
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, x.shape).astype(np.float32)
    restored: Floats = x + noise * np.ptp(x, axis=2, keepdims=True) / 255
    return restored
