"""The firmware library and a gateway together, through Mosquitto and through a serial port."""

import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from edgeda.firmware_bridge.decoders.frame import wrap
from edgeda.firmware_bridge.decoders.reports import REPORT, decode_report, pack_window
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.updates import UpdateKey
from edgeda.runtime.conditioning import window_faults
from edgeda.runtime.gateway.rounds.runner import Decision
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.serving import on_sensor
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.store.exports import export_history
from support.broker import HOST, PASSWORD, example_broker, needs_mosquitto, until
from support.firmware import Board, frames_of, mqtt_board, play
from support.gateway import Scripted, Stepped, parsed
from support.signals import SIGNAL, samples

INSTALLED = 1


class AdaptsToSecond(Scripted):
    """Promotes the model `second`, whatever the data."""

    def __init__(self, tiny):
        super().__init__()
        self._second = tiny / "second"

    def run(self, job, cancelled):
        self.jobs.append({flag: dict(np.load(path)) for flag, path in job.data.items()})
        shutil.copytree(self._second, job.out)
        return Decision(True, "As scripted.")


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_bytes(UpdateKey.create(tmp_path / "secret").for_device("collar"))
    return tmp_path / "key"


@contextmanager
def serving(tiny, tmp_path, update_key=None, **links):
    settings = Settings(state=tmp_path / "state", update_key=update_key, offline_after=600)
    predictions, runner = [], AdaptsToSecond(tiny)
    gateway = Gateway(tiny / "first", settings, runner=runner, listener=predictions.extend, **links)
    gateway.predictions, gateway.jobs = predictions, runner.jobs
    with gateway.in_background():
        until(lambda: all(gateway.status().transports.values()))
        yield gateway


