"""The history's stored form, its summary, and how little of it a query reads."""

import csv
import json
from contextlib import closing
from datetime import datetime
from math import inf
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edgeda.runtime.gateway.records import Event, Prediction
from edgeda.runtime.gateway.store import database, history, logs, trends
from edgeda.runtime.gateway.store.chunks import PredictionTable
from edgeda.runtime.gateway.store.exports import export_history
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.summary import read_timeline, summarise_history
from edgeda.runtime.gateway.store.versions import Versions
from edgeda.runtime.health import Reading
from support.gateway import START, Sensor, frozen

DAY = 86400


@pytest.fixture
def folder(model, tmp_path):
    found = StateFolder(tmp_path / "edgeda-state")
    found.create()
    Versions(found).adopt(model)
    return found


@pytest.fixture
def db(folder):
    with closing(database.connect(folder)) as connection:
        yield connection


def keep(db, device, dates, labels):
    said = [
        Prediction(device, label, 0.9, date, "v1", False)
        for date, label in zip(np.asarray(dates, float).tolist(), labels, strict=True)
    ]
    with db:
        history.store(db, PredictionTable.of(said, START).numbered(), inf)


@pytest.mark.parametrize("seed", range(5))
def test_any_predictions_come_back_exactly_and_in_order(db, seed):
    rng, said = np.random.default_rng(seed), []
    for _ in range(6):
        batch = [
            Prediction(
                *(str(rng.choice(["a", "b", "ü/+"])), str(rng.choice(["walk", "sit", "a"]))),
                *(int(rng.integers(10_001)) / 10_000, float(t), f"v{rng.integers(3)}"),
                *(bool(rng.integers(2)), [None, "frozen"][rng.integers(2)]),
                at=None if t > 1e9 else START + float(rng.uniform(0, 3 * DAY)),
            )
            for t in rng.choice([-1, 1, 1e5], 40) * rng.uniform(0, 3 * DAY, 40)
            + rng.choice([0, START], 40)
        ]
        said += batch
        with db:
            history.append(db, [PredictionTable.of(batch, START).pack()])
            if rng.integers(2):
                history.sort_recent(db, 10**9)
    found = PredictionTable.joined(list(history.StoredPredictions(db, None, None, None).in_order()))
    for name in ("device", "label", "model", "flag"):
        assert found.texts(name) == [getattr(each, name) for each in said]
    for name in ("t", "date", "unknown"):
        assert found.rows[name].tolist() == [getattr(each, name) for each in said]
    assert (found.rows["confidence"] / 10_000).tolist() == [each.confidence for each in said]


def test_a_query_reads_only_its_device_and_period(db, folder, tmp_path, monkeypatch):
    for name in ("a", "b"):
        keep(db, name, START + 600 * np.arange(30 * 144), ["normal"] * 30 * 144)
    read, unpack = [], PredictionTable.unpack
    monkeypatch.setattr(
        PredictionTable, "unpack", lambda packed: read.append(packed) or unpack(packed)
    )
    period = {"device": "a", "start": START + 10 * DAY, "stop": START + 11 * DAY}
    assert export_history(folder.path, tmp_path / "day.csv", **period) == 144
    assert len(summarise_history(folder.path, zone="UTC", **period).rows) == 1
    assert len(read) == 2


def test_days_are_the_zones_own_also_when_its_clocks_change(db, folder):
    first = datetime(2026, 3, 28, tzinfo=ZoneInfo("Europe/Oslo")).timestamp()
    dates = first + 2.56 * np.arange(round(71 * 3600 / 2.56))
    dates = dates[(dates < first + 3600) | (dates > first + 7200)]
    keep(db, "cow", dates, ["normal"] * len(dates))
    rows = summarise_history(folder.path, zone="Europe/Oslo").rows[:3]
    assert [row.period for row in rows] == ["2026-03-28", "2026-03-29", "2026-03-30"]
    assert [row.wear_minutes for row in rows] == pytest.approx([23 * 60, 23 * 60, 24 * 60], abs=0.1)
    assert [(round(row.gap_minutes), row.gaps) for row in rows] == [(60, 1), (0, 0), (0, 0)]
    assert [row.bouts["normal"] for row in rows] == [2, 0, 0]
    weeks = summarise_history(folder.path, by="week", zone="Europe/Oslo").rows
    assert [row.period for row in weeks] == ["2026-W13", "2026-W14"]


