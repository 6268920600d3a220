"""`edgeda ports`, `edgeda replay` and `edgeda record`."""

import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.connecting import (
    DEFAULT_BAUD,
    Baud,
    Ports,
    Topics,
    reads_streams,
    uses_broker,
)
from edgeda.cli.reading import reads_data
from edgeda.core.errors import DataError, UsageError

if TYPE_CHECKING:
    from edgeda.firmware_bridge.decoders import StreamFormat
    from edgeda.firmware_bridge.files import ReadOptions
    from edgeda.firmware_bridge.transports.broker import Broker
    from edgeda.runtime.streaming.recorder import Recorder
    from edgeda.runtime.streaming.replay import Sent

RECORDINGS = Path("recordings")


def ports() -> None:
    """List the serial ports."""
    from edgeda.firmware_bridge.transports.serial import list_ports

    found = list_ports()
    for path, description in found:
        print(f"{path}\t{description}")
    if not found:
        _say("There is no serial port. Plug the board in, with a cable that carries data.")


@uses_broker
@reads_data
def replay(
    data: Annotated[Path, typer.Argument(help="A recording, a folder of them, or an npz.")],
    mqtt: Annotated[bool, typer.Option("--mqtt", help="Publish to the broker (default).")] = False,
    serial: Annotated[str | None, typer.Option(metavar="PORT", help="Write to this port.")] = None,
    pty: Annotated[
        Path | None, typer.Option(help="Create a serial port at this path, and play once it opens.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="ID", help="The device's id.  [default: DATA's name]")
    ] = None,
    devices: Annotated[int, typer.Option(min=1, help="Play as ID-1, ID-2 and so on.")] = 1,
    speed: Annotated[float, typer.Option(min=0, help="Times real time; 0 is flat out.")] = 1.0,
    rows: Annotated[int | None, typer.Option(min=1, max=65535, help="Rows in a message.")] = None,
    repeat: Annotated[int, typer.Option(min=0, help="Times to play it; 0 is for ever.")] = 1,
    start: Annotated[
        float | None,
        typer.Option(
            metavar="T",
            help="The first row's time.  [default: so that the replay ends at the present]",
        ),
    ] = None,
    form: Annotated[str, typer.Option(help="json, int16, float32 or (on serial) lines.")] = "json",
    topic: Annotated[str, typer.Option(metavar="PATTERN")] = "edgeda/{device}/samples",
    baud: Baud = DEFAULT_BAUD,
    *,
    broker: "Broker",
    options: "ReadOptions",
) -> None:
    """Play a recording to MQTT or a serial port, as one or many devices."""
    from edgeda.firmware_bridge.encoders import encoder
    from edgeda.firmware_bridge.transports.serial import open_port
    from edgeda.runtime.streaming.replay import (
        Playback,
        play_to_mqtt,
        play_to_serial,
        read_stretches,
    )

    if mqtt + (serial is not None) + (pty is not None) > 1:
        raise UsageError("A replay goes to one place.", "Choose --mqtt, --serial or --pty.")
    encoder(form, serial=bool(serial or pty))
    stretches = read_stretches(data, options)
    name = device or data.resolve().stem
    names = [name] if devices == 1 else [f"{name}-{n}" for n in range(1, devices + 1)]
    if form == "lines" and rows is None and stretches:
        rows = max(1, int((stretches[0].rate or 0) / 100))
    playback = Playback(stretches, names, speed, rows, repeat, start)
    status = _Status()

    def progress(sent: "Sent") -> None:
        status.show(lambda: f"{sent.rows:,} rows sent")

    with ExitStack() as stack:
        stack.callback(status.clear)
        if pty:
            from edgeda.firmware_bridge.transports.virtual_port import VirtualPort

            virtual = stack.enter_context(closing(VirtualPort(pty)))
            _say(f"Waiting for a program to open {pty}.")
            virtual.wait_until_opened()
            sent = play_to_serial(playback, virtual, form, progress)
        elif serial:
            port = stack.enter_context(open_port(serial, baud))
            sent = play_to_serial(playback, port, form, progress)
        else:
            sent = play_to_mqtt(playback, broker, topic, form, progress)
    who = f"as {name}" if devices == 1 else f"as {devices} devices"
    where = pty or serial or f"{broker.url} {who}"
    print(f"Sent {sent.rows:,} rows in {sent.messages:,} messages to {where}.")


@uses_broker
@reads_streams
def record(
    label: Annotated[
        str | None, typer.Option(help="What is happening. Without it, the data is unlabeled.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="How much to record.  [default: until Ctrl-C]")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to add to.  [default: recordings/labeled or /unlabeled]"),
    ] = None,
    mqtt: Annotated[
        bool, typer.Option("--mqtt", help="Listen to the broker (default without --serial).")
    ] = False,
    serial: Ports = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Record only this device. Repeatable.")
    ] = None,
    topic: Topics = None,
    baud: Baud = DEFAULT_BAUD,
    *,
    broker: "Broker",
    stream: "StreamFormat",
) -> None:
    """Record devices into CSV files for train, one a device. Prints each file's path."""
    from edgeda.firmware_bridge.transports import Transport
    from edgeda.firmware_bridge.transports.mqtt import MqttTransport
    from edgeda.firmware_bridge.transports.serial import SerialTransport
    from edgeda.firmware_bridge.transports.topics import DEFAULT_TOPICS
    from edgeda.runtime.streaming.recorder import Recorder

    folder = out or RECORDINGS / ("unlabeled" if label is None else "labeled")
    devices = list(device or ())
    stop, status = threading.Event(), _Status()
    with ExitStack() as stack:
        transports: list[Transport] = []
        for port in serial or ():
            board = SerialTransport(port, stream, baud, required=True)
            transports.append(stack.enter_context(closing(board)))
            if not (device or mqtt):
                devices.append(board.device)
        recorder = Recorder(folder, label, seconds, devices)
        if mqtt or not serial:
            link = stack.enter_context(
                closing(MqttTransport(broker, stream, topic or DEFAULT_TOPICS))
            )
            link.client.connect()
            transports.append(link)
        # Ctrl-C is the usual way to finish, so it must not land in the middle of a write.
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        stack.callback(status.clear)
        stack.callback(recorder.close)
        _say(f"Recording from {', '.join(t.name for t in transports)}. Ctrl-C finishes.")
        while not (stop.is_set() or recorder.finished):
            recorder.step(transports)
            status.show(lambda: _summary(recorder))
    writers = [writer for writer in recorder.writers.values() if writer.path]
    if not writers:
        raise DataError(
            "Nothing was recorded.", "Check that the device sends, and --topic, --device or --baud."
        )
    for writer in writers:
        assert writer.signal
        channels = ", ".join(writer.signal.channels)
        _say(f"{writer.device}: {writer.seconds:.1f} s of {channels} at {writer.signal.rate:g} Hz")
        print(writer.path)


def _summary(recorder: "Recorder") -> str:
    writers = list(recorder.writers.values())
    if not writers:
        return "waiting for data"
    return ", ".join(f"{writer.device[:20]} {writer.seconds:.0f} s" for writer in writers[:3])


def _say(text: str) -> None:
    print(text, file=sys.stderr)


class _Status:
    """One line that is rewritten a few times a second, on a terminal only."""

    def __init__(self) -> None:
        self._due = 0.0 if sys.stderr.isatty() else float("inf")

    def show(self, text: Callable[[], str]) -> None:
        if (now := time.monotonic()) > self._due:
            self._due = now + 0.25
            print(f"\x1b[K{text()}", end="\r", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\x1b[K", end="", file=sys.stderr, flush=True)