def stream(label, seconds, t):
    rows = np.concatenate([samples(label, 250, seed) for seed in range(seconds // 5)])
    return list(frames_of(rows, SIGNAL, t, seq=int(t) * 10, size=250))


def events(gateway, kind):
    return [event.message for event in gateway.status().events if event.kind == kind]


def installed(gateway, model):
    name = gateway.control.install(model).name
    until(lambda: gateway.status().model == name)


@needs_mosquitto
def test_labels_raise_an_alarm_and_windows_bring_new_weights_back(tiny, sensor, key_file, tmp_path):
    with example_broker(tmp_path, ("gateway", "dashboard", "collar")) as broker:
        results = broker.listen("edgeda/collar/state", "edgeda/collar/alarm", user="dashboard")
        link = broker.listen("edgeda/collar/weights", user="collar")
        login = Broker(HOST, broker.port, username="gateway", password=PASSWORD)
        with (
            serving(tiny, tmp_path, tmp_path / "secret", broker=login) as gateway,
            mqtt_board(sensor, link, key_file=key_file) as board,
        ):
            board.give(stream("normal", 900, 10) + stream("rattle", 10, 1000))
            until(lambda: any(it["cause"] == "rattle" for it in parsed(results, "+/+/alarm")))
            assert results.wait_for("+/+/state", 2) == [b"normal", b"rattle"]
            sent = [decode_report(it) for it in list(board.sent) if it.startswith(REPORT)]
            windows = sum(bool(report.window) for report in sent)
            until(lambda: gateway.status().buffered == windows > 10)
            assert sum(map(len, board.sent)) < 910 * 300 / 10

            gateway.control.adapt_now("collar")
            until(lambda: gateway.status().devices[0].model == "v2")
            assert gateway.jobs[0]["target"]["x"].shape[1:] == (3, 128)
            board.give(stream("normal", 5, 2000))
            until(lambda: board.outcomes == [INSTALLED])
            board.give(stream("normal", 20, 2100))
            until(lambda: "The sensor now runs v2." in events(gateway, "update"))
            # The second model's labels are moved on by one.
            assert {(it.model, it.label) for it in gateway.predictions} == {
                ("v1", "normal"),
                ("v1", "rattle"),
                ("v2", "rattle"),
            }

            gateway.control.rollback("collar")
            until(lambda: gateway.status().devices[0].model == "v1")
            board.give(stream("normal", 5, 3000))
            until(lambda: board.outcomes == [INSTALLED] * 2)
    assert export_history(tmp_path / "state", tmp_path / "history.csv") == len(gateway.predictions)


def test_weights_reach_a_sensor_on_a_serial_port(tiny, sensor, key_file, pty, tmp_path):
    done = threading.Event()
    with (
        serving(tiny, tmp_path, tmp_path / "secret", ports=[f"collar={pty.port}"]) as gateway,
        Board(sensor, lambda frame: pty.write(wrap(frame)), key_file=key_file) as board,
    ):
        installed(gateway, tiny / "second")

        def carry():
            while not done.is_set():
                board.write(pty.read(0.05))

        (thread := threading.Thread(target=carry)).start()
        try:
            board.give(stream("normal", 5, 10))
            until(lambda: board.outcomes == [INSTALLED])
        finally:
            done.set()
            thread.join()


def test_no_weights_are_sent_unless_asked_for(tiny, sensor, key_file, broker, tmp_path):
    link = broker.listen("edgeda/collar/weights")
    with serving(tiny, tmp_path, broker=Broker.from_url(broker.url)) as gateway:
        installed(gateway, tiny / "second")
        frames, _ = play(
            sensor, stream("normal", 10, 10) + stream("normal", 10, 400), key_file=key_file
        )
        for frame in frames:
            link.publish("edgeda/collar/samples", frame)
        until(lambda: len(gateway.predictions) == 12)
        until(lambda: on_sensor.NO_KEY in events(gateway, "update"))
        assert any("has yet to get v2" in message for message in events(gateway, "update"))
    assert not link.messages


def test_repeated_foreign_and_damaged_reports_are_not_believed(tiny, sensor, broker, tmp_path):
    link = broker.listen()
    frames, _ = play(sensor, stream("normal", 20, 10), budget=1)
    wrong_units, _ = play(sensor, frames_of(9.81 * samples("normal", 2000), SIGNAL), budget=10**7)
    first = frames[0]
    sent = {
        "twice": frames + frames,
        "foreign": [first[:4] + bytes(4) + first[8:]],
        "damaged": [
            first[:25] + b"\x09" + first[26:],
            first[:-1],
            first[:3] + b"\x03" + first[4:] + b"x",
        ],
        "units": wrong_units,
    }
    with serving(tiny, tmp_path, broker=Broker.from_url(broker.url)) as gateway:
        for name, messages in sent.items():
            for message in messages:
                link.publish(f"edgeda/{name}/samples", message)
        until(lambda: any(it.id == "units" and it.problem for it in gateway.status().devices))
        status = gateway.status()
    devices = {device.id: device for device in status.devices}
    assert (devices["twice"].windows, devices["twice"].state) == (14, "normal")
    assert (devices["foreign"].windows, devices["foreign"].problem) == (0, on_sensor.OTHER_MODEL)
    assert (devices["damaged"].windows, status.rejected) == (0, {"undecodable": 3})
    assert devices["units"].state == "sensor_fault" and "m/s" in devices["units"].problem


def test_a_round_leaves_out_half_of_the_favoured_windows(tiny, sensor, broker, tmp_path):
    frames, _ = play(sensor, stream("normal", 60, 10), budget=10**8)
    with_windows = [frame for frame in frames if decode_report(frame).window][:12]
    link = broker.listen()
    with serving(tiny, tmp_path, broker=Broker.from_url(broker.url)) as gateway:
        for number, frame in enumerate(with_windows):
            flags = 2 | 4 * (number < 8)
            link.publish("edgeda/collar/samples", frame[:3] + bytes([flags]) + frame[4:])
        until(lambda: gateway.status().buffered == 12)
        gateway.control.adapt_now("collar")
        assert len(until(lambda: gateway.jobs)[0]["target"]["x"]) == 8


def test_a_sensor_is_online_for_as_long_as_its_reports_may_wait(tiny, sensor):
    gateway = Stepped(tiny / "first")
    frames, _ = play(sensor, stream("normal", 20, 10))
    report = decode_report(frames[0], "collar")
    on_sensor.OnSensor(gateway.fleet, None).receive([report], None, gateway.now, 0)
    gateway.wait(30)
    assert gateway.said("collar", "availability") == ["online"]
    gateway.wait(30)
    assert gateway.said("collar", "availability") == ["online", "offline"]


def test_a_few_odd_windows_do_not_pass_for_the_wrong_units(tiny, sensor):
    gateway, rows = Stepped(tiny / "first"), samples("normal", 6400)
    rows[:128] *= 9.81
    rows[-2000:] *= 9.81
    frames, _ = play(sensor, frames_of(rows, SIGNAL), budget=10**8)
    reports = [decode_report(frame, "collar") for frame in frames]
    on_sensor.OnSensor(gateway.fleet, None).receive(reports, None, gateway.now, 0)
    assert len(gateway.predictions) == 99


def test_a_fall_and_the_stillness_after_it_do_not_pass_for_a_frozen_sensor():
    x = np.random.default_rng(0).normal(0, 0.001, (3, 128)).astype(np.float32)
    x[:, 10:13] = [-3, 6, 1]
    rounded = on_sensor.unpack_window(pack_window(x), 3, 128)[None]
    assert window_faults(rounded)[0] and not window_faults(on_sensor._restored(rounded))[0]
