"""What release 0.1.0 stored opens whole. `write_fixtures.py` says how the fixtures were made."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgeda
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.settings import Group, Settings
from support.broker import until
from support.gateway import START, Scripted, Sensor
from support.signals import labeled_windows

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def assert_predicts_as_released(model, name):
    found = edgeda.predict(model, STORED / "windows.npz")
    assert found.labels == [row["label"] for row in EXPECTED[name]]
    # A gateway picks int8 or float for its CPU, and int8 rounds differently on each.
    assert found.confidence == pytest.approx([r["confidence"] for r in EXPECTED[name]], abs=0.06)


def holds(whole, part):
    """Later releases may add keys, but change none."""
    return [{key: row[key] for key in old} for row, old in zip(whole, part, strict=True)] == part


@pytest.mark.parametrize("name", ["model", "state/models/v2"])
def test_a_model_predicts_and_exports_again(name, stored, cli):
    assert_predicts_as_released(stored / name, name)
    cli("export", stored / name, "--out", "again")
    assert_predicts_as_released("again", name)


@pytest.mark.parametrize("name", ["run", "darsd-run", "dann-run"])
def test_a_run_exports(name, stored, cli):
    cli("export", stored / name, "--out", "model")
    assert_predicts_as_released("model", "model" if name == "run" else name)


def test_a_model_adapts(stored, tmp_path):
    def field(per_class, seed):
        return labeled_windows(per_class, seed, gain=0.25, tilt=2.0)

    labels, later = field(6, 5), field(20, 7)
    verdict = edgeda.adapt(stored / "model", field(20, 6).windows, tmp_path / "new", labels=labels)
    assert verdict.promoted, verdict.reason
    assert edgeda.evaluate(stored / "model", later).macro_f1 < 0.8
    assert edgeda.evaluate(tmp_path / "new", later).macro_f1 > 0.9


def check_state(cli, state):
    status, old = json.loads(cli("status", "--state", state, "--json").out), EXPECTED["status"]
    kept = ("id", "domain", "alarm", "model", "held", "windows", "buffered", "new_windows")
    assert holds(status["devices"], [{key: it[key] for key in kept} for it in old["devices"]])
    assert holds(status["rounds"], old["rounds"])
    assert holds(status["events"][: len(old["events"])], old["events"])
    versions = json.loads(cli("models", "list", "--state", state, "--json").out)
    assert holds(versions, EXPECTED["versions"])

    cli("history", "export", "--state", state, "--out", "history.csv", "--overwrite")
    found, released = (
        sorted(csv.DictReader(path.read_text().splitlines()), key=lambda r: (r["device"], r["t"]))
        for path in (Path("history.csv"), STORED / "history.csv")
    )
    assert holds(found, released)
    cli("buffer", "export", "--state", state, "--device", "pump", "--out", "x.npz", "--overwrite")
    for key in ("x", "t"):
        assert np.array_equal(np.load("x.npz")[key], np.load(STORED / "pump.npz")[key])


def test_a_state_opens_whole_and_serves_on(stored, cli, broker):
    state, runner = stored / "state", Scripted(promotes=False)
    check_state(cli, state)
    settings = Settings(state=state, name="shed", groups=(Group("fans", ("fan-*",)),))
    gateway = edgeda.Gateway(None, settings, broker=Broker.from_url(broker.url), runner=runner)
    with gateway.in_background():
        until(lambda: all(gateway.status().transports.values()))
        check_state(cli, state)
        gateway.control.adapt_now("wrist")
        until(lambda: runner.jobs)
        assert np.bincount(runner.jobs[0][1]["labels"]["y"]).tolist() == [15, 15, 15]

        listener, wrist = broker.listen("edgeda/wrist/prediction"), Sensor("wrist")
        wrist.t = START + 3600
        wrist.send(listener, "normal", 4, gain=0.4, tilt=1.2)
        first, *_ = until(lambda: listener.payloads("edgeda/wrist/prediction"))
    assert holds([json.loads(first)], [{"label": "normal", "model": "v2"}])
    assert not list(state.glob("*damaged*"))
