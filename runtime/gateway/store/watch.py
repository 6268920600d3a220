"""Keeps a developing fault from being adapted into the normal class.

A fault that grows slowly looks like drift, and each round would move the boundary a little
further. So a machine's windows are adapted on only while its baseline finds them usual, and once
any device has run normally, what is then called an alarm stays one. The owner's word lifts both.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices, Signal
from edgeda.runtime.gateway.store.reservoir import squared_distances, summarise
from edgeda.runtime.health import MachineHealth

Mask = NDArray[np.bool_]

# A window's marks: the device had run normally before it; it was called an alarm or unknown;
# so were its neighbours; and the machine was above its baseline.
WATCHED, SUSPECT, SUSTAINED, RAISED = 1, 2, 4, 8
# A sensor that sends few windows chose this one for being unsure or unusual.
FAVOURED = 64

NORMAL_RUN = 5
SUSTAINED_RUN = 3
REFERENCE_WINDOWS = 256
# Overlapping windows are each other's nearest, so the spread is judged by the third.
NEIGHBOUR = 3
TOLERANCE = 1.3


class Watch(msgspec.Struct, gc=False):
    """Whether a device has run normally, and how its latest windows were called."""

    watching: bool = False
    recognised: bool = False
    normal_run: int = 0
    suspicion: int = 0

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


class Uses(NamedTuple):
    """`target` may be adapted on, and `protect` must never become normal.

    Windows in neither are left out: called normal but unlike the baseline, or the reverse.
    """

    target: Mask
    protect: Mask


def separate(
    x: Floats,
    marks: Indices,
    normal: Mask,
    healthy: Mask,
    health: MachineHealth | None,
    signal: Signal,
) -> Uses:
    """Sort one device's windows, in time order.

    `normal` are those that the model called so, and `healthy` those that the owner did.
    """
    measured = health.usual(x, signal) if health else None
    trusted = measured is not None and health is not None and health.vouched
    usual = np.ones(len(x), bool) if measured is None else measured
    if not trusted:
        usual = usual & (marks & RAISED == 0)
    summaries = np.concatenate([summarise(x[at : at + 256]) for at in range(0, len(x), 256)])
    vouched = healthy | (usual & (trusted | resembles(summaries, summaries[healthy])))
    # The owner's word starts the watch too, even if the model has never agreed.
    suspect = (marks & SUSPECT > 0) | (np.logical_or.accumulate(healthy) & ~normal)
    # A machine's stray alarm is noise, where a wearer's may be a fall.
    lasting = (marks & SUSTAINED > 0) | (measured is None)
    protect = ~vouched & ((suspect & lasting) | ((suspect | ~normal) & ~usual))
    return Uses(vouched | (usual & ~suspect), protect)


def resembles(summaries: Floats, reference: Floats) -> Mask:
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
