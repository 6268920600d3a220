"""How much is written, when it is safe, and what commands say of a gateway that does not answer."""

import signal
import sys
from pathlib import Path

import pytest

from edgeda.core.errors import StateError
from edgeda.runtime.gateway import writer
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store import database, folder, logs, window_files
from edgeda.runtime.gateway.store.buffer import load_buffer, read_buffer
from edgeda.runtime.gateway.store.exports import export_history
from edgeda.runtime.gateway.store.folder import StateFolder
from support.broker import until
from support.gateway import Sensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_a_window_is_written_once_and_a_kill_loses_none_that_was(serve, broker, tmp_path):
    def written():
        lines = Path(f"/proc/{gateway.process.pid}/io").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("wchar"))

    gateway, pump, listener = serve("--no-adapt").ready(), Sensor("pump"), broker.listen()
    pump.send(listener, "normal", 10)
    gateway.status(lambda status: status.windows == pump.windows)
    before = written()
    pump.send(listener, "normal", 1000, size=640)
    state = StateFolder(gateway.state)
    until(lambda: len(read_buffer(state, "pump").x) == pump.windows)
    assert 1536 < (written() - before) / 1000 < 1700

    gateway.kill()
    assert export_history(gateway.state, tmp_path / "all.csv") == pump.windows
    (device,) = serve("--no-adapt").status(lambda status: status.running and status.devices).devices
    assert device.windows == device.buffered == device.new_windows == pump.windows


def test_an_alarm_is_synced_at_once_and_ordinary_windows_within_a_minute(live, monkeypatch):
    commits, set_durable = [], database.set_durable
    monkeypatch.setattr(writer, "WRITE_SECONDS", 3600)
    monkeypatch.setattr(
        database, "set_durable", lambda db, full: commits.append(full) or set_durable(db, full)
    )
    live.start(adapt=False)
    pump, state = Sensor("pump"), StateFolder(live.state)
    live.feed(pump, "normal", 10)
    state.ask()
    live.feed(pump, "normal", 10)
    state.ask()
    assert commits[-1] is False

    synced = []
    with monkeypatch.context() as patch:
        patch.setattr(writer, "SYNC_SECONDS", 0)
        patch.setattr(window_files.os, "fdatasync", synced.append)
        state.ask()
    assert (commits[-1], len(synced)) == (True, 1)

    live.feed(pump, "normal", 10)
    state.ask()
    live.feed(pump, "rattle", 10)
    until(lambda: "alarm" in [event.kind for event in logs.read_events(state)])
    assert commits[-1] is True


def test_a_torn_record_costs_only_its_own_window(live):
    live.start()
    live.feed(Sensor("pump"), "normal", 11)
    live.stop()
    with window_files.path_of(StateFolder(live.state), "pump").open("r+b") as file:
        file.seek(2000)
        file.write(bytes(100))
        file.truncate(9 * 1584 + 700)
    live.start()
    live.feed(Sensor("pump", 1), "normal", 3)
    assert sorted(load_buffer(live.state, "pump")[0].serials) == [1, *range(3, 10), 11, 12]


def test_no_command_claims_success_while_the_gateway_hangs(serve, broker, model, cli, monkeypatch):
    gateway = serve("--no-adapt").ready()
    Sensor("pump").send(broker.listen(), "rattle", 10)
    gateway.status(lambda status: status.windows == 9)
    gateway.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(folder, "ANSWER_SECONDS", 0.02)
    for command in (
        *(("models", name) for name in ("pin", "unpin")),
        *(("models", "install", model), ("models", "rollback"), ("alarms", "list")),
        *(("device", name, "pump") for name in ("pause", "resume", "adapt", "reset", "forget")),
        *(("alarms", "ack", "pump"), ("label", "normal", "--all", "--device", "pump")),
    ):
        result = cli(*command, status=2)
        assert ("did not respond" in result.err, result.out) == (True, "")
    gateway.kill()
    assert "No gateway runs" in cli("device", "pause").out


def test_nor_when_it_answers_but_cannot_obey(live, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    live.start()
    live.feed(Sensor("pump"), "normal", 4)
    live.control.list_versions("pump")
    monkeypatch.setattr(writer.Writer, "_write", full)
    with pytest.raises(StateError, match="could not carry that out"):
        live.control.adapt_now("pump")


def test_alarms_are_listed_and_acknowledged_while_no_gateway_runs(live, cli):
    live.start()
    pump = Sensor("pump")
    live.feed(Sensor("fan"), "normal", 6)
    live.feed(pump, "rattle", 8)
    live.stop()
    (row,) = cli("alarms", "list").out.splitlines()[1:]
    assert (row.split()[0], row.split()[-2:]) == ("pump", ["no", "rattle"])
    assert "has no alarm" in cli("alarms", "ack", "fan", status=2).err
    assert "It stands until" in cli("alarms", "ack", "pump").out
    assert Control(live.state).alarms()[0].acknowledged
    live.start()
    assert "acknowledged" in [event.kind for event in read_status(live.state).events]
    live.feed(pump, "normal", 30)
    assert cli("alarms", "list").out == "No alarm stands.\n"
