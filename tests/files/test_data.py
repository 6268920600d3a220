import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.firmware_bridge.samples import Samples
from edgeda.runtime.conditioning import Windower
from edgeda.runtime.data import as_labeled, load_labeled, load_windows, save_windows
from support.file_forms import table
from support.signals import CLASSES, SIGNAL, labeled_windows, samples, write_recording

ACC = samples("rattle", 1500)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    rate=st.sampled_from([50.0, 25.0, 53.5, 100.0]),
    cuts=st.sets(st.integers(1, 1499), max_size=40),
    invalid=st.lists(st.integers(0, 1499), max_size=2),
)
def test_a_stream_gives_a_files_windows_bit_for_bit(tmp_path_factory, rate, cuts, invalid):
    rows, t = ACC.copy(), np.arange(1500) / rate
    rows[invalid] = np.nan
    t[900:] += 7
    path = tmp_path_factory.mktemp("take") / "a.csv"
    path.write_text(table(["time", *"xyz"], [t, *rows.T]))
    windower = Windower(SIGNAL)
    found = [
        windower.push(Samples(rows[start:stop], t[start], rate, seq=seq), 0.0)
        for seq, (start, stop) in enumerate(pairwise(sorted({0, 900, 1500, *cuts})))
    ]
    found = [cut for cut in (*found, windower.flush()) if cut]
    windows = load_windows(path, SIGNAL)
    np.testing.assert_array_equal(np.concatenate([cut.x for cut in found]), windows.x)
    np.testing.assert_allclose([t for cut in found for t in cut.t], windows.t, atol=1e-5)


def test_a_training_window_lies_inside_one_label(tmp_path, caplog):
    labels = np.repeat(["b", "", "a", "B ", "brief"], [200, 300, 400, 500, 100])
    (tmp_path / "a.csv").write_text(
        table(["t", *"xyz", "label"], [np.arange(1500) / 50, *ACC.T, labels])
    )
    labeled = load_labeled(tmp_path / "a.csv")
    starts = [0, 64, *range(500, 773, 64), *range(900, 1273, 64)]
    assert (labeled.classes, labeled.y.tolist()) == (("a", "B"), [1] * 2 + [0] * 5 + [1] * 6)
    np.testing.assert_array_equal(labeled.windows.x, [ACC[i : i + 128].T for i in starts])
    np.testing.assert_allclose(labeled.windows.t, np.array(starts) / 50)
    assert "No run of brief fills a window" in caplog.text
    assert len(load_windows(tmp_path / "a.csv")) == 22


def test_takes_in_one_file_are_separate_recordings(tmp_path):
    t = np.tile(np.arange(300) / 50, 2)
    (tmp_path / "a.csv").write_text(table(["t", *"xyz"], [t, *np.tile(ACC[:300].T, 2)]))
    assert load_windows(tmp_path / "a.csv").recording.tolist() == [0, 0, 0, 1, 1, 1]


