"""How the target's sensor is worn: the quarter turn or mirror image that maps the source to it."""

from itertools import permutations, product

import numpy as np

from edgeda.core.kinds import sensor_axes
from edgeda.core.signal import Floats, Signal
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.teacher.descriptors import Describer, Views, take
from edgeda.toolkit.adaptation.teacher.geometry import points, squared_distances

_PROBES = 128
_COMPARED = 192
# The first is "as in the source".
MOUNTINGS: Floats = np.array(
    [
        np.eye(3)[list(order)] * signs
        for order in permutations(range(3))
        for signs in product((1, -1), repeat=3)
    ],
    np.float32,
)


def remount(x: Floats, signal: Signal, mounting: int, back: bool = False) -> Floats:
    """The windows as a sensor worn that way would have read them; `back` undoes that."""
    if not mounting:
        return x
    turn, x = MOUNTINGS[mounting].T if back else MOUNTINGS[mounting], x.copy()
    for axes, gyro in zip(*sensor_axes(signal), strict=True):
        # In a mirror, rotation changes hand.
        x[:, axes] = (turn * np.linalg.det(turn) if gyro else turn) @ x[:, axes]
    return x


class MountingSearch:
    """Ranks the mountings by how close each brings the source to some target windows."""

    def __init__(self, source: Windows, describe: Describer, rng: np.random.Generator) -> None:
        x, signal = rng.permutation(source.x)[:_PROBES], source.signal
        unturned = describe(x)
        self._turned = [
            unturned | describe(remount(x, signal, mounting), free=False)
            for mounting in range(len(MOUNTINGS))
        ]

    def rank(self, target: Views) -> list[int]:
        """Every mounting, the best first."""
        size = len(target["level"])
        target = take(target, np.arange(0, size, -(-size // _COMPARED)))
        theirs = points(target, evenness=0.25)

        def cost(mounting: int) -> float:
            source = self._turned[mounting]
            ours = points(source, evenness=0.25)
            # Standardising the target forgives any shift; the raw comparison knows where down is.
            shape = squared_distances(theirs, ours).min(axis=1).mean()
            raw = squared_distances(points(target, source, 0.25), ours).min(axis=1).mean()
            return float(shape + 0.5 * raw)

        return sorted(range(len(MOUNTINGS)), key=cost)
