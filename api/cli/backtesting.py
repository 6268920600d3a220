"""`edgeda backtest`. It needs no torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.reading import reads_data
from edgeda.cli.tables import table

if TYPE_CHECKING:
    from edgeda.runtime.data import ReadOptions
    from edgeda.toolkit.backtest.result import Backtest


@reads_data
def backtest(
    data: Annotated[
        Path, typer.Argument(help="A recording, an npz of bursts, or a folder of dated snapshots.")
    ],
    healthy_until: Annotated[
        str | None,
        typer.Option(
            metavar="T",
            help="The end of the healthy period: a time on the data's clock (5600, 36h), a date, "
            "or a share such as 20%.",
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A classifier, to name faults, or a monitor.")
    ] = None,
    orders: Annotated[
        str | None,
        typer.Option(
            "--orders",
            metavar="ORDERS",
            help="Defect frequencies as multiples of the shaft's speed: bpfo=3.58,bpfi=5.42.",
        ),
    ] = None,
    rpm: Annotated[
        float | None, typer.Option(help="The shaft's speed, if the data does not give it.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The report: an HTML file, or a folder.")] = Path(
        "backtest.html"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    options: "ReadOptions",
) -> None:
    """List the alarms that a machine's history would have raised, and how early."""
    import msgspec

    from edgeda.toolkit.backtest import history

    found = history.backtest(
        data, healthy_until, model, orders=orders, rpm=rpm, out=out, options=options
    )
    if as_json:
        print(msgspec.json.encode(found).decode())
    else:
        print(f"{describe(found)}\nThe trend is in {found.report}.")


def describe(found: "Backtest") -> str:
    from edgeda.toolkit.backtest.result import duration, moment

    rows = [(moment(it.t), it.level, duration(it.lead), it.cause) for it in found.alarms]
    return f"{table(('at', 'level', 'lead time', 'cause'), rows)}\n{found.summary()}".strip()
