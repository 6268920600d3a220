"""What is known about the place that a model is adapted to."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgeda.core.signal import Floats, Indices
from edgeda.runtime.conditioning import SourceProfile, window_faults
from edgeda.runtime.gateway.store.reservoir import choose
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.proposal import UNLABELED
from edgeda.toolkit.methods.holdout import sample

# The teacher's cost is quadratic in this, and more windows would not label any better.
MOST_WINDOWS = 1200
_MOST_LABELS = 600


@dataclass(frozen=True)
class Field:
    """`labels` come from the owner, and use the model's classes.

    `protect` must never be adapted into the normal class. `earlier` is what the current model was
    adapted on, which a new one must not forget. `recognised` is the share of `labels`, or else of
    `target`, that the current model does not call unknown. `profile` is the recorded source's.
    """

    target: Windows
    via: tuple[Windows, ...] = ()
    labels: LabeledWindows | None = None
    protect: Windows | None = None
    earlier: Windows | None = None
    recognised: float = 1.0
    profile: SourceProfile | None = None


def sound_rows(windows: Windows, profile: SourceProfile) -> Indices:
    """The windows that are neither frozen nor clipped, thinned so that every state is kept."""
    rows = np.flatnonzero(window_faults(windows.x, profile) == 0)
    if len(rows) <= MOST_WINDOWS:
        return rows
    x = windows.x if len(rows) == len(windows) else windows.x[rows]
    return rows[choose(x, np.zeros(len(x), np.int64), MOST_WINDOWS)]


def round_windows(field: Field, profile: SourceProfile) -> tuple[Windows, Indices]:
    """The sound windows of target and labels, each once; and their labels, or UNLABELED."""
    windows = field.target.take(sound_rows(field.target, profile))
    known = np.full(len(windows), UNLABELED)
    if not field.labels:
        return windows, known
    sound = np.flatnonzero(window_faults(field.labels.windows.x, profile) == 0)
    labels = sample(field.labels.take(sound), _MOST_LABELS)
    row_of = {digest: row for row, digest in enumerate(digests(windows.x))}
    rows = np.array([row_of.get(it, -1) for it in digests(labels.windows.x)], np.int64)
    known[rows[rows >= 0]] = labels.y[rows >= 0]
    others = labels.take(np.flatnonzero(rows < 0))
    joined = Windows(np.concatenate([windows.x, others.windows.x]), windows.signal)
    if windows.t is not None:
        # Their clock may be another, so they have no neighbours in time.
        t, recording, domain = (
            None if column is None else np.append(column, np.full(len(others), end))
            for column, end in ((windows.t, np.nan), (windows.recording, -1), (windows.domain, ""))
        )
        joined = replace(joined, t=t, recording=recording, domain=domain)
    return joined, np.concatenate([known, others.y])


def digests(x: Floats) -> NDArray[np.uint64]:
    """A number for each window, by which it is known again but cannot be read back."""
    found = (hashlib.blake2b(window.tobytes(), digest_size=8).digest() for window in x)
    return np.frombuffer(b"".join(found), np.uint64)
