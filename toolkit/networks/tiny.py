"""The default encoder's shape at a sixth of its weights, for a microcontroller."""

from torch import Tensor, nn

# Multiples of four, as the C kernel computes four filters at a time.
WIDTHS = (20, 24, 32, 48)
KERNELS = (5, 5, 5, 3)


class Tiny(nn.Module):
    """Export never leaves a submodule named `int8` in float, so adapted weights keep their size."""

    def __init__(self, channels: int, length: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for width, kernel in zip(WIDTHS, KERNELS, strict=True):
            convolution = nn.Conv1d(channels, width, kernel, 2, kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm1d(width), nn.ReLU()]
            channels = width
        self.int8 = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        steps: Tensor = self.int8(x)
        return steps.mean(dim=2)