def test_frequent_holes_are_not_taken_for_a_slower_rate(tmp_path):
    rows = samples("wobble", 528)
    t = np.arange(528) / 50 + np.minimum(np.arange(528) // 40, 10)
    (tmp_path / "a.csv").write_text(table(["t", *"xyz"], [t, *rows.T]))
    np.testing.assert_array_equal(load_windows(tmp_path / "a.csv", SIGNAL).x, [rows[400:].T])


def test_window_rate_and_hop_can_be_chosen(tmp_path):
    write_recording(tmp_path / "a.csv")
    labeled = load_labeled(tmp_path / "a.csv", window=64, rate=25, hop=64)
    assert labeled.windows.signal == Signal(SIGNAL.channels, 25.0, 64, SIGNAL.units)
    assert (labeled.classes, np.bincount(labeled.y).tolist()) == (CLASSES, [10, 10, 10])


def test_nan_rows_are_gaps_and_the_user_is_told(tmp_path, caplog):
    rows = ACC[:600].copy()
    rows[[200, 201], 1] = np.nan
    (tmp_path / "a.csv").write_text(table(["t", *"xyz"], [np.arange(600) / 50, *rows.T]))
    np.testing.assert_allclose(load_windows(tmp_path / "a.csv").t[:3], [0, 1.28, 4.04])
    assert "2 rows hold NaN" in caplog.text


def test_saved_windows_load_again(tmp_path):
    write_recording(tmp_path / "a.csv")
    saved = load_labeled(tmp_path / "a.csv")
    save_windows(tmp_path / "a.npz", saved)
    loaded = load_labeled(tmp_path / "a.npz")
    assert (loaded.classes, loaded.windows.signal) == (saved.classes, saved.windows.signal)
    np.testing.assert_array_equal(loaded.y, saved.y)
    for field in ("x", "t", "recording"):
        np.testing.assert_array_equal(getattr(loaded.windows, field), getattr(saved.windows, field))


def test_stored_windows_are_brought_to_the_signal(tmp_path):
    x = labeled_windows(2).windows.x
    np.savez(tmp_path / "only_x.npz", x=x, y=np.array([{}], object))
    np.save(tmp_path / "only_x.npy", x)
    np.savez(tmp_path / "si.npz", x=x[:, ::-1] * 9.80665, channels=[*"ZYX"], units="m/s2", rate=50)
    for name in ("only_x.npz", "only_x.npy", "si.npz"):
        np.testing.assert_allclose(load_windows(tmp_path / name, SIGNAL).x, x, atol=1e-6)
    np.savez(tmp_path / "fast.npz", x=np.ones((2, 3, 512)), y=["b", "a"], rate=100)
    labeled = load_labeled(tmp_path / "fast.npz", SIGNAL)
    assert labeled.windows.x.shape == (6, 3, 128) and labeled.y.tolist() == [1, 1, 1, 0, 0, 0]


def test_domains_are_kept_through_saving_and_cutting_again(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((2, 3, 256)), y=[0, 1], rate=50, domain=[7, 12])
    np.savez(tmp_path / "b.npz", x=np.ones((1, 3, 256)), y=[0], rate=50, domain="Zoë")
    save_windows(tmp_path / "all", as_labeled(load_labeled(tmp_path), SIGNAL))
    domain = load_windows((tmp_path / "all").rename(tmp_path / "all.npz")).domain
    assert domain.tolist() == ["7"] * 3 + ["12"] * 3 + ["Zoë"] * 3


ONES = np.ones((4, 3, 128))


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"data": ONES}, "has no x"),
        ({"x": ONES[0]}, r"shape \(3, 128\)"),
        ({"x": ONES[:0]}, "holds no windows"),
        ({"x": ONES[:, :2]}, "2 channels .* takes 3 channels"),
        ({"x": ONES.transpose(0, 2, 1)}, "transpose"),
        ({"x": ONES[:, :, :100]}, "100 samples at 50 Hz"),
        ({"x": ONES * [[[1]], [[np.nan]], [[1]], [[1]]]}, "NaN .* in 1 of its 4 windows"),
        ({"x": ONES}, "has no labels"),
        ({"x": ONES, "y": [0, 1]}, "y has shape"),
        ({"x": ONES, "y": [1, 2, 1, 2], "classes": ["a", "b"]}, "from 0"),
        ({"x": ONES, "channels": np.array([*"xyz"], object)}, "not safe"),
        ({"x": ONES, "format": 2}, "later edgeda"),
    ],
)
def test_unusable_npz_files_get_one_message(tmp_path, arrays, words):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=words):
        load_labeled(tmp_path / "a.npz", SIGNAL)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (None, "does not exist"),
        (ACC[:, :2], "2 channels .* takes 3 channels"),
        (ACC[:100], "too short: of its 100 rows"),
        (np.where(np.arange(1500)[:, None] % 50, ACC, np.nan), "NaN or no number in 30 of its"),
    ],
)
def test_unusable_recordings_get_one_message(tmp_path, caplog, rows, words):
    if rows is not None:
        (tmp_path / "a.csv").write_text(table(None, rows.T))
    with pytest.raises(DataError, match=words):
        load_windows(tmp_path / "a.csv", SIGNAL)
    assert not caplog.text


def test_heavy_readers_load_only_when_needed(tmp_path):
    write_recording(tmp_path / "a.csv")
    program = (
        "import sys, edgeda.runtime.data as data\n"
        "assert not {'pyarrow', 'scipy', 'charset_normalizer'} & set(sys.modules)\n"
        "data.load_labeled('a.csv')\n"
        "assert not {'pandas', 'scipy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
