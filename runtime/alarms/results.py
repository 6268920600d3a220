"""What a model and the quality checks say of each window."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats
from edgeda.runtime.conditioning import FROZEN, SourceProfile, describe_faults, window_faults

if TYPE_CHECKING:
    from edgeda.runtime.model import Model

# States that are no class of the model's.
OFFLINE, STOPPED, UNKNOWN, SENSOR_FAULT = "offline", "stopped", "unknown", "sensor_fault"
FROZEN_FLAG = describe_faults(FROZEN)
STOPPED_BELOW = 0.2

# A window's label, confidence and novelty; a monitor's score; and why the label means little.
Result = tuple[str, float, float, float | None, str | None]


def classify(model: "Model", x: Floats, flags: list[str | None]) -> list[Result]:
    if not len(x):
        return []
    outputs, classes = model.run(x), model.manifest.classes
    novelties = model.novelty(outputs.embedding).tolist()
    scores = outputs.embedding[:, 0].tolist() if model.manifest.is_monitor else [None] * len(x)
    rows = zip(outputs.probabilities.tolist(), novelties, scores, flags, strict=True)
    # Most batches are small, and then a numpy call costs more than this loop.
    return [
        (classes[row.index(best := max(row))], best, novelty, score, flag)
        for row, novelty, score, flag in rows
    ]


def flag_windows(
    x: Floats, profile: SourceProfile | None, stopped_below: float
) -> list[str | None]:
    """Why each window's label means little, if it does. With `stopped_below` 0, none is stopped."""
    flags: list[str | None] = [None] * len(x)
    faults = window_faults(x, profile)
    if stopped_below:
        for row in stopped(x, profile, stopped_below).nonzero()[0].tolist():
            flags[row] = STOPPED
    for row in faults.nonzero()[0].tolist():
        if flags[row] is None or faults[row] & FROZEN:
            flags[row] = describe_faults(faults[row])
    return flags


def stopped(
    x: Floats, profile: SourceProfile | None, below: float = STOPPED_BELOW
) -> NDArray[np.bool_]:
    """Which windows vibrate, on every channel, at under `below` times the source's quietest."""
    if profile is None or not any(profile.quietest):
        return np.zeros(len(x), bool)
    motion = x - np.einsum("ncs->nc", x)[:, :, None] * (1 / x.shape[2])
    limit = [(below * level) ** 2 * x.shape[2] or np.inf for level in profile.quietest]
    quiet: NDArray[np.bool_] = (np.einsum("ncs,ncs->nc", motion, motion) < limit).all(axis=1)
    return quiet
