"""How the target's sensor is worn: the turn or mirror image that maps it back to the source's.

Groups of target windows are paired with the source's by what no turn changes. The best turn is
the one that then brings their directions closest. How common each group is hardly counts.
"""

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from edgeda.core.kinds import sensor_axes
from edgeda.core.signal import Floats, Signal
from edgeda.toolkit.adaptation.teacher.geometry import squared_distances
from edgeda.toolkit.adaptation.teacher.source import SourceStatistics, find_modes

_TARGET_MODES = 24
# A group is compared with every source mode that is about this close to its nearest.
_SOFTNESS = 0.1
# The search starts from each quarter turn and some random ones, at most about 30 degrees apart.
_RANDOM_STARTS, _FOLLOWED = 250, 3
# A limb swings much alike in several mountings. Those with this share of the best gain are kept.
_RIVAL = 0.8
_STEPS = (0.2, 0.1, 0.05, 0.025)  # radians


@dataclass(frozen=True, eq=False)
class Mounting:
    """`turn` maps the target's axes to the source's, and divides their mismatch by `gain`."""

    turn: Floats
    gain: float = 1.0

    @property
    def turned(self) -> bool:
        return self.gain > 1

    def __str__(self) -> str:
        if np.linalg.det(self.turn) < 0:
            return "mirrored, as on the other side of the body"
        return f"turned by about {np.degrees(Rotation.from_matrix(self.turn).magnitude()):.0f}°"

    def matrix(self, signal: Signal) -> Floats:
        """(channels, channels): `matrix @ x` undoes the turn, and its transpose makes it."""
        matrix = np.eye(len(signal.channels), dtype=np.float32)
        for axes, gyro in zip(*sensor_axes(signal), strict=True):
            # In a mirror, rotation changes hand.
            matrix[np.ix_(axes, axes)] = self.turn * (np.linalg.det(self.turn) if gyro else 1)
        return matrix


UNTURNED = Mounting(np.eye(3, dtype=np.float32))


def find_mountings(source: SourceStatistics, free: Floats, directions: Floats) -> list[Mounting]:
    """The best turn for windows with these free points and directions, and any close rivals."""
    free, directions, sizes = find_modes(free, directions, _TARGET_MODES)
    weights = np.sqrt(sizes) / np.sqrt(sizes).sum()
    unlike = squared_distances(free, source.mode_points)
    unlike -= unlike.min(axis=1, keepdims=True)
    ours = source.mode_directions.reshape(len(source.mode_points), -1)

    def mismatch(turns: Floats) -> Floats:
        theirs = _turned(directions, turns).reshape(-1, ours.shape[1])
        gaps = squared_distances(theirs, ours).reshape(len(turns), *unlike.shape) + unlike
        least = gaps.min(axis=2)
        near = np.exp((least[..., None] - gaps) / _SOFTNESS).sum(axis=2)
        total: Floats = (least - _SOFTNESS * np.log(near)).clip(min=1e-2) @ weights
        return total

    rng = np.random.default_rng(0)
    starts = _starts(rng)
    found = mismatch(starts)
    unturned, ends = found[0], []
    for _ in range(_FOLLOWED):
        turn = starts[found.argmin()]
        # The next start must lie over 60 degrees from this one.
        found[np.einsum("nij,ij->n", starts, turn) > 2] = np.inf
        for step in _STEPS:
            nudges = Rotation.from_rotvec(np.vstack([np.zeros(3), rng.normal(0, step, (16, 3))]))
            nearby = nudges.as_matrix().astype(np.float32) @ turn
            turn = nearby[mismatch(nearby).argmin()]
        ends.append(Mounting(turn, float(unturned / mismatch(turn[None])[0])))
    return [it for it in ends if it.gain >= _RIVAL * max(it.gain for it in ends)]


def _starts(rng: np.random.Generator) -> Floats:
    """The first is no turn at all."""
    orders, signs = permutations(range(3)), product((1, -1), repeat=3)
    quarters = [np.eye(3)[list(order)] * sign for order, sign in product(orders, signs)]
    others = Rotation.from_quat(rng.normal(size=(_RANDOM_STARTS, 4))).as_matrix()
    return np.concatenate([quarters, others, -others], dtype=np.float32)


def _turned(directions: Floats, turns: Floats) -> Floats:
    """`Describer.directions` after each of `turns`, in a new first dimension."""
    axes = directions.shape[-1]
    both = np.zeros((len(turns), 1 + axes, 1 + axes), np.float32)
    both[:, 0, 0], both[:, 1:4, 1:4] = 1, turns
    if axes > 3:
        both[:, 4:, 4:] = turns * np.linalg.det(turns)[:, None, None]
    rows = directions.reshape(-1, axes) @ both[:, 1:, 1:].transpose(0, 2, 1)
    return both[:, None] @ rows.reshape(len(turns), -1, 1 + axes, axes)
