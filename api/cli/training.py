"""`edgeda train`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeda.cli.reading import Target, Via, reads_data

if TYPE_CHECKING:
    from edgeda.runtime.data import ReadOptions
    from edgeda.toolkit.runs import Run

_OWN = "[default: the method's own]"


@reads_data
def train(
    source: Annotated[Path, typer.Argument(help="A recording, a folder of them, or an npz.")],
    target: Target = None,
    via: Via = None,
    method: Annotated[
        str,
        typer.Option(
            help="auto, source-only, darsd, dann, coral, dan, jdot, two-stage or step-by-step. "
            "Only auto checks that adapting did no harm."
        ),
    ] = "auto",
    normal: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS",
            help="The class that means all is well; adaptation never hides a fault in it. "
            "[default: one named normal, healthy or ok]",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. [default: a new one in ./runs]")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="SAMPLES", help="[default: 32 to 128 by rate; 2048 above 1 kHz]"
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The model's rate. [default: the source's]")
    ] = None,
    hop: Annotated[
        int | None,
        typer.Option(min=1, metavar="SAMPLES", help="Between windows. [default: half a window]"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    kind: Annotated[
        str | None,
        typer.Option(help="motion, vibration or other. [default: from the data]"),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="compact, tiny (for a microcontroller), tcn (the DARSD paper's) or mlp. "
            "[default: by window length]"
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help=_OWN)] = None,
    batch: Annotated[int | None, typer.Option(help=f"Windows from each domain. {_OWN}")] = None,
    learning_rate: Annotated[float | None, typer.Option(help=_OWN)] = None,
    precision: Annotated[
        str | None,
        typer.Option(help="The encoder's, in training: float32 or bfloat16. [default: by device]"),
    ] = None,
    holdout: Annotated[
        float | None, typer.Option(help="The source's share kept out of training. [default: 0.15]")
    ] = None,
    align: Annotated[
        str | None,
        typer.Option(help="For two-stage and step-by-step: dann (the default), coral, dan, jdot."),
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="Repeatable, for darsd: basis, adv, self or anti.")
    ] = None,
    basis: Annotated[
        int | None, typer.Option(help="For darsd: the vectors in its basis. [default: 24]")
    ] = None,
    anti_weight: Annotated[
        float | None, typer.Option(help="For darsd: the paper's λ1. [default: 0.5]")
    ] = None,
    adv_weight: Annotated[
        float | None, typer.Option(help="For darsd: the paper's λ2. [default: 0.5]")
    ] = None,
    paper: Annotated[
        bool,
        typer.Option("--paper", help="For a named method: its paper's network, no augmentation."),
    ] = False,
    augment: Annotated[
        bool, typer.Option("--augment", help="With --paper: augment the source all the same.")
    ] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Pick the learning rate by reverse validation.")
    ] = False,
    candidate: Annotated[
        list[str] | None,
        typer.Option(help="Repeatable: tune among these instead, as in dann:steps=800,batch=16."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Train a classifier on labelled data, and adapt it to unlabeled data from elsewhere.

    A machine's healthy data, with no labels, trains a monitor instead.
    """
    from edgeda import workspace
    from edgeda.core.errors import require_extra
    from edgeda.core.outputs import check_free
    from edgeda.toolkit.recipes import Recipe, parse_recipe

    require_extra("train", "torch", "safetensors", "scipy")
    settings = {
        "kind": kind,
        "encoder": encoder,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "precision": precision,
        "holdout": holdout,
        "align": align,
        "without": without or None,
        "basis": basis,
        "anti_weight": anti_weight,
        "adv_weight": adv_weight,
        "paper": paper,
        "augment": augment,
    }
    given = Recipe().changed(**{key: value for key, value in settings.items() if value is not None})
    recipe = parse_recipe(method, given)
    candidates = [parse_recipe(text, given) for text in candidate or ()]

    from edgeda.toolkit import training, tuning
    from edgeda.toolkit.monitor import MonitorRun
    from edgeda.toolkit.report.training import save_with_report
    from edgeda.toolkit.runs import marker

    if out:
        check_free(out, overwrite, marker(out))
    how: dict[str, Any] = {"window": window, "rate": rate, "hop": hop, "options": options}
    how |= {"via": via or (), "normal": normal, "seed": seed, "device": device, "progress": True}
    run: Run | MonitorRun
    if tune or candidates:
        run = tuning.train_best(source, target, candidates or tuning.learning_rates(recipe), **how)
    else:
        run = training.train(source, target, method=recipe, **how)
    out = out or workspace.new_output(workspace.RUNS)
    for note in run.notes:
        print(note, file=sys.stderr)
    report = save_with_report(run, out, overwrite, source.name)
    if isinstance(run, MonitorRun):
        found = {"run": str(out), "report": str(report), "method": run.method}
        about = json.dumps({**found, "classes": run.classes, "notes": run.notes})
        print(about if as_json else f"Trained a monitor. The run is in {out}")
    else:
        _announce(run, out, report, as_json)


def _announce(run: "Run", out: Path, report: Path, as_json: bool) -> None:
    import msgspec

    scores, verdict = run.holdout_scores, run.verdict
    if as_json:
        found = {"run": str(out), "report": str(report), "method": str(run.recipe)}
        more: dict[str, object] = {"classes": run.classes, "notes": run.notes, "verdict": verdict}
        more["source_holdout_macro_f1"] = scores and scores.macro_f1
        print(msgspec.json.encode({**found, **more}).decode())
        return
    if verdict:
        print(verdict.advice, verdict.reason, *verdict.evidence, sep="\n")
    print(f"Trained {run.recipe} on {len(run.classes)} classes. The run is in {out}")
    if scores:
        print(f"Macro-F1 on {scores.windows} held-out source windows: {scores.macro_f1:.3f}")
    print(f"Report: {report}")
