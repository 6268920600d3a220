"""Alarms from end to end: `edgeda serve` as a process, behind Mosquitto."""

import json
import time

import numpy as np
import pytest

from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.store.buffer import load_buffer
from support.broker import until
from support.gateway import HOP, START, Sensor, frozen, new_version, parsed, still
from support.signals import SIGNAL

STEP = HOP / SIGNAL.rate
NO_ALARM = {"level": "none", "cause": None, "since": None, "acknowledged": False}


class Site:
    """A gateway that a test may restart, and all that it publishes."""

    def __init__(self, serve, broker):
        self._serve, self._broker, self.gateway = serve, broker, None
        self.listener = broker.listen("edgeda/#")

    def start(self, *flags, **options):
        self.gateway = self._serve("--no-adapt", *flags, **options).ready()

    def restart(self, *flags, **options):
        self.gateway.kill()
        self.start(*flags, **options)

    def feed(self, sensor, *what, **how):
        """Send, and give the device's status once all that follows has been published."""
        before, sent = self.gateway.status().samples.received, sensor.sent
        sensor.send(self.listener, *what, **how)
        total = before + sensor.sent - sent
        return self.device(sensor.name, lambda status: status.samples.received >= total)

    def device(self, name, condition=lambda _: True):
        status = self.gateway.status(lambda status: condition(status) and not status.unsent)
        return next(device for device in status.devices if device.id == name)

    def events(self, name, *kinds):
        self._catch_up(self.listener)
        events = parsed(self.listener, f"edgeda/{name}/event")
        return [event for event in events if event["kind"] in kinds]

    def retained(self, name, topic="alarm"):
        self.device(name)
        late = self._broker.listen(f"edgeda/{name}/{topic}")
        return json.loads(late.wait_for(f"edgeda/{name}/{topic}")[0])

    def _catch_up(self, listener):
        marks = len(listener.payloads("edgeda/mark"))
        listener.publish("edgeda/mark", "")
        listener.wait_for("edgeda/mark", marks + 1)


@pytest.fixture
def site(serve, broker):
    return Site(serve, broker)


def test_each_fall_raises_one_alarm_dated_by_its_samples(site):
    site.start()
    wrist, impacts = Sensor("wrist"), []
    for _ in range(3):
        site.feed(wrist, "normal", 10)
        impacts.append(wrist.t)
        # An impact is short, and reaches the end of the sensor's range.
        site.feed(wrist, wrist.rows("wobble", 2).clip([-0.55, -9, -9], 9))
    assert site.feed(wrist, "normal", 10).state == "normal"
    alarms = site.events("wrist", "alarm")
    assert [alarm["t"] for alarm in alarms] == pytest.approx(impacts, abs=3)
    assert site.events("wrist", "sensor_fault") == []
    assert site.retained("wrist")["since"] == alarms[0]["t"]


def test_an_alarm_stands_until_it_has_cleared_and_been_acknowledged(site, machine, cli):
    site.start("--offline-after", "3s", model=machine)
    pump = Sensor("pump")
    site.feed(pump, "normal", 8)
    assert site.retained("pump") == NO_ALARM
    began = pump.t
    site.feed(pump, "rattle", 8)
    raised = site.retained("pump")
    assert (raised["level"], raised["cause"], raised["acknowledged"]) == (
        "warning",
        "rattle",
        False,
    )
    assert raised["since"] == pytest.approx(began, abs=2 * STEP)

    for rows, state in ((still(8), "stopped"), (frozen(8), "sensor_fault")):
        device = site.feed(pump, rows)
        assert (device.state, device.health) == (state, "alarm")
    site.restart("--offline-after", "1s", model=machine)
    assert site.device("pump", lambda status: not status.devices[0].online).health == "alarm"
    assert site.retained("pump") == raised

    site.feed(pump, "wobble", 14)
    assert [event["cause"] for event in site.events("pump", "alarm")] == ["rattle", "wobble"]
    cli("alarms", "ack", "pump")
    assert site.retained("pump") == raised | {"cause": "wobble", "acknowledged": True}
    assert site.feed(pump, "normal", 20).standing is None
    assert site.retained("pump") == NO_ALARM
    assert len(site.events("pump", "acknowledged", "cleared")) == 2


SLOW_DISK = """
import time
from edgeda.runtime.gateway.store import devices
write = devices.write
devices.write = lambda db, saved, *rest: (saved and time.sleep(0.2), write(db, saved, *rest))
from edgeda.runtime.gateway.serving import publisher
publisher.STORING_SECONDS = 60
"""


def test_an_alarm_that_was_published_outlives_a_kill_just_after(site):
    site.start(prelude=SLOW_DISK)
    pump = Sensor("pump")
    site.feed(pump, "normal", 4)
    pump.send(site.listener, "rattle", 4)
    site.listener.wait_for("edgeda/pump/event")
    site.restart()
    assert site.retained("pump")["cause"] == "rattle"


def test_a_burst_whose_faults_split_the_vote_raises_the_alarm(site, machine):
    site.start(model=machine)
    pump = Sensor("pump")
    parts = (("normal", 12), ("rattle", 9), ("wobble", 9))
    site.feed(pump, np.concatenate([pump.rows(*part) for part in parts]), burst=1)
    assert site.feed(pump, "normal", 1, burst=2).state in ("rattle", "wobble")
    assert len(site.events("pump", "alarm")) == 1


