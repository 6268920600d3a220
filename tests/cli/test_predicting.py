import json

import msgspec
import numpy as np
import pytest
from sklearn.metrics import f1_score

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.runtime.comparison import compare
from edgeda.runtime.data import save_windows
from edgeda.runtime.model import Model
from edgeda.runtime.prediction import evaluate, predict
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.monitor import export_monitor, train_monitor
from support.file_forms import table
from support.signals import CLASSES, SIGNAL, labeled_windows, samples, write_recording
from support.tiny import export_tiny


def test_predict_gives_a_line_for_each_window_in_order(cli, model_folder, tmp_path):
    rows = write_recording(tmp_path / "take.csv")
    lines = cli("predict", model_folder, "take.csv", "--json").out.splitlines()
    found = [json.loads(line) for line in lines]
    starts = range(0, len(rows) - 127, 64)
    wanted = Model.load(model_folder).run(np.stack([rows[at : at + 128].T for at in starts]))[0]
    assert [row["label"] for row in found] == [CLASSES[y] for y in wanted.argmax(axis=1)]
    assert [row["confidence"] for row in found] == pytest.approx(wanted.max(axis=1), abs=1e-4)
    assert [row["t"] for row in found] == pytest.approx([at / 50 for at in starts])
    plain = cli("predict", model_folder, "take.csv", "--hop", 128).out.splitlines()
    assert [line.split("\t")[1] for line in plain] == [row["label"] for row in found[::2]]


def test_evaluate_matches_classes_by_name(cli, model_folder, tmp_path):
    data = labeled_windows(seed=3, gain=0.45)
    renamed = LabeledWindows(data.windows, 2 - data.y, ("Wobble", "RATTLE ", "normal"))
    save_windows(tmp_path / "test.npz", renamed)
    found = json.loads(cli("evaluate", model_folder, "test.npz", "--json").out)
    guess = predict(model_folder, data.windows).y
    assert 0.2 < found["accuracy"] == np.mean(guess == data.y) < 1
    assert found["macro_f1"] == pytest.approx(f1_score(data.y, guess, average="macro"))
    assert [found["per_class"][name]["support"] for name in CLASSES] == [40] * 3
    assert f"macro-F1 {found['macro_f1']:.3f}" in cli("evaluate", model_folder, "test.npz").out


def test_a_class_that_the_model_lacks_counts_as_errors(model_folder, caplog):
    data = labeled_windows(seed=3)
    scores = evaluate(model_folder, LabeledWindows(data.windows, data.y, ("normal", "rattle", "x")))
    assert scores.per_class["x"].recall == 0
    assert scores.accuracy == pytest.approx(2 / 3, abs=0.03)
    assert "no class x" in caplog.text
    with pytest.raises(DataError, match=r"None of the data's classes \(0, 1, 2\)"):
        evaluate(model_folder, LabeledWindows(data.windows, data.y, ("0", "1", "2")))


def test_windows_that_do_not_fit_the_model_are_refused(model_folder):
    x = labeled_windows().windows.x
    for windows, cause in [
        (Windows(x[:, :2], SIGNAL), "3 channels"),
        (Windows(x * 9.81, SIGNAL), r"m/s\^2"),
        (Windows(x * np.nan, SIGNAL), "NaN"),
        (Windows(x[:0], SIGNAL), "no windows"),
    ]:
        with pytest.raises(DataError, match=cause):
            predict(model_folder, windows)


def test_windows_declared_in_another_unit_and_order_are_converted(model_folder):
    data = labeled_windows(seed=3)
    signal = msgspec.structs.replace(SIGNAL, channels=SIGNAL.channels[::-1], units=("m/s²",) * 3)
    other = Windows(data.windows.x[:, ::-1] * 9.80665, signal)
    assert predict(model_folder, other).labels == predict(model_folder, data.windows).labels
    assert evaluate(model_folder, LabeledWindows(other, data.y, data.classes)).accuracy > 0.95


def test_evaluate_compares_two_models(cli, model_folder, tmp_path):
    data = labeled_windows(seed=3)
    muddled = LabeledWindows(data.windows, np.where(data.y == 1, 2, data.y), CLASSES)
    worse = export_tiny(tmp_path / "worse", data=muddled)
    save_windows(tmp_path / "a.npz", data)
    found = json.loads(cli("evaluate", model_folder, "a.npz", "--against", worse, "--json").out)
    assert found["gain"] == pytest.approx(
        found["scores"]["macro_f1"] - found["against"]["macro_f1"]
    )
    assert 0 < found["interval"][0] < found["gain"] < found["interval"][1]
    assert "the model is worse" in cli("evaluate", worse, "a.npz", "--against", model_folder).out
    assert "not clearly different" in compare(worse, worse, data).verdict


def test_evaluate_counts_events_that_are_shorter_than_a_window(cli, model_folder, tmp_path):
    rows, labels = samples("normal", 9000), np.full(9000, "normal")
    for start, happens, noted in ((1000, 1, 1), (3000, 1, 1), (5000, 1, 0), (7000, 0, 1)):
        if happens:
            rows[start : start + 256] = samples("rattle", 256)
        if noted:
            labels[start + 120 : start + 130] = "rattle"
    (tmp_path / "a.csv").write_text(
        table([*"txyz", "label"], [np.arange(9000) / 50, *rows.T, labels])
    )
    found = evaluate(model_folder, tmp_path / "a.csv", alarms=["rattle=0.5"]).events["rattle"]
    assert (found.events, found.found, found.false_alarms) == (3, 2, 1)
    assert found.false_per_hour == pytest.approx(20, rel=0.02)
    assert (
        "2 of 3 events found" in cli("evaluate", model_folder, "a.csv", "--alarm", "rattle=0.5").out
    )


def test_a_monitor_gives_scores_and_calls_every_fault_an_anomaly(cli, tmp_path):
    signal, rng = Signal(("vibration",), 12_000.0, 1024), np.random.default_rng(0)
    x = rng.normal(size=(260, 1, 1024)).astype(np.float32)
    export_monitor(train_monitor(Windows(x[:200], signal)), tmp_path / "monitor")
    y = np.repeat([0, 1, 2], 20)
    later = Windows(x[200:] * (1 + 3 * y)[:, None, None], signal)
    save_windows(tmp_path / "a.npz", LabeledWindows(later, y, ("Healthy", "inner", "outer")))
    rows = [
        json.loads(line) for line in cli("predict", "monitor", "a.npz", "--json").out.splitlines()
    ]
    assert all((row["score"] > 1) == (row["label"] == "anomaly") for row in rows)
    scores = evaluate(tmp_path / "monitor", tmp_path / "a.npz")
    assert scores.per_class["anomaly"].support == 40 and scores.accuracy > 0.95
