"""What the gateway says of a device, on a made-up clock."""

import numpy as np
import pytest

from edgeda.firmware_bridge.batch import Arrivals
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.gateway.records import Memory
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.serving import publisher
from edgeda.runtime.gateway.serving.loaded_models import LoadedModels, Served
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.versions import Index
from edgeda.runtime.model import Model
from support.broker import until
from support.gateway import HOP, Sensor, Stepped, balanced, new_version, still
from support.signals import SIGNAL


@pytest.fixture
def gateway(model):
    return Stepped(model)


@pytest.fixture
def pump(gateway):
    """A device that has run normally for a while."""
    sensor = Sensor("pump")
    gateway.play(sensor.messages("normal", 20))
    return sensor


def test_the_state_is_debounced(gateway, pump):
    gateway.play(pump.messages("rattle", 1))
    gateway.play(pump.messages("normal", 10))
    assert gateway.said("pump", "state") == ["normal"]
    assert "rattle" in {prediction.label for prediction in gateway.predictions}
    gateway.play(pump.messages("rattle", 20))
    assert gateway.said("pump", "state") == ["normal", "rattle"]


def test_alarms_are_all_but_normal_unless_declared(model, tmp_path):
    loaded = Model.load(model)
    assert Served("v1", loaded, None).alarms == {"rattle", "wobble"}
    assert Served("v1", loaded, ("Wobble",)).alarms == {"wobble"}
    activities = Model.load(new_version(model, tmp_path / "other", normal=None))
    assert not Served("v1", activities, None).alarms


def test_a_stopped_machine_is_neither_a_fault_nor_training_data(gateway, pump):
    gateway.play(pump.messages(still(2)))
    kept = gateway.buffered("pump")
    gateway.play(pump.messages(still(100)))
    assert gateway.said("pump", "state") == ["normal", "stopped"]
    assert gateway.predictions[-1].flag == "stopped"
    assert gateway.events("pump") == []
    assert gateway.buffered("pump") == kept


@pytest.mark.parametrize(
    ("flag", "state"), [("frozen", "sensor_fault"), ("clipped", "wobble")], ids=lambda word: word
)
def test_frozen_and_clipped_windows_are_reported_and_not_buffered(gateway, pump, flag, state):
    rows = pump.rows("wobble", 30)
    rows = rows[:1].repeat(len(rows), 0) if flag == "frozen" else rows.clip([-0.45, -9, -9], 9)
    gateway.play(pump.messages(rows[: 2 * HOP]))
    kept = gateway.buffered("pump")
    gateway.play(pump.messages(rows[2 * HOP :]))
    assert gateway.predictions[-1].flag == flag
    assert gateway.said("pump", "state")[-1] == state
    assert gateway.events("pump").count("sensor_fault") == 1
    assert gateway.buffered("pump") == kept


def test_no_window_spans_lost_messages_and_the_gap_is_counted(gateway, pump):
    list(pump.messages("normal", 3))
    gateway.play(pump.messages("normal", 10))
    assert len(gateway.predictions) == 19 + 9
    assert gateway.fleet.devices["pump"].intake.counts().gaps == 1


def test_a_strange_signal_is_unknown_then_drift_and_asks_for_a_round(gateway, pump):
    gateway.play(pump.messages("normal", 80))
    device = gateway.fleet.devices["pump"]
    assert np.mean([prediction.unknown for prediction in gateway.predictions]) < 0.1
    assert (gateway.events("pump"), device.schedule.wanted) == ([], None)
    gateway.play(pump.messages("rattle", 120, gain=8))
    assert all(prediction.unknown for prediction in gateway.predictions[-100:])
    assert [kind for kind in gateway.events("pump") if kind != "alarm"] == ["unknown", "drift"]
    assert device.drift.score > 1
    assert device.schedule.wanted == "drift"


def test_a_silent_sensor_is_offline_and_no_longer_healthy(gateway, pump):
    gateway.wait(9)
    assert gateway.said("pump", "availability") == ["online"]
    gateway.wait(2)
    assert gateway.said("pump", "state") == ["normal", "offline"]
    gateway.play(pump.messages("normal", 5))
    assert gateway.said("pump", "availability") == ["online", "offline", "online"]
    assert gateway.said("pump", "state")[-1] == "normal"


