"""A gateway process on a lossy radio link, behind a wrong access list, and beside its clone."""

import json
import shutil

import numpy as np
import pytest

from support.broker import PASSWORD, example_broker, needs_mosquitto
from support.gateway import START, Process, Sensor, parsed

pytestmark = needs_mosquitto

# Two machines with one card's image: the state has the same path on both.
SAME_PLACE = """
from edgeda.firmware_bridge.transports.mqtt_session import KeptSession
start = KeptSession.__init__
def at_the_same_place(self, *given):
    start(self, *given)
    self._place = "raspberrypi:/var/lib/edgeda"
KeptSession.__init__ = at_the_same_place
"""


def test_a_cloned_gateway_and_its_original_each_get_every_sample(serve, model, broker, tmp_path):
    listener, pump = broker.listen(), Sensor("pump")
    original = serve(prelude=SAME_PLACE).ready()
    (tmp_path / "clone" / "edgeda-state").mkdir(parents=True)
    shutil.copy(original.state / "mqtt-session.json", tmp_path / "clone" / "edgeda-state")
    clone = Process(tmp_path / "clone", model, "--mqtt", "--broker", broker.url, prelude=SAME_PLACE)
    try:
        clone.ready()
        pump.send(listener, "normal", 20)
        statuses = [g.status(lambda s: s.windows == pump.windows) for g in (original, clone)]
    finally:
        clone.kill()
    assert "cloned card" in str([status.problems for status in statuses])


@pytest.mark.skipif(shutil.which("openssl") is None, reason="openssl is not installed")
def test_an_alarm_that_the_broker_drops_shows_in_the_status(serve, tmp_path_factory, tmp_path):
    folder = tmp_path_factory.mktemp("mosquitto")
    locked, acl = example_broker(folder), folder / "acl"
    acl.write_text(acl.read_text().replace("topic write edgeda/+/event\n", ""))
    (tmp_path / "password").write_text(PASSWORD)
    with locked:
        gateway = serve("--username", "gateway", "--password-file", "password", url=locked.url)
        gateway.ready()
        Sensor("pump").send(locked.listen(user="pump"), "rattle", 12)
        (problem,) = gateway.status(lambda status: status.problems).problems
    assert "does not let us publish to edgeda/pump/event" in problem


def test_lost_samples_are_counted_and_squeeze_no_time(live):
    live.start()
    rows = Sensor("any").rows("normal", 6).tolist()
    for name, every in (("numbered", 100), ("timed", 10)):
        for seq, row in enumerate(rows):
            message = dict(zip("xyz", row, strict=True)) | {"t": START + seq / 50}
            message |= {"seq": seq} if name == "numbered" else {}
            if seq % every != 5:
                live.listener.client.publish(f"edgeda/{name}/samples", json.dumps(message), 1)
    for name, gaps in (("numbered", 4), ("timed", 38)):
        live.listener.wait_for(f"edgeda/{name}/prediction", 5)
        times = [p["t"] for p in parsed(live.listener, f"edgeda/{name}/prediction")]
        np.testing.assert_allclose(np.diff(times), 1.28, atol=1e-3)
        assert live.device(name).samples.gaps == gaps
