"""Labels for target windows that are assumed to hold the source's classes in similar numbers."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import inv
from scipy.special import softmax

from edgeda.core.signal import Floats, Indices
from edgeda.toolkit.adaptation.teacher.descriptors import Views
from edgeda.toolkit.adaptation.teacher.geometry import (
    discriminant,
    nearest,
    one_hot,
    points,
    squared_distances,
)

UNLABELED = -1

_ROUNDS = 4
_NEIGHBOURS = 10
_SPREADING = 0.6
_SHARPNESS = 6.0
# The source's first opinion keeps this weight, so that mistakes cannot feed on themselves.
_ANCHOR = 0.3


class Trust(NamedTuple):
    """What a labelling leans on, beside the discriminant between standardised domains.

    `unshifted` weighs that discriminant on the target as it is, and `model` the source model.
    `balance` pulls class shares toward the source's: 1 would force them.
    """

    unshifted: float = 0.0
    model: float = 0.0
    balance: float = 0.93


def label(
    source: Views,
    y: Indices,
    target: Views,
    trust: Trust,
    opinion: Floats | None = None,
    known: Indices | None = None,
) -> Indices:
    """Only `y`'s classes occur. `opinion` holds the source model's probabilities for the target,
    and `known` the owner's labels, or UNLABELED.

    Each domain is standardised by itself. A discriminant scores the target, the scores spread to
    neighbours, class shares are evened out, and the discriminant is fitted again on both domains.
    """
    classes, y = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        return classes.repeat(len(next(iter(target.values()))))
    members = one_hot(y, len(classes))
    shares = np.sqrt(members.sum(axis=0))
    shares /= shares.sum()
    ours, theirs = points(source, evenness=0.25), points(target, evenness=0.25)
    both = np.vstack([ours, theirs])
    spread = _spreader(points(target), len(classes))
    known = np.full(len(theirs), UNLABELED) if known is None else known
    given = (known[:, None] == classes).astype(np.float32)
    vouched = given.any(axis=1)

    def decide(scores: Floats) -> Floats:
        scores[vouched] = 5 * _SHARPNESS * given[vouched]
        chosen = one_hot(_balanced(spread @ scores, shares, trust.balance), len(classes))
        chosen[vouched] = given[vouched]
        return chosen

    plain = discriminant(ours, members)
    first = _scores(theirs, *plain)
    if trust.unshifted:
        first += trust.unshifted * _scores(points(target, source, 0.25), *plain)
    if trust.model and opinion is not None:
        first += trust.model * _sharpened(np.log(opinion[:, classes] + 1e-9))
    first /= 1 + trust.unshifted + trust.model
    chosen = decide(first.copy())
    for _ in range(_ROUNDS):
        # A window counts as far as its neighbours agree with it.
        weight = np.square(((spread @ chosen) * chosen).sum(axis=1, keepdims=True))
        weight[vouched] = 3
        fitted = discriminant(both, np.vstack([members, chosen * weight * (len(y) / len(chosen))]))
        previous = chosen
        chosen = decide((1 - _ANCHOR) * _scores(theirs, *fitted) + _ANCHOR * first)
        if np.array_equal(previous, chosen):
            break
    labels: Indices = classes[chosen.argmax(axis=1)]
    return labels


def _scores(x: Floats, directions: Floats, offsets: Floats) -> Floats:
    return _sharpened(x @ directions + offsets)


def _sharpened(scores: Floats) -> Floats:
    """Class scores, scaled so that the best leads the next by the same on average in any data."""
    second, best = np.sort(scores)[:, -2:].T
    scaled = (scores - best[:, None]) / ((best - second).mean() + 1e-6)
    sharpened: Floats = _SHARPNESS * np.maximum(scaled, -10)
    return sharpened


def _spreader(x: Floats, classes: int) -> Floats:
    """The matrix that averages a value over each window's neighbourhood, mutual neighbours most."""
    count = int(np.clip(len(x) / classes / 2.5, 1, _NEIGHBOURS))
    links = np.zeros((len(x), len(x)), np.float32)
    closeness = np.arange(1, count + 1) ** -0.5
    np.put_along_axis(links, nearest(squared_distances(x, x), count), closeness, axis=1)
    links = np.sqrt(links * links.T) + 0.1 * (links + links.T)
    links *= -_SPREADING / links.sum(axis=1, keepdims=True)
    np.fill_diagonal(links, 1)
    spreader: Floats = (1 - _SPREADING) * inv(links, overwrite_a=True, check_finite=False)
    return spreader


def _balanced(scores: Floats, shares: Floats, pull: float) -> Indices:
    """The best class of each row, after Sinkhorn steps toward `shares`."""
    likelihood = softmax(scores.astype(np.float64), axis=1)
    boost = np.ones(len(shares))
    for _ in range(30):
        unboosted = (1 / (likelihood @ boost)) @ likelihood / len(scores)
        boost = (shares / (unboosted + 1e-9 / boost)) ** pull
    best: Indices = (likelihood * boost).argmax(axis=1)
    return best
