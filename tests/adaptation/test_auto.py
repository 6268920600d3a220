import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeda.core.errors import UsageError
from edgeda.core.kinds import signal_kind
from edgeda.core.signal import Signal
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.teacher import Teacher, recall, remount
from edgeda.toolkit.adaptation.teacher.mounting import MOUNTINGS
from edgeda.toolkit.adaptation.teacher.thinning import evened
from edgeda.toolkit.methods.augment import Augment
from edgeda.toolkit.networks.motion import Motion
from edgeda.toolkit.training import train
from support.fields import BEARING, WATCH, bearing, only, unlabeled, wearer

quick = settings(max_examples=25, derandomize=True, deadline=None)


def score(run, data):
    return macro_f1(data.y, run.network.predict(data.windows.x)[0].argmax(axis=1))


def test_the_kind_follows_from_rate_and_channels():
    meter = Signal(("power", "voltage"), 1.0, 64)
    assert [signal_kind(it) for it in (WATCH, BEARING, meter)] == ["motion", "vibration", "other"]
    assert signal_kind(Signal(WATCH.channels[:3], 8000.0, 2048)) == "vibration"
    assert signal_kind(WATCH, "other") == "other"
    with pytest.raises(UsageError, match="x, y and z"):
        signal_kind(meter, "motion")


def test_training_with_a_target_adapts_and_says_so(other_wrist):
    field, test = other_wrist
    run = train(wearer(9, "left")[0], unlabeled(field), device="cpu")
    assert "'motion'" in run.notes[0]
    assert run.notes[1].startswith("Adapted.")
    assert score(run, test) > 0.9
    basis = run.network.basis.vectors.detach()
    assert torch.allclose(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-4)


def test_training_on_a_healthy_machine_keeps_the_faults():
    run = train(bearing(), only(bearing(seed=1), 0).windows, device="cpu")
    assert run.notes[1].startswith("Not adapted.")
    assert score(run, bearing(seed=2)) > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (12, 6), (2, 40), (1, 300)])
def test_other_signals_adapt_to_an_offset(shape):
    signal = Signal(tuple(f"meter{it}" for it in range(shape[0])), 1.0, shape[1])
    rng = np.random.default_rng(0)

    def levels(offset):
        y = np.arange(90) % 3
        x = (
            offset
            + y[:, None, None]
            + rng.normal(0, 0.1, (90, *shape)) * (1 + y[:, None, None] / 4)
        )
        return LabeledWindows(Windows(x.astype(np.float32), signal), y, ("low", "mid", "high"))

    run = train(levels(0), unlabeled(levels(0.8)), method="auto:steps=80", device="cpu")
    assert "'other'" in run.notes[0]
    assert run.notes[1].startswith("Adapted.")
    assert score(run, levels(0.8)) > 0.8


@pytest.mark.parametrize("mounting", [3, 21, 46])
def test_the_teacher_sees_through_a_turned_sensor(mounting):
    source, later = wearer(1, "right")
    turned = remount(later.windows.x, WATCH, mounting)

    def no_opinion(x):
        return np.full((len(x), 7), 1 / 7, np.float32)

    labelling = Teacher(source, turned, "motion", no_opinion).teach()
    assert labelling.mounting == mounting
    assert recall(later.y, labelling.labels) > 0.9


@quick
@given(st.integers(0, len(MOUNTINGS) - 1))
def test_a_mounting_is_undone_and_keeps_each_sensor_s_magnitude(mounting):
    x = np.random.default_rng(mounting).normal(size=(4, 6, 128)).astype(np.float32)
    turned = remount(x, WATCH, mounting)
    assert np.array_equal(remount(turned, WATCH, mounting, back=True), x)
    front = Motion(WATCH)
    ours, theirs = (front(torch.tensor(it))[:, -2:] for it in (x, turned))
    assert torch.allclose(ours, theirs, atol=1e-5)


@quick
@given(st.lists(st.integers(1, 300), min_size=1, max_size=8))
def test_evening_keeps_every_group_and_caps_the_largest(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    rows = evened(groups, np.random.default_rng(0))
    assert len(set(rows)) == len(rows)
    assert (
        np.bincount(groups[rows]).tolist()
        == np.minimum(sizes, max(int(np.median(sizes)), 4)).tolist()
    )


def test_vibration_is_never_stretched():
    tone = torch.sin(2 * torch.pi * 100 * torch.arange(512) / 512).expand(16, 1, 512)
    assert (torch.fft.rfft(Augment(BEARING, "vibration")(tone)).abs().argmax(dim=2) == 100).all()
