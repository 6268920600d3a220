"""Long files come in pieces. That changes no window, and memory does not grow with them."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scipy.io import wavfile

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import ReadOptions, Recordings, read_recordings, reader, sources
from edgeda.runtime.data import TimedSamples, as_windows, file_windows, load_labeled, load_windows
from edgeda.runtime.data.summary import inspect_data
from edgeda.runtime.prediction import evaluate, predict, predict_in_batches
from edgeda.runtime.windows import Windows
from support.file_forms import EPOCH, table, write_files
from support.signals import SIGNAL, samples

ROWS = 12_000
ACC = samples("wobble", ROWS).astype(float).round(3)
N = np.arange(ROWS)
LABELS = np.array(["normal", "", "wobble"])[N // 1700 % 3]


def shrink(patch, size=90_000):
    patch.setattr(sources, "BLOCK_BYTES", size)
    patch.setattr(sources, "BLOCK_CELLS", size // 8)
    patch.setattr(file_windows, "BATCH_VALUES", size // 4)
    patch.setattr(reader, "_KEPT_BYTES", 0)


def compare_with_whole(path, size=90_000, options=None, atol=1e-4):
    def read():
        labeled = load_labeled(path, SIGNAL, options=options)
        return load_windows(path, SIGNAL, options=options), labeled, inspect_data(path, options)[0]

    windows, labeled, summary = read()
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, size)
        assert len(list(Recordings(path, options))) > 2
        found = read()
    for ours, whole in ((found[0], windows), (found[1].windows, labeled.windows)):
        np.testing.assert_allclose(ours.x, whole.x, atol=atol)
        np.testing.assert_allclose(ours.t, whole.t, atol=0.02, rtol=0)
        np.testing.assert_array_equal(ours.recording, whole.recording)
    np.testing.assert_array_equal(found[1].y, labeled.y)
    for key in ("rate", "samples", "gaps", "invalid_rows", "classes", "notes"):
        assert getattr(found[2], key) == getattr(summary, key)


@settings(max_examples=4, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    size=st.integers(80_000, 110_000),
    holes=st.lists(st.tuples(st.integers(1, ROWS - 1), st.sampled_from([5, -400])), max_size=3),
    invalid=st.lists(st.integers(0, ROWS - 1), max_size=3),
    late=st.integers(0, ROWS - 60),
)
def test_pieces_give_the_windows_of_the_whole(tmp_path, size, holes, invalid, late):
    t, rows, order = N / 50, ACC.copy(), np.insert(np.delete(N, late), late + 50, late)
    for row, seconds in holes:
        t[row:] += seconds
    rows[invalid] = np.nan
    text = table([*"txyz", "label"], [t[order], *rows[order].T, LABELS[order]])
    compare_with_whole(write_files(tmp_path, {"a.csv": text}) / "a.csv", size)


def day_first(t):
    stamps = (np.datetime64(EPOCH - 100, "s") + (t * 1000).round().astype("m8[ms]")).astype(str)
    return np.array([f"{s[8:10]}/{s[5:7]}/{s[:4]} {s[11:]}" for s in stamps])


CLOCKS = {
    "day first": (day_first(N / 50 + N // 2500 * 86_400), None),
    "time of day": (np.array([stamp[11:] for stamp in day_first(N / 50)]), None),
    "whole seconds": (EPOCH + N // 50, None),
    "jitter": (np.cumsum(np.random.default_rng(0).uniform(0.008, 0.032, ROWS)).round(3), None),
    "stated rate": (N / 49.5, 50),
    "overruled": (N / 10, 50),
    "none": (N * 0, 50),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_clocks_go_on_through_pieces(tmp_path, name):
    stamps, rate = CLOCKS[name]
    write_files(tmp_path, {"a.csv": table(["time", *"xyz", "label"], [stamps, *ACC.T, LABELS])})
    if name == "jitter":  # its mean rate is that of the first piece
        whole = load_windows(tmp_path, SIGNAL)
        with pytest.MonkeyPatch.context() as patch:
            shrink(patch)
            np.testing.assert_allclose(load_windows(tmp_path, SIGNAL).x, whole.x, atol=1e-3)
    else:
        compare_with_whole(
            tmp_path / "a.csv", 140_000 if "day" in name else 90_000, ReadOptions(rate=rate)
        )


def test_other_forms_in_pieces(tmp_path):
    text = table([*"txyz", "label"], [N / 50, *ACC.T, LABELS])
    (tmp_path / "utf16.csv").write_text(text.replace("normal", "nörmal"), encoding="utf-16")
    columns = dict(zip([*"txyz", "label"], [N / 50, *ACC.T, LABELS], strict=True))
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    wavfile.write(tmp_path / "a.wav", 50, ACC.astype(np.float32))
    (tmp_path / "a_labels.txt").write_text("10\t100\twalk\n100\t230\tsit\n")
    turning = table([*"txyz"], [N / 50 + 0.01, *ACC.T * 7])
    write_files(tmp_path / "joined", {"a_acc.csv": text, "a_gyro.csv": turning})
    for name in ("utf16.csv", "a.parquet", "a.wav", "joined"):
        compare_with_whole(tmp_path / name)
    (whole,) = read_recordings(tmp_path / "joined")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        np.testing.assert_array_equal(read_recordings(tmp_path / "joined")[0].values, whole.values)


def test_a_long_file_with_the_newest_row_first(tmp_path, monkeypatch):
    shrink(monkeypatch)
    write_files(tmp_path, {"a.csv": table([*"txyz"], [N[::-1] / 50, *ACC[::-1].T])})
    np.testing.assert_allclose(read_recordings(tmp_path)[0].values, ACC, atol=1e-6)


def test_a_limit_keeps_windows_from_end_to_end(tmp_path, monkeypatch):
    shrink(monkeypatch)
    wavfile.write(tmp_path / "a.wav", 50, ACC.astype(np.float32))
    t = load_windows(tmp_path / "a.wav", SIGNAL, limit=20).t
    assert not len(as_windows(Windows(np.empty((0, 3, 128)), SIGNAL), SIGNAL, limit=20))
    assert (len(t), t[0]) == (20, 0) and t[-1] > 220 and np.diff(t).max() < 25


def test_a_unit_that_goes_wrong_late_is_still_refused(tmp_path, monkeypatch, model_folder):
    shrink(monkeypatch)
    wavfile.write(tmp_path / "a.wav", 50, np.float32(ACC * np.where(N < 6000, 1, 9.81)[:, None]))
    with pytest.raises(DataError, match=r"m/s\^2"):
        predict(model_folder, tmp_path / "a.wav")


@pytest.mark.parametrize("form", ["wav", "npz"])
def test_memory_does_not_grow_with_length(tmp_path, monkeypatch, model_folder, form):
    shrink(monkeypatch, 200_000)
    rows, path = np.tile(np.float32(ACC), (48, 1)), tmp_path / f"normal.{form}"
    if form == "wav":
        wavfile.write(path, 50, rows)
    else:
        x = rows.reshape(-1, 128, 3).transpose(0, 2, 1).copy()
        np.savez(path, x=x, y=np.zeros(len(x)), classes=["normal"], rate=50)
    options, shares = ReadOptions(labels_from="name"), []
    jobs = (
        lambda: inspect_data(path),
        lambda: sum(len(found.y) for found in predict_in_batches(model_folder, path, hop=128)),
        lambda: evaluate(model_folder, path, hop=128, options=options),
        lambda: TimedSamples(path).span(),
    )
    for job in jobs:
        tracemalloc.start()
        with reader.reporting_to(shares.append):
            job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < rows.nbytes / 2
        assert 0 < shares[0] < 0.1 and shares[-1] == 1
        shares.clear()
