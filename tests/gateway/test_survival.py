"""Real processes and a real broker, in every kind of trouble."""

import json
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store.buffer import load_buffer, read_buffer
from edgeda.runtime.gateway.store.exports import export_history
from edgeda.runtime.gateway.store.folder import StateFolder
from support.broker import needs_mosquitto, until
from support.gateway import HOP, START, STATUS, Sensor, parsed

pytestmark = [needs_mosquitto, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]
PREDICTIONS = "edgeda/+/prediction"


def served(sensor, listener, *what, **how):
    """Send, and wait for the last window's prediction."""
    sensor.send(listener, *what, **how)
    last = pytest.approx(sensor.t - 2 * HOP / 50, abs=0.01, rel=0)
    topic = f"edgeda/{sensor.name}/prediction"
    until(lambda: any(prediction["t"] == last for prediction in parsed(listener, topic)[-1:]))


def on_disk(state, query):
    """Without asking the gateway, which would make it write."""
    with closing(sqlite3.connect(state / "gateway.db", isolation_level=None)) as db:
        return db.execute(query).fetchall()


def test_it_outlives_a_broker_that_is_absent_restarts_or_goes_silent(serve, broker):
    broker.stop()
    gateway, pump = serve("--keepalive", 1, "--offline-after", "1h"), Sensor("pump")
    until(lambda: "Cannot reach" in gateway.log)
    assert "Cannot reach" in gateway.status().problems[0]
    broker.start()
    listener = broker.listen("edgeda/#")
    listener.wait_for(STATUS)
    served(pump, listener, "normal", 8)

    listener.close()
    broker.stop()
    broker.start()
    listener = broker.listen("edgeda/#")
    assert listener.wait_for("edgeda/pump/state")[0] == b"normal"
    assert listener.wait_for("edgeda/pump/availability")[0] == b"online"
    served(pump, listener, "normal", 4)

    broker.pause()
    until(lambda: "stopped answering" in gateway.log)
    broker.resume()
    gateway.status(lambda status: all(status.transports.values()) and not status.problems)
    served(pump, listener, "normal", 4)
    assert gateway.status().windows == pump.windows


def test_sigterm_loses_nothing_and_the_session_covers_the_restart(serve, broker, tmp_path):
    listener, pump = broker.listen(PREDICTIONS, STATUS), Sensor("pump")
    gateway = serve().ready()
    rows = pump.rows("normal", 600)
    pump.send(listener, rows[: 400 * HOP])
    listener.wait_for(PREDICTIONS)
    gateway.stop()
    listener.wait_for(STATUS, 2)
    assert listener.payloads(STATUS) == [b"online", b"offline"]
    status = read_status(gateway.state)
    assert len(listener.payloads(PREDICTIONS)) == status.buffered == status.windows
    assert status.samples.served == status.samples.received

    served_before = status.samples.received
    pump.send(listener, rows[400 * HOP :])
    gateway = serve()
    # No window spans the restart.
    listener.wait_for(PREDICTIONS, pump.windows - 1)
    assert gateway.status().samples.received == pump.sent - served_before
    buffer, _ = load_buffer(gateway.state, "pump")
    assert buffer.t.tolist() == [prediction["t"] for prediction in parsed(listener, PREDICTIONS)]
    np.testing.assert_array_equal(buffer.x[-1], rows[-2 * HOP :].T)
    assert export_history(gateway.state, tmp_path / "all.csv") == pump.windows - 1


