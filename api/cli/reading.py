"""The flags that settle how DATA is read, shared by every command that takes it."""

import inspect
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.flag_groups import Command, flag_group, split_commas

if TYPE_CHECKING:
    from edgeda.firmware_bridge.files import ReadOptions

Units = Annotated[
    list[str] | None,
    typer.Option(
        "--units",
        metavar="UNITS",
        help="The data's units: g, or acc=m/s^2,gyro=deg/s, or one a channel.",
    ),
]
_RATE_HELP = "The rate at which the data was recorded. Wins over its clock."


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
            str | None, typer.Option(metavar="UNIT", help="That column's unit: s, ms, us or ns.")
        ] = None,
        decimal: Annotated[
            str | None, typer.Option(metavar="MARK", help="The decimal mark: '.' or ','.")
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
        )

    return flag_group("options", options)(command)
