"""How far an embedding lies from every class that the model knows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeda.core.signal import Floats, Indices

KNOWN_QUANTILE = 0.99
MARGIN = 1.25
MIN_MEMBERS = 5
SHRINKAGE = 0.3


@dataclass(frozen=True)
class Reference:
    """A ball for each class of each domain. Fields are arrays, as they are stored in an npz.

    The balls lie in a whitened space, where directions in which no class varies count most.
    """

    whitening: Floats
    centres: Floats
    radii: Floats

    @classmethod
    def fit(cls, source: Floats, labels: Indices, target: Floats, guesses: Indices) -> Self:
        """Fit on the embeddings of labelled source windows and of the target, which may be empty.

        `guesses` are the model's own labels for the target.
        """
        members = [source[labels == label] for label in np.unique(labels)]
        found, counts = np.unique(guesses, return_counts=True)
        members += [target[guesses == label] for label in found[counts >= MIN_MEMBERS]]
        residuals = np.concatenate([rows - rows.mean(axis=0) for rows in members])
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        floor = SHRINKAGE * variances.mean() + 1e-12
        whitening = (axes / np.sqrt(variances.clip(min=0) + floor)).astype(np.float32)
        members = [rows @ whitening for rows in members]
        centres = np.stack([rows.mean(axis=0) for rows in members])
        spreads = [np.linalg.norm(rows - rows.mean(axis=0), axis=1) for rows in members]
        radii = np.array([np.quantile(spread, KNOWN_QUANTILE) for spread in spreads])
        # A class of few windows would get a ball too tight to hold its next one, and a class that
        # the model cannot place would get one that holds everything.
        usual = max(float(np.median(radii)), 1e-6)
        return cls(whitening, centres, (MARGIN * radii.clip(usual, 2 * usual)).astype(np.float32))

    def distance(self, embedding: Floats) -> Floats:
        """Distance from the nearest class, scaled so that over 1 means unknown."""
        gaps = (embedding @ self.whitening)[:, None, :] - self.centres
        scaled: Floats = np.sqrt(np.einsum("nkd,nkd->nk", gaps, gaps)) / self.radii
        nearest: Floats = scaled.min(axis=1)
        return nearest
