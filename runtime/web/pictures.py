"""Windows as the page draws them."""

import msgspec
import numpy as np

from edgeda.core.signal import Floats
from edgeda.runtime.gateway.store.buffer import Buffer

SPECTRUM_POINTS = 128
SPECTRUM_RANGE = 80  # dB; anything fainter would squeeze the rest of the picture

Rows = list[list[float]]


class Picture(msgspec.Struct):
    """Each is (channels, points). `before` and `after` adjoin `x`, where the buffer holds them.

    `spectrum` is a machine's, in dB, evenly from 0 Hz to half the rate.
    """

    x: Rows
    before: Rows | None
    after: Rows | None
    spectrum: Rows | None


def draw(
    buffer: Buffer, row: int, machine: bool
) -> tuple[Rows, Rows | None, Rows | None, Rows | None]:
    """The fields of a `Picture`."""
    earlier, later = buffer.neighbours(row)
    rows, length = [*earlier, row, *later], buffer.signal.window
    starts = np.rint((buffer.stamps[rows] - buffer.stamps[rows[0]]) * buffer.signal.rate)
    joined = np.zeros((buffer.x.shape[1], int(starts[-1]) + length), np.float32)
    for neighbour, start in zip(rows, starts.astype(int), strict=True):
        joined[:, start : start + length] = buffer.x[neighbour]
    own = int(starts[len(earlier)])
    before, after = joined[:, :own], joined[:, own + length :]
    return (
        plain(buffer.x[row]),
        plain(before) if before.size else None,
        plain(after) if after.size else None,
        _spectrum(buffer.x[row]) if machine else None,
    )


def plain(window: Floats) -> Rows:
    """Five digits of the largest value, which keeps JSON short."""
    largest = float(np.abs(window).max())
    digits = 4 - int(np.floor(np.log10(largest))) if 0 < largest < np.inf else 0
    values: Rows = window.astype(np.float64).round(digits).tolist()
    return values


def _spectrum(window: Floats) -> Rows:
    taper = np.hanning(window.shape[1])
    lines = np.abs(np.fft.rfft((window - window.mean(axis=1, keepdims=True)) * taper))
    # The tallest line of each stretch, so that no tone is lost between two points.
    stretches = np.arange(0, lines.shape[1], max(1, lines.shape[1] // SPECTRUM_POINTS))
    levels = 20 * np.log10(np.maximum.reduceat(lines, stretches, axis=1) * 2 / taper.sum() + 1e-20)
    values: Rows = levels.clip(min=levels.max() - SPECTRUM_RANGE).round(1).tolist()
    return values