def test_one_outage_does_not_become_a_steady_senders_interval(gateway, pump):
    gateway.play(pump.messages("normal", 50))
    gateway.wait(3600)
    gateway.play(pump.messages("normal", 5))
    gateway.wait(11)
    assert gateway.said("pump", "state")[-2:] == ["normal", "offline"]


@pytest.mark.parametrize("bad", [np.full((HOP, 3), np.nan), np.ones((HOP, 2))], ids=["nan", "two"])
def test_a_sensor_that_sends_nothing_usable_is_not_healthy(gateway, pump, bad):
    gateway.play(pump.messages(np.tile(bad, (12, 1))))
    assert gateway.said("pump", "state") == ["normal", "sensor_fault"]
    assert gateway.fleet.devices["pump"].status(gateway.now).problem
    gateway.play(pump.messages("normal", 8))
    assert gateway.said("pump", "state")[-1] == "normal"


def test_samples_in_another_unit_are_withheld_with_the_cause(gateway):
    sensor = Sensor("metric")
    gateway.play(sensor.messages(sensor.rows("normal", 10) * 9.81))
    status = gateway.fleet.devices["metric"].status(gateway.now)
    assert (gateway.predictions, status.state, status.buffered) == ([], "sensor_fault", 0)
    assert "m/s^2" in status.problem
    gateway.play(sensor.messages("normal", 20))
    assert gateway.said("metric", "state")[-1] == "normal"


def test_a_change_of_unit_in_mid_stream_is_noticed(gateway, pump):
    gateway.play(pump.messages(pump.rows("normal", 300) * 1000))
    assert gateway.said("pump", "state")[-1] == "sensor_fault"
    assert gateway.fleet.devices["pump"].intake.counts().dropped["implausible"] > 0


@pytest.mark.parametrize("numbered", [True, False])
def test_each_burst_gets_one_verdict_and_hourly_silence_is_not_offline(gateway, numbered):
    sensor = Sensor("battery")
    for burst, labels in enumerate(["nnn", "nnn", "nnn", "rnn", "wwn", "www"]):
        if burst == 2:
            gateway.publisher.unsent.clear()
        names = {"n": "normal", "r": "rattle", "w": "wobble"}
        rows = np.concatenate([sensor.rows(names[letter], 4) for letter in labels])
        gateway.play(sensor.messages(rows, burst=burst if numbered else None))
        sensor.t += 3600
        gateway.wait(3600)
    assert gateway.said("battery", "state") == ["normal", "normal", "wobble", "wobble"]
    assert len(gateway.predictions) == 6 * 11
    assert gateway.said("battery", "availability") == []
    gateway.wait(2.1 * 3600)
    assert gateway.said("battery", "availability") == ["offline"]


def test_a_restart_does_not_forget_how_long_a_device_has_been_silent(gateway, pump, model):
    gateway.wait(8)
    later = gateway.restarted(model)
    later.wait(3)
    assert later.said("pump", "state") == ["offline"]


def test_a_restart_does_not_become_a_devices_usual_pause(gateway, pump, model):
    gateway.wait(8)
    later = gateway.restarted(model)
    later.now += 27
    later.play(pump.messages("normal", 5))
    later.wait(11)
    assert later.said("pump", "state")[-1] == "offline"


def test_a_steady_sender_is_still_known_as_one_after_a_restart(gateway, pump, model):
    gateway.play(pump.messages("normal", 50))
    later = gateway.restarted(model)
    for pause in (35, 11):
        later.play(pump.messages("normal", 5))
        later.wait(pause)
    assert later.said("pump", "availability") == ["offline", "online", "offline"]


def test_drift_goes_on_counting_after_a_restart_and_starts_anew_with_a_model(gateway, pump, model):
    gateway.play(pump.messages("normal", 80))
    later = gateway.restarted(model)
    later.play(pump.messages("rattle", 4, gain=8))
    assert later.device("pump").drift < gateway.device("pump").drift + 0.1
    later.play(pump.messages("rattle", 150, gain=8))
    assert later.device("pump").drifting
    later.fleet.switch(LoadedModels(Index(), Served("v2", Model.load(model), None)), later.now)
    assert (later.device("pump").drift, later.device("pump").drifting) == (0, False)


class Recording:
    """A transport of the user's own."""

    name, connected, problem, closed = "recording", True, "Its battery is low.", False

    def __init__(self, messages):
        self._messages = list(messages)

    def fileno(self):
        return None

    def patience(self):
        return 0.01

    def read(self):
        messages, self._messages = self._messages, []
        return Arrivals(messages)

    def close(self):
        self.closed = True