def test_a_frozen_or_repeating_sensor_is_never_ok(site):
    site.start()
    stuck, echo = Sensor("stuck"), Sensor("echo")
    site.feed(stuck, frozen(10))
    site.feed(echo, "normal", 8)
    (last,) = echo.messages("normal")

    def is_faulty():
        site.listener.publish(echo.topic, encode_frame(last))
        return site.device("echo").health == "fault"

    until(is_faulty)
    site.restart("--offline-after", "1h")
    for name in ("stuck", "echo"):
        assert site.device(name).health == "fault"
        assert site.device(name).problem


def test_a_base_with_other_names_for_its_classes_keeps_alarms_armed(site, machine, tmp_path):
    def renamed(*classes):
        return new_version(machine, tmp_path / classes[1], classes=classes, normal=None)

    site.start(model=machine)
    control = Control(site.gateway.state)
    control.install(renamed("fine", "rattle", "wobble"))
    assert site.feed(Sensor("pump"), "rattle", 8).health == "alarm"
    assert site.gateway.status().normal == "fine"

    control.install(renamed("good", "inner", "outer"))
    site.restart("--alarm", "rattle", model=machine)
    assert site.feed(Sensor("fan"), "rattle", 8).standing.cause == "inner"
    assert site.device("pump").standing.cause == "rattle"
    assert "no class 'rattle'" in "".join(site.gateway.status().problems)

    site.restart(model=machine)
    control.install(renamed("a", "b", "c"))
    site.gateway.status(lambda status: "raises an alarm" in "".join(status.problems))


def test_the_baseline_warns_of_wear_that_the_model_calls_normal(site, machine, tmp_path, cli):
    site.start(model=machine)
    pump = Sensor("pump")
    site.feed(pump, "normal", 100)
    cli("label", "healthy", "--device", "pump", "--from", START, "--to", pump.t)
    assert site.feed(pump, "normal", 10).reading["vouched"]

    site.restart(model=new_version(machine, tmp_path / "another"))
    worn_at = pump.t
    rows = pump.rows("normal", 30)
    rows[:, 1] += np.random.default_rng(0).normal(0, 0.08, len(rows))
    device = site.feed(pump, rows)
    assert (device.state, device.health, device.model) == ("normal", "alarm", "v2")
    assert "acc_y" in device.standing.cause
    assert device.standing.since == pytest.approx(worn_at, abs=3 * STEP)
    assert site.retained("pump", "health")["score"] > 1

    cli("label", "healthy", "--device", "pump", "--from", worn_at, "--to", pump.t)
    assert site.retained("pump") == NO_ALARM
    assert len(site.events("pump", "withdrawn")) == 1


@pytest.mark.parametrize("clock", ["right", "slow", "from boot"])
def test_a_label_takes_in_no_fault_from_a_backlog_or_after_its_end(site, model, clock, tmp_path):
    """Its windows last 0.13 s, so that the test can run in real time."""
    fast = {"channels": SIGNAL.channels, "rate": 1000.0, "window": 128, "units": SIGNAL.units}
    model = new_version(model, tmp_path / "fast", signal=fast)
    pump, began = Sensor("pump"), time.time()
    error = {"right": 0, "slow": -1.5, "from boot": 100 - began}[clock]

    def run(label, seconds):
        start = time.time()
        for message in pump.messages(label, int(seconds * 1000) // HOP, size=4 * HOP):
            start += len(message.values) / 1000
            message.t, message.rate = start - len(message.values) / 1000 + error, 1000.0
            time.sleep(max(0, start - time.time()))
            site.listener.client.publish(pump.topic, encode_frame(message), qos=1)

    site.start(model=model)
    run("normal", 0.6)
    site.device("pump", lambda status: status.windows)
    site.gateway.stop()
    run("rattle", 1.1)
    restarted = time.time()
    site.start(model=model)
    run("normal", 2.6)
    stop = time.time()
    run("wobble", 1.6)
    site.device("pump", lambda status: status.samples.served and not status.samples.pending > 128)
    assert Control(site.gateway.state).label("pump", "normal", restarted, stop) >= 5
    assert labelled(site.gateway.state) == {"normal"}

    (alarm, *_), predictions = site.events("pump", "alarm"), parsed(site.listener, "+/+/prediction")
    first = next(each for each in predictions if each["label"] == "rattle")
    assert alarm["t"] == pytest.approx(first["t"], abs=0.5)
    assert alarm.get("at", alarm["t"]) < restarted


def labelled(state):
    buffer, _ = load_buffer(state, "pump")
    return {guess for guess, label in zip(buffer.guesses, buffer.labels, strict=True) if label}


def test_a_restart_without_a_model_keeps_the_base_and_tells_of_a_newer_one(site, model, tmp_path):
    new_version(model, tmp_path / "models" / "first")
    site.start(model=None)
    newer = new_version(model, tmp_path / "models" / "second", created=time.time() + 1)
    site.restart(model=None)
    status = site.gateway.status()
    assert status.model == "v1"
    assert "edgeda models install models/second" in status.problems[0]
    Control(site.gateway.state).install(newer)
    site.gateway.status(lambda status: status.model == "v2" and not status.problems)


def test_a_sender_that_cannot_be_read_is_named_until_it_can(site):
    site.start()
    site.listener.publish("edgeda/cellar/samples", b'{"values": [[1, 2')
    assert "cellar" in site.gateway.status(lambda status: status.problems).problems[0]
    site.feed(Sensor("cellar"), "normal", 2)
    assert site.gateway.status().problems == []
