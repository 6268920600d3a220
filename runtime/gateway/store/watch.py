"""Keeps a developing fault from being adapted into the normal class.

A fault that grows slowly looks like drift, and each round would move the boundary a little
further. So once a device has run normally, its first normal windows become a fixed baseline, and
only windows that still resemble it may be adapted on. The owner's word widens the baseline.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.conditioning import SourceProfile
from edgeda.runtime.gateway.store.reservoir import squared_distances, summarise

Mask = NDArray[np.bool_]

# A window's marks: the device had run normally before it; it was called an alarm or unknown;
# and so were its neighbours.
WATCHED, SUSPECT, SUSTAINED = 1, 2, 4

NORMAL_RUN = 5
SUSTAINED_RUN = 3
BASELINE_WINDOWS = 64
REFERENCE_WINDOWS = 256
# Overlapping windows are each other's nearest, so the spread is judged by the third.
NEIGHBOUR = 3
TOLERANCE = 1.3
STOPPED_BELOW = 0.2


class Watch(msgspec.Struct, gc=False):
    """One device's record. `baseline` holds summaries of its first normal windows, as float16."""

    watching: bool = False
    recognised: bool = False
    normal_run: int = 0
    suspicion: int = 0
    baseline: bytes = b""

    def mark(self, normal: bool, unknown: bool) -> int:
        """The marks of the next window, which the model called `normal` or an alarm."""
        if not self.watching:
            self.normal_run = self.normal_run + 1 if normal else 0
            self.watching = self.normal_run >= NORMAL_RUN
            if not self.watching:
                return 0
        # A device that has looked unknown from its first day has shifted, not changed.
        if normal and not (unknown and self.recognised):
            self.recognised = not unknown
            if self.suspicion:
                self.suspicion -= 1
            return WATCHED
        if self.suspicion < 2 * SUSTAINED_RUN:
            self.suspicion += 1
        return WATCHED | SUSPECT | (SUSTAINED if self.suspicion >= SUSTAINED_RUN else 0)

    def learn(self, summary: Floats) -> None:
        """Offer the summary of a window whose marks were WATCHED alone."""
        if len(self.baseline) < BASELINE_WINDOWS * 2 * len(summary):
            self.baseline += summary.astype(np.float16).tobytes()


class Verdicts(NamedTuple):
    """`target` may be adapted on, and `protect` must never become normal.

    Windows in neither are left out: called normal but unlike the baseline, or the reverse.
    """

    target: Mask
    protect: Mask


def separate(x: Floats, marks: Indices, watch: Watch, healthy: Mask) -> Verdicts:
    """Sort one device's windows, in time order. `healthy` are those its owner called normal."""
    summaries = np.concatenate([summarise(x[at : at + 256]) for at in range(0, len(x), 256)])
    baseline = np.frombuffer(watch.baseline, np.float16).reshape(-1, summaries.shape[1])
    usual = _resembles(summaries, baseline.astype(np.float32))
    vouched = _resembles(summaries, summaries[healthy])
    # The owner's word starts the watch too, even if the model has never agreed.
    watched = (marks & WATCHED > 0) | np.logical_or.accumulate(healthy)
    suspect = marks & SUSPECT > 0
    target = healthy | ~watched | (~suspect & (usual | vouched))
    protect = suspect & ~healthy & ~vouched & (~usual | (marks & SUSTAINED > 0))
    return Verdicts(target, protect)


def stopped(x: Floats, profile: SourceProfile | None, below: float = STOPPED_BELOW) -> Mask:
    """Which windows vibrate, on every channel, at under `below` times the source's quietest."""
    if profile is None or not profile.quietest:
        return np.zeros(len(x), bool)
    motion = x - np.einsum("ncs->nc", x)[:, :, None] * (1 / x.shape[2])
    limit = [(below * level) ** 2 * x.shape[2] or np.inf for level in profile.quietest]
    quiet: Mask = (np.einsum("ncs,ncs->nc", motion, motion) < limit).all(axis=1)
    return quiet & (below > 0 and any(profile.quietest))


def _resembles(summaries: Floats, reference: Floats) -> Mask:
    """Which windows lie about as close to the reference as its own members do."""
    if len(reference) <= NEIGHBOUR:
        return np.zeros(len(summaries), bool)
    reference = reference[:: -(-len(reference) // REFERENCE_WINDOWS)]
    own = np.sort(squared_distances(reference, reference), axis=1)[:, NEIGHBOUR]
    limit = TOLERANCE**2 * np.quantile(own, 0.95)
    close = [
        (squared_distances(summaries[start : start + 64], reference) <= limit).sum(axis=1)
        for start in range(0, len(summaries), 64)
    ]
    return np.concatenate(close) >= NEIGHBOUR
