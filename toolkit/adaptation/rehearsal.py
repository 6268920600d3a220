"""Rounds rehearsed on source wearers who were left out, which say how bold real rounds may be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeda.core.kinds import Kind
from edgeda.core.signal import Floats, Indices
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation import gate
from edgeda.toolkit.adaptation.teacher import Boldness, SourceStatistics, Teacher
from edgeda.toolkit.methods.holdout import domains, join
from edgeda.toolkit.methods.job import Arrays
from edgeda.toolkit.networks import Network

# A round that loses more macro-F1 than this did harm.
HARM = 0.03

_KEY = "rehearsal"
# Each fold trains a network, and each wearer costs a teacher.
_FOLDS, _WEARERS_A_FOLD, _WINDOWS = 3, 3, 600
# A few wearers are a small sample, so another boldness must beat the careful one by this.
_CLEAR_LEAD = 0.01
_HOW = {
    Boldness.TURNS_ONLY: "rounds only mend a turned sensor",
    Boldness.CAREFUL: "rounds keep close to the source model unless the data clearly differs",
    Boldness.BOLD: "rounds follow the groups in the data",
}


@dataclass(frozen=True)
class Rehearsal:
    """Macro-F1, a row for each wearer: the source model's, then the teacher's at each boldness."""

    scores: Floats

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays.get(_KEY, np.empty((0, 1 + len(Boldness)), np.float32)))

    def arrays(self) -> Arrays:
        return {_KEY: self.scores}

    @property
    def boldness(self) -> Boldness | None:
        """The one that gained most, where a loss counts double. None with no rehearsal."""
        if not len(self.scores):
            return None
        gains = self.scores[:, 1:] - self.scores[:, :1]
        worth = (gains + gains.clip(max=0)).mean(axis=0)
        worth[Boldness.CAREFUL] += _CLEAR_LEAD
        return Boldness(int(worth.argmax()))

    @property
    def account(self) -> str:
        if (boldness := self.boldness) is None:
            return "The source does not name several people or machines, so no round was rehearsed."
        before, after = self.scores[:, 0], self.scores[:, 1 + boldness]
        harmed = np.count_nonzero(before - after > HARM)
        return (
            f"In a rough rehearsal on {len(before)} left-out people or machines, macro-F1 went "
            f"from {before.mean():.2f} to {after.mean():.2f}, and {harmed} lost over {HARM}. "
            f"So {_HOW[boldness]}."
        )


def rehearse(
    source: LabeledWindows,
    holdout: LabeledWindows,
    kind: Kind,
    learn: Callable[[LabeledWindows], Network],
) -> tuple[Rehearsal, Indices | None]:
    """Also gives labels for `holdout` from a network that never saw it, if it is whole wearers."""
    everyone, held = join([source, holdout]), domains(holdout)
    others = np.setdiff1d(domains(source), held)
    if np.isin(held, domains(source)).any():
        held, others = held[:0], domains(everyone)
    folds = [held, *(others[at :: _FOLDS - 1][:_WEARERS_A_FOLD] for at in range(_FOLDS - 1))]
    rows, guesses = [], None
    for fold in filter(len, folds):
        assert everyone.windows.domain is not None
        rest = everyone.take(np.flatnonzero(~np.isin(everyone.windows.domain, fold)))
        if len(np.unique(rest.y)) < 2:
            continue
        network, statistics = learn(rest), SourceStatistics.of(rest, kind)
        if fold is held:
            guesses = network.predict(holdout.windows.x)[0].argmax(axis=1)
        for name in fold[:_WEARERS_A_FOLD]:
            own = np.flatnonzero(everyone.windows.domain == name)
            if len(own) >= gate.needed_windows(len(statistics.classes)):
                wearer = everyone.take(own[:: -(-len(own) // _WINDOWS)])
                rows.append(_scores(wearer, network, statistics, kind))
    return Rehearsal(np.array(rows, np.float32).reshape(-1, 1 + len(Boldness))), guesses


def _scores(
    wearer: LabeledWindows, network: Network, statistics: SourceStatistics, kind: Kind
) -> list[float]:
    teacher = Teacher(statistics, wearer.windows, kind, lambda x: network.predict(x)[0])
    before = network.predict(wearer.windows.x)[0].argmax(axis=1)
    found = (before, *(teacher.teach(boldness).labels for boldness in Boldness))
    return [present_f1(wearer.y, labels) for labels in found]


def present_f1(truth: Indices, guesses: Indices) -> float:
    """Macro-F1 over the classes that are truly there, as a wearer may lack some."""
    hits, true, called = (
        np.bincount(it, minlength=truth.max() + 1)[np.unique(truth)]
        for it in (truth[truth == guesses], truth, guesses)
    )
    return float(np.mean(2 * hits / (true + called)))
