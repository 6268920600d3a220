"""The entry point: gathers the commands, reads `edgeda.toml`, and reports errors once."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from edgeda.cli import (
    adapting,
    backtesting,
    benching,
    demo,
    exporting,
    inspecting,
    operating,
    predicting,
    remote,
    sensor_key,
    serving,
    streaming,
    training,
)
from edgeda.core.errors import EdgedaError

app = typer.Typer(
    help="Train, export and serve sensor classifiers that adapt to new people and machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(training.train)
app.command()(exporting.export)
app.command()(adapting.adapt)
app.command()(adapting.validate)
app.command()(predicting.predict)
app.command()(predicting.evaluate)
app.command()(backtesting.backtest)
app.command()(serving.serve)
app.command()(operating.status)
app.command()(operating.label)
app.add_typer(operating.alarms, name="alarms")
app.add_typer(operating.buffer, name="buffer")
app.add_typer(operating.models, name="models")
app.add_typer(operating.history, name="history")
app.add_typer(operating.devices, name="device")
app.command()(inspecting.inspect)
app.command()(inspecting.init)
app.command()(streaming.record)
app.command()(streaming.replay)
app.command()(streaming.ports)
app.command()(benching.bench)
app.command()(remote.worker)
remote.keys.command()(sensor_key.sensor)
app.add_typer(remote.keys, name="keys")

# The list of commands would cut each summary short to fit a line.
for _command in app.registered_commands:
    _command.short_help = (_command.callback.__doc__ or "").partition("\n")[0]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"edgeda {version('edgeda')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(envvar="EDGEDA_CONFIG", help="Settings to read in place of ./edgeda.toml."),
    ] = None,
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    from edgeda.cli.config import apply_config

    # A closed pipe then fails while typer can still end quietly.
    context.call_on_close(sys.stdout.flush)
    apply_config(context, config)


def main() -> None:
    # Searching the libraries' objects for cycles, as they load and at exit, costs a fifth of a run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Unwind as on Ctrl-C, so that nothing half written stays behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="edgeda")
    except (EdgedaError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