def test_states_and_events_made_offline_survive_a_crash_and_go_out_in_order(serve, broker, pty):
    broker.stop()
    gateway = serve("--serial", f"cable={pty.port}", "--rate", 50, "--offline-after", "1h")
    pty.wait_until_opened()
    labels, cable = ["normal", "rattle", "normal", "wobble"], Sensor("cable")
    rows = np.concatenate([cable.rows(label, 8) for label in labels])
    pty.write("".join(f"{x:.4f},{y:.4f},{z:.4f}\n" for x, y, z in rows.tolist()).encode())
    until(lambda: "Alarm: wobble" in gateway.log)
    until(lambda: len(on_disk(gateway.state, "SELECT * FROM outbox WHERE kind = 'state'")) == 4)
    gateway.kill()

    broker.start()
    listener = broker.listen("edgeda/#")
    gateway = serve("--offline-after", "1h")
    assert [state.decode() for state in listener.wait_for("edgeda/cable/state", 4)] == labels
    gateway.status(lambda status: not status.unsent)
    until(lambda: "Alarm: wobble." in str(listener.payloads("edgeda/cable/event")))
    alarms = [e["message"] for e in parsed(listener, "edgeda/cable/event") if e["kind"] == "alarm"]
    assert alarms == ["Alarm: rattle.", "Alarm: wobble."]
    assert on_disk(gateway.state, "SELECT * FROM outbox") == []


def test_after_a_power_cut_the_buffer_is_there_and_retained_topics_come_back(serve, broker):
    listener, pump = broker.listen(PREDICTIONS, STATUS), Sensor("pump")
    gateway = serve("--offline-after", "1h").ready()
    served(pump, listener, "normal", 20)
    until(
        lambda: (
            (found := read_buffer(StateFolder(gateway.state), "pump"))
            and len(found.x) == pump.windows
        )
    )
    gateway.status(lambda status: not status.unsent)
    gateway.kill()
    assert listener.wait_for(STATUS, 2) == [b"online", b"offline"]
    assert [device.state for device in read_status(gateway.state).devices] == ["offline"]

    broker.stop()
    broker.start()
    listener = broker.listen("edgeda/#")
    gateway = serve("--offline-after", "2s")
    assert listener.wait_for("edgeda/pump/availability", 2) == [b"online", b"offline"]
    assert listener.wait_for("edgeda/pump/state", 2) == [b"normal", b"offline"]
    assert gateway.status().buffered == pump.windows


def test_a_hundred_kills_leave_the_state_whole(model, broker, tmp_path):
    command = [sys.executable, "-m", "support.kills", model, broker.url, tmp_path, "100", "0.1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["half_made"] >= 10
    assert found["promotions"] > 0


def test_a_second_gateway_on_the_same_state_is_refused(serve, broker):
    listener = broker.listen(PREDICTIONS, STATUS)
    serve().ready()
    second = serve()
    assert second.process.wait(60) == 2
    assert "Another gateway is already using" in second.log
    served(Sensor("pump"), listener, "normal", 4)
    assert listener.payloads(STATUS) == [b"online"]


def test_on_a_full_disk_it_predicts_says_so_and_catches_up_later(serve, broker):
    listener, pump = broker.listen(PREDICTIONS), Sensor("pump")
    gateway = serve().ready()
    unlimited = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (150_000, unlimited[1]))
    served(pump, listener, "normal", 200)
    assert "Cannot write" in gateway.status(lambda status: status.problems).problems[0]
    served(pump, listener, "rattle", 100)
    assert gateway.status().problems
    assert gateway.log.count("Cannot write") == 1

    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, unlimited)
    gateway.status(lambda status: not status.problems)
    assert len(load_buffer(gateway.state, "pump")[0].x) == pump.windows


@pytest.mark.parametrize("running", [False, True], ids=["at start", "while serving"])
def test_a_damaged_database_is_set_aside_and_never_deleted(serve, broker, running):
    listener, pump = broker.listen(PREDICTIONS), Sensor("pump")
    gateway = serve().ready()
    served(pump, listener, "normal", 30)
    gateway.status()
    if not running:
        gateway.stop()
    on_disk(gateway.state, "PRAGMA wal_checkpoint(TRUNCATE)")
    database = gateway.state / "gateway.db"
    with database.open("r+b") as file:
        file.seek(4096 * running)
        file.write(b"\xff" * 40_000)
    damaged = database.read_bytes()
    if not running:
        assert "Cannot use" in read_status(gateway.state).problems[0]
        gateway = serve().ready()
    served(pump, listener, "normal", 10)
    gateway.status(lambda status: "is set aside" in str(status.problems))
    served(pump, listener, "normal", 10)
    assert len(load_buffer(gateway.state, "pump")[0].x) >= 10
    gateway.stop()
    (kept,) = gateway.state.glob("gateway.db.damaged-*[0-9]")
    assert kept.read_bytes() == damaged


