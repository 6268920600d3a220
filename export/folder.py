"""A torch module to a verified model folder."""

import io
from dataclasses import asdict
from pathlib import Path

import numpy as np
from torch import nn

from edgeda.core.errors import DataError, ModelError
from edgeda.core.kinds import Kind
from edgeda.core.outputs import check_free, staged
from edgeda.core.signal import Floats, Indices
from edgeda.export.quantize import Quantizer
from edgeda.export.trace import frozen_copy, trace
from edgeda.export.verify import faithful_int8, float_error
from edgeda.runtime.conditioning import SourceProfile, profile_source
from edgeda.runtime.health import Baseline
from edgeda.runtime.health.pattern import Pattern
from edgeda.runtime.model_folder import manifest as layout
from edgeda.runtime.model_folder.graph import Graph
from edgeda.runtime.model_folder.manifest import Checks, Lineage, Manifest, Precision
from edgeda.runtime.model_folder.novelty import Reference
from edgeda.runtime.windows import LabeledWindows, Windows

# Of each domain. Every other one calibrates, so that half of the checked windows are unseen.
CHECKED_WINDOWS = 512
TEST_VECTORS = 4


def export_model(
    module: nn.Module,
    out: Path,
    source: LabeledWindows,
    target: Windows | None = None,
    *,
    method: str,
    normal: str | None = None,
    kind: Kind | None = None,
    healthy: Baseline | None = None,
    unnamed: Pattern | None = None,
    profile: SourceProfile | None = None,
    lineage: Lineage | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Write `module` to the folder `out` as float and int8 graphs. `module` is left untouched.

    Its forward takes raw windows and gives (probabilities, embedding); a submodule named `front`
    stays in float. `source` supplies the signal and the classes, and calibrates with `target`.
    With a machine's `healthy` windows, one that is called normal but is unlike them is unknown.
    So is one that is like the `unnamed` states, which a round found to fit no class.
    `profile` is that of the recordings, where `source` only stands in for them.
    """
    check_free(out, overwrite, layout.MANIFEST)
    normal = layout.normal_class(source.classes, normal)
    x, y = _sample(source, target)
    module = frozen_copy(module)
    traced = trace(module, x[[0, -1]])
    float_content = traced.SerializeToString()
    float_graph = Graph(float_content)
    probabilities, embedding = float_graph.run(x)
    if not (np.isfinite(probabilities).all() and np.isfinite(embedding).all()):
        raise ModelError("The network gives NaN for some windows.", "Train it again.")
    error = float_error(module, float_graph, x)

    quantizer = Quantizer(traced, x[::2])
    int8 = faithful_int8(quantizer, x, probabilities)
    guesses = probabilities[len(y) :].argmax(axis=1)
    reference = Reference.fit(embedding[: len(y)], y, embedding[len(y) :], guesses)
    files = {
        layout.GRAPHS["float"]: float_content,
        layout.GRAPHS["int8"]: int8.content,
        layout.NOVELTY: _npz(asdict(reference)),
        layout.VECTORS: _npz(_test_vectors({"float": float_graph, "int8": int8.graph}, x)),
    }
    if healthy is not None and normal is not None:
        files[layout.WINDOW_BASELINE] = healthy.pack()
    if unnamed is not None:
        files[layout.UNNAMED] = _npz(unnamed.arrays())
    int8_layers = len(quantizer.layers) - len(int8.float_layers)
    manifest = Manifest(
        version="",
        created=0.0,
        signal=source.windows.signal,
        classes=source.classes,
        normal=normal,
        kind=kind,
        profile=profile or profile_source(source.windows.x, source.windows.signal),
        method=method,
        lineage=lineage or Lineage(),
        checksums={},
        checks=Checks(len(x), error, int8.agreement, int8_layers, int8.float_layers),
    )
    with staged(out, overwrite, layout.MANIFEST) as folder:
        return layout.write_model(folder, manifest, files)


def _sample(source: LabeledWindows, target: Windows | None) -> tuple[Floats, Indices]:
    """Source windows drawn evenly from every class, then target ones; and the source's labels."""
    if not len(source):
        raise DataError("Export needs labelled windows to calibrate on, and was given none.")
    rng = np.random.default_rng(0)
    present = np.unique(source.y)
    share = max(2, CHECKED_WINDOWS // len(present))
    rows = np.concatenate(
        [rng.permutation(np.flatnonzero(source.y == label))[:share] for label in present]
    )
    x = source.windows.x[rows]
    if target is not None:
        x = np.concatenate([x, target.x[rng.permutation(len(target))[:CHECKED_WINDOWS]]])
    if not np.isfinite(x).all():
        raise DataError("The calibration windows hold NaN or infinite values.", "Leave those out.")
    return x.astype(np.float32, copy=False), source.y[rows]


def _test_vectors(graphs: dict[Precision, Graph], x: Floats) -> dict[str, Floats]:
    """Made-up windows, with what each graph gives for them. No recording can be read back.

    They keep the mean and spectrum of real ones, with random phases, so they stress the same
    ranges. The draw must not be repeatable from a known seed, so the windows themselves seed it.
    """
    rng = np.random.default_rng(int(layout.checksum(x.tobytes()), 16))
    real = x[rng.integers(len(x), size=TEST_VECTORS)]
    # The noise hides a window that is all mean, such as a single sample.
    spectra = np.fft.rfft(
        real + 0.1 * x.std(axis=(0, 2))[:, None] * rng.standard_normal(real.shape)
    )
    spectra[..., 1:] *= np.exp(2j * np.pi * rng.random(spectra[..., 1:].shape))
    vectors = {"x": np.fft.irfft(spectra, real.shape[-1]).astype(np.float32)}
    for precision, graph in graphs.items():
        for name, output in graph.run(vectors["x"])._asdict().items():
            vectors[f"{precision}_{name}"] = output
    return vectors


def _npz(arrays: dict[str, Floats]) -> bytes:
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()
