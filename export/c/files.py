"""Writes a model's C files once they have been checked, and its weights for updates."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import ModelError, UsageError
from edgeda.core.outputs import staged
from edgeda.core.signal import Floats
from edgeda.export.c.compiling import cortex_m4_size, run_on_host
from edgeda.export.c.source import HEADER, SOURCE, translate, write_source
from edgeda.runtime.data import as_windows
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import GRAPHS, VECTORS
from edgeda.runtime.model_folder.sensor_weights import write_sensor_weights
from edgeda.runtime.windows import Windows

CHECKED_WINDOWS = 512
# Rounding moves a value by a step now and then, which may tip a close call but no more.
_MOST_ERROR, _MOST_WRONG = 0.1, 0.01
# The code and libm of a motion model on a Cortex-M4, and its stack, where they cannot be measured.
_USUAL_CODE, _USUAL_STACK = 5500, 300
# No sensor has room for updates of a larger graph.
_LARGEST_UPDATED = 200_000


class CExport(msgspec.Struct, frozen=True):
    """Sizes are in bytes, for a Cortex-M4: `measured` with Arm's GCC, or else estimated.

    `ram` leaves out the caller's window. `agreement` is the share of `windows` on which the code
    gave the int8 model's label, or None where no C compiler was found.
    """

    folder: str
    flash: int
    ram: int
    measured: bool
    windows: int
    agreement: float | None


def check_c_free(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file.", "Give --c a folder, such as your sketch's.")
    for name in (HEADER, SOURCE):
        if (out / name).exists() and not overwrite:
            raise UsageError(f"{out / name} already exists.", "Pass --overwrite to replace it.")


def export_c(
    model: Path | str,
    out: Path | str,
    windows: Windows | Path | str | None = None,
    *,
    overwrite: bool = False,
) -> CExport:
    """Write a model as `edgeda_model.c` and `edgeda_model.h`, front end and weights included.

    Args:
        model: A model folder.
        out: The folder to write to, such as a sketch's. Its other files are left alone.
        windows: Data to check the code on. The default is the model's few test vectors.
        overwrite: Whether to replace the two files if they exist.

    Returns:
        The flash and RAM that the code takes, and how well it agrees with the int8 model.

    Raises:
        ModelError: The graph has an operator that cannot be written, or the code fails its check.

    Example:
        ```python
        edgeda.export_run(edgeda.train("lab/", method="auto:encoder=tiny"), "model")
        print(edgeda.export_c("model", "sketch/", "lab/").flash)
        ```
    """
    out = Path(out)
    check_c_free(out, overwrite)
    loaded = Model.load(model, "int8")
    translation = translate(loaded)
    x = _check_windows(loaded, windows)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as outputs:
        write_source(Path(scratch), loaded.manifest, translation)
        found = run_on_host(Path(scratch), x)
        agreement = None if found is None else _agreement(found[0], loaded.run(x).probabilities)
        sizes = cortex_m4_size(Path(scratch))
        for name in (HEADER, SOURCE):
            new = outputs.enter_context(staged(out / name, overwrite))
            new.write_bytes(Path(scratch, name).read_bytes())
    estimate = len(translation.weights.content) + _USUAL_CODE, translation.memory + _USUAL_STACK
    return CExport(str(out), *(sizes or estimate), sizes is not None, len(x), agreement)


def add_sensor_weights(folder: Path) -> None:
    """Let a gateway send this model to sensors, if it is one that can run there."""
    graph = folder / GRAPHS["int8"]
    if graph.is_file() and graph.stat().st_size <= _LARGEST_UPDATED:
        with suppress(ModelError):
            model = Model.load(folder, "int8")
            write_sensor_weights(folder, model.manifest, translate(model).weights)


def _check_windows(model: Model, windows: Windows | Path | str | None) -> Floats:
    with np.load(model.folder / VECTORS) as vectors:
        x: Floats = vectors["x"]
    if windows is None:
        return x
    given = as_windows(windows, model.manifest.signal).x
    return np.concatenate([x, given[:: max(1, -(-len(given) // CHECKED_WINDOWS))]])


def _agreement(found: Floats, expected: Floats) -> float:
    wrong = np.mean(~(np.abs(found - expected).max(axis=1) <= _MOST_ERROR))
    if wrong > _MOST_WRONG:
        raise ModelError(
            f"The C code differs from the int8 model on {wrong:.0%} of {len(found)} windows.",
            "Nothing was written. Please report this, with the model's encoder.",
        )
    return float(np.mean(found.argmax(axis=1) == expected.argmax(axis=1)))
