"""A study as it comes: people, labels in paths or side files, a file for each sensor, snapshots."""

import tomllib
from pathlib import PurePosixPath

import numpy as np
import pytest

from edgeda.core.errors import DataError, UsageError
from edgeda.firmware_bridge.files import ReadOptions, read_recordings
from edgeda.firmware_bridge.files.layout_guess import guess_layout
from edgeda.project import draft_config
from edgeda.runtime.data import (
    NoLabelsError,
    TimedSamples,
    load_labeled,
    load_windows,
    save_windows,
)
from edgeda.runtime.prediction import predict
from support.file_forms import EPOCH, table, write_files
from support.signals import labeled_windows, samples

ACC = samples("wobble", 600)
T = np.arange(600) / 50
CSV = table([*"txyz"], [T, *ACC.T])
STUDY = dict.fromkeys(["s1/walk_1.csv", "s1/stairs_up_user1.csv", "s2/walk_1.csv"], CSV)


def rows_of(data):
    names = np.array(data.classes)[data.y]
    return sorted(set(zip(data.windows.domain.tolist(), names.tolist(), strict=True)))


def test_a_layout_gives_people_and_labels(tmp_path, caplog):
    write_files(tmp_path, STUDY | {"subjects.csv": "id,age\n1,30\n2,41\n"})
    options = ReadOptions(layout="{domain}/{label}_*.csv")
    found = load_labeled(tmp_path, options=options)
    assert rows_of(found) == [("s1", "stairs_up"), ("s1", "walk"), ("s2", "walk")]
    assert "left out: 1, such as subjects.csv" in caplog.text
    assert set(load_windows(tmp_path / "s2", options=options).domain) == {"s2"}
    with pytest.raises(DataError, match="fits --layout"):
        load_labeled(tmp_path, options=ReadOptions(layout="{label}.wav"))
    with pytest.raises(UsageError, match="once each"):
        load_labeled(tmp_path, options=ReadOptions(layout="{who}/*"))


def test_a_column_gives_people_and_no_window_spans_two(tmp_path):
    who, label = np.repeat([7, 12], 300), np.full(600, "walk")
    write_files(
        tmp_path, {"a.csv": table(["Subject ID", *"txyz", "label"], [who, T, *ACC.T, label])}
    )
    found = load_labeled(tmp_path / "a.csv").windows
    assert found.domain.tolist() == ["7"] * 3 + ["12"] * 3
    np.testing.assert_array_equal(found.x[3], ACC[300:428].T)


def test_classes_are_merged_renamed_and_dropped(tmp_path, caplog):
    write_files(tmp_path / "a", {f"{name}/1.csv": CSV for name in ("F01", "F02", "D01", "junk")})
    save_windows(tmp_path / "a.npz", load_labeled(tmp_path / "a"))
    options = ReadOptions(rename_class=("f*=fall", "D01=normal", "D9=x"), drop_class=("junk",))
    for name in ("a", "a.npz"):
        found = load_labeled(tmp_path / name, options=options)
        assert dict(zip(found.classes, np.bincount(found.y), strict=True)) == {
            "fall": 16,
            "normal": 8,
        }
    assert "no class d9" in caplog.text
    with pytest.raises(DataError, match="leaves no labels"):
        load_labeled(tmp_path / "a", options=ReadOptions(drop_class=("*",)))


@pytest.mark.parametrize(
    ("clock", "name", "text"),
    [
        (0, "a.txt", "1.000000\t5.000000\twalk\n\\\t0.0\t9.0\n6,0\t10,0\tsit\n"),
        (EPOCH, "a_labels.txt", "Take 1\n1\t5\twalk\t\n\t\t\n6\t10\tsit\t\n"),
        (
            0,
            "a.labels.csv",
            "Take 1\nActivity;Start (ms);End (ms)\nwalk;1000;5000\nsit;6000;10000\n",
        ),
        (0, "a_events.tsv", "onset\tduration\ttrial_type\n1\t4\twalk\n6\t4\tsit\n"),
        (0, "a-labels.csv", "start_sample,end_sample,class\n50,250,walk\n300,500,sit\n"),
        (500, "a_labels.csv", "start,end,label\n501,505,walk\n506,510,sit\n"),
        (500, "a_labels.csv", "start,end,label\n0:01,0:05,walk\n0:06,0:10,sit\n"),
        (
            EPOCH + 3600,
            "a_labels.csv",
            "from,to,label\n1:00:01,1:00:05,walk\n1:00:06,1:00:10,sit\n",
        ),
        (
            EPOCH,
            "a_labels.csv",
            "start,end,label\n2026-01-01 00:00:01,2026-01-01 00:00:05,walk\n"
            "2026-01-01T01:00:06+01:00,2026-01-01T00:00:10Z,sit\n",
        ),
        (0, "all.csv", "file,start,end,label\na.csv,1,5,walk\nb,0,9,run\na,6,10,sit\n"),
    ],
)
def test_labels_as_intervals_in_a_side_file(tmp_path, clock, name, text):
    recording = table([*"txyz"], [np.char.mod("%.2f", clock + T), *ACC.T])
    write_files(tmp_path, {"a.csv": recording, name: text})
    given = ReadOptions(label_file=str(tmp_path / name) if name == "all.csv" else None)
    for path, options in ((tmp_path, None), (tmp_path / "a.csv", given)):
        (found,) = read_recordings(path, options, labelled=True)
        assert found.classes == ("sit", "walk")
        np.testing.assert_array_equal(
            found.labels, np.repeat([-1, 1, -1, 0, -1], [50, 200, 50, 200, 100])
        )