@pytest.mark.parametrize(
    "victim",
    ["writer.Writer._follow_index", "scheduler.Rounds._adapt", "inference.Inference.serve"],
)
def test_a_dead_thread_ends_the_process(serve, broker, victim):
    prelude = f"""
import os
from edgeda.runtime.gateway.serving import inference
from edgeda.runtime.gateway import writer
from edgeda.runtime.gateway.rounds import scheduler
works = {victim}
{victim} = lambda *given: 1 / 0 if os.path.exists("now") else works(*given)
"""
    listener = broker.listen(STATUS)
    gateway = serve("--adapt-every", "0s", "--min-windows", 1, prelude=prelude).ready()
    (gateway.state.parent / "now").touch()
    Sensor("pump").send(listener, "normal", 4)
    assert gateway.process.wait(60) == 1
    assert "ZeroDivisionError" in gateway.log
    assert listener.wait_for(STATUS, 2) == [b"online", b"offline"]


def test_a_clock_jump_changes_no_schedule(serve, broker, tmp_path):
    prelude = """
import os, time
real = time.time
time.time = lambda: real() + 86400 * int(os.readlink("days"))
"""

    def jump(days):
        (tmp_path / "new").symlink_to(str(days))
        (tmp_path / "new").replace(tmp_path / "days")

    def start(every, offline):
        flags = ("--adapt-every", every, "--offline-after", offline, "--min-windows", 5)
        return serve(*flags, "--round-timeout", "0s", prelude=prelude).ready()

    jump(0)
    listener, pump = broker.listen("edgeda/#"), Sensor("pump")
    gateway = start("1h", "1h")
    served(pump, listener, "normal", 20)
    jump(400)
    # A round for another device shows that the schedule has been looked at since.
    served(Sensor("other"), listener, "normal", 4)
    Control(gateway.state).adapt_now("other")
    status = gateway.status(lambda status: status.rounds and not status.adapting)
    assert [played.domain for played in status.rounds] == ["other"]
    assert all(device.online for device in status.devices)
    gateway.stop()

    gateway = start("4s", "4s")
    jump(-4000)
    status = gateway.status(lambda status: len(status.rounds) > 1)
    assert (status.rounds[1].domain, status.rounds[1].cause) == ("pump", "schedule")
    assert listener.wait_for("edgeda/pump/availability", 3)[-1] == b"offline"


def test_no_damage_to_the_database_keeps_a_gateway_from_serving(live):
    live.start()
    live.feed(Sensor("pump"), "rattle", 6)
    live.control.label("pump", "normal", START, START + 5)
    live.rounds(1)
    live.stop()
    database = live.state / "gateway.db"
    on_disk(live.state, "INSERT INTO outbox VALUES (1, 'pump', 'state', x'61')")
    whole, rng = np.fromfile(database, np.uint8), np.random.default_rng(0)
    for _ in range(25):
        for path in live.state.glob("gateway.db*"):
            path.unlink()
        damaged, places = whole.copy(), rng.choice(whole.nonzero()[0], rng.choice([3, 30, 300]))
        damaged[places] = rng.integers(256, size=len(places))
        damaged[60:64] = whole[60:64]  # The format's number, which has a message of its own.
        damaged.tofile(database)
        live.start(adapt=False)
        live.feed(Sensor("pump"), "normal", 4)
        live.stop()
