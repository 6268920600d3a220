"""The flags that settle how DATA is read, shared by every command that takes it."""

import functools
import inspect
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeda.cli.flag_groups import Command, flag_group, split_commas

if TYPE_CHECKING:
    from edgeda.firmware_bridge.files import ReadOptions

Target = Annotated[Path | None, typer.Option(help="Data to adapt to. Its labels are never read.")]
Via = Annotated[
    list[Path] | None,
    typer.Option(help="Repeatable: unlabeled data between source and target, in order."),
]
Units = Annotated[
    list[str] | None,
    typer.Option(
        "--units",
        metavar="UNITS",
        help="The data's units: g, or acc=m/s^2,gyro=deg/s, or one a channel.",
    ),
]
_RATE_HELP = "The rate at which the data was recorded. Wins over its clock."
_PATIENCE = 1.0  # seconds of reading before a bar is shown


def reads_data(command: Command) -> Command:
    """Replace a command's `options` parameter by the flags, and pass it their `ReadOptions`."""
    spellings = ["--data-rate"]
    if "rate" not in inspect.signature(command).parameters:
        spellings.append("--rate")

    def options(
        channels: Annotated[
            list[str] | None,
            typer.Option(
                metavar="NAMES",
                help="Columns to use, with commas between (acc_x=COLUMN renames); or, for a file "
                "without a header, their names in order.",
            ),
        ] = None,
        units: Units = None,
        data_rate: Annotated[
            float | None, typer.Option(*spellings, metavar="HZ", help=_RATE_HELP)
        ] = None,
        label_column: Annotated[
            str | None, typer.Option(metavar="COLUMN", help="The column that holds the labels.")
        ] = None,
        labels_from: Annotated[
            str | None,
            typer.Option(metavar="PLACE", help="column, folder, top-folder or name (of the file)."),
        ] = None,
        time_column: Annotated[
            str | None, typer.Option(metavar="COLUMN", help="The column of times, or none.")
        ] = None,
        time_unit: Annotated[
            str | None,
            typer.Option(metavar="UNIT", help="That column's unit: d, h, min, s, ms, us or ns."),
        ] = None,
        decimal: Annotated[
            str | None, typer.Option(metavar="MARK", help="The decimal mark: '.' or ','.")
        ] = None,
        layout: Annotated[
            str | None,
            typer.Option(
                metavar="PATTERN",
                help="Where paths name the person and the label: '{domain}/{label}_*.csv'.",
            ),
        ] = None,
        label_file: Annotated[
            str | None,
            typer.Option(metavar="FILE", help="Labels as intervals: a CSV, or Audacity's track."),
        ] = None,
        domain_column: Annotated[
            str | None,
            typer.Option(metavar="COLUMN", help="The column that names the person or machine."),
        ] = None,
        rename_class: Annotated[
            list[str] | None,
            typer.Option(metavar="OLD=NEW", help="Rename or merge classes; * is any text."),
        ] = None,
        drop_class: Annotated[
            list[str] | None, typer.Option(metavar="NAME", help="Leave these classes out.")
        ] = None,
    ) -> "ReadOptions":
        from edgeda.firmware_bridge.files import ReadOptions

        return ReadOptions(
            channels=split_commas(channels) or None,
            units=split_commas(units) or None,
            rate=data_rate,
            label_column=label_column,
            labels_from=labels_from,
            time_column=time_column,
            time_unit=time_unit,
            decimal=decimal,
            layout=layout,
            label_file=label_file,
            domain_column=domain_column,
            rename_class=split_commas(rename_class) or None,
            drop_class=split_commas(drop_class) or None,
        )

    @functools.wraps(command)
    def with_bar(**arguments: Any) -> None:
        with _progress_bar():
            command(**arguments)

    return flag_group("options", options)(with_bar)


@contextmanager
def _progress_bar() -> Iterator[None]:
    """On a terminal, while any DATA is being read."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    from edgeda.firmware_bridge.files.reader import reporting_to

    # Output for a pipe must not be led past the bar, as output for the terminal is.
    bar = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task, due = bar.add_task("Reading", total=1), time.monotonic() + _PATIENCE

    def show(share: float) -> None:
        bar.update(task, completed=share)
        if share < 1 and time.monotonic() > due:
            bar.start()
        elif share == 1 and bar.live.is_started:
            bar.stop()
            bar.reset(task)

    try:
        with reporting_to(show):
            yield
    finally:
        show(1)