def test_intervals_that_fit_nothing_do_not_pass_for_no_labels(tmp_path):
    write_files(tmp_path, {"a.csv": CSV, "labels.csv": "start,end,label\n1000,5000,walk\n"})
    with pytest.raises(DataError, match="None of the intervals") as caught:
        load_labeled(tmp_path)
    assert not isinstance(caught.value, NoLabelsError)
    with pytest.raises(DataError, match="not which recording"):
        load_labeled(write_files(tmp_path, {"b.csv": CSV}))


@pytest.mark.parametrize(
    ("acc", "gyro"),
    [
        ("walk_1_accel.csv", "walk_1_gyro.csv"),
        ("accel/data_16_accel_phone.txt", "gyro/data_16_gyro_phone.txt"),
        ("WatchAccelerometer.csv", "WatchGyroscope.csv"),
        ("A_MetaWear_Accelerometer_50.000Hz_1.4.csv", "A_MetaWear_Gyroscope_25.000Hz_1.4.csv"),
    ],
)
def test_a_file_for_each_sensor_is_joined_on_their_clocks(tmp_path, acc, gyro):
    later = T[50::2]
    turning = table([*"txyz"], [later, later, 2 * later, 3 * later])
    (found,) = read_recordings(write_files(tmp_path, {acc: CSV, gyro: turning}))
    assert found.channels[::3] == ("acc_x", "gyro_x")
    np.testing.assert_allclose(found.values[50:-1, 4], 2 * T[50:-1], atol=1e-5)
    assert np.isnan(found.values[:40, 3:]).all()
    np.testing.assert_array_equal(
        read_recordings(tmp_path, ReadOptions(rate=50))[0].values, found.values
    )
    assert read_recordings(tmp_path / gyro)[0].channels[0] == "gyro_x"
    with pytest.raises(DataError, match="do not overlap"):
        read_recordings(write_files(tmp_path, {gyro: table([*"txyz"], [T + 99, *ACC.T])}))


def test_sensors_without_clocks_are_joined_only_if_their_rows_match(tmp_path):
    files = {"acc_1.txt": table(None, ACC.T, " "), "gyro_1.txt": table(None, -ACC.T, " ")}
    (found,) = read_recordings(write_files(tmp_path, files))
    np.testing.assert_array_equal(found.values, np.hstack([ACC, -ACC]))
    with pytest.raises(DataError, match="differ in length"):
        read_recordings(write_files(tmp_path, {"gyro_1.txt": table(None, ACC[::2].T, " ")}))


def test_one_recording_with_a_wrong_scale_is_left_out_by_name(tmp_path, model_folder, caplog):
    counts = table([*"txyz"], [T, *ACC.T * 4096])
    write_files(tmp_path, {"a/1.csv": CSV, "a/2.csv": counts, "b/3.csv": CSV})
    for read in (load_labeled, load_windows, lambda path: predict(model_folder, path).y):
        caplog.clear()
        assert len(read(tmp_path)) == 16
        assert "2.csv: It is left out. Gravity reads" in caplog.text
    with pytest.raises(DataError, match=r"1\.csv: Gravity reads"):
        predict(model_folder, write_files(tmp_path, {"a/1.csv": counts}))


@pytest.mark.parametrize(("rate", "rows", "window"), [(10, 600, 32), (25, 600, 64), (50, 100, 64)])
def test_the_default_window_follows_the_rate_and_the_recordings(tmp_path, rate, rows, window):
    text = table([*"txyz"], [np.arange(rows) / rate, *ACC[:rows].T])
    assert (
        load_windows(write_files(tmp_path, {"a.csv": text, "b.csv": text})).signal.window == window
    )


