"""A training run to a model folder."""

from pathlib import Path

import numpy as np

from edgeda.core.errors import ModelError
from edgeda.core.outputs import staged
from edgeda.export import export_model
from edgeda.runtime.model_folder.manifest import (
    MANIFEST,
    RUN_FOLDER,
    Lineage,
    Manifest,
    read_manifest,
)
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.runs import Run


def export_run(
    run: Run,
    out: Path | str,
    *,
    normal: str | None = None,
    lineage: Lineage | None = None,
    with_run: bool = True,
    overwrite: bool = False,
) -> Manifest:
    """Write a folder that `Model.load` opens. Nothing is timed, so a gate can call it freely.

    `with_run` adds what re-adaptation needs, which contains training data, as `out/run`.
    """
    x = np.concatenate([run.source.windows.x, run.holdout.windows.x])
    y = np.concatenate([run.source.y, run.holdout.y])
    source = LabeledWindows(Windows(x, run.signal), y, run.classes)
    with staged(Path(out), overwrite, MANIFEST) as folder:
        manifest = export_model(
            run.network,
            folder,
            source,
            run.target,
            method=run.method,
            normal=normal,
            lineage=lineage,
        )
        if with_run:
            run.save(folder / RUN_FOLDER)
    return manifest


def load_run(folder: Path) -> tuple[Run, Manifest | None]:
    """A run; or the one inside a model folder, and then that model's manifest too."""
    if not (folder / MANIFEST).exists():
        return Run.load(folder), None
    manifest = read_manifest(folder)
    if not (folder / RUN_FOLDER).is_dir():
        raise ModelError(
            f"The model in {folder} was exported without its weights and training data.",
            "Export its run again, without --no-training-data.",
        )
    return Run.load(folder / RUN_FOLDER), manifest
