"""One contract for every encoder, export included."""

import numpy as np
import pytest
import torch

from edgeda.core.signal import Signal
from edgeda.export import export_model
from edgeda.runtime.model import Model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.augment import Turn
from edgeda.toolkit.networks import ENCODERS, Network, NetworkSpec
from edgeda.toolkit.networks.basis import Basis
from edgeda.toolkit.networks.front import Standardise
from support.signals import SIGNAL


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("shape", [(3, 125), (1, 5120), (2, 1)])
def test_every_encoder_learns_from_and_exports_any_window(encoder, shape, tmp_path):
    signal = Signal(tuple(f"ch{n + 1}" for n in range(shape[0])), 50.0, shape[1])
    network = Network(NetworkSpec(signal, 3, encoder=encoder, basis=24, head="wide"))
    x = 5 + 3 * torch.randn(9, *shape)
    network.front.fit(x)
    network(x)[0][:, 0].sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())

    probabilities, embedding = network.predict(x.numpy())
    assert network.training
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert network.predict(x[:1].numpy())[1] == pytest.approx(embedding[:1], abs=1e-5)
    data = LabeledWindows(Windows(x.numpy(), signal), np.arange(9) % 3, ("a", "b", "c"))
    export_model(network, tmp_path / "model", data, None, method="test")
    exported = Model.load(tmp_path / "model", "float").run(x.numpy())
    assert exported.probabilities == pytest.approx(probabilities, abs=1e-4)


def test_the_tcn_is_causal_and_sees_61_steps():
    blocks = ENCODERS["tcn"](1, 128).eval().blocks
    x = torch.randn(2, 1, 1, 128, requires_grad=True)
    blocks(x)[..., 100].sum().backward()
    seen = x.grad.abs().sum(dim=(0, 1, 2)).nonzero().flatten()
    assert (seen.min(), seen.max()) == (40, 100)


@pytest.mark.parametrize("push", [1e-3, 1e-1, 1.0])
def test_the_basis_returns_to_the_nearest_orthonormal_matrix(push):
    basis = Basis(128, 24)
    basis.vectors.data += push * torch.randn(128, 24).sign()
    left, _, right = torch.linalg.svd(basis.vectors.data, full_matrices=False)
    basis.orthonormalise()
    assert torch.allclose(basis.vectors, left @ right, atol=1e-5)


def test_standardising_leaves_a_constant_channel_finite():
    x = torch.stack(
        [7 + 4 * torch.randn(50, 20), torch.full((50, 20), 9.81), torch.zeros(50, 20)], 1
    )
    front = Standardise(3)
    front.fit(x)
    assert front(x)[:, 0].std().item() == pytest.approx(1, abs=1e-2)
    assert front(x + 0.01)[:, 1:].abs().max() < 0.011


def test_calibration_takes_the_statistics_of_the_windows_given():
    network = Network(NetworkSpec(SIGNAL, 3))
    x = 4 + 2 * torch.randn(64, 3, 128)
    network.calibrate(x)
    assert torch.allclose(network.infer(x)[1], network.embed(x), atol=1e-2)


def test_the_sensors_of_a_window_turn_together():
    channels = ("acc_x", "acc_y", "acc_z", "temp", "gyro_z", "gyro_y", "gyro_x")
    x = torch.randn(5, 7, 10)
    x[:, 4:] = x[:, :3].flip(1)
    view = Turn(Signal(channels, 50.0, 10), 0.25)(x)
    assert not torch.allclose(view, x, atol=1e-2)
    assert torch.allclose(view[:, :3].norm(dim=1), x[:, :3].norm(dim=1), atol=1e-5)
    assert torch.allclose(view[:, 4:], view[:, :3].flip(1))
    assert torch.equal(view[:, 3], x[:, 3])
