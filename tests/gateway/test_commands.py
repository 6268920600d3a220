"""Status, exports, reset and forget, beside a gateway that serves and after it."""

import csv
import json
import logging
import sqlite3
import time
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from edgeda.core.errors import StateError, UsageError
from edgeda.runtime.gateway import logs
from edgeda.runtime.gateway.settings import parse_duration, parse_size, parse_time
from support.broker import until
from support.gateway import HOP, START, Process, Sensor, parsed


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def retained(broker):
    listener = broker.listen("edgeda/#", "end")
    listener.publish("end", "")
    listener.wait_for("end")
    return {m.topic: m.payload for m in listener.messages if m.retain and "gateway" not in m.topic}


def test_status_counts_bad_messages_and_shows_no_stale_state_afterwards(live, cli):
    live.start()
    live.listener.publish("edgeda/pump/samples", b'{"values": [[1, 2')
    live.feed(Sensor("pump"), "rattle", 10)
    status = json.loads(cli("status", "--json").out)
    assert (status["running"], status["rejected"]) == (True, {"undecodable": 1})
    assert (status["windows"], status["buffered"], status["samples"]["served"]) == (9, 9, 640)
    assert (status["devices"][0]["state"], status["devices"][0]["alarm"]) == ("rattle", True)
    assert "Alarm: rattle" in cli("status").out
    live.stop()
    status = json.loads(cli("status", "--json").out)
    assert (status["running"], status["devices"][0]["state"]) == (False, "offline")


def test_the_buffer_is_exported_in_time_order_and_overwrites_nothing(live, cli, model, tmp_path):
    live.start(device_buffer=100_000)
    pump = Sensor("pump")
    rows = pump.rows("normal", 300)
    live.feed(pump, rows)
    cli("buffer", "export", "--device", "pump", "--out", "pump.npz")
    found = np.load(tmp_path / "pump.npz")
    assert "y" not in found
    assert 30 < len(found["x"]) <= 100_000 / 1536
    starts = np.rint((found["t"] - START) * 50).astype(int)
    assert (np.diff(starts) > 0).all()
    np.testing.assert_array_equal(found["x"], [rows[at : at + 2 * HOP].T for at in starts])
    assert len(cli("predict", model, "pump.npz", "--json").out.splitlines()) == len(starts)
    again = cli("buffer", "export", "--device", "pump", "--out", "pump.npz", status=2)
    assert "--overwrite" in again.err


def test_the_history_is_what_was_published(live, cli, tmp_path):
    live.start()
    live.feed(Sensor("pump"), "wobble", 21, gain=0.4)
    live.feed(Sensor("=fan"), "normal", 5)
    live.listener.wait_for("edgeda/+/prediction", 24)
    published = parsed(live.listener, "edgeda/+/prediction")
    cli("history", "export", "--out", "all.parquet")
    table = pq.read_table(tmp_path / "all.parquet").to_pylist()
    assert [{key: row[key] for key in published[0]} for row in table] == published
    cli("history", "export", "--out", "all.csv")
    rows = read_csv(tmp_path / "all.csv")
    assert rows[0]["time"] == "2026-01-01T00:00:00.000+00:00"
    assert [float(row["confidence"]) for row in rows] == [p["confidence"] for p in published]
    assert rows[-1]["device"] == "'=fan"
    period = ("--from", "2026-01-01T00:00:10Z", "--to", START + 20)
    assert "Wrote 8 " in cli("history", "export", "--out", "a.csv", "--device", "pump", *period).out


def test_the_history_keeps_the_newest_within_its_cap(live, cli, tmp_path):
    live.start(history=1500)
    pump = Sensor("pump")
    for _ in range(8):
        live.feed(pump, "normal", 100)
        cli("status")
    cli("history", "export", "--out", "all.csv")
    rows = read_csv(tmp_path / "all.csv")
    assert 100 <= len(rows) < pump.windows
    assert float(rows[-1]["t"]) == pytest.approx(pump.t - 2.56, abs=0.01, rel=0)


def test_reset_starts_afresh_and_keeps_the_history(live, cli, model):
    live.start()
    pump = Sensor("pump")
    live.feed(pump, "rattle", 20)
    cli("models", "install", model, "--device", "pump")
    cli("device", "reset", "pump")
    device = live.device("pump")
    assert (device.model, device.buffered, device.alarm, device.state) == ("v1", 0, False, None)
    live.feed(pump, "normal", 6)
    assert "Wrote 5 " in cli("buffer", "export", "--device", "pump", "--out", "b.npz").out
    assert "Wrote 24 " in cli("history", "export", "--out", "h.csv").out


