"""Adapts a model folder, and writes the model to use whatever the gate decides."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as amend

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, ModelError, UsageError
from edgeda.core.outputs import check_free, staged
from edgeda.runtime.conditioning import check_plausible
from edgeda.runtime.data import ReadOptions, as_labeled, as_windows
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import MANIFEST, Manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.field import MOST_WINDOWS, Field
from edgeda.toolkit.adaptation.rounds import RoundResult, run_round
from edgeda.toolkit.exporting import export_run, load_run
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.monitor import window_baseline
from edgeda.toolkit.recipes import parse_recipe
from edgeda.toolkit.report.sections import add_export
from edgeda.toolkit.report.training import write_report
from edgeda.toolkit.runs import Run
from edgeda.toolkit.trainer import pick_device, seeded
from edgeda.toolkit.training import CHAINED, METHODS, check_recipe, kept_windows
from edgeda.toolkit.verdict import Verdict

# Fewer healthy windows say too little of how a machine varies.
_BASELINE_WINDOWS = 20


def adapt(
    model: Path | str,
    target: Windows | Path | str | None,
    out: Path | str,
    *,
    via: Sequence[Windows | Path | str] = (),
    labels: LabeledWindows | Path | str | None = None,
    known: str | None = None,
    protect: Windows | Path | str | None = None,
    method: str = "auto",
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
    overwrite: bool = False,
    options: ReadOptions | None = None,
    gated: bool = True,
) -> Verdict:
    """Run one gated round of adaptation on a model, which is left as it is.

    Args:
        model: A model folder that holds its run.
        target: Unlabeled data to adapt to. It may be None where there are `labels`.
        out: Becomes the model to use: the adapted one, or a copy of the old. Both get a report.
        via: Unlabeled data that lies between source and target, in order.
        labels: Your labels for some of the target's windows. Three are enough to start a round.
        known: The class of all of `target`, such as "normal" for a healthy machine.
        protect: Data that must never be adapted into the normal class.
        method: "auto", or an adapting method of `train`, with any settings.
        seed: The same seed gives the same model on the same CPU.
        device: auto, cpu, cuda, cuda:N or mps.
        progress: Whether to show a progress bar.
        overwrite: Whether to replace a model at `out`.
        options: How to read files that do not describe themselves.
        gated: False skips the gate, for benchmarks that measure what it costs.

    Returns:
        The verdict: whether the new model was `promoted`, the `reason`, and the evidence.

    Example:
        ```python
        verdict = edgeda.adapt("model", "field/", "new")
        print(verdict.advice, verdict.reason)
        ```
    """
    model, out = Path(model), Path(out)
    check_free(out, overwrite, MANIFEST)
    if model.resolve() in out.resolve().parents:
        raise UsageError(f"{out} is inside the model's own folder.", "Choose another --out.")
    current = Model.load(model)
    run, _ = load_run(model)
    manifest = current.manifest
    if (run.signal, run.classes) != (manifest.signal, manifest.classes):
        raise ModelError(f"The run in {model} belongs to another model.", "Export it again.")
    recipe = parse_recipe(method)
    if recipe.method == "source-only":
        raise UsageError("The method source-only does not adapt.", "Use --method auto.")
    if recipe.method in CHAINED and not via:
        recipe = recipe.changed(method=recipe.align)
    check_recipe(recipe, True, len(via))
    if known is not None and labels is not None:
        raise UsageError("--known and --labels cannot be used together.", "Give one of them.")
    if target is None and labels is None:
        raise UsageError("There is no data to adapt to.", "Give --target, --labels or both.")

    nothing = Windows(run.source.windows.x[:0], run.signal)
    windows = as_windows(target, run.signal, options=options) if target else nothing
    labelled = None if labels is None else as_labeled(labels, run.signal, options=options)
    for data in filter(None, (windows, labelled.windows if labelled else None)):
        check_plausible(data, manifest.profile)
    if known is not None:
        labelled = LabeledWindows(windows, np.zeros(len(windows), np.int64), (known,))
        windows = nothing
    field = Field(
        windows,
        tuple(as_windows(it, run.signal, options=options) for it in via),
        labelled and _in_model_classes(labelled, manifest),
        None if protect is None else as_windows(protect, run.signal, options=options),
        run.target if run.before else None,
        _recognised(current, labelled.windows if labelled else windows),
        manifest.profile,
    )
    recipe = recipe.changed(kind=recipe.kind or run.kind)
    job = TrainingJob(run.source, run.holdout, (), recipe, seed, pick_device(device), progress)
    job = replace(job, normal=manifest.normal, arrays=run.arrays)
    trainer = None if recipe.method == "auto" else METHODS[recipe.method]
    with seeded(seed, job.threads):
        origin = run.before or run.network
        result = run_round(
            job, origin, lambda x: current.run(x).probabilities, field, trainer, gated
        )
    with staged(out, overwrite, MANIFEST) as folder:
        return _write(model, folder, replace(run, seed=seed), job, field, result, manifest)


def _write(
    model: Path,
    folder: Path,
    run: Run,
    job: TrainingJob,
    field: Field,
    result: RoundResult,
    manifest: Manifest,
) -> Verdict:
    """Write the model to use, and its report."""
    verdict = amend(result.verdict, parent=manifest.version)
    run = replace(run, verdict=verdict, notes=(), history={})
    if shown := result.taught or field.target or (field.labels and field.labels.windows):
        rows = np.random.default_rng(run.seed).permutation(len(shown))[: kept_windows(shown)]
        run = replace(run, target=shown.take(np.sort(rows)))
    if (fitted := result.fitted) is None:
        shutil.copytree(model, folder)
        run = replace(run, before=run.network)
    else:
        run = replace(run, network=fitted.network.cpu().eval(), before=fitted.before)
        run = replace(run, history=fitted.history, arrays=fitted.arrays, recipe=job.recipe)
        if run.kind == "vibration" and field.labels and job.normal:
            healthy = np.flatnonzero(field.labels.y == run.classes.index(job.normal))
            if len(healthy) >= _BASELINE_WINDOWS:
                run = replace(run, healthy=window_baseline(field.labels.windows.take(healthy)))
        manifest = export_run(run, folder, normal=job.normal, lineage=manifest.child())
    write_report(run, folder)
    add_export(folder, manifest)
    return amend(verdict, version=manifest.version)


def _recognised(model: Model, windows: Windows) -> float:
    x = windows.x[:: len(windows) // MOST_WINDOWS + 1]
    return float(np.mean(model.novelty(model.run(x).embedding) <= 1)) if windows else 1.0


def _in_model_classes(labels: LabeledWindows, manifest: Manifest) -> LabeledWindows:
    index = {class_key(name): at for at, name in enumerate(manifest.classes)}
    found = np.array([index.get(class_key(name), -1) for name in labels.classes])[labels.y]
    if (found < 0).any():
        raise DataError(
            f"The model has no class '{labels.classes[labels.y[found.argmin()]]}'.",
            f"Its classes are: {', '.join(manifest.classes)}.",
        )
    return LabeledWindows(labels.windows, found, manifest.classes)