def test_stray_windows_make_no_bouts(db, folder):
    labels = np.repeat(["normal", "wobble"], 100)
    labels[[10, 50, 51, 150]] = "rattle"
    keep(db, "cow", START + 1.28 * np.arange(200), labels.tolist())
    bouts = read_timeline(folder, "cow", START, START + DAY)
    assert [bout.label for bout in bouts] == ["normal", "wobble"]
    assert bouts[0].stop == bouts[1].start == pytest.approx(START + 128, abs=0.01, rel=0)


def test_a_backlog_is_summarised_on_the_day_that_it_was_taken(live, cli, tmp_path):
    live.start(adapt=False)
    wrist = Sensor("=wrist")
    wrist.t = START - 64
    live.feed(wrist, "normal", 100)
    live.feed(wrist, frozen(25))
    live.feed(wrist, "rattle", 50)
    live.start(adapt=False)
    eve, day = json.loads(cli("history", "summary", "--zone", "UTC", "--json").out)["rows"]
    assert (eve["period"], eve["minutes"], eve["events"]) == ("2025-12-31", {"normal": 1.07}, {})
    assert day["minutes"] == pytest.approx({"normal": 1.07, "rattle": 1.07}, abs=0.05)
    assert (day["events"], day["gaps"], day["gap_minutes"]) == (
        {"rattle": 1},
        1,
        pytest.approx(0.5, abs=0.05),
    )
    states = logs.read_states(StateFolder(live.state), "=wrist", START - DAY, START + DAY)
    assert [state for _, state in states][:3] == ["normal", "sensor_fault", "rattle"]

    assert "in Asia/Tokyo" in cli("history", "summary", "--zone", "Asia/Tokyo").out
    cli(
        "history", "summary", "--zone", "Asia/Tokyo", "--from", "2026-01-01 09:00", "--out", "s.csv"
    )
    (row,) = csv.DictReader((tmp_path / "s.csv").read_text().splitlines())
    assert (row["device"], row["zone"], row["events_rattle"]) == ("'=wrist", "Asia/Tokyo", "1")
    assert float(row["wear_minutes"]) == pytest.approx(day["wear_minutes"], abs=0.03)
    for flags, remedy in ((("--zone", "Mars"), "no time zone"), (("--by", "year"), "hour, day")):
        assert remedy in cli("history", "summary", *flags, status=2).err


def test_an_alarms_events_outlast_any_chatter(db, folder, monkeypatch):
    monkeypatch.setattr(logs, "CHATTER_KEPT", 10)
    with db:
        logs.append(db, [Event("pump", "alarm", START, "Alarm: fall.")])
        for _ in range(20):
            logs.append(db, [Event("fan", "drift", START, "")] * 3)
    assert [event.kind for event in logs.read_events(folder)] == ["alarm"] + ["drift"] * 10


def test_a_long_trend_is_thinned_but_keeps_its_whole_life_and_its_peaks(db, folder):
    scores = np.full(3 * trends.MOST, 0.5)
    scores[777] = 9
    for part in np.split(np.arange(len(scores)), 6):
        with db:
            dated = [(START + 60.0 * n, float(scores[n])) for n in part.tolist()]
            trends.append(db, [("pump", t, Reading(t=t, score=score)) for t, score in dated])
            trends.thin(db)
    kept = trends.read_trend(folder, "pump", points=len(scores))
    assert len(kept) <= trends.MOST
    assert (kept[0].t, max(each.score for each in kept)) == (START, 9)
    assert np.diff([each.t for each in kept]).max() < 3600
