"""More than a gateway can serve. Its model is slowed down, so that the tests need not be fast."""

import json
import sys

import numpy as np
import pytest

from edgeda.runtime.gateway.serving.fleet import MAX_BACKLOG_BYTES
from support.broker import needs_mosquitto, until
from support.gateway import HOP, Sensor, balanced

pytestmark = [needs_mosquitto, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

# At most 2,000 windows a second, until a file `fast` appears.
SLOW = """
import os, time
from edgeda.runtime.model import Model
run = Model.run
Model.run = lambda self, x: (os.path.exists("fast") or time.sleep(len(x) / 2000), run(self, x))[1]
"""
SMALL = ("--device-buffer", "100KB", "--offline-after", "1h")
ROWS = np.tile(Sensor("any").rows("normal", 100), (20, 1))


def test_under_tenfold_overload_memory_is_bounded_and_nothing_goes_missing(serve, broker, tmp_path):
    gateway, sender = serve(*SMALL, prelude=SLOW).ready(), broker.listen()
    sensors = [Sensor(f"d{number}") for number in range(20)]
    # Twenty seconds' work, all at once.
    for part in np.split(ROWS, 10):
        for sensor in sensors:
            sensor.send(sender, part, size=20 * HOP)
    status = gateway.status(lambda status: 12 * status.samples.pending > 0.9 * MAX_BACKLOG_BYTES)
    assert 12 * status.samples.pending < 1.1 * MAX_BACKLOG_BYTES
    assert balanced(status.samples)
    gateway.status(lambda status: [d.windows > 0 for d in status.devices] == [True] * 20)

    (tmp_path / "fast").touch()
    status = gateway.status(lambda status: status.samples.served == 20 * len(ROWS))
    assert (status.samples.received, status.samples.dropped) == (20 * len(ROWS), {})
    assert gateway.megabytes() < 200


def test_one_flooding_device_loses_its_own_samples_and_the_others_are_served(serve, broker):
    gateway = serve(*SMALL, prelude=SLOW).ready()
    listener = broker.listen("edgeda/calm/prediction", "edgeda/flood/event")
    calm, flood = Sensor("calm"), Sensor("flood")
    for _ in range(50):
        calm.send(listener, "normal", 2)
        flood.send(listener, ROWS, size=50 * HOP)
    listener.wait_for("edgeda/calm/prediction", calm.windows)
    status = gateway.status(lambda status: status.samples.received == calm.sent + flood.sent)
    calms, floods = (device.samples for device in status.devices)
    assert (calms.served, calms.dropped) == (calm.sent, {})
    assert floods.dropped["overload"] > flood.sent / 2
    assert floods.served > 0
    assert balanced(floods)
    assert b"faster than the gateway" in b"".join(listener.wait_for("edgeda/flood/event"))
    assert gateway.megabytes() < 200


def test_endless_new_ids_are_refused_and_then_make_room(serve, broker):
    gateway = serve("--max-devices", 50, "--offline-after", "1s").ready()
    listener, known = broker.listen("edgeda/+/prediction"), Sensor("known")
    known.send(listener, "normal", 20)
    payload = json.dumps({"values": ROWS[:8].tolist()})
    for number in range(3000):
        sent = listener.client.publish(f"edgeda/stray{number}/samples", payload, qos=1)
    sent.wait_for_publish(60)
    known.send(listener, "normal", 20)
    listener.wait_for("edgeda/known/prediction", known.windows)
    status = gateway.status()
    assert len(status.devices) <= 50
    assert status.samples.received == known.sent + 3000 * 8
    assert status.samples.dropped["too many devices"] > 0
    assert balanced(status.samples)
    assert gateway.log.count("New devices are refused") <= 20

    newcomer = Sensor("newcomer")

    def is_served():
        newcomer.send(listener, "normal", 2)
        return gateway.status().running and listener.payloads("edgeda/newcomer/prediction")

    until(is_served)
    status = gateway.status()
    assert balanced(status.samples)
    assert "known" in [device.id for device in status.devices]
