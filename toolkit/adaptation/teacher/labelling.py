"""Labels for the target's windows, from one first guess about how it differs from the source."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.geometry import means, one_hot, shrunk
from edgeda.toolkit.adaptation.teacher.space import Space

_REFITS = 3
# The lead of the best class over the next, on average, in nats.
_SHARPNESS = 6.0
# In a refit, a class's mean moves this far from the source's to its own windows'.
_OWN_MEAN = 0.7
# The first scores keep this weight, so that mistakes cannot feed on themselves.
_ANCHOR = 0.2
# An owner's label counts as this many windows, and leads by this many times the usual.
_VOUCHED = 3.0
# A window's neighbours in time are better witnesses than one window's scores suggest.
_TIME = 2.5
# A class is rare under this part of an even share, and two overlap if they are less far `apart`
# than this while one is broad, as a class of "everything else" is.
_RARE, _RESEMBLING, _BROAD = 0.4, 0.75, 1.15


class Guess(NamedTuple):
    """Where labelling starts. `steps` ranks how far that is from the source model.

    `model` weighs that model's opinion. `evening` keeps one class from swallowing another: from 0
    to 1, it pulls toward a share for each. Shares count distinct states, or windows if `balanced`.
    `shifted` starts by moving the source onto the target. `spreading` weighs like windows' scores.
    """

    steps: int
    model: float
    evening: float
    spreading: float
    shifted: bool = False
    balanced: bool = False


GUESSES = (
    Guess(0, model=3, evening=0.4, spreading=0.2),
    Guess(1, model=1, evening=0.65, spreading=0.5),
    Guess(2, model=0.5, evening=0.8, spreading=0.5, shifted=True),
    Guess(2, model=0.3, evening=0.93, spreading=0.65, shifted=True, balanced=True),
)
FROM_LABELS = Guess(0, model=2, evening=0, spreading=0.3)


def label(space: Space, guess: Guess, known: Indices) -> Indices:
    """A label for each window. `known` holds the owner's labels, or UNLABELED.

    A discriminant scores the windows, the scores spread to neighbours, and the discriminant is
    fitted again on the labels that result.
    """
    size, classes = space.opinion.shape
    weights = np.full(size, 1 / size, np.float32) if guess.balanced else space.rarity
    shares = (np.sqrt(space.counts) / np.sqrt(space.counts).sum()).astype(np.float32)
    given = (known[:, None] == space.classes).astype(np.float32)
    vouched = given.any(axis=1)

    def decide(scores: Floats) -> Floats:
        scores = (scores + guess.model * np.log(space.opinion)).astype(np.float32)
        best = scores[vouched].max(axis=1, keepdims=True)
        scores[vouched] = best + _VOUCHED * _SHARPNESS * (given[vouched] - 1)
        scores = _evened(_spread(space, scores, guess.spreading), weights, shares, guess.evening)
        chosen = one_hot(_in_time(space.pairs, scores).argmax(axis=1), classes)
        chosen[vouched] = _VOUCHED * given[vouched]
        return chosen

    shift = weights @ space.points - shares @ space.means
    centres = space.means + guess.shifted * shift
    if vouched.any():
        centres = _centres(space, given)
    first = _scores(space.points, centres, space.scatter)
    members = decide(first)
    for _ in range(_REFITS):
        spread = space.points - means(members, space.points)[members.argmax(axis=1)]
        scatter = (space.scatter + spread.T @ spread / size) / 2
        centres = _centres(space, members, shift if guess.balanced else None)
        members = decide((1 - _ANCHOR) * _scores(space.points, centres, scatter) + _ANCHOR * first)
    labels: Indices = space.classes[_rare_kept_rare(space, members.argmax(axis=1), given)]
    return labels


def _rare_kept_rare(space: Space, found: Indices, given: Floats) -> Indices:
    """A class that the source model hardly sees takes no window from one that it overlaps.

    Someone who never fell still has movements that are more like a fall than the rest. Only the
    owner's label, or a confusion that the source would never make, can show that a class is there.
    """
    seen, classes = space.opinion.argmax(axis=1), len(space.means)
    rare = np.bincount(seen, minlength=classes) < _RARE * len(seen) / classes
    broad = space.breadths > _BROAD
    overlapping = (space.apart < _RESEMBLING) & (broad | broad[:, None])
    doubtful = (rare & ~given.any(axis=0))[found] & overlapping[seen, found]
    return np.where(doubtful, seen, found)


def _centres(space: Space, members: Floats, shift: Floats | None = None) -> Floats:
    """Each class's mean in the target. One with few `members` moves as the others have."""
    own, sizes = means(members, space.points), members.sum(axis=0)[:, None]
    seen = sizes / (sizes + 2)
    if shift is None:
        shift = (seen * (own - space.means)).sum(axis=0) / seen.sum()
    centres: Floats = _OWN_MEAN * seen * own + (1 - _OWN_MEAN * seen) * (space.means + shift)
    return centres


def _scores(points: Floats, centres: Floats, scatter: Floats) -> Floats:
    """A linear discriminant, scaled so that the best class leads the next alike in any data."""
    directions = np.linalg.solve(shrunk(scatter), centres.T)
    scores = points @ directions - 0.5 * (centres.T * directions).sum(axis=0)
    second, best = np.sort(scores)[:, -2:].T
    scaled = (scores - best[:, None]) / ((best - second).mean() + 1e-6)
    sharpened: Floats = _SHARPNESS * np.maximum(scaled, -10)
    return sharpened


def _spread(space: Space, scores: Floats, share: float) -> Floats:
    spread = scores
    for _ in range(8):
        spread = (1 - share) * scores + share * (space.neighbours @ spread)
    return spread


def _evened(scores: Floats, weights: Floats, shares: Floats, pull: float) -> Floats:
    """Sinkhorn steps toward `shares`. They decide close calls, and cannot overturn clear ones."""
    likelihood = softmax(scores.astype(np.float64), axis=1)
    boost = np.ones(len(shares))
    for _ in range(30):
        boost = (shares / ((weights / (likelihood @ boost)) @ likelihood + 1e-9 / boost)) ** pull
    evened: Floats = scores + np.log(boost).astype(np.float32)
    return evened


def _in_time(pairs: Indices, scores: Floats) -> Floats:
    """Lets the windows before and after vote, as far as each class is seen to last.

    So a shuffled buffer is left as it is, and so is a brief event such as a fall.
    """
    earlier, later = pairs
    voted = scores
    for _ in range(3 if len(earlier) else 0):
        chances = softmax(voted / 2, axis=1)
        together = chances[earlier].T @ chances[later]
        together += together.T
        by_chance = np.outer(*[together.sum(axis=0)] * 2) / together.sum()
        lasting = (together.trace() - by_chance.trace()) / (together.sum() - by_chance.trace() + 1)
        votes = _TIME * max(lasting, 0) * np.log(chances @ ((together + 1) / (by_chance + 1)))
        voted = scores.copy()
        voted[earlier] += votes[later]
        voted[later] += votes[earlier]
    return voted
