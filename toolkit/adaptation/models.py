"""Adapts a model folder, and writes the model to use whatever the gate decides."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeda.core.channels import class_key
from edgeda.core.errors import DataError, ModelError, UsageError
from edgeda.core.outputs import check_free, staged
from edgeda.runtime.conditioning import check_plausible
from edgeda.runtime.data import ReadOptions, as_labeled, as_windows
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import MANIFEST, Manifest
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.field import Field
from edgeda.toolkit.adaptation.rounds import run_round
from edgeda.toolkit.exporting import export_run, load_run
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.recipes import parse_recipe
from edgeda.toolkit.report.sections import add_export
from edgeda.toolkit.report.training import write_report
from edgeda.toolkit.trainer import pick_device, seeded
from edgeda.toolkit.training import METHODS, check_recipe, kept_windows
from edgeda.toolkit.verdict import Verdict


def adapt(
    model: Path | str,
    target: Windows | Path | str,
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
    """Run one round on `model`, which is left as it is. `out` becomes the model to use.

    `labels` are the owner's, for windows from the target; `known` names the class of all of
    `target`. `protect` is never adapted into the normal class. `gated=False` is for benchmarks.
    """
    model, out = Path(model), Path(out)
    check_free(out, overwrite, MANIFEST)
    if model.resolve() in out.resolve().parents:
        raise UsageError(f"{out} is inside the model's own folder.", "Choose another --out.")
    current = Model.load(model)
    manifest = current.manifest
    run, _ = load_run(model)
    if (run.signal, run.classes) != (manifest.signal, manifest.classes):
        raise ModelError(f"The run in {model} belongs to another model.", "Export it again.")
    recipe = parse_recipe(method)
    if recipe.method == "source-only":
        raise UsageError("The method source-only does not adapt.", "Use --method auto.")
    check_recipe(recipe, True, len(via))
    target = as_windows(target, run.signal, options=options)
    between = tuple(as_windows(it, run.signal, options=options) for it in via)
    labels = None if labels is None else as_labeled(labels, run.signal, options=options)
    protect = None if protect is None else as_windows(protect, run.signal, options=options)
    if target:
        check_plausible(target, manifest.profile)
    if known is not None:
        if labels is not None:
            raise UsageError("--known and --labels cannot be used together.", "Give one of them.")
        labels = LabeledWindows(target, np.zeros(len(target), np.int64), (known,))
        target = target.take(np.arange(0))
    field = Field(
        target,
        between,
        labels and _in_model_classes(labels, manifest),
        protect,
        run.target if run.before else None,
        manifest.normal,
        _recognised(current, labels.windows) if labels else 1.0,
    )
    recipe = recipe.changed(
        kind=recipe.kind or run.recipe.kind, encoder=recipe.encoder or run.recipe.encoder
    )
    origin = run.before or run.network
    job = TrainingJob(run.source, run.holdout, (), recipe, seed, pick_device(device), progress)
    with seeded(seed, job.threads):
        trainer = None if recipe.method == "auto" else METHODS[recipe.method]
        outcome = run_round(
            job, origin, lambda x: current.run(x).probabilities, field, trainer, gated
        )
    with staged(out, overwrite, MANIFEST) as folder:
        shown = outcome.taught or target or (labels and labels.windows) or None
        if shown:
            rows = np.random.default_rng(seed).permutation(len(shown))[: kept_windows(shown)]
            run = replace(run, target=shown.take(np.sort(rows)))
        if outcome.fitted is None:
            shutil.copytree(model, folder)
            run = replace(run, before=run.network, history={}, notes=())
        else:
            network, history = outcome.fitted.network.cpu().eval(), outcome.fitted.history
            run = replace(
                run, network=network, before=origin, history=history, recipe=recipe, notes=()
            )
            manifest = export_run(run, folder, normal=manifest.normal, lineage=manifest.child())
        verdict = "promoted" if outcome.fitted else "not changed"
        write_report(replace(run, seed=seed), folder, {verdict: outcome.reason})
        add_export(folder, manifest)
    return Verdict(
        outcome.fitted is not None, outcome.reason, manifest.version, current.manifest.version
    )


def _recognised(model: Model, windows: Windows) -> float:
    return float(np.mean(model.novelty(model.run(windows.x).embedding) <= 1))


def _in_model_classes(labels: LabeledWindows, manifest: Manifest) -> LabeledWindows:
    index = {class_key(name): at for at, name in enumerate(manifest.classes)}
    found = np.array([index.get(class_key(name), -1) for name in labels.classes])[labels.y]
    if (found < 0).any():
        raise DataError(
            f"The model has no class '{labels.classes[labels.y[found.argmin()]]}'.",
            f"Its classes are: {', '.join(manifest.classes)}.",
        )
    return LabeledWindows(labels.windows, found, manifest.classes)
