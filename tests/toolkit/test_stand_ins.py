"""A model folder holds no recorded window, nor one close to it, unless its owner asks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from edgeda.core.errors import UsageError
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.datasets import rotated_moons
from edgeda.toolkit.exporting import export_run, load_run
from edgeda.toolkit.report.training import save_with_report
from edgeda.toolkit.stand_ins import stand_ins
from edgeda.toolkit.training import train
from support.signals import SIGNAL


def movements(seed):
    """Three kinds of irregular movement under gravity, so that no two windows are alike."""
    rng, y = np.random.default_rng(seed), np.arange(90) % 3
    x = rng.normal(0, 0.05, (90, 3, 128))
    for label, pitch in enumerate((0.3, 0.8, 1.6)):
        x[y == label] = lfilter([1], [1, -1.7 * np.cos(pitch), 0.72], x[y == label])
    x[:, 2] += 1
    people = np.repeat(["Wearer A", "Wearer B"], 45)
    return LabeledWindows(Windows(x.astype(np.float32), SIGNAL, domain=people), y, tuple("abc"))


SOURCE, TARGET, LATER = movements(0), movements(1).windows, movements(2).windows
RECORDED = np.concatenate([SOURCE.windows.x, TARGET.x, LATER.x])


def likeness(made, recorded):
    """Each window's greatest correlation with any recorded one, at any shift and of either sign."""
    first, second = (x - x.mean(axis=2, keepdims=True) for x in (made, recorded))
    first, second = (x / np.linalg.norm(x, axis=(1, 2), keepdims=True) for x in (first, second))
    products = np.einsum("icf,jcf->ijf", np.fft.rfft(first), np.fft.rfft(second).conj())
    return np.abs(np.fft.irfft(products)).max(axis=(1, 2))


def holds_a_sample(folder, recorded):
    """Whether any array in the folder has a window's whole first channel, in any order."""
    values = []
    for path in folder.rglob("*.npz"):
        with np.load(path) as arrays:
            values += [it.ravel() for it in arrays.values() if it.dtype.kind == "f"]
    return bool(np.isin(recorded[:, 0], np.concatenate(values)).all(axis=1).any())


def assert_no_recording(folder):
    run, _ = load_run(folder)
    made = np.concatenate([run.labelled.windows.x, run.target.x])
    assert len(made) >= 150
    assert likeness(made, RECORDED).max() < 0.8
    assert not holds_a_sample(folder, RECORDED)
    assert all("Wearer" not in name for name in run.source.windows.domain)


@pytest.fixture(scope="module")
def run():
    return train(SOURCE, TARGET, method="coral:steps=30,batch=12")


def test_no_window_is_a_copy_or_near_one_after_export_adaptation_or_a_second_export(run, tmp_path):
    first = export_run(run, tmp_path / "first")
    assert_no_recording(tmp_path / "first")
    adapt(tmp_path / "first", LATER, tmp_path / "adapted", method="darsd:steps=3", gated=False)
    assert_no_recording(tmp_path / "adapted")
    assert read_manifest(tmp_path / "adapted").profile == first.profile
    assert export_run(tmp_path / "first", tmp_path / "second").version == first.version
    assert_no_recording(tmp_path / "second")
    with pytest.raises(UsageError, match="no recordings to keep"):
        export_run(tmp_path / "first", tmp_path / "third", keep_recordings=True)


def test_recordings_stay_on_request_through_rounds_but_not_through_an_export(run, tmp_path):
    export_run(run, tmp_path / "own", keep_recordings=True)
    assert holds_a_sample(tmp_path / "own", SOURCE.windows.x)
    assert likeness(load_run(tmp_path / "own")[0].target.x, RECORDED).min() > 0.999
    adapt(tmp_path / "own", LATER, tmp_path / "adapted", method="coral:steps=3", gated=False)
    assert holds_a_sample(tmp_path / "adapted", LATER.x)
    export_run(tmp_path / "adapted", tmp_path / "given")
    assert_no_recording(tmp_path / "given")


def test_the_default_method_leaves_no_sample_and_no_name_in_a_model(tmp_path):
    people = np.repeat([f"Wearer {letter}" for letter in "ABC"], 30)
    source = replace(SOURCE, windows=replace(SOURCE.windows, domain=people))
    save_with_report(train(source, method="auto:steps=5,batch=8"), tmp_path / "run", False, "lab")
    export_run(tmp_path / "run", tmp_path / "model")
    assert not holds_a_sample(tmp_path / "model", RECORDED)
    for path in (tmp_path / "model").rglob("*.*"):
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                assert "Wearer" not in str(
                    [it.tolist() for it in arrays.values() if it.dtype.kind == "U"]
                )
        assert b"Wearer" not in path.read_bytes()


def test_stand_ins_teach_what_the_recordings_do(run, tmp_path):
    export_run(run, tmp_path / "model")
    taught = train(load_run(tmp_path / "model")[0].labelled, method="source-only:steps=40,batch=12")
    assert (taught.network.predict(LATER.x)[0].argmax(axis=1) == SOURCE.y).mean() > 0.95


@pytest.mark.parametrize("method", ["auto:steps=2", "source-only:steps=2"])
def test_windows_of_one_sample_are_replaced_too(method, tmp_path):
    moons = rotated_moons()
    run = train(moons, method=method)
    export_run(replace(run, target=moons.windows), tmp_path / "model")
    assert not holds_a_sample(tmp_path / "model", moons.windows.x)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(1, 4), st.integers(1, 70), st.sampled_from([0, 1e-3, 1e4]))
def test_any_windows_get_finite_stand_ins_that_differ(count, channels, samples, movement):
    x = np.random.default_rng(0).normal(3, movement, (count, channels, samples)).astype(np.float32)
    made = stand_ins(x, np.arange(count) % 2, lambda x: x.std(axis=2))
    assert (made.shape, made.dtype) == (x.shape, x.dtype)
    assert np.isfinite(made).all()
    assert (made != x).any(axis=(1, 2)).all()
