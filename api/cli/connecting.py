"""The flags of every command that talks to a broker or reads a stream."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.flag_groups import flag_group, split_commas
from edgeda.cli.reading import Units
from edgeda.core.errors import UsageError

if TYPE_CHECKING:
    from edgeda.firmware_bridge.decoders import StreamFormat
    from edgeda.firmware_bridge.transports.broker import Broker

Topics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic",
        metavar="PATTERN",
        help="Where samples are published; {device} marks the level with the device's id. "
        "Repeatable.  [default: edgeda/{device}/samples, sensor-logger]",
    ),
]
Ports = Annotated[
    list[str] | None,
    typer.Option(
        "--serial", metavar="PORT", help="A serial port, or NAME=PORT to name it. Repeatable."
    ),
]
Baud = Annotated[int, typer.Option(min=1, help="The speed of serial ports.")]
DEFAULT_BAUD = 115200


def make_broker(
    broker: Annotated[
        str, typer.Option(metavar="URL", help="The MQTT broker; mqtts:// for TLS.")
    ] = "mqtt://127.0.0.1:1883",
    username: Annotated[
        str | None,
        typer.Option(
            help="Our name at the broker, whose password is in a file or in EDGEDA_MQTT_PASSWORD."
        ),
    ] = None,
    password_file: Annotated[Path | None, typer.Option(help="Holds the broker password.")] = None,
    ca_file: Annotated[
        Path | None, typer.Option(help="Trust this authority (PEM) in place of the system's.")
    ] = None,
    cert_file: Annotated[Path | None, typer.Option(help="Our client certificate (PEM).")] = None,
    key_file: Annotated[Path | None, typer.Option(help="That certificate's key (PEM).")] = None,
    keepalive: Annotated[
        int, typer.Option(min=1, max=65535, help="Seconds between checks that the broker is there.")
    ] = 15,
) -> "Broker":
    from edgeda.firmware_bridge.transports.broker import Broker

    return Broker.from_url(
        broker,
        username=username,
        password_file=password_file,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
        keepalive=keepalive,
    )


def make_format(
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The rate of devices that send no clock.")
    ] = None,
    channels: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Names for unnamed values, as in t_ms,az,ay,ax."),
    ] = None,
    units: Units = None,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FACTOR", help="What a raw count is worth: 1/16384, or acc=1/16384,gyro=1/131."
        ),
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="Where a part of other JSON is. Repeatable."),
    ] = None,
) -> "StreamFormat":
    from edgeda.firmware_bridge.decoders import StreamFormat

    fields = {}
    for entry in field or ():
        name, _, path = (part.strip() for part in entry.partition("="))
        if not (name and path):
            raise UsageError(f"--field {entry} is not NAME=PATH.", "For example: acc_x=imu.ax")
        fields[name] = path
    return StreamFormat(
        rate, split_commas(channels), split_commas(units), fields, split_commas(scale)
    )


# For commands with a keyword parameter `broker: Broker`, and `stream: StreamFormat`.
uses_broker = flag_group("broker", make_broker)
reads_streams = flag_group("stream", make_format)
