"""The one loader of model folders, so that predict, evaluate, serve and the gate agree."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from edgeda.core.errors import DataError, ModelError, StateError
from edgeda.core.signal import Floats
from edgeda.runtime.health import Baseline
from edgeda.runtime.health.features import analyser_of
from edgeda.runtime.health.pattern import Pattern
from edgeda.runtime.model_folder.graph import Graph, Outputs, best_seconds
from edgeda.runtime.model_folder.manifest import (
    BASELINE,
    GRAPHS,
    NOVELTY,
    UNNAMED,
    VECTORS,
    WINDOW_BASELINE,
    Manifest,
    Precision,
    damaged,
    read_manifest,
    read_verified,
)
from edgeda.runtime.model_folder.novelty import Reference

__all__ = ["Model", "Outputs"]

# CPUs round differently, which moves a few int8 values by a step; saturation moves them far.
TOLERANCE: dict[Precision, float] = {"int8": 0.05, "float": 0.002}
# Only a plain loss counts, so that timing noise never makes two loads of one model disagree.
SLOWER = 1.3
# A monitor's confidence is a half at a score of 1, and 0.9 at a third more or a quarter less.
_STEEPNESS = 8
GRAPH_ERRORS = (
    ort.Fail,
    ort.InvalidArgument,
    ort.InvalidGraph,
    ort.InvalidProtobuf,
    ort.NotImplemented,
    ort.RuntimeException,
)

# Adapted models share their architecture, so one timing serves them all.
_int8_is_slower: dict[tuple[int, int], bool] = {}


@dataclass(frozen=True, eq=False)
class Model:
    """A verified model. `notice` says why float runs, where int8 was passed over.

    A monitor has no network, but a `baseline` for its devices to start from. `healthy` scores
    single windows, in a monitor and in a classifier that was commissioned on a healthy machine.
    `unnamed` describes states that a round found to fit no class.
    """

    folder: Path
    manifest: Manifest
    precision: Precision
    notice: str | None
    graph: Graph | None
    reference: Reference | None
    healthy: Baseline | None = None
    baseline: Baseline | None = None
    unnamed: Pattern | None = None

    @property
    def is_monitor(self) -> bool:
        return self.graph is None

    @classmethod
    def load(cls, folder: Path | str, precision: Precision | Literal["auto"] = "auto") -> Self:
        """Check the folder and open one graph: `auto` is int8, unless wrong or slower here."""
        folder = Path(folder)
        manifest = read_manifest(folder)
        files = read_verified(folder, manifest)
        try:
            healthy, baseline = (
                Baseline.unpack(files[name]) if name in files else None
                for name in (WINDOW_BASELINE, BASELINE)
            )
        except StateError as error:
            raise damaged(folder, error.message.rstrip(".")) from error
        if manifest.is_monitor:
            return cls(folder, manifest, "float", None, None, None, healthy, baseline)
        try:
            vectors = dict(np.load(io.BytesIO(files[VECTORS])))
            reference = Reference(**np.load(io.BytesIO(files[NOVELTY])))
            unnamed = Pattern.from_arrays(
                np.load(io.BytesIO(files[UNNAMED])) if UNNAMED in files else {}
            )
            _check_shapes(folder, manifest, vectors)
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(folder, f"its arrays cannot be read ({error})") from error

        notice = None
        if precision == "auto":
            graph = _open_checked(files, vectors, "int8")
            if graph is None:
                notice = "int8 gives wrong results on this CPU, so float is used."
            elif _slower_than_float(graph, files, vectors):
                notice = "int8 is slower than float on this CPU, so float is used."
            else:
                return cls(folder, manifest, "int8", None, graph, reference, healthy, None, unnamed)
            precision = "float"
        graph = _open_checked(files, vectors, precision)
        if graph is None:
            raise ModelError(
                f"The {precision} graph in {folder} fails its test vectors on this machine.",
                "Upgrade onnxruntime, or export the model again.",
            )
        return cls(folder, manifest, precision, notice, graph, reference, healthy, None, unnamed)

    def run(self, x: Floats) -> Outputs:
        """Raw windows (windows, channels, samples), in the manifest's channel order and units.

        A monitor's embedding has one column, its score: over 1 is an anomaly.
        """
        signal = self.manifest.signal
        if x.shape[1:] != (len(signal.channels), signal.window):
            channels, samples = len(signal.channels), signal.window
            raise DataError(
                f"The model takes (windows, {channels}, {samples}) but was given {x.shape}.",
                f"Its channels are {', '.join(self.manifest.signal.channels)}.",
            )
        x = x.astype(np.float32, copy=False)
        if self.graph is None:
            assert self.healthy is not None
            scores = self.healthy.scores(x)[:, None]
            normal = 1 / (1 + scores.clip(max=100) ** _STEEPNESS)
            return Outputs(np.hstack([normal, 1 - normal]), scores)
        outputs = self.graph.run(x)
        if self.healthy is None and self.unnamed is None:
            return outputs
        # A network sees only what it learned to tell apart, so a last column has what the
        # spectrum itself says, for `novelty`.
        novelty = np.zeros(len(x), np.float32)
        if self.healthy is not None:
            label = self.manifest.classes.index(self.manifest.normal)
            if (rows := outputs.probabilities.argmax(axis=1) == label).any():
                novelty[rows] = self.healthy.scores(x[rows])
        if self.unnamed is not None:
            novelty[self.unnamed.distance(analyser_of(signal).summaries(x)) < 1] = 2
        return Outputs(outputs.probabilities, np.column_stack([outputs.embedding, novelty]))

    def novelty(self, embedding: Floats) -> Floats:
        """Distance from the nearest known class, scaled so that over 1 means unknown."""
        if self.reference is None:
            return np.zeros(len(embedding), np.float32)
        if self.healthy is None and self.unnamed is None:
            return self.reference.distance(embedding)
        return np.maximum(self.reference.distance(embedding[:, :-1]), embedding[:, -1])


def _check_shapes(folder: Path, manifest: Manifest, vectors: dict[str, Floats]) -> None:
    signal = manifest.signal
    described = (len(signal.channels), signal.window, len(manifest.classes))
    if described != (*vectors["x"].shape[1:], vectors["float_probabilities"].shape[1]):
        raise damaged(folder, "the manifest's channels, window or classes are not the graph's")


def _open_checked(
    files: dict[str, bytes], vectors: dict[str, Floats], precision: Precision
) -> Graph | None:
    """The graph, if on this machine it gives what it gave at export."""
    try:
        graph = Graph(files[GRAPHS[precision]])
        found = graph.run(vectors["x"])
    except GRAPH_ERRORS:
        return None
    for name, output in found._asdict().items():
        expected = vectors[f"{precision}_{name}"]
        if not np.linalg.norm(output - expected) <= TOLERANCE[precision] * np.linalg.norm(expected):
            return None
    return graph


def _slower_than_float(int8: Graph, files: dict[str, bytes], vectors: dict[str, Floats]) -> bool:
    architecture = (len(files[GRAPHS["int8"]]), len(files[GRAPHS["float"]]))
    if architecture not in _int8_is_slower:
        rival = _open_checked(files, vectors, "float")
        # A quick look settles most cases; a longer one must confirm a loss.
        races = (best_seconds([int8, rival], vectors["x"], n) for n in (2, 20) if rival)
        _int8_is_slower[architecture] = rival is not None and all(
            ours > SLOWER * theirs for ours, theirs in races
        )
    return _int8_is_slower[architecture]
