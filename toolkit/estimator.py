"""Training behind scikit-learn's estimator interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import nn

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Floats, Signal
from edgeda.runtime.model_folder.manifest import Manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.runs import Run
from edgeda.toolkit.training import train


class AdaptiveClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies arrays of (windows, channels, samples), or plain (rows, features).

    `method` and `encoder` are those of `train`. `rate` in Hz and the names of the `channels`
    describe the signal: `auto` reads them, and so does a gateway after `export`.
    """

    def __init__(
        self,
        method: str | Recipe = "auto",
        *,
        encoder: nn.Module | None = None,
        rate: float = 1.0,
        channels: Sequence[str] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.rate = rate
        self.channels = channels
        self.random_state = random_state
        self.device = device

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        target: ArrayLike | None = None,
        via: Sequence[ArrayLike] = (),
    ) -> Self:
        """Learn from labelled `X`, adapting to the unlabeled `target` through `via`."""
        x, labels = _windows(X), column_or_1d(y)
        check_consistent_length(x, labels)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        given = unnamed_channels(x.shape[1]) if self.channels is None else self.channels
        names = tuple(parse_channel(name)[0] for name in given)
        signal = Signal(names, float(self.rate), x.shape[2])
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        run = train(
            LabeledWindows(Windows(x, signal), codes, tuple(map(str, classes))),
            None if target is None else Windows(_windows(target), signal),
            via=[Windows(_windows(domain), signal) for domain in via],
            method=self.method,
            encoder=self.encoder,
            seed=int(seed),
            device=self.device,
        )
        if not isinstance(run, Run):
            raise DataError("There is only one class.", "For a monitor, use `edgeda.train`.")
        self.run_ = run
        self.classes_, self.n_features_in_ = classes, x.shape[1]
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._outputs(X)[0]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def embed(self, X: ArrayLike) -> Floats:
        return self._outputs(X)[1]

    def export(self, folder: Path | str, overwrite: bool = False) -> Manifest:
        """Write a model folder for `edgeda serve`."""
        check_is_fitted(self)
        return export_run(self.run_, folder, overwrite=overwrite)

    def _outputs(self, X: ArrayLike) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        x, wanted = _windows(X), self.run_.source.windows.x.shape[1:]
        if x.shape[1:] != wanted:
            raise DataError(f"The windows are {x.shape[1:]}, but the model takes {wanted}.")
        return self.run_.network.predict(x)


def _windows(X: ArrayLike) -> Floats:
    return np.atleast_3d(check_array(X, dtype=np.float32, allow_nd=True, order="C"))