def test_snapshots_named_by_their_time_are_a_life(tmp_path):
    names = ["2025.12.31.23.50.00", "2026.01.01.00.00.00", "2026.01.01.00.10.00"]
    write_files(tmp_path, dict.fromkeys(names, table(None, ACC[:, :2].T, "\t")) | {"README": "a"})
    with pytest.raises(DataError, match="--rate"):
        list(TimedSamples(tmp_path))
    history = TimedSamples(tmp_path, ReadOptions(rate=20_000))
    assert [(s.t, s.burst) for s in history] == [(EPOCH - 600, 0), (EPOCH, 1), (EPOCH + 600, 2)]
    assert history.span() == pytest.approx((EPOCH - 600, EPOCH + 600.03), abs=1e-3)
    with pytest.raises(NoLabelsError):
        load_labeled(tmp_path, options=ReadOptions(rate=20_000))
    assert "train a monitor" in draft_config(tmp_path, options=ReadOptions(rate=20_000))[1]


def test_snapshots_with_the_time_of_day_in_columns_pass_midnight(tmp_path):
    micros, files = 65_664 + np.arange(600) * 40, {"temp_00001.csv": "23,59,50,1,70.1\n" * 20}
    for number, time in enumerate([(23, 59, 50), (0, 0, 0), (0, 0, 10)], 1):
        files[f"acc_{number:05}.csv"] = table(
            None, [*np.tile(time, (600, 1)).T, micros, *ACC[:, :2].T]
        )
    found = list(TimedSamples(write_files(tmp_path, files)))
    assert [(s.rate, s.values.shape) for s in found] == [(25_000, (600, 2))] * 3
    np.testing.assert_allclose(np.diff([s.t for s in found]), 10)


def test_a_history_of_stored_bursts_and_of_a_speed_column(tmp_path):
    x = np.stack([ACC[start : start + 128].T for start in (0, 64, 400)])
    np.savez(tmp_path / "a.npz", x=x, t=[0, 1.28, 60], rate=50, rpm=[900, 900, 1200])
    found = list(TimedSamples(tmp_path / "a.npz"))
    assert [(s.t, s.burst, s.rpm) for s in found] == [(0, 0, 900), (2.56, 0, 900), (60, 1, 1200)]
    np.testing.assert_array_equal(found[1].values, ACC[128:192])
    write_files(
        tmp_path, {"a.csv": table([*"txyz", "RPM"], [T, *ACC.T, np.repeat([900, 1200], 300)])}
    )
    found = list(TimedSamples(tmp_path / "a.csv"))
    assert [(s.burst, s.rpm, len(s.channels)) for s in found] == [(0, 900, 3)] * 6 + [
        (0, 1200, 3)
    ] * 6


@pytest.mark.parametrize(
    ("paths", "labelled", "layout"),
    [
        ("alice/walk/1.csv bob/run/1.csv", False, "{domain}/{label}/*"),
        ("walk/user1.csv run/user2.csv", False, "{label}/{domain}.csv"),
        ("walk_user1_1.csv stairs_up_user2_3.csv", False, "{label}_{domain}_*.csv"),
        ("D01_SA01_R01.txt F02_SA02_R02.txt", False, "{label}_{domain}_*.txt"),
        ("sub-01_walk.csv sub-02_run.csv", False, "{domain}_{label}.csv"),
        ("s1/walk.csv s2/stairs_up.csv", False, "{domain}/{label}.csv"),
        ("s1.csv s2.csv", True, "{domain}.csv"),
        ("walk/1.csv run/1.csv", False, None),
        ("walk/a.csv run/b.csv", False, None),
        ("walk/slow_1.csv walk/fast_1.csv run/long_1.csv", False, None),
    ],
)
def test_guessed_layouts(paths, labelled, layout):
    assert guess_layout([PurePosixPath(path) for path in paths.split()], labelled) == layout


def test_init_proposes_a_layout_and_accepts_a_healthy_machine(tmp_path):
    text, found = draft_config(write_files(tmp_path / "study", STUDY))
    assert tomllib.loads(text)["train"]["layout"] == "{domain}/{label}_*.csv"
    assert "2 classes" in found and "Domains: s1, s2" in text
    healthy = labeled_windows()
    save_windows(tmp_path / "a.npz", healthy.take(np.flatnonzero(healthy.y == 0)))
    assert "train a monitor" in draft_config(tmp_path / "a.npz")[1]
    save_windows(tmp_path / "a.npz", healthy.take(np.flatnonzero(healthy.y == 1)))
    with pytest.raises(DataError, match="only one class"):
        draft_config(tmp_path / "a.npz")