@pytest.mark.parametrize("running", [True, False])
def test_forget_leaves_no_trace_and_spares_the_others(live, broker, cli, model, tmp_path, running):
    live.start()
    alice, bob = Sensor("alice"), Sensor("bob", 1)
    rows = alice.rows("rattle", 20)
    live.feed(alice, rows)
    live.feed(bob, "normal", 20)
    live.control.adapt_now("alice")
    live.rounds(1)
    live.status(lambda status: not status.unsent)
    assert "edgeda/alice/state" in retained(broker)
    if not running:
        live.stop()
    cli("device", "forget", "alice")
    if not running:
        live.start()
    live.status(lambda status: not status.unsent)
    assert set(retained(broker)) == {f"edgeda/bob/{t}" for t in ("state", "availability", "alarm")}
    cli("history", "export", "--out", "h.csv")
    assert [row["device"] for row in read_csv(tmp_path / "h.csv")] == ["bob"] * 19
    assert (live.status().buffered, len(live.control.list_versions())) == (19, 1)
    assert rows[:16, 0].tobytes() not in everything_in(live.state)
    live.stop()
    assert b"alice" not in everything_in(live.state)


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_mistakes_get_one_clear_message(live, cli, model, tmp_path):
    assert "no gateway state" in cli("status", status=2).err
    live.start()
    live.feed(Sensor("pump"), "normal", 10)
    label = ("label", "--device", "pump")
    mistakes = {
        "It knows: pump": ("device", "forget", "pmup"),
        "Choose one of: normal": (*label, "broken", "--all"),
        "Give a period": (*label, "normal"),
        "Its buffer runs from": (*label, "normal", "--from", "2020-01-01", "--to", "2020-01-02"),
        "as a time": (*label, "normal", "--from", "01/02/2026"),
        ".csv or .parquet": ("history", "export", "--out", "h.xlsx"),
        "is not a model": ("models", "install", tmp_path),
        "Pass --mqtt": ("serve", model),
        "with its unit": ("serve", model, "--mqtt", "--adapt-every", "10"),
        "to raise an alarm": ("serve", model, "--mqtt", "--state", "s", "--alarm", "fire"),
    }
    log = logging.getLogger("edgeda")
    before = log.handlers, log.propagate, log.level
    for remedy, arguments in mistakes.items():
        assert remedy in cli(*arguments, status=2).err
    log.handlers, log.propagate, log.level = before


def test_a_state_of_a_later_format_is_refused_untouched(live, cli):
    live.start()
    live.stop()
    with closing(sqlite3.connect(live.state / "gateway.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = everything_in(live.state)
    assert "Upgrade edgeda" in cli("status", status=2).err
    with pytest.raises(StateError, match="format 99"):
        live.start()
    assert everything_in(live.state) == before


def test_times_and_sizes_are_read_as_people_type_them():
    assert [parse_duration(t, "") for t in ("30s", "1h30m", " 1.5 H", "2d")] == [
        *(30, 5400, 5400, 172800)
    ]
    assert [parse_size(t, "") for t in ("8MB", "1 KiB", "0B")] == [8 * 10**6, 1024, 0]
    assert parse_time("2026-01-01t01:00+01:00", "") == START
    assert parse_time("10m ago", "") == pytest.approx(time.time() - 600, abs=60)
    for text in ("", "10", "-5s", "1,5h", "5 fortnights"):
        with pytest.raises(UsageError):
            parse_duration(text, "")


def test_logs_are_limited_and_say_how_much_they_held_back(monkeypatch):
    limit, lines = logs.RateLimit(), logs.LineFormatter(as_json=True)
    records = [logging.makeLogRecord({"msg": "a\nb", "levelname": "INFO"}) for _ in range(101)]
    assert sum(map(limit.filter, records[:100])) == logs.BURST
    monkeypatch.setattr(logs, "PERIOD", 0)
    until(lambda: limit.filter(records[100]))
    line = json.loads(lines.format(records[100]))
    assert (line["message"], line["suppressed"]) == ("a\\nb", 100 - logs.BURST)


def test_without_a_broker_predictions_are_printed_as_json_lines(model, pty, tmp_path):
    gateway = Process(tmp_path, model, "--serial", f"cable={pty.port}", "--rate", 50, "--log-json")
    try:
        pty.wait_until_opened()
        rows = Sensor("cable").rows("wobble", 5).tolist()
        pty.write("".join(f"{x:.4f}\t{y:.4f}\t{z:.4f}\r\n" for x, y, z in rows).encode())
        until(lambda: gateway.log.count('"confidence"') == 4)
    finally:
        gateway.stop()
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert [line["label"] for line in lines if "label" in line] == ["wobble"] * 4
