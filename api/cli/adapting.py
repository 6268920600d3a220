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

    from edgeda.core.errors import require_extra
    from edgeda.runtime.data import load_labeled, load_windows
    from edgeda.runtime.model_folder.manifest import read_manifest

    require_extra("train", "torch", "onnx", "safetensors", "scipy")
    signal = read_manifest(model).signal
    windows = load_windows(target, signal, options=options)
    between = [load_windows(path, signal, options=options) for path in via or ()]
    labelled = load_labeled(labels, signal, options=options) if labels else None
    protected = load_windows(protect, signal, options=options) if protect else None

    import torch

    from edgeda.toolkit.adaptation import models

    if threads:
        torch.set_num_threads(threads)
    verdict = models.adapt(
        model,
        windows,
        out,
        via=between,
        labels=labelled,
        known=known,
        protect=protected,
        method=method,
        seed=seed,
        device=device,
        progress=True,
        overwrite=overwrite,
    )
    if as_json:
        print(json.dumps({**verdict._asdict(), "model": str(out)}))
    else:
        print(f"{'Adapted' if verdict.promoted else 'Not changed'}. {verdict.reason}")
        print(f"The model to use is in {out}")
