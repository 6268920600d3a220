"""The front end for worn sensors: movement, posture, and movement relative to gravity."""

import torch
from torch import Tensor

from edgeda.core.kinds import sensor_axes
from edgeda.core.signal import Signal
from edgeda.toolkit.networks.front import Front

# Vigorous and faint movement differ a hundredfold; this leaves a factor of four between them.
_COMPRESSION = -0.35


class Motion(Front):
    """Gives each channel's movement and mean, and each sensor's movement along gravity and in all.

    Sensors are picked out by constant matrices, as every node of the graph costs time.
    """

    scale: Tensor
    centre: Tensor
    mean_scale: Tensor
    members: Tensor
    gravity: Tensor
    timeline: Tensor

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self.sensors, _ = sensor_axes(signal)
        channels = len(signal.channels)
        members = torch.zeros(len(self.sensors), channels)
        gravity = torch.zeros(channels, channels)
        for sensor, axes in enumerate(self.sensors):
            members[sensor, axes] = 1
            gravity[self.sensors[0], axes] = 1
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("gravity", gravity, persistent=False)
        self.register_buffer("timeline", torch.zeros(signal.window), persistent=False)
        self.register_buffer("scale", torch.ones(channels, 1))
        self.register_buffer("centre", torch.zeros(channels, 1))
        self.register_buffer("mean_scale", torch.ones(channels, 1))

    def fit(self, x: Tensor) -> None:
        movement, whole = x.var(dim=2).mean(dim=0), x.var(dim=(0, 2))
        for axes in self.sensors:
            # The axes of a sensor share a scale, or directions would be bent.
            movement[axes], whole[axes] = movement[axes].mean(), whole[axes].mean()
        whole = torch.where(whole > 0, whole, 1)
        self.scale.copy_(torch.maximum(movement, 1e-4 * whole).rsqrt()[:, None])
        self.mean_scale.copy_(whole.rsqrt()[:, None])
        self.centre.copy_(x.mean(dim=(0, 2))[:, None])

    def absorb(self, turn: Tensor) -> Tensor:
        """Moves the centre to a turned sensor's axes. Returns what turns the output back."""
        self.centre.copy_(turn.T @ self.centre)
        # Along gravity, only a gyro's reading changes: in a mirror, by its sign.
        first, *_ = blocks = [turn[axes][:, axes] for axes in self.sensors]
        signs = torch.stack([(first * block).sum().sign() for block in blocks])
        return torch.block_diag(turn, turn, signs.diag(), signs.abs().diag())  # type: ignore[no-any-return,no-untyped-call]

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean(dim=2, keepdim=True)
        movement = (x - mean) * self.scale
        energy = (movement * movement).mean(dim=(1, 2), keepdim=True)
        movement = movement * (energy + 1e-3) ** _COMPRESSION
        down = self.members * (mean.transpose(1, 2) @ self.gravity)
        down = down / (torch.linalg.vector_norm(down, dim=2, keepdim=True) + 1e-9)
        size = (self.members @ (movement * movement)).sqrt()
        # Adding zeros repeats the mean along time in one node.
        posture = (mean - self.centre) * self.mean_scale + self.timeline
        return torch.cat([movement, posture, down @ movement, size], dim=1)
