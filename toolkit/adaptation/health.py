"""Holds a round's labels for a machine against the physics of its band levels.

The teacher sees only how the windows group. So it can find a healthy class in a machine that is
only worn, name the states of a rig that is unlike the source, or give a new fault an old name.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from edgeda.core.kinds import MIN_SPECTRUM
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.health.features import BANDS, RMS, analyser_of
from edgeda.runtime.health.pattern import UNNAMED_PREFIX, Pattern
from edgeda.runtime.health.states import find_states
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.proposal import UNLABELED, Proposal, RefusedError
from edgeda.toolkit.methods.job import Arrays

# Healthy windows that spread wider than this many source classes are more than one state.
_ONE_STATE = 1.6
_FEWEST = 5
# Two groups are apart at this many standard deviations. Cutting one group in two gives about 3.
_APART = 4.2
# How far classes lie from the source's, as a share of the distance between the source's classes.
# Beyond the first, only a full set of several groups tells which is which; beyond the second,
# nothing does.
_SHIFTED, _FOREIGN = 0.6, 1.25
_FULL_SET = 0.8
# In dB: faults this much louder than health make loudness a sign of a fault.
_LOUDER = 2.0
# A group of which this share is nearer to a fault than to health is not healthy.
_WORN_SHARE = 0.3
# A second group within a class is another state once it lies this share of the way to a neighbour.
_OTHER_STATE = 0.5
# If two groups fit a class within this ratio, nothing says which of them it is.
_AS_GOOD = 1.25
# At most this share of the windows that have a label may pass for a state that has none.
_NAMED_WITHIN = 0.01


class _Classes:
    """The band levels of labelled windows, and the centre of each class that has enough of them."""

    def __init__(self, windows: Windows, labels: Indices) -> None:
        self.levels = analyser_of(windows.signal).summaries(windows.x)["levels"].astype(np.float32)
        self.bands = self.levels[:, :, BANDS].reshape(len(labels), -1)
        self.rows = {int(it): np.flatnonzero(labels == it) for it in np.unique(labels)}
        self.drop(labels == UNLABELED)

    def drop(self, windows: NDArray[np.bool_]) -> None:
        left = {label: rows[~windows[rows]] for label, rows in self.rows.items()}
        self.rows = {label: rows for label, rows in left.items() if len(rows) >= _FEWEST}
        self.centres = {label: self.centre(rows) for label, rows in self.rows.items()}

    def centre(self, rows: Indices) -> Floats:
        centre: Floats = np.median(self.bands[rows], axis=0)
        return centre

    def loudness(self, label: int) -> float:
        return float(np.median(self.levels[self.rows[label], :, RMS].mean(axis=1)))

    def apart(self, first: Indices, second: Indices) -> bool:
        one, other = self.bands[first], self.bands[second]
        direction = (one.mean(axis=0) - other.mean(axis=0)) / (one.var(0) + other.var(0) + 1e-3)
        here, there = one @ direction, other @ direction
        return bool((here.mean() - there.mean()) ** 2 > _APART**2 * (here.var() + there.var()) / 2)


def guard_machine(proposal: Proposal, normal: int) -> Indices:
    """The labels to learn: alarms stay where health is not shown, and new faults get none.

    Raises:
        RefusedError: The data fits no class.
    """
    labels, known = proposal.labels, proposal.known
    cleared = (labels == normal) & (proposal.present != normal) & (known == UNLABELED)
    if vouched := bool((known == normal).any()):
        cleared &= proposal.distances[known == normal].min(axis=0) > _ONE_STATE
    if proposal.windows.signal.window < MIN_SPECTRUM:
        return np.where(cleared, proposal.present, labels)
    source = _Classes(proposal.source.windows, proposal.source.y)
    target = _Classes(proposal.windows, np.where(np.isin(labels, list(source.rows)), labels, -1))
    if not target.rows or len(source.rows) < 2:
        return np.where(cleared, proposal.present, labels)

    unnamed = _other_states(source, target) & (known == UNLABELED)
    target.drop(unnamed)
    cut_up = [
        pair
        for pair in combinations(target.rows, 2)
        if not target.apart(*(target.rows[it] for it in pair))
        and source.apart(*(source.rows[it] for it in pair))
    ]
    groups = len(target.rows) - len({second for _, second in cut_up})
    complete = groups >= _FULL_SET * len(source.rows)
    resonates = analyser_of(proposal.windows.signal).hears_bearings
    if resonates and len(np.setdiff1d(known, [UNLABELED, normal])) == 0:
        _check_fit(source, target, complete and groups > 2)
    distinct = complete and not any(normal in pair for pair in cut_up)
    if not vouched and distinct and _shows_health(source, target, normal):
        cleared[:] = False
    labels = np.where(cleared, proposal.present, labels)
    return np.where(unnamed, UNLABELED, labels)


def with_unnamed(arrays: Arrays, windows: Windows, labels: Indices, guarded: bool) -> Arrays:
    """A run's arrays, with a description of the states that fit no class.

    They are those that the guard left without a label, if `guarded`, or else an earlier round's.
    The description is narrowed to leave out what has a label, and dropped if that leaves nothing.
    """
    pattern = Pattern.from_arrays(arrays, UNNAMED_PREFIX)
    arrays = {name: it for name, it in arrays.items() if not name.startswith(UNNAMED_PREFIX)}
    named = labels != UNLABELED
    found = guarded and np.count_nonzero(~named) >= 2 * _FEWEST
    if not found and pattern is None:
        return arrays
    rows = analyser_of(windows.signal).summaries(windows.x)
    if found or pattern is None:
        own = rows[~named]
        pattern = Pattern.fit(own, find_states(own["levels"].astype(np.float32), own["rpm"]))
    nearest = float(np.quantile(pattern.distance(rows[named]), _NAMED_WITHIN))
    if nearest <= pattern.usual:
        return arrays
    # Halfway to what has a label, and no more than twice the states' own reach.
    room = (nearest - pattern.usual) / (1 - pattern.usual)
    return arrays | pattern.widened(min(room, max(room / 2, 1), 2)).arrays(UNNAMED_PREFIX)


def _check_fit(source: _Classes, target: _Classes, complete: bool) -> None:
    """Speed and load change a machine's loudness, but its resonances stay where they are."""
    shifts = np.array([centre - source.centres[label] for label, centre in target.centres.items()])
    misfit = _size(shifts - shifts.mean()).mean()
    between = np.mean([_size(a - b) for a, b in combinations(source.centres.values(), 2)])
    if misfit > (_FOREIGN if complete else _SHIFTED) * between:
        raise RefusedError(
            "The data fits none of the model's classes: this machine vibrates unlike the one that "
            "it was trained on, so its states cannot be named without labels."
        )


