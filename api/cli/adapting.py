"""`edgeda adapt` and `edgeda validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.predicting import ModelFolder
from edgeda.cli.reading import Target, Via, reads_data
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.runtime.data import ReadOptions


@reads_data
def adapt(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(help="Gets the model to use: the new one, or a copy.")],
    target: Target = None,
    via: Via = None,
    labels: Annotated[
        Path | None, typer.Option(help="Labelled data from the target; three windows are enough.")
    ] = None,
    known: Annotated[
        str | None, typer.Option(metavar="CLASS", help="All of --target is this class.")
    ] = None,
    protect: Annotated[
        Path | None, typer.Option(help="Data that must never be adapted into the normal class.")
    ] = None,
    method: Annotated[
        str, typer.Option(help="auto, or an adapting method of `train`. All are gated.")
    ] = "auto",
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    threads: Annotated[int | None, typer.Option(min=1, help="For the TCN. [default: all]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Adapt a model to unlabeled data, unless that could make it worse."""
    import json

    import msgspec

    from edgeda.core.errors import require_extra

    require_extra("train", "torch", "onnx", "safetensors", "scipy")

    import torch

    from edgeda.toolkit.adaptation import models

    if threads:
        torch.set_num_threads(threads)
    verdict = models.adapt(
        model,
        target,
        out,
        via=via or (),
        labels=labels,
        known=known,
        protect=protect,
        method=method,
        seed=seed,
        device=device,
        progress=True,
        overwrite=overwrite,
        options=options,
    )
    if as_json:
        print(
            json.dumps(
                {**msgspec.to_builtins(verdict), "model": str(out), "advice": verdict.advice}
            )
        )
    else:
        print(verdict.advice, verdict.reason, *verdict.evidence, sep="\n")
        if verdict.promoted:
            rows = ((it.name, it.before, it.after) for it in verdict.classes)
            print(table(("windows labelled", "before", "after"), rows))
        print(f"The model to use is in {out}")


@reads_data
def validate(
    source: Annotated[Path, typer.Argument(help="Labelled data of several people or machines.")],
    method: Annotated[str, typer.Option(help="auto, or an adapting method of `train`.")] = "auto",
    normal: Annotated[str | None, typer.Option(metavar="CLASS", help="As for `train`.")] = None,
    window: Annotated[int | None, typer.Option(min=1, help="As for `train`.")] = None,
    rate: Annotated[float | None, typer.Option(metavar="HZ", help="As for `train`.")] = None,
    hop: Annotated[int | None, typer.Option(min=1, help="As for `train`.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Leave out each person or machine in turn, and score it before and after adapting."""
    import msgspec

    from edgeda.core.errors import require_extra

    require_extra("train", "torch", "onnx", "safetensors", "scipy")

    from edgeda.toolkit.adaptation import validation

    found = validation.validate(
        source,
        method=method,
        normal=normal,
        window=window,
        rate=rate,
        hop=hop,
        options=options,
        seed=seed,
        device=device,
        progress=True,
    )
    if as_json:
        print(msgspec.json.encode(found).decode())
        return
    print(
        f"On someone new, expect macro-F1 {found.before:.3f}, and {found.after:.3f} once adapted."
    )
    print(f"The worst case was {found.worst.after:.3f}.", end=" ")
    print(f"Adapting harmed {len(found.harmed)} of {len(found.domains)}.")
    rows = [
        (it.domain, it.windows, it.before, it.after, "adapted" if it.promoted else it.reason)
        for it in found.domains
    ]
    print(table(("left out", "windows", "before", "after", "round"), rows))
    if found.skipped:
        print(f"{len(found.skipped)} more had too few windows to score.")
