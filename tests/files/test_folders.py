"""Folders, archives and binary files: where labels come from, damage, and limits."""

import gzip
import json
import zipfile

import numpy as np
import pytest
from scipy.io import savemat, wavfile

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.files import ReadOptions, read_recordings, sources
from edgeda.runtime.data import load_labeled, load_windows
from support.file_forms import (
    edge_impulse,
    save_every_form,
    sensor_logger,
    table,
    write_files,
    write_zip,
)
from support.signals import samples, write_recording

ACC = samples("normal", 256)
T = np.arange(256) / 50
CSV = table(["t", *"xyz"], [T, *ACC.T])


@pytest.mark.parametrize(
    "names",
    [
        ["run/a.csv", "walk/a.csv", "Walk /b.csv"],
        ["data/train/run/a.csv", "data/train/walk/a.csv", "data/test/walk/a.csv"],
        ["run.1a2.csv", "walk.3f.csv", "walk.9.csv"],
        ["run/a.csv", "walk/acc.csv", "walk/acc2.csv"],
        ["run/Accelerometer.csv", "walk/Accelerometer.csv", "walk_2/Accelerometer.csv"],
        ["run1.csv", "walk_01.csv", "walk_user2 (3).csv"],
        ["run/1/Accelerometer.csv", "walk/1/Accelerometer.csv", "walk/1/x/Accelerometer.csv"],
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_labels_from_folders_and_names(tmp_path, names, zipped):
    files = dict.fromkeys(names, CSV) | {"notes.txt": "a b", ".x.csv": "", "tasks.json": "{}"}
    write_zip(tmp_path / "all.zip", files)
    labeled = load_labeled(tmp_path / "all.zip" if zipped else write_files(tmp_path / "all", files))
    assert [name.lower() for name in labeled.classes] == ["run", "walk"]
    assert np.bincount(labeled.y).tolist() == [3, 6]
    assert len(set(labeled.windows.recording)) == 3


def test_a_trailing_comma_is_no_label_column(tmp_path):
    for name in ("sit", "walk"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.csv").write_text("0.5,0.25,1.0,\n" * 5)
    assert [r.classes for r in read_recordings(tmp_path, labelled=True)] == [("sit",), ("walk",)]


def test_two_levels_of_folders_need_a_flag(tmp_path):
    write_files(tmp_path, {f"{who}/{what}/a.csv": CSV for who in "AB" for what in ("run", "walk")})
    with pytest.raises(DataError, match="--labels-from"):
        load_labeled(tmp_path)
    assert load_labeled(tmp_path, options=ReadOptions(labels_from="folder")).classes[0] == "run"
    assert load_labeled(tmp_path, options=ReadOptions(labels_from="top-folder")).classes[0] == "A"
    assert len(load_windows(tmp_path)) == 12


def test_a_folder_of_app_exports_in_class_folders(tmp_path):
    for name in ("run/2026-01-02.zip", "walk/2026-01-03.zip", "unlabeled/2026-01-04.zip"):
        (tmp_path / name).parent.mkdir()
        write_zip(tmp_path / name, {"TotalAcceleration.csv": sensor_logger(ACC * 9.81, T)})
    labeled = load_labeled(tmp_path)
    assert labeled.classes == ("run", "walk")
    assert labeled.windows.signal.units == ("m/s^2",) * 3


def test_sensors_are_joined_and_a_hole_in_one_is_a_gap(tmp_path):
    kept = (T < 1) | (T > 2)
    files = {
        "Accelerometer.csv": sensor_logger(ACC - [0, 0, 1], T),
        "Gyroscope.csv": sensor_logger(np.outer(T[kept] + 0.01, [1, 2, 3]), T[kept] + 0.01),
        "Metadata.csv": "version,platform,standardisation\n3,ios,false\n",
    }
    (recording,) = read_recordings(write_files(tmp_path, files))
    assert recording.channels[::3] == ("linear_acc_x", "gyro_x")
    np.testing.assert_allclose(recording.values[1:49, 4], 2 * T[1:49], atol=1e-5)
    assert np.isnan(recording.values[60:90, 3:]).all() and "iPhone" in recording.notes[0]


def test_sensor_logger_units_survive_renaming_and_slow_motion(tmp_path):
    t, ones = np.arange(200) / 50, np.tile([0.0, 0.0, 1.0], (200, 1))
    (tmp_path / "Accelerometer.csv").write_text(sensor_logger(ones, t))
    (tmp_path / "a.csv").write_text(sensor_logger(ones * 9.81, t).replace("z,y,x", "aZ,aY,aX"))
    for name, first in (("Accelerometer.csv", "linear_acc_x"), ("a.csv", "acc_x")):
        (recording,) = read_recordings(tmp_path / name)
        assert (recording.channels[0], recording.units[0]) == (first, "m/s^2")


def test_edge_impulse_labels_include_their_end_index(tmp_path):
    sample = json.dumps(edge_impulse(ACC, 50))
    spans = [
        {"startIndex": 0, "endIndex": 127, "label": "idle"},
        {"startIndex": 128, "endIndex": 255, "label": "wave"},
    ]
    listed = [
        {"path": "training/a.json", "label": {"type": "multi-label", "labels": spans}},
        {"path": "training/b.json", "label": {"type": "label", "label": "wave"}},
        {"path": "training/c.json", "label": {"type": "unlabeled"}},
    ]
    files = {entry["path"]: sample for entry in listed}
    labeled = load_labeled(
        write_files(tmp_path, files | {"info.labels": json.dumps({"files": listed})})
    )
    assert (labeled.classes, labeled.y.tolist()) == (("idle", "wave"), [0, 1, 1, 1, 1])
    assert load_labeled(tmp_path / "training").y.tolist() == labeled.y.tolist()
    assert load_labeled(tmp_path / "training" / "a.json").y.tolist() == [0, 1]


def test_a_target_beside_the_source_is_never_trained_on(tmp_path):
    (tmp_path / "Target").mkdir()
    write_recording(tmp_path / "a.csv", ["normal"])
    write_recording(tmp_path / "Target" / "b.csv", ["rattle"])
    assert load_labeled(tmp_path).classes == ("normal",)
    assert load_labeled(tmp_path / "Target").classes == ("rattle",)


def test_recordings_in_different_units_and_rates_are_pooled(tmp_path):
    fast = table(["t", *"zyx"], [np.arange(128) / 25, *(ACC[::2, ::-1] * 9.80665).T])
    labeled = load_labeled(write_files(tmp_path, {"a/1.csv": CSV, "b/1.csv": fast}))
    assert labeled.windows.signal.rate == 50
    np.testing.assert_allclose(labeled.windows.x[0], labeled.windows.x[3], atol=0.15)


def test_bearing_files_need_a_rate_and_a_channel(tmp_path):
    rows = np.random.default_rng(0).normal(size=(4096, 1))
    savemat(tmp_path / "7.mat", {"X007_DE_time": rows, "X007_FE_time": -rows, "X007RPM": 1797})
    signal = Signal(("vibration",), 12_000.0, 2048)
    with pytest.raises(DataError, match="--rate"):
        load_windows(tmp_path / "7.mat")
    with pytest.raises(DataError, match=r"\(de, fe\).*--channels"):
        load_windows(tmp_path / "7.mat", signal)
    windows = load_windows(tmp_path / "7.mat", signal, options=ReadOptions(channels=("FE",)))
    np.testing.assert_array_equal(windows.x[0, 0], -rows[:2048, 0].astype(np.float32))
    assert load_windows(tmp_path / "7.mat", rate=12_000).signal.window == 2048


@pytest.mark.parametrize("pcm", [np.int16([16384, -32768]), np.uint8([192, 0])])
def test_wav_full_scale_is_one(tmp_path, pcm):
    wavfile.write(tmp_path / "a.wav", 20_000, pcm)
    (recording,) = read_recordings(tmp_path / "a.wav")
    assert (recording.rate, recording.values.tolist()) == (20_000, [[0.5], [-1]])


def test_damaged_files_are_read_or_refused_clearly(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for path in save_every_form(tmp_path, ACC[:40], 50.0):
        whole = path.read_bytes()
        for data in (b"", whole[:20], whole[: len(whole) // 2], rng.bytes(300)):
            path.write_bytes(data)
            try:
                read_recordings(path)
            except DataError as error:
                assert path.name in str(error)
                refused += 1
    assert refused > 50


def test_unzipped_size_is_limited(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "0.5,0.5\n" * 50_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0.5,0.5\n" * 50_000))
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((999, 3, 128)))
    savemat(tmp_path / "a.mat", {"x": np.zeros(9999)}, do_compression=True)
    monkeypatch.setattr(sources, "MAX_BYTES", 5000)
    for name in ("a.zip", "a.csv.gz", "a.npz", "a.mat"):
        with pytest.raises(DataError, match=r"Un(zipped|packed).*over the limit"):
            load_windows(tmp_path / name)
