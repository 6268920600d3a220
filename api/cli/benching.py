"""`edgeda bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.remote import Scheduler
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.toolkit.bench.field_summary import FieldRow
    from edgeda.toolkit.bench.summary import Row


def bench(
    folders: Annotated[
        list[Path], typer.Argument(help="Folders with a tasks.json, or AdaTime's train_N.pt files.")
    ],
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeatable: a method of `train`, or upper-bound, with any settings, as in "
            "darsd:encoder=tcn,steps=200. [default: source-only and auto]"
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Run seeds 0 to N - 1.")] = 3,
    chains: Annotated[
        bool, typer.Option("--chains", help="Run the listed chains, not the pairs.")
    ] = False,
    task: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE[:VIA]:TARGET", help="Repeatable: run these, not the list."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Trials at once. [default: one a core, or 1 on a GPU]")
    ] = None,
    scheduler: Scheduler = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or mps.")] = "cpu",
    out: Annotated[
        Path, typer.Option(help="The journal of results. Trials found in it are not run again.")
    ] = Path("bench.jsonl"),
    by_task: Annotated[bool, typer.Option("--by-task", help="Add a row for each task.")] = False,
    field: Annotated[
        bool, typer.Option("--field", help="Run unattended rounds on lived or made-up buffers.")
    ] = False,
    buffer: Annotated[
        list[str] | None, typer.Option(help="Repeatable, with --field: only these buffers.")
    ] = None,
    ungated: Annotated[
        bool, typer.Option("--ungated", help="With --field: take every candidate.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score methods on benchmark tasks, as exported int8 models."""
    import os

    import msgspec

    from edgeda.core.errors import UsageError, require_extra

    require_extra("train", "torch", "onnx", "safetensors", "scipy")

    from edgeda.toolkit.bench.field import Rounds, plan_field, run_field_trial
    from edgeda.toolkit.bench.field_summary import summarise_field
    from edgeda.toolkit.bench.jobs import FORMAT, local_executor, run_jobs
    from edgeda.toolkit.bench.summary import summarise
    from edgeda.toolkit.bench.trials import TrialResult, plan, run_trial
    from edgeda.toolkit.worker.cluster import connect

    if (buffer or ungated) and not field:
        raise UsageError("--buffer and --ungated belong to the field benchmark.", "Add --field.")
    methods = method or (["auto"] if field else ["source-only", "auto"])
    tasks = [text.split(":") for text in task or ()]
    trials = plan(folders, methods, seeds, chains=chains, tasks=tasks, device=device)
    workers = jobs or (device == "cpu" and os.cpu_count()) or 1
    cluster = connect(scheduler, device, alone=True) if scheduler else None
    with cluster or local_executor(min(workers, len(trials))) as executor:
        if field:
            planned = plan_field(trials, buffer or (), not ungated)
            results = run_jobs(run_field_trial, planned, Rounds, out, executor, progress=True)
            summary = summarise_field(planned, results)
            report = {
                "format": FORMAT,
                "summary": summary,
                "trials": list(zip(planned, results, strict=True)),
            }
            print(msgspec.json.encode(report).decode() if as_json else field_table(summary))
            return
        outcomes = run_jobs(run_trial, trials, TrialResult, out, executor, progress=True)
    rows = summarise(trials, outcomes, by_task)
    if as_json:
        fields = msgspec.structs.asdict
        each = [fields(a) | fields(b) for a, b in zip(trials, outcomes, strict=True)]
        print(msgspec.json.encode({"format": FORMAT, "summary": rows, "trials": each}).decode())
    else:
        print(results_table(rows))


def results_table(rows: "list[Row]") -> str:
    def cells(it: "Row") -> tuple[object, ...]:
        f1 = f"{it.macro_f1:.3f}" + ("" if it.spread is None else f" ± {it.spread:.3f}")
        seconds = f"{it.cpu_seconds:.1f}"
        return it.set, it.task, it.method, f1, it.accuracy, it.float_macro_f1, seconds

    heading = ("set", "task", "method", "macro-F1", "accuracy", "float F1", "CPU s")
    return table(heading, map(cells, rows))


def field_table(rows: "list[FieldRow]") -> str:
    def cells(it: "FieldRow") -> tuple[object, ...]:
        changes = (f"{name} {it.before[name]:.3f} → {it.after[name]:.3f}" for name in it.before)
        buffer = it.buffer + ", pooled" * it.pooled
        counts = it.rounds, it.promoted, it.harmful, it.worst, f"{it.cpu_seconds:.1f}"
        return buffer, it.set, it.method, *counts, "; ".join(changes)

    heading = ("buffer", "set", "method", "rounds", "promoted", "harmful", "worst", "CPU s")
    return table((*heading, "before → after"), map(cells, rows))
