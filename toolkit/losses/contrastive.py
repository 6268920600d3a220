"""DARSD's hybrid contrastive losses. Equation numbers are the paper's.

An anchor with no positive or no negative has no defined term and is left out; a loss with no term
is zero. Masks do that, so nothing waits on the host.
"""

import torch
from torch import Tensor
from torch.nn import functional

TEMPERATURE = 0.1
UNLABELED = -1
_LEFT_OUT = -1e4


def cosines(first: Tensor, second: Tensor) -> Tensor:
    return functional.normalize(first, dim=1) @ functional.normalize(second, dim=1).T


def supervised_aggregation(features: Tensor, labels: Tensor, tau: float = TEMPERATURE) -> Tensor:
    """Equation 11, over labelled rows. Only negatives stand below the line, so it can be < 0."""
    scores = cosines(features, features) / tau
    labelled = (labels != UNLABELED) & (labels != UNLABELED)[:, None]
    same = labels[:, None] == labels
    positive, negative = labelled & same & ~_diagonal(features), labelled & ~same
    pull = (scores * positive).sum(dim=1) / positive.sum(dim=1).clamp(min=1)
    push = scores.masked_fill(~negative, _LEFT_OUT).logsumexp(dim=1)
    defined = positive.any(dim=1) & negative.any(dim=1)
    return ((push - pull) * defined).sum() / defined.sum().clamp(min=1)


def self_consistency(
    features: Tensor,
    augmented: Tensor,
    tau: float = TEMPERATURE,
    *,
    weights: Tensor | None = None,
    negatives: Tensor | None = None,
) -> Tensor:
    """Equation 12: each feature against its other view, with all other features as negatives.

    `negatives` narrows those, row by row. With `weights`, a weighted sum replaces the mean.
    """
    negatives = ~_diagonal(features) if negatives is None else negatives
    scores = cosines(features, features) / tau
    push = scores.masked_fill(~negatives, _LEFT_OUT).logsumexp(dim=1)
    terms = push - functional.cosine_similarity(features, augmented) / tau
    return _total(terms * negatives.any(dim=1), weights)


def anti_divergence(
    features: Tensor,
    anchors: Tensor,
    tau: float = TEMPERATURE,
    *,
    weights: Tensor | None = None,
    judged_by: Tensor | None = None,
    crowds: Tensor | None = None,
) -> Tensor:
    """Equations 13 and 14: each feature towards its nearest anchor, against all anchors.

    Another view of the features, `judged_by`, may pick the nearest. `crowds` is the size of each
    anchor's class: dividing by it stops a large class from pushing windows into a rare one.
    """
    if not len(features) or not len(anchors):
        return features.sum() * 0
    scores = cosines(features, anchors) / tau
    nearest = (scores if judged_by is None else cosines(judged_by, anchors)).argmax(1, keepdim=True)
    push = (scores if crowds is None else scores - crowds.log()).logsumexp(dim=1)
    return _total(push - scores.gather(1, nearest)[:, 0], weights)


def _total(terms: Tensor, weights: Tensor | None) -> Tensor:
    return terms.sum() / max(len(terms), 1) if weights is None else terms @ weights


def _diagonal(features: Tensor) -> Tensor:
    return torch.eye(len(features), dtype=torch.bool, device=features.device)
