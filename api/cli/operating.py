"""Commands on a gateway's state folder. All of them work while it serves."""

import math
import sys
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.core.errors import UsageError

if TYPE_CHECKING:
    from edgeda.runtime.gateway.control import Control

DEFAULT_STATE = Path("edgeda-state")
TIMES = "'2026-03-01 14:30', 14:30, '10m ago', now, or a prediction's t."

State = Annotated[Path, typer.Option(metavar="DIR", help="The gateway's buffer and versions.")]
Device = Annotated[str, typer.Option(metavar="ID", help="As `edgeda status` lists it.")]
DeviceOrBase = Annotated[
    str | None, typer.Option(metavar="ID", help="Whose model.  [default: the base model]")
]
DeviceArgument = Annotated[str | None, typer.Argument(metavar="ID", help="The device.")]
DeviceFlag = Annotated[str | None, typer.Option(metavar="ID", help="The device, as a flag.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")]
Start = Annotated[str | None, typer.Option("--from", metavar="TIME", help=TIMES)]
Stop = Annotated[str | None, typer.Option("--to", metavar="TIME", help="As --from.")]

buffer = typer.Typer(help="A gateway's unlabeled windows.", no_args_is_help=True)
models = typer.Typer(help="A gateway's model versions.", no_args_is_help=True)
history = typer.Typer(help="A gateway's past predictions.", no_args_is_help=True)
alarms = typer.Typer(help="A gateway's standing alarms.", no_args_is_help=True)
devices = typer.Typer(help="Adapt, pause, reset or erase a device.", no_args_is_help=True)


