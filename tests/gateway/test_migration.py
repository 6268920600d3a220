"""A state of format 1. tests/released compares what it shows with what 0.1.0 showed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgeda.core.errors import StateError
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store import format_1
from edgeda.runtime.gateway.store.buffer import load_buffer
from edgeda.runtime.gateway.store.folder import StateFolder
from edgeda.runtime.gateway.store.logs import read_states
from edgeda.runtime.gateway.store.trends import read_health, read_trend

RELEASED = Path(__file__).parents[1] / "released" / "format-1" / "state"


@pytest.fixture
def state(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "edgeda-state"))


def query(state, sql):
    with closing(sqlite3.connect(state / "gateway.db")) as db, db:
        return db.execute(sql).fetchall()


def test_every_window_and_label_comes_through_also_after_a_failed_try(state, monkeypatch):
    query(state, "UPDATE windows SET label = 'rattle' WHERE device = 'pump' AND serial = 20")
    columns = "serial, t, guess, label, marks, x"
    before = {
        name: query(state, f"SELECT {columns} FROM windows WHERE device = '{name}' ORDER BY t")
        for name in ("wrist", "fan-1", "pump")
    }
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(format_1, "_move_history", lambda _: 1 / 0)
        read_status(state)
    assert query(state, "PRAGMA user_version") == [(1,)]

    for name, rows in before.items():
        found, _ = load_buffer(state, name)
        marks, x = (found.marks & 7).tolist(), map(np.ndarray.tobytes, found.x)
        after = zip(found.serials, found.t, found.guesses, found.labels, marks, x, strict=True)
        assert list(after) == rows
    control = Control(state)
    assert [each.label for each in control.labels("wrist")] == ["wobble", "rattle", "normal"]
    assert "pump" in [alarm.device for alarm in control.alarms()]
    assert read_states(StateFolder(state), "pump")[-1][1] == "rattle"
    assert (state / "gateway.db").stat().st_size < 60_000
    assert control.domain("fan-1") == "group/fans"
    assert [version.devices for version in control.list_versions()] == [[], ["wrist"]]


def test_a_machine_gets_its_baseline_and_trend_from_the_buffer(state):
    for path in state.glob("models/v*/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"kind": "vibration"}))
    folder = StateFolder(state)
    assert len(read_trend(folder, "wrist")) > 10
    health, (buffer, _) = read_health(folder, "wrist"), load_buffer(state, "wrist")
    usual, labels = health.usual(buffer.x), np.array(buffer.labels)
    assert health.vouched
    assert usual[labels == "normal"].mean() > 0.8 > 0.2 > usual[labels == "rattle"].mean()


def test_it_is_not_upgraded_under_a_gateway_that_still_uses_it(state):
    before = (state / "models" / "index.json").read_bytes()
    with StateFolder(state).held(), pytest.raises(StateError, match="earlier edgeda"):
        Control(state).pause("pump")
    assert query(state, "PRAGMA user_version") == [(1,)]
    assert (state / "models" / "index.json").read_bytes() == before
