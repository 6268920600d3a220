"""A training run to a model folder."""

from dataclasses import replace
from pathlib import Path

import msgspec

from edgeda.core.errors import ModelError, UsageError
from edgeda.core.outputs import check_free, staged
from edgeda.export import export_model
from edgeda.export.c import add_sensor_weights
from edgeda.runtime.conditioning import profile_source
from edgeda.runtime.health.pattern import UNNAMED_PREFIX, Pattern
from edgeda.runtime.model_folder.manifest import (
    MANIFEST,
    RUN_FOLDER,
    Lineage,
    Manifest,
    normal_class,
    read_manifest,
    read_verified,
    write_model,
)
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.monitor import MonitorRun, export_monitor, is_monitor_run
from edgeda.toolkit.report.sections import add_export
from edgeda.toolkit.runs import Run
from edgeda.toolkit.stand_ins import without_recordings


def export_run(
    run: Run | MonitorRun | Path | str,
    out: Path | str,
    *,
    normal: str | None = None,
    lineage: Lineage | None = None,
    with_run: bool = True,
    keep_recordings: bool = False,
    overwrite: bool = False,
) -> Manifest:
    """Turn a training run into a checked model folder, with int8 and float ONNX graphs.

    Args:
        run: What `train` returned, a run's folder, or a model folder to export again.
        out: The model folder to write. It appears whole or not at all.
        normal: The class that means all is well. The default is the run's.
        lineage: The model's ancestry, which a round of adaptation supplies.
        with_run: Whether to add `out/run`, without which the model cannot re-adapt.
        keep_recordings: Whether `out/run` holds recorded windows. By default synthetic ones stand
            in, so that the folder can be handed on.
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
    saved, earlier = None, None
    if not isinstance(run, Run):
        saved = Path(run)
        run, earlier = load_run(saved)
    if keep_recordings and (run.synthetic or not with_run):
        raise UsageError(
            "There are no recordings to keep: this model holds none, or they were to be left out.",
            "Export the run that `edgeda train` wrote, without --no-training-data.",
        )
    # A round hands the owner's choice on. Any other export must ask again.
    keep = keep_recordings or (run.keep_recordings and lineage is not None)
    normal = normal_class(run.classes, normal or (earlier.normal if earlier else run.normal))
    run = replace(run, normal=normal, keep_recordings=keep)
    lineage = lineage or (earlier.lineage if earlier else Lineage())
    with staged(Path(out), overwrite, MANIFEST) as folder:
        if saved and earlier and run.synthetic:
            # These graphs were calibrated on recordings, which the stand-ins could not better.
            blank = msgspec.structs.replace(earlier, version="", created=0.0)
            changed = msgspec.structs.replace(blank, normal=normal, lineage=lineage)
            files = read_verified(saved, earlier)
            manifest = write_model(folder, changed, {it: files[it] for it in earlier.checksums})
        else:
            manifest = export_model(
                run.network,
                folder,
                _known(run),
                run.target,
                method=run.method,
                normal=normal,
                kind=run.kind,
                healthy=run.healthy,
                unnamed=Pattern.from_arrays(run.arrays, UNNAMED_PREFIX),
                profile=run.profile or profile_source(run.labelled.windows.x, run.signal),
                lineage=lineage,
            )
            run = without_recordings(run) if with_run and not keep else run
        add_sensor_weights(folder)
        if with_run:
            run.save(folder / RUN_FOLDER)
        add_export(folder, manifest, saved)
    return manifest


def _known(run: Run) -> LabeledWindows:
    """The windows that novelty and int8 ranges are fitted on, besides the target.

    A network that is normalised for the target misplaces the source, which would then distort what
    counts as unknown. So only the target counts, with that network's own labels.
    """
    if not run.spec.calibrated or run.target is None:
        return run.labelled
    guesses = run.network.predict(run.target.x)[0].argmax(axis=1)
    return LabeledWindows(run.target, guesses, run.classes)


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
