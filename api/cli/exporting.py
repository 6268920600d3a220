"""`edgeda export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.export.timing import Footprint
    from edgeda.runtime.model_folder.manifest import Manifest, Precision


def export(
    run: Annotated[
        Path | None, typer.Argument(help="A training run. [default: the newest in ./runs]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The model folder. [default: a new one in ./models]")
    ] = None,
    normal: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS",
            help="The class that means all is well; every other is then an alarm. "
            "[default: the run's]",
        ),
    ] = None,
    training_data: Annotated[
        bool,
        typer.Option(help="Keep the weights and synthetic windows that re-adaptation needs."),
    ] = True,
    keep_recordings: Annotated[
        bool,
        typer.Option(
            "--keep-recordings",
            help="Keep recorded windows in the folder, not synthetic ones. Do not hand it on.",
        ),
    ] = False,
    c: Annotated[
        Path | None,
        typer.Option(
            "--c",
            metavar="DIR",
            help="Also write the model into this folder as C, for a microcontroller. "
            "Given a model folder and no --out, write only that.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --out, and the two files in --c.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Turn a training run into a checked folder of int8 and float ONNX graphs."""
    import msgspec

    from edgeda import workspace
    from edgeda.core.errors import UsageError, require_extra
    from edgeda.runtime.model_folder.manifest import MANIFEST, RUN_FOLDER

    require_extra("train", "torch", "onnx", "safetensors")
    run = run or workspace.newest_run()
    print(f"Exporting {run}.", file=sys.stderr)

    from edgeda.cli.exporting_c import c_summary, write_c
    from edgeda.export.c import check_c_free
    from edgeda.export.timing import measure
    from edgeda.toolkit.exporting import export_run
    from edgeda.toolkit.monitor import is_monitor_run

    if c:
        check_c_free(c, overwrite)
        if is_monitor_run(run):
            raise UsageError(f"{run} is a monitor, which has no network.", "Leave out --c.")
        if (run / MANIFEST).exists() and not (out or normal):
            only = write_c(run, run, c, overwrite)
            print(msgspec.json.encode({"c": only}).decode() if as_json else c_summary(only))
            return
    out = out or workspace.new_output(workspace.MODELS)
    manifest = export_run(
        run,
        out,
        normal=normal,
        with_run=training_data,
        keep_recordings=keep_recordings,
        overwrite=overwrite,
    )
    footprints = {} if manifest.is_monitor else measure(out)
    code = {"c": write_c(run, out, c, overwrite)} if c else {}
    if as_json:
        facts = {"model": str(out), "version": manifest.version, "checks": manifest.checks}
        print(msgspec.json.encode({**facts, **footprints, **code}).decode())
    else:
        print(_summary(out, manifest, footprints), *map(c_summary, code.values()), sep="\n")
    if keep_recordings and not manifest.is_monitor:
        print(f"{out / RUN_FOLDER} contains recordings, as will its successors.", file=sys.stderr)
    elif training_data:
        print("The model holds no recorded sample.", file=sys.stderr)
    else:
        print("This model holds no training data, and so cannot re-adapt.", file=sys.stderr)


def _summary(out: Path, manifest: "Manifest", footprints: "dict[Precision, Footprint]") -> str:
    if (checks := manifest.checks) is None:
        return f"Monitor {manifest.version} is in {out}"
    lines = [
        f"Model {manifest.version} is in {out}",
        table(
            ("graph", "KB", "µs for one window", "µs a window in a batch of 32"),
            (
                (name, round(it.bytes / 1000), round(it.single_us), f"{it.batched_us:.1f}")
                for name, it in footprints.items()
            ),
        ),
        f"float is within {checks.float_error:.0e} of torch in probability",
        f"int8 agrees with float on {checks.agreement:.1%} of {checks.windows} windows",
    ]
    if checks.float_layers:
        lines.append(f"kept in float for that: {', '.join(checks.float_layers)}")
    if manifest.normal:
        lines.append(f"'{manifest.normal}' is the normal class, and every other is an alarm")
    return "\n".join(lines)
