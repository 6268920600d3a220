"""Random changes that another person or machine would make to a window, but not to its class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeda.core.kinds import Kind
from edgeda.core.signal import Signal
from edgeda.toolkit.methods.views import Turn

_TILT = 0.25  # radians
_PACE = 0.12
_SHIFT = 0.08
_GAIN = 0.12
_COLOUR = 0.25
_COLOUR_BANDS = 12


class Augment(nn.Module):
    def __init__(self, signal: Signal, kind: Kind) -> None:
        super().__init__()
        self.kind = kind
        self.turn = Turn(signal, _TILT)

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