def status(
    state: State = DEFAULT_STATE,
    device: Annotated[str | None, typer.Option(metavar="ID", help="Show one in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a gateway's devices, models, rounds and problems."""
    from edgeda.cli.status_text import status_text
    from edgeda.runtime.gateway.status import read_status

    found = read_status(state)
    if device is None:
        print(_json(found) if as_json else status_text(found))
        return
    from edgeda.cli.device_text import device_report

    print(device_report(found, state, device, as_json))


def label(
    name: Annotated[
        str | None, typer.Argument(metavar="CLASS", help="One of the model's classes, or healthy.")
    ] = None,
    *,
    device: Device,
    start: Start = None,
    stop: Stop = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole buffer.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the period's labels.")] = False,
    state: State = DEFAULT_STATE,
) -> None:
    """Say what a device was doing for a period. Rounds learn from it, and so does a baseline."""
    if clear == (name is not None):
        raise UsageError("Give a class, or --clear.", "For example: edgeda label healthy ...")
    if everything == bool(start or stop):
        raise UsageError("Give a period, or --all.", "For example: --from '2h ago' --to now")
    first, last = _period(start, stop)
    count = _control(state).label(
        device, name, -math.inf if first is None else first, math.inf if last is None else last
    )
    _report(state, f"{'Cleared' if clear else 'Labelled'} {count} buffered windows of {device}.")


@buffer.command("export")
def export_buffer(
    device: Device,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="Where to write.")],
    state: State = DEFAULT_STATE,
    overwrite: Overwrite = False,
) -> None:
    """Write a device's buffer, in time order, for `edgeda adapt` or `train`."""
    from edgeda.runtime.gateway.store.buffer import export_buffer

    print(f"Wrote {export_buffer(state, device, out, overwrite)} windows to {out}.")


@history.command("export")
def export_history(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    device: Annotated[str | None, typer.Option(metavar="ID", help="[default: all]")] = None,
    start: Start = None,
    stop: Stop = None,
    state: State = DEFAULT_STATE,
    overwrite: Overwrite = False,
) -> None:
    """Write past predictions, a row for each window."""
    from edgeda.runtime.gateway.store.exports import export_history

    first, last = _period(start, stop)
    count = export_history(state, out, device=device, start=first, stop=last, overwrite=overwrite)
    print(f"Wrote {count} predictions to {out}.")


@history.command("summary")
def summarise_history(
    by: Annotated[str, typer.Option(help="hour, day or week.")] = "day",
    zone: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as Europe/Oslo.  [default: local time]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file.")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="ID", help="[default: all]")] = None,
    start: Start = None,
    stop: Stop = None,
    state: State = DEFAULT_STATE,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show each device's minutes and bouts in each activity, its alarms, wear time and gaps."""
    from edgeda.cli.status_text import summary_text
    from edgeda.runtime.gateway.store import summary

    first, last = _period(start, stop, summary.find_zone(zone))
    found = summary.summarise_history(state, device, first, last, by, zone)
    if out:
        summary.write_summary(found, out, overwrite)
    text = (
        f"Wrote {len(found.rows)} rows to {out}, in {found.zone}." if out else summary_text(found)
    )
    print(_json(found) if as_json else text)


@alarms.command("list")
def list_alarms(state: State = DEFAULT_STATE, as_json: AsJson = False) -> None:
    """List the alarms that stand, with their causes and since when."""
    from edgeda.cli.status_text import alarms_text

    found = _control(state).alarms()
    print(_json(found) if as_json else alarms_text(found))


@alarms.command("ack")
def acknowledge(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Acknowledge a device's alarm. It ends once its cause has gone too."""
    control = _control(state)
    control.acknowledge(name := _one_device(name, device))
    stands = any(alarm.device == name for alarm in control.alarms())
    outcome = "It stands until its cause has gone." if stands else "It has ended."
    _report(state, f"Acknowledged the alarm of {name}. {outcome}")


@models.command("list")
def list_models(
    device: Annotated[str | None, typer.Option(metavar="ID", help="[default: all]")] = None,
    state: State = DEFAULT_STATE,
    as_json: AsJson = False,
) -> None:
    """List the versions, with their parents and why each was made."""
    from edgeda.cli.status_text import versions_text

    listed = _control(state).list_versions(device)
    print(_json(listed) if as_json else versions_text(listed))


@models.command()
def install(
    model: Annotated[Path, typer.Argument(help="A model folder.")],
    device: DeviceOrBase = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Serve a model from now on. A new base replaces the models adapted from the old one."""
    _report(state, f"Now serving {_control(state).install(model, device).name}.")


@models.command()
def rollback(
    name: DeviceArgument = None, device: DeviceOrBase = None, state: State = DEFAULT_STATE
) -> None:
    """Go back to the version before, and hold off new rounds for a while."""
    _report(state, f"Rolled back to {_control(state).rollback(name or device).name}.")


@models.command()
def pin(
    version: Annotated[str | None, typer.Argument(help="[default: the serving one]")] = None,
    device: DeviceOrBase = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Stay on one version. With the base pinned, no round changes any model."""
    _report(state, f"Pinned to {_control(state).pin(device, version).name}.")


@models.command()
def unpin(device: DeviceOrBase = None, state: State = DEFAULT_STATE) -> None:
    """Let rounds change the model again, also after a rollback."""
    _report(state, f"Unpinned; now serving {_control(state).unpin(device).name}.")


@devices.command()
def adapt(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Put a round first in line, whatever the schedule says. The gate still decides."""
    from edgeda.runtime.gateway.status import read_status

    _control(state).adapt_now(name := _one_device(name, device))
    print(f"Asked for a round for {name}; `edgeda status` will show its verdict.")
    found = read_status(state)
    if not found.running or found.adaptation != "on":
        cause = f"adaptation is {found.adaptation}" if found.running else "no gateway is running."
        print(f"warning: it has to wait: {cause}", file=sys.stderr)


@devices.command()
def pause(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Start no rounds for a device, or without an id for any. Serving goes on."""
    _control(state).pause(name or device)
    _report(state, f"Paused rounds for {_control(state).domain(name or device) or 'the gateway'}.")


@devices.command()
def resume(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Undo a pause."""
    held = _control(state).pause(name or device, paused=False)
    _report(state, f"Ended the pause of {_control(state).domain(name or device) or 'the gateway'}.")
    if held:
        cause = "the whole gateway is paused" if held == "paused" else "a version is pinned"
        print(f"warning: rounds still wait, as {cause}.", file=sys.stderr)


@devices.command()
def reset(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Start a moved sensor afresh: drop its buffer, labels, baseline and own models."""
    _control(state).reset(name := _one_device(name, device))
    _report(state, f"Reset {name}.")


@devices.command()
def forget(
    name: DeviceArgument = None, device: DeviceFlag = None, state: State = DEFAULT_STATE
) -> None:
    """Erase a device's buffer, history, events, models and retained topics."""
    group = _control(state).forget(name := _one_device(name, device))
    _report(state, f"Forgot {name}.")
    if group:
        print(f"The models of {group} held its data too, so they are erased.")
    for path in sorted(state.glob("*.damaged-*[0-9]")):
        print(f"warning: {path} may still hold its data; delete it yourself.", file=sys.stderr)


def _control(state: Path) -> "Control":
    from edgeda.runtime.gateway.control import Control

    return Control(state)


def _report(state: Path, done: str) -> None:
    waits = "" if _control(state).running else " No gateway runs; the next one takes it up."
    print(done + waits)


def _one_device(name: str | None, flag: str | None) -> str:
    if not (chosen := name or flag):
        raise UsageError("No device was named.", "Give its id, as `edgeda status` lists it.")
    return chosen


def _period(
    start: str | None, stop: str | None, zone: tzinfo | None = None
) -> tuple[float | None, float | None]:
    from edgeda.runtime.gateway.settings import parse_time

    first = None if start is None else parse_time(start, "--from", zone)
    return first, None if stop is None else parse_time(stop, "--to", zone)


def _json(value: object) -> str:
    import msgspec

    return msgspec.json.encode(value).decode()
