"""Random changes that another person or machine would make to a window, but not to its class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeda.core.channels import triads
from edgeda.core.kinds import Kind
from edgeda.core.signal import Signal

TILT = 0.4  # radians
_PACE = 0.12
_SHIFT = 0.08
_GAIN = 0.12
_COLOUR = 0.25
_COLOUR_BANDS = 12


class Turn(nn.Module):
    """Turns every x, y, z triple of a window alike, by about `angle` radians around each axis."""

    triples: Tensor

    def __init__(self, signal: Signal, angle: float) -> None:
        super().__init__()
        self.angle = angle
        rows = [row for axes in triads(signal.channels).values() for row in axes]
        self.register_buffer("triples", torch.tensor(rows, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        if not len(self.triples):
            return x
        # Rotation by the quaternion (1, axis), applied to the identity to get its matrix.
        axis = self.angle / 2 * torch.randn(len(x), 1, 3, 1, device=x.device)
        identity = torch.eye(3, device=x.device)
        across = axis.cross(identity[None, None], dim=2)
        shift = 2 * (across + axis.cross(across, dim=2)) / (1 + axis.square().sum(2, True))
        vectors = torch.unflatten(x[:, self.triples], 1, (-1, 3))
        return x.index_add(1, self.triples, (shift @ vectors).flatten(1, 2))


class Augment(nn.Module):
    def __init__(self, signal: Signal, kind: Kind, tilt: float = TILT) -> None:
        super().__init__()
        self.kind = kind
        self.turn = Turn(signal, tilt)

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "vibration":
            # Resonances do not move with speed, so time is shifted but never stretched.
            return _roll(_colour(x))
        if self.kind == "motion":
            x = _stretch(self.turn(x))
        mean = x.mean(dim=2, keepdim=True)
        return torch.lerp(mean, x, (_GAIN * torch.randn_like(x[:, :1, :1])).exp())


def _stretch(x: Tensor) -> Tensor:
    """Another pace and starting point; the window is mirrored where it runs out."""
    last = x.shape[2] - 1
    pace, shift = 2 * torch.rand(2, len(x), 1, 1, device=x.device) - 1
    at = (torch.arange(last + 1, device=x.device) - last / 2) * (_PACE * pace).exp()
    at = last - (last - (at + last * (0.5 + _SHIFT * shift)).abs()).abs()
    before = at.long().clamp(max=last - 1)
    rows = before.expand_as(x)
    return torch.lerp(x.gather(2, rows), x.gather(2, rows + 1), at - before)


def _colour(x: Tensor) -> Tensor:
    """Another path from the source of the vibration to the sensor: a smooth random filter."""
    spectrum = torch.fft.rfft(x)
    gains = _COLOUR * torch.randn(len(x), 1, _COLOUR_BANDS + 1, device=x.device)
    gains = functional.interpolate(
        gains[..., 1:] + gains[..., :1], spectrum.shape[2], mode="linear"
    )
    coloured: Tensor = torch.fft.irfft(spectrum * gains.exp(), x.shape[2])
    return coloured


def _roll(x: Tensor) -> Tensor:
    length = x.shape[2]
    starts = torch.randint(length, (len(x),), device=x.device)
    return x.repeat(1, 1, 2).unfold(2, length, 1)[torch.arange(len(x), device=x.device), :, starts]