def _shows_health(source: _Classes, target: _Classes, normal: int) -> bool:
    """Whether the group that is called normal could be a healthy machine."""
    faults = [label for label in target.rows if label != normal]
    if normal not in target.rows or not faults:
        return False
    louder = min(map(source.loudness, faults)) > source.loudness(normal) + _LOUDER
    if louder and target.loudness(normal) > min(map(target.loudness, faults)):
        return False
    rises = np.array([source.centres[it] - source.centres[normal] for it in faults]).clip(min=0)
    if _size(rises).max() < _LOUDER:
        return True  # The source's faults raise no band, so levels tell nothing.
    # Several faults tell how much louder this machine is. A single one may just have grown.
    gain = np.mean([target.centres[it] - source.centres[it] for it in faults]) * (len(faults) > 1)
    healthy = target.bands[target.rows[normal]]
    for bands in (healthy, healthy - gain):
        nearest = (np.square(source.bands).sum(axis=1) - 2 * bands @ source.bands.T).argmin(axis=1)
        if np.mean(~np.isin(nearest, source.rows[normal])) < _WORN_SHARE:
            return True
    return False


def _other_states(source: _Classes, target: _Classes) -> NDArray[np.bool_]:
    """Marks the groups that share a class with one that is more like the source's."""
    shift = np.median([it - source.centres[label] for label, it in target.centres.items()], axis=0)
    others, split = np.zeros(len(target.bands), bool), set()
    for label, rows in target.rows.items():
        centre = source.centres[label]
        nearest = min(_size(it - centre) for name, it in source.centres.items() if name != label)
        own = [source.centre(it) for it in _states(source, source.rows[label])]
        width = max((_size(a - b) for a, b in combinations(own, 2)), default=0.0)
        states = _states(target, rows)
        misfits = np.array([_size(target.centre(it) - shift - centre) for it in states])
        best, reach = states[misfits.argmin()], max(_OTHER_STATE * nearest, width)
        for state, misfit in zip(states, misfits, strict=True):
            gap = _size(target.centre(state) - target.centre(best))
            if gap > reach and target.apart(state, best):
                others[state] = True
                split.add(label)
                if misfit < _AS_GOOD * misfits.min() and 2 * len(state) > len(best):
                    others[best] = True
    # Where every class comes in several groups, those are the machine's speeds or loads.
    if not split or len(split) >= _FULL_SET * len(target.rows):
        return np.zeros_like(others)
    return _with_neighbours(target, others)


def _with_neighbours(target: _Classes, others: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A state's fringe may have got another label. It is taken along, but never half of a class."""
    bands = target.bands - target.bands.mean(axis=0)
    gaps = np.square(bands).sum(axis=1) - 2 * bands @ bands.T
    neighbours = gaps.argpartition(_FEWEST, axis=1)[:, : _FEWEST + 1]
    grown = others
    for _ in range(_FEWEST):
        grown = grown | (grown[neighbours].sum(axis=1) >= 2)
    for rows in target.rows.values():
        if 2 * grown[rows].sum() > len(rows) + others[rows].sum():
            grown[rows] = others[rows]
    return grown


def _states(classes: _Classes, rows: Indices) -> list[Indices]:
    return [rows[it] for it in find_states(classes.levels[rows], np.full(len(rows), np.nan))]


def _size(gaps: Floats) -> Floats:
    """The typical band's difference."""
    size: Floats = np.sqrt(np.square(gaps).mean(axis=-1))
    return size
