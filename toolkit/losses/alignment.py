"""Losses that draw two domains together."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


def reversal_ramp(progress: float) -> float:
    """DANN's weight on the reversed gradient: 2 / (1 + exp(-10 p)) - 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def adversarial(critic: nn.Module, first: Tensor, second: Tensor, reversal: float = 1.0) -> Tensor:
    """The critic's cross-entropy at telling `first` (1) from `second` (0).

    The critic descends it; the features get the gradient times `-reversal`. This is half of DANN's
    domain loss.
    """
    features = torch.cat([first, second])
    return _telling_apart(critic(features.detach().lerp(features, -reversal)), len(first))


def two_player(critic: nn.Module, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The critic's loss, which is minus DARSD's equation 6; and the features', for not fooling it.

    A reversed gradient vanishes once the critic is sure. The second loss swaps the answers instead,
    so it is steepest then.
    """
    features = torch.cat([first, second])
    frozen = {name: weights.detach() for name, weights in critic.named_parameters()}
    swapped = -torch.func.functional_call(critic, frozen, features)
    split = len(first)
    return _telling_apart(critic(features.detach()), split), _telling_apart(swapped, split)


def _telling_apart(logits: Tensor, firsts: int) -> Tensor:
    truth = torch.arange(len(logits), device=logits.device) < firsts
    return functional.binary_cross_entropy_with_logits(logits[:, 0], truth.to(logits.dtype))


def coral(first: Tensor, second: Tensor) -> Tensor:
    """Deep CORAL: the squared distance between covariances, over 4 k^2 for k columns."""
    return (_covariance(first) - _covariance(second)).square().mean() / 4


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(dim=0)
    return centred.T @ centred / max(len(rows) - 1, 1)


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    lengths = first.square().sum(dim=1)[:, None] + second.square().sum(dim=1)
    return (lengths - 2 * first @ second.T).clamp(min=0)


def multi_kernel_mmd(first: Tensor, second: Tensor) -> Tensor:
    """DAN's squared MMD (the biased estimate), averaged over five Gaussian kernels.

    Their bandwidths are 1/4 to 4 times the mean squared distance between distinct rows.
    """
    rows, split = torch.cat([first, second]), len(first)
    distances = _squared_distances(rows, rows)
    typical = (distances.detach().sum() / (len(rows) * (len(rows) - 1))).clamp(min=1e-12)
    kernels = [(distances / (-factor * typical)).exp() for factor in _BANDWIDTHS]
    kernel = torch.stack(kernels).mean(dim=0)
    within = kernel[:split, :split].mean() + kernel[split:, split:].mean()
    return within - 2 * kernel[:split, split:].mean()


def joint_transport(first: Tensor, shares: Tensor, second: Tensor, logits: Tensor) -> Tensor:
    """DeepJDOT: the cheapest way to carry `first`, with its class `shares`, onto `second`.

    A move costs the root mean square difference of features plus the cross-entropy of `logits`, the
    second domain's. POT finds the exact plan on the host: the one loss that waits for it.
    """
    import ot  # Takes a second, and only this loss needs it.

    distances = (_squared_distances(first, second) / first.shape[1] + 1e-12).sqrt()
    cost = distances - shares @ logits.log_softmax(dim=1).T
    plan = ot.emd([], [], cost.detach().cpu().double().nan_to_num().numpy())
    return (torch.as_tensor(plan, dtype=cost.dtype, device=cost.device) * cost).sum()
