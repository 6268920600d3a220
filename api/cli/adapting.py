"""`edgeda adapt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.predicting import ModelFolder
from edgeda.cli.reading import reads_data

if TYPE_CHECKING:
    from edgeda.runtime.data import ReadOptions


@reads_data
def adapt(
    model: ModelFolder,
    target: Annotated[Path, typer.Option(help="Data to adapt to. Its labels are never read.")],
    out: Annotated[Path, typer.Option(help="Gets the model to use: the new one, or a copy.")],
    via: Annotated[
        list[Path] | None,
        typer.Option(help="Repeatable: unlabeled data between source and target, in order."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Labelled data from the target; a handful is enough.")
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
        print(json.dumps({**msgspec.to_builtins(verdict), "model": str(out)}))
    else:
        print(f"{'Adapted' if verdict.promoted else 'Not changed'}. {verdict.reason}")
        print(f"The model to use is in {out}")
