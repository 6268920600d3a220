"""Finds a machine's operating states (speeds, loads, stopped) in its healthy summaries."""

import numpy as np

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.health import thresholds
from edgeda.runtime.health.features import RMS

_ROUNDS = 8


def find_states(levels: Floats, rpm: Floats) -> list[Indices]:
    """The rows of each state, quietest first. Knocks are in none. Rows are in time order."""
    points = levels.reshape(len(levels), -1) / np.sqrt(levels[0].size)
    if np.isfinite(rpm).all():
        speed = np.log(rpm.clip(min=1)) / np.log(thresholds.SAME_SPEED)
        points = np.column_stack([points, thresholds.STATE_GAP * speed])
    states: list[Indices] = []
    waiting = [np.arange(len(points))]
    while waiting:
        rows = waiting.pop(0)
        full = len(states) + len(waiting) + 1 >= thresholds.MOST_STATES
        side = None if full or len(rows) <= thresholds.STATE_ROWS else _split(points[rows])
        parts = [] if side is None else [rows[side], rows[~side]]
        if lasting := [part for part in parts if _lasts(part, len(points))]:
            waiting += lasting
        else:
            states.append(rows)
    return sorted(states, key=lambda rows: float(levels[rows, :, RMS].mean()))


def _split(points: Floats) -> Indices | None:
    """Two means, started along the main axis; None if only noise sets them apart."""
    points = points - points.mean(axis=0)
    axis = points[np.einsum("nd,nd->n", points, points).argmax()]
    for _ in range(_ROUNDS):
        axis = points @ axis @ points
        axis /= np.linalg.norm(axis) + 1e-12
    side = points @ axis > 0
    for _ in range(_ROUNDS):
        if side.all() or not side.any():
            return None
        first, second = points[side].mean(axis=0), points[~side].mean(axis=0)
        before, side = side, (points - (first + second) / 2) @ (first - second) > 0
        if (before == side).all():
            break
    within = np.square(points - np.where(before[:, None], first, second)).sum() / len(points)
    by_chance = 2 * within * (1 / before.sum() + 1 / (~before).sum())
    return before if np.square(first - second).sum() - by_chance > thresholds.STATE_GAP**2 else None


def _lasts(rows: Indices, total: int) -> bool:
    if len(rows) < thresholds.STATE_ROWS:
        return False
    run = thresholds.RUN - 1
    return len(rows) >= thresholds.STATE_SHARE * total or run in rows[run:] - rows[:-run]
