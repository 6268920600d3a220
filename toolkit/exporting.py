"""A training run to a model folder."""

from pathlib import Path

import numpy as np

from edgeda.core.errors import ModelError, UsageError
from edgeda.core.outputs import check_free, staged
from edgeda.export import export_model
from edgeda.export.c import add_sensor_weights
from edgeda.runtime.model_folder.manifest import (
    MANIFEST,
    RUN_FOLDER,
    Lineage,
    Manifest,
    normal_class,
    read_manifest,
)
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.monitor import MonitorRun, export_monitor, is_monitor_run
from edgeda.toolkit.report.sections import add_export
from edgeda.toolkit.runs import Run


def export_run(
    run: Run | MonitorRun | Path | str,
    out: Path | str,
    *,
    normal: str | None = None,
    lineage: Lineage | None = None,
    with_run: bool = True,
    overwrite: bool = False,
) -> Manifest:
    """Turn a training run into a checked model folder, with int8 and float ONNX graphs.

    Args:
        run: What `train` returned, a run's folder, or a model folder to export again.
        out: The model folder to write. It appears whole or not at all.
        normal: The class that means all is well. The default is the run's.
        lineage: The model's ancestry, which a round of adaptation supplies.
        with_run: Whether to add `out/run`, without which the model cannot re-adapt.
        overwrite: Whether to replace a model at `out`.

    Returns:
        The model's manifest, with its version and what export checked.

    Example:
        ```python
        manifest = edgeda.export_run("runs/lab", "model")
        print(manifest.checks.agreement)
        ```
    """
    check_free(Path(out), overwrite, MANIFEST)
    if isinstance(run, Path | str) and is_monitor_run(run):
        run = MonitorRun.load(run)
    if isinstance(run, MonitorRun):
        normal_class(run.classes[:1], normal)
        return export_monitor(run, out, overwrite)
    saved = None
    if not isinstance(run, Run):
        saved = Path(run)
        run, earlier = load_run(saved)
        if earlier:
            normal, lineage = normal or earlier.normal, lineage or earlier.lineage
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
            normal=normal or run.normal,
            kind=run.kind,
            healthy=run.healthy,
            lineage=lineage,
        )
        add_sensor_weights(folder)
        if with_run:
            run.save(folder / RUN_FOLDER)
        add_export(folder, manifest, saved)
    return manifest


def load_run(folder: Path) -> tuple[Run, Manifest | None]:
    """A run; or the one inside a model folder, and then that model's manifest too."""
    if is_monitor_run(folder):
        raise UsageError(
            f"{folder} is a monitor, which has no network to adapt.",
            "To change what it takes as healthy, train it again.",
        )
    if not (folder / MANIFEST).exists():
        return Run.load(folder), None
    manifest = read_manifest(folder)
    if not (folder / RUN_FOLDER).is_dir():
        raise ModelError(
            f"The model in {folder} was exported without its weights and training data.",
            "Export its run again, without --no-training-data.",
        )
    return Run.load(folder / RUN_FOLDER), manifest