def test_a_transport_that_is_handed_in_is_served_and_its_problem_shown(model, tmp_path):
    recording, heard = Recording(Sensor("pump").messages("normal", 10)), []
    settings = Settings(state=tmp_path / "state", adapt=False)
    gateway = Gateway(model, settings, transports=[recording], listener=heard.extend)
    with gateway.in_background():
        until(lambda: len(heard) == 9)
        assert gateway.status().problems == [recording.problem]
    assert recording.closed


def test_an_alarm_that_was_stored_without_its_lifecycle_stands(gateway, pump, model):
    gateway.play(pump.messages("rattle", 10))
    memory = Memory.unpack(gateway.fleet.devices["pump"].save(gateway.now, 0))
    memory.assessor = memory.drift = memory.status.standing = None
    later = Stepped(model)
    later.fleet.restore([memory], 0, later.now)
    later.play(pump.messages("normal", 20))
    alarm = later.device("pump").standing
    assert (alarm.cause, alarm.cleared) == ("rattle", True)


def test_what_awaits_the_broker_is_bounded_and_the_newest_is_kept(gateway, pump, monkeypatch):
    monkeypatch.setattr(publisher, "MAX_UNSENT", 10)
    for label in ["rattle", "normal"] * 8 + ["wobble"]:
        gateway.play(pump.messages(label, 6))
    assert len(gateway.publisher.unsent) == 10
    assert gateway.publisher.overflowed > 0
    assert gateway.said("pump", "state")[-2:] == ["normal", "wobble"]


@pytest.mark.parametrize("seed", [0, 1, 2, 17, 31])
def test_whatever_devices_send_every_sample_is_accounted_for(model, machine, seed):
    gateway = Stepped((model, machine)[seed % 2])
    rng, sent = np.random.default_rng(seed), 0
    sensors = [Sensor(f"d{number}", seed) for number in range(3)]
    for _ in range(150):
        sensor = sensors[rng.integers(3)]
        rows = sensor.rows("normal", 4)[: rng.integers(1, 256)]
        (message,) = sensor.messages(rows, size=256)
        odd = [
            rows * rng.choice([0, 1e-30, 9.81, 1e14, 1e37, np.nan]).astype(np.float32),
            rows[:, :2].copy(),
        ][rng.integers(2)]
        wide = np.c_[rows, rows[:, 0]]
        names = (*SIGNAL.channels, str(rng.choice(["acc_x", "", "x (furlongs)", "housing"])))
        choices = [
            *[[message]] * 8,
            [message, message],
            [],
            [Samples(odd, message.t, 50.0, seq=message.seq, device=sensor.name)],
            [Samples(rows, rng.uniform(-1e12, 1e12), rng.uniform(1, 500), device=sensor.name)],
            [
                Samples(
                    wide,
                    message.t,
                    float(rng.choice([50, 400, 1e9])),
                    channels=names,
                    device=sensor.name,
                )
            ],
            [Samples(rows, times=rng.normal(0, 1e3, len(rows)), rpm=1e3, device=sensor.name)],
            [Samples(rows, burst=int(rng.integers(3)), device=sensor.name)],
        ]
        messages = choices[rng.integers(len(choices))]
        gateway.play(messages)
        sent += sum(len(message.values) for message in messages)
    gateway.fleet.finish(gateway.now)
    counts = [device.intake.counts() for device in gateway.fleet.devices.values()]
    assert all(balanced(each) and each.served > 0 and not each.pending for each in counts)
    assert sum(each.received for each in counts) == sent


@pytest.mark.parametrize("seed", range(3))
def test_devices_that_share_a_batch_get_what_each_would_get_alone(model, seed):
    rng = np.random.default_rng(seed)
    streams = [
        list(Sensor(label, seed).messages(label, 12, size=int(rng.integers(9, 300)), gain=0.5))
        for label in ("normal", "rattle", "wobble")
    ]
    alone, together = Stepped(model), Stepped(model)
    models = together.fleet.models
    models.own["rattle"] = Served("v1", Model.load(model), None)
    for stream in streams:
        alone.play(stream)
        together.fleet.receive(stream, together.now)
    together.fleet.finish(together.now)
    assert sorted(together.predictions, key=lambda p: p.device) == alone.predictions
