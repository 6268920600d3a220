import numpy as np
import pytest
import torch

from edgeda.core.errors import UsageError
from edgeda.core.kinds import signal_kind
from edgeda.core.signal import Signal
from edgeda.runtime.scoring import macro_f1
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.augment import Augment
from edgeda.toolkit.training import train
from support.fields import BEARING, WATCH, bearing, only, unlabeled, wearer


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
    assert run.verdict.promoted
    assert score(run, test) > 0.9
    basis = run.network.basis.vectors.detach()
    assert torch.allclose(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-4)


def test_training_on_a_healthy_machine_keeps_the_faults():
    run = train(bearing(), only(bearing(seed=1), 0).windows, device="cpu")
    assert not run.verdict.promoted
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
    assert run.verdict.promoted
    assert score(run, levels(0.8)) > 0.8


def test_vibration_is_never_stretched():
    tone = torch.sin(2 * torch.pi * 100 * torch.arange(512) / 512).expand(16, 1, 512)
    assert (torch.fft.rfft(Augment(BEARING, "vibration")(tone)).abs().argmax(dim=2) == 100).all()
