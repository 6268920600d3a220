"""Source hold-outs that share no sample with the windows left for training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows, Windows

_FINGERPRINT_VALUES = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def split(data: LabeledWindows, share: float) -> tuple[LabeledWindows, LabeledWindows]:
    """(training, hold-out). The hold-out is whole domains, if the others still show every class.

    The same person's later windows would flatter a model.
    """
    names, held = domains(data), np.zeros(len(data), bool)
    wanted = max(round(share * len(names)), share > 0) if len(names) > 1 else 0
    for name in names[::-1]:
        more = held | (data.windows.domain == name)
        if wanted and np.isin(data.y[more], data.y[~more]).all():
            held, wanted = more, wanted - 1
    if not held.any():
        return split_in_time(data, share)
    return data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))


def domains(data: LabeledWindows) -> NDArray[np.str_]:
    """The people or machines that the data names, in order."""
    return np.setdiff1d([""] if data.windows.domain is None else data.windows.domain, [""])


def join(parts: Sequence[LabeledWindows]) -> LabeledWindows:
    """Parts with the same signal and classes. Their domains are kept, but not their clocks."""
    named = [it.windows.domain for it in parts if it.windows.domain is not None]
    domain = np.concatenate(named) if sum(map(len, named)) == sum(map(len, parts)) > 0 else None
    x = np.concatenate([it.windows.x for it in parts])
    windows = Windows(x, parts[0].windows.signal, domain=domain)
    return LabeledWindows(windows, np.concatenate([it.y for it in parts]), parts[0].classes)


def split_in_time(data: LabeledWindows, share: float) -> tuple[LabeledWindows, LabeledWindows]:
    """Each class gives its last recordings, or else its last block of time.

    Windows that overlap the hold-out go to neither side. A class that would lose over half of its
    windows stays whole in training.
    """
    training = np.ones(len(data), bool)
    held = np.zeros(len(data), bool)
    for label in np.unique(data.y):
        rows = np.flatnonzero(data.y == label)
        count = int(share * len(rows) + 0.5)
        if count:
            windows = data.windows.take(rows)
            out, touching = (_by_content if windows.t is None else _by_time)(windows, count)
            if 2 * np.count_nonzero(out | touching) <= len(rows) + 1:
                held[rows], training[rows] = out, ~(out | touching)
    return data.take(np.flatnonzero(training)), data.take(np.flatnonzero(held))


def _last(groups: Indices, within: NDArray[np.generic], count: int) -> NDArray[np.bool_]:
    """About `count` windows from the end, as whole groups where their sizes allow."""
    order = np.lexsort((within, groups))
    whole = len(order) - 1 - np.flatnonzero(np.diff(groups[order]))
    near = whole[(2 * whole >= count) & (whole <= min(2 * count, len(order) // 2))]
    if len(near):
        count = near[np.abs(near - count).argmin()]
    out = np.zeros(len(order), bool)
    out[order[-count:]] = True
    return out


def _by_time(windows: Windows, count: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    assert windows.t is not None
    recording = np.zeros(len(windows), np.int64) if windows.recording is None else windows.recording
    out = _last(recording, windows.t, count)
    # Only the first recording of the hold-out can have been cut in two.
    cut = recording == recording[out].min()
    span = (windows.signal.window - 0.5) / windows.signal.rate
    return out, cut & (windows.t > windows.t[out & cut].min() - span)


def _by_content(windows: Windows, count: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """With no clock, shared samples show which windows are neighbours, even after a shuffle."""
    first, second = _overlaps(windows.x)
    both = np.r_[first, second].astype(np.int32), np.r_[second, first].astype(np.int32)
    graph = coo_array((np.ones(len(both[0])), both), shape=(len(windows),) * 2).tocsr()
    _, stretch = csgraph.connected_components(graph, directed=False)
    # On a chain of overlaps this ordering walks from one end to the other.
    along = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
    out = _last(stretch if windows.recording is None else windows.recording, along, count)
    touching = graph @ out.astype(float) > 0
    # One step further, an overlap can be shorter than a fingerprint: an end sample shows it.
    further = np.flatnonzero((graph @ touching.astype(float) > 0) & ~touching)
    ends = windows.x[further, 0][:, [0, -1]]
    touching[further] = np.isin(ends, windows.x[out, 0]).any(axis=1)
    return out, touching


def _overlaps(x: Floats) -> tuple[Indices, Indices]:
    """Pairs of windows where the opening samples of one occur somewhere in the other."""
    _, channels, length = x.shape
    run = min(-(-_FINGERPRINT_VALUES // channels), length)
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32)
    prints = np.zeros((len(x), length - run + 1), np.uint64)
    for offset in range(run):
        for channel in range(channels):
            prints += bits[:, channel, offset : offset + prints.shape[1]]
            prints *= _MIXER
    openings, owners = np.unique(prints[:, 0], return_index=True)
    # A table of the top bits spares nearly every position the search.
    likely = np.zeros(1 << 22, bool)
    likely[openings >> np.uint64(42)] = True
    window, position = np.nonzero(likely[prints >> np.uint64(42)])
    found = np.searchsorted(openings, prints[window, position]).clip(max=len(openings) - 1)
    hit = openings[found] == prints[window, position]
    return window[hit], owners[found[hit]]


def sample(data: LabeledWindows, limit: int, seed: int = 0) -> LabeledWindows:
    """At most `limit` windows in their stored order, thinning the commonest classes first."""
    if len(data) <= limit:
        return data
    shuffled = np.random.default_rng(seed).permutation(len(data))
    by_class = shuffled[np.argsort(data.y[shuffled], kind="stable")]
    turn = np.arange(len(data)) - np.searchsorted(data.y[by_class], data.y[by_class])
    return data.take(np.sort(by_class[np.argsort(turn, kind="stable")[:limit]]))
