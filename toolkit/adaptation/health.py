"""When an unlabeled round may turn an alarm into the normal class."""

import numpy as np

from edgeda.core.signal import Indices
from edgeda.toolkit.adaptation.proposal import UNLABELED, Proposal

# Healthy windows that spread wider than this many source classes are more than one state.
_ONE_STATE = 1.6


def guard_machine(proposal: Proposal, normal: int) -> Indices:
    """The labelling's labels, with alarms restored where clearing them could hide a fault.

    An alarm is cleared on the owner's word, or when every class is accounted for and the healthy
    windows are a single state. A growing fault, or one the source never had, fails that test.
    """
    labels, known = proposal.labels, proposal.known
    healthy = labels == normal
    cleared = healthy & (proposal.present != normal) & (known == UNLABELED)
    if not cleared.any():
        return labels
    if (known == normal).any():
        cleared &= proposal.distances[known == normal].min(axis=0) > _ONE_STATE
    elif len(np.unique(labels)) == len(np.unique(proposal.source.y)):
        if np.quantile(proposal.distances[np.ix_(healthy, healthy)], 0.9) <= _ONE_STATE:
            return labels
    return np.where(cleared, proposal.present, labels)
