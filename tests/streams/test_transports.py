"""One suite for every transport: in-process replay, a pseudo-terminal, and each broker."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.replay import ReplayTransport
from edgeda.firmware_bridge.transports.serial import SerialTransport
from edgeda.runtime.conditioning import Windower
from edgeda.runtime.data import load_labeled
from edgeda.runtime.streaming.recorder import Recorder
from edgeda.runtime.streaming.replay import Playback, play_to_mqtt, play_to_serial
from support.broker import LocalBroker, needs_mosquitto, until
from support.signals import SIGNAL, samples
from support.streams import Reader

ROWS = samples("wobble", 700)
ROUTES = [
    "replay",
    "serial json",
    "serial float32",
    pytest.param("mosquitto json", marks=needs_mosquitto),
    pytest.param("mosquitto float32", marks=needs_mosquitto),
    "embedded json",
]


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with LocalBroker(tmp_path_factory.mktemp("broker"), embedded=True) as running:
        yield running


@pytest.fixture(params=ROUTES)
def play(request):
    """Starts sending stretches as the device `left`, and returns the transport that gets them."""
    route, _, form = request.param.partition(" ")
    with ThreadPoolExecutor() as pool, ExitStack() as stack:

        def start(*stretches, rows=None):
            playback = Playback(stretches, ["left"], speed=0, rows=rows, start=100.0)
            if route == "replay":
                return ReplayTransport(playback)
            if route == "serial":
                port = request.getfixturevalue("pty")
                transport = stack.enter_context(closing(SerialTransport(f"left={port.port}")))
                sending = pool.submit(play_to_serial, playback, port, form)
            else:
                url = request.getfixturevalue("broker" if route == "mosquitto" else route).url
                transport = stack.enter_context(closing(MqttTransport(Broker.from_url(url))))
                transport.client.connect()
                sending = pool.submit(play_to_mqtt, playback, Broker.from_url(url), form=form)
            stack.callback(sending.result)
            return transport

        request.getfixturevalue({"serial": "pty", "mosquitto": "broker"}.get(route, "tmp_path"))
        yield start


def stretch(rows, t=0.0):
    return Samples(rows, t=t, rate=50.0, channels=SIGNAL.channels, units=SIGNAL.units)


@pytest.mark.parametrize("size", [7, 700])
def test_rows_arrive_exactly_and_in_order_with_their_description(play, size):
    reader = Reader(play(stretch(ROWS), rows=size))
    np.testing.assert_array_equal(reader.until_rows(len(ROWS)), ROWS)
    for seq, part in enumerate(reader.got.samples):
        assert (part.device, part.seq, part.rate) == ("left", seq, 50)
        assert (part.channels, part.units) == (SIGNAL.channels, SIGNAL.units)
        assert part.t == pytest.approx(100 + seq * size / 50)
    assert reader.got.rejected == []
    assert reader.transport.read().samples == []


def test_no_window_spans_a_hole_or_two_recordings(play):
    reader = Reader(
        play(stretch(ROWS[:200]), stretch(ROWS[200:400], t=9.0), stretch(ROWS[400:600]))
    )
    reader.until_rows(600)
    windower = Windower(SIGNAL)
    cuts = [*(windower.push(part, 0.0) for part in reader.got.samples), windower.flush()]
    expected = [ROWS[start + hop :][:128].T for start in (0, 200, 400) for hop in (0, 64)]
    np.testing.assert_array_equal(np.concatenate([cut.x for cut in cuts if cut]), expected)


def test_a_recording_is_ready_for_training(play, tmp_path):
    transport = play(stretch(ROWS[:320]), stretch(ROWS[320:640], t=60.0))
    with closing(Recorder(tmp_path / "data", "bent shaft", seconds=640 / 50)) as recorder:
        until(lambda: recorder.step([transport], 0.01) or recorder.finished)
    data = load_labeled(tmp_path / "data", hop=64)
    assert (data.classes, data.windows.signal) == (("bent shaft",), SIGNAL)
    expected = [ROWS[start + hop :][:128].T for start in (0, 320) for hop in (0, 64, 128, 192)]
    np.testing.assert_array_equal(data.windows.x, expected)
