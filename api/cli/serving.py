"""`edgeda serve`."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgeda.cli.connecting import (
    DEFAULT_BAUD,
    Baud,
    Ports,
    Topics,
    reads_streams,
    uses_broker,
)
from edgeda.cli.operating import DEFAULT_STATE, State
from edgeda.cli.predicting import Hop
from edgeda.cli.remote import Remote, adapts_remotely

if TYPE_CHECKING:
    from edgeda.firmware_bridge.decoders import StreamFormat
    from edgeda.firmware_bridge.transports.broker import Broker
    from edgeda.runtime.gateway.records import Prediction


def _time(text: str) -> Any:
    return typer.Option(metavar="TIME", help=text)


def _size(text: str) -> Any:
    return typer.Option(metavar="SIZE", help=text)


def _groups(text: str) -> Any:
    return typer.Option(metavar="NAME=PATTERNS", help=f"{text} As in pumps=pump-*. Repeatable.")


@adapts_remotely
@reads_streams
@uses_broker
def serve(
    model: Annotated[
        Path | None,
        typer.Argument(
            help="A folder that `edgeda export` wrote.  [default: the state's, or the newest]"
        ),
    ] = None,
    mqtt: Annotated[bool, typer.Option("--mqtt", help="Serve the devices on --broker.")] = False,
    serial: Ports = None,
    state: State = DEFAULT_STATE,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the page there. A port alone is loopback."),
    ] = None,
    http_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name that reaches the page. Repeatable."),
    ] = None,
    home_assistant: Annotated[
        bool, typer.Option("--home-assistant", help="Announce the devices to Home Assistant.")
    ] = False,
    adapt: Annotated[bool, typer.Option(help="Re-adapt each device's model unattended.")] = True,
    method: Annotated[str, typer.Option(help="How rounds adapt, as for `edgeda adapt`.")] = "auto",
    adapt_every: Annotated[str, _time("From the last round, or a device's first data.")] = "6h",
    min_windows: Annotated[int, typer.Option(min=1, help="New windows that a round needs.")] = 200,
    drift_cooldown: Annotated[str, _time("The least wait for a round that drift asks.")] = "30m",
    rollback_hold: Annotated[str, _time("No rounds for this long after a rollback.")] = "24h",
    round_timeout: Annotated[str, _time("A round that takes longer is ended.")] = "30m",
    round_memory: Annotated[str, _size("A round that needs more is ended.")] = "4GB",
    keep_versions: Annotated[int, typer.Option(min=2, help="Versions kept of each model.")] = 5,
    group: Annotated[list[str] | None, _groups("Devices that share one model.")] = None,
    via_group: Annotated[list[str] | None, _groups("Devices that adapt via each other.")] = None,
    alarm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS[=THRESHOLD]",
            help="Raises an alarm; with a threshold, on one window of that confidence. "
            "Repeatable.  [default: all but normal]",
        ),
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Send alarms to a webhook or Apprise URL. Repeatable."),
    ] = None,
    notify_file: Annotated[
        Path | None, typer.Option(help="Such URLs, one a line: for those that hold a secret.")
    ] = None,
    notify_on: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="An event to send. Repeatable.  [default: alarm]"),
    ] = None,
    update_key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Send adapted weights to sensors that run the model themselves."
        ),
    ] = None,
    rpm: Annotated[
        float | None, typer.Option(min=0, help="The shaft's speed, where devices do not send it.")
    ] = None,
    orders: Annotated[
        str | None,
        typer.Option(help="A bearing's defect orders, to name a fault: bpfo=3.58,bpfi=5.42."),
    ] = None,
    stopped_below: Annotated[
        float, typer.Option(min=0, help="Stopped: this share of the quietest training vibration.")
    ] = 0.2,
    offline_after: Annotated[str, _time("The least silence that counts as offline.")] = "10s",
    device_buffer: Annotated[str, _size("Of unlabeled windows, for each device.")] = "8MB",
    total_buffer: Annotated[str, _size("Of unlabeled windows, for all devices.")] = "2GB",
    history: Annotated[str, _size("Of past predictions; 0B keeps none.")] = "500MB",
    max_devices: Annotated[int, typer.Option(min=1, help="Further ids are refused.")] = 5000,
    hop: Hop = None,
    name: Annotated[
        str | None, typer.Option(help="In this gateway's status topic.  [default: the host's]")
    ] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log JSON lines.")] = False,
    topic: Topics = None,
    baud: Baud = DEFAULT_BAUD,
    *,
    broker: "Broker",
    stream: "StreamFormat",
    remote: Remote,
    context: typer.Context,
) -> None:
    """Predict for live devices, buffer their data, and re-adapt to each."""
    import socket

    from edgeda.firmware_bridge.transports.topics import DEFAULT_TOPICS
    from edgeda.runtime.gateway.heap import keep_heap_small
    from edgeda.runtime.gateway.logs import log_to_stderr
    from edgeda.runtime.gateway.notifier import notify_urls
    from edgeda.runtime.gateway.server import Gateway
    from edgeda.runtime.gateway.settings import Settings, parse_duration, parse_group, parse_size
    from edgeda.runtime.health import parse_orders

    log_to_stderr(log_json)
    groups = [parse_group(text, shared=True) for text in group or ()]
    groups += [parse_group(text, shared=False) for text in via_group or ()]
    settings = Settings(
        state=state,
        name=socket.gethostname() if name is None else name,
        hop=hop,
        home_assistant=home_assistant,
        adapt=adapt,
        adapt_every=parse_duration(adapt_every, "--adapt-every"),
        min_windows=min_windows,
        drift_cooldown=parse_duration(drift_cooldown, "--drift-cooldown"),
        rollback_hold=parse_duration(rollback_hold, "--rollback-hold"),
        round_timeout=parse_duration(round_timeout, "--round-timeout"),
        round_memory=parse_size(round_memory, "--round-memory"),
        keep_versions=keep_versions,
        groups=tuple(groups),
        method=_checked_method(method),
        alarms=tuple(alarm) if alarm else None,
        notify=notify_urls(notify or (), notify_file),
        notify_on=tuple(notify_on or ["alarm"]),
        update_key=update_key,
        rpm=rpm,
        orders=parse_orders(orders),
        stopped_below=stopped_below,
        offline_after=parse_duration(offline_after, "--offline-after"),
        device_buffer=parse_size(device_buffer, "--device-buffer"),
        total_buffer=parse_size(total_buffer, "--total-buffer"),
        history=parse_size(history, "--history"),
        max_devices=max_devices,
    )
    keep_heap_small()
    model, newest = (model, None) if model else _default_model(state)
    gateway = Gateway(
        model,
        settings,
        broker=broker if mqtt else None,
        topics=topic or DEFAULT_TOPICS,
        ports=serial or (),
        baud=baud,
        stream=stream,
        runner=context.with_resource(remote(broker)),
        listener=None if mqtt else _print_lines,
        newest_export=newest,
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: gateway.stop())
    if http is None:
        gateway.run()
        return
    from edgeda.runtime.web.server import serve_page

    with serve_page(gateway, http, http_host or ()) as page:
        # A terminal is its user's own; a log is not.
        if sys.stderr.isatty():
            print(f"To open it with changes allowed: {page.link}", file=sys.stderr)
        gateway.run()


def _checked_method(method: str) -> str:
    if method != "auto":
        from edgeda.toolkit.recipes import round_recipe

        round_recipe(method)
    return method


def _default_model(state: Path) -> tuple[Path | None, Path | None]:
    """A new state takes the newest export. One that has a base keeps it, and is told of that."""
    import logging

    from edgeda.core.errors import UsageError
    from edgeda.runtime.gateway.store.folder import StateFolder
    from edgeda.runtime.gateway.store.versions import Versions
    from edgeda.workspace import newest_model

    has_base = Versions(StateFolder(state)).index_path.exists()
    try:
        model = newest_model()
    except UsageError:
        if has_base:
            return None, None
        raise
    if has_base:
        return None, model
    logging.getLogger("edgeda").info("Using the newest model, %s.", model)
    return model, None


def _print_lines(predictions: Sequence["Prediction"]) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(predictions))
    sys.stdout.buffer.flush()
