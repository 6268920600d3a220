"""`edgeda inspect` and `edgeda init`. Neither needs torch."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.reading import reads_data
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.firmware_bridge.files import ReadOptions, Recording
    from edgeda.runtime.data.summary import Summary

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


@reads_data
def inspect(
    file: Annotated[Path, typer.Argument(help="A recording, a folder of recordings, or an npz.")],
    plot: Annotated[Path | None, typer.Option(help="Draw it to this .png, .svg or .pdf.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """Show what edgeda understands of some data: rate, channels, units, gaps and classes."""
    import msgspec

    from edgeda.core.outputs import check_free, staged
    from edgeda.runtime.data.summary import inspect_data
    from edgeda.toolkit.report.data_plots import check_plot_path, plot_recordings

    if plot:
        check_plot_path(plot)
        check_free(plot, overwrite)
    summary, recordings = inspect_data(file, options)
    print(json.dumps(msgspec.to_builtins(summary)) if as_json else _report(summary, recordings[0]))
    if plot:
        with staged(plot, overwrite) as path:
            plot_recordings(recordings, path)
        print(f"Wrote {plot}.", file=sys.stderr)


@reads_data
def init(
    data: Annotated[
        Path | None,
        typer.Argument(help="Labelled or healthy recordings. [default: data, recordings or .]"),
    ] = None,
    target: Annotated[
        Path | None,
        typer.Option(help="Unlabeled data to adapt to. [default: DATA/target, if it exists]"),
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="SAMPLES", help="A window's length.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("edgeda.toml"),
    overwrite: Overwrite = False,
    *,
    options: "ReadOptions",
) -> None:
    """Write a commented edgeda.toml, so that train, export and serve need no arguments."""
    from edgeda.core.outputs import check_free, staged
    from edgeda.project import draft_config

    check_free(out, overwrite)
    data = data or next(filter(Path.is_dir, map(Path, ("data", "recordings", "."))))
    text, found = draft_config(data, target, window, options)
    with staged(out, overwrite) as path:
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {out}: {found}")
    print("Next: edgeda train, then edgeda export, then edgeda serve --mqtt", file=sys.stderr)


def _report(summary: "Summary", first: "Recording") -> str:
    from edgeda.project import printable
    from edgeda.toolkit.report.data_plots import sparkline

    size = f"{summary.samples:,}"
    if summary.window:
        size += f" in {summary.samples // summary.window:,} windows of {summary.window}"
    elif summary.recordings > 1:
        size += f" in {summary.recordings:,} recordings"
    if summary.seconds:
        size += f", {summary.seconds:,.1f} s"
    invalid = f" ({summary.invalid_rows:,} rows with NaN)" if summary.invalid_rows else ""
    lines = [
        f"rate      {f'{summary.rate:g} Hz' if summary.rate else 'no clock: pass --rate'}",
        f"samples   {size}",
        f"gaps      {summary.gaps:,}{invalid}",
    ]
    channels = [
        (
            name,
            f"{unit} (inferred)" if name in summary.inferred_units else unit or "no unit",
            sparkline(first.values[:, first.channels.index(name)]),
        )
        for name, unit in zip(summary.channels, summary.units, strict=True)
    ]
    lines += table(("channel", "unit", "motion"), channels).splitlines()
    lines += (table(("class", "rows"), summary.classes.items()) or "classes   none").splitlines()
    lines += table(("domain", "rows"), summary.domains.items()).splitlines()
    lines += [f"note: {note}" for note in summary.notes]
    shown = "\n".join(map(printable, lines))
    return shown.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
