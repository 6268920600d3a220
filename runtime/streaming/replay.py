"""Plays recordings to a broker or a serial port, as one or many devices."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edgeda.core.errors import TransportError, UsageError
from edgeda.firmware_bridge.encoders import encoder
from edgeda.firmware_bridge.files import ReadOptions
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.replay import Playback
from edgeda.firmware_bridge.transports.topics import SAMPLES_TOPIC, topic_for
from edgeda.runtime.data import TimedSamples
from edgeda.runtime.data.stored import stored_files

__all__ = ["Playback", "Sent", "play_to_mqtt", "play_to_serial", "read_stretches"]

_QUEUE_BYTES = 64 << 10
_PATIENCE = 60.0


@dataclass
class Sent:
    """Totals over all devices."""

    messages: int = 0
    rows: int = 0
    size: int = 0


Progress = Callable[[Sent], object]


class Port(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def flush(self) -> None: ...


def read_stretches(path: Path, options: ReadOptions | None = None) -> list[Samples]:
    """Any DATA as stretches for a `Playback`. Labels are left behind.

    They are bursts if most are followed by a pause that is longer than they are.
    """
    stretches = list(TimedSamples(path, options))
    starts: list[float] = []
    seconds: list[float] = []
    for stretch in stretches:
        stretch.restart = stretch.burst == len(starts)
        if stretch.restart:
            starts.append(stretch.t or 0.0)
            seconds.append(0.0)
        seconds[-1] += len(stretch.values) / stretch.rate if stretch.rate else math.inf
    # Stored windows are bursts whenever there is time between them.
    spacing = 1.01 if stored_files(path) else 2
    if len(starts) < 2 or np.mean(np.diff(starts) > spacing * np.array(seconds[:-1])) <= 0.5:
        for stretch in stretches:
            stretch.burst = None
    return stretches


def play_to_mqtt(
    playback: Playback,
    broker: Broker,
    topic: str = SAMPLES_TOPIC,
    form: str = "json",
    progress: Progress | None = None,
) -> Sent:
    """Publish at QoS 1, through outages of up to a minute. Returns once all is confirmed."""
    topics = {device: topic_for(topic, device) for device in playback.devices}
    if len(set(topics.values())) < len(topics):
        raise UsageError(f"The topic {topic} has no place for the device.", "Put {device} in it.")
    sent, messages = Sent(), _encoded(playback, encoder(form, serial=False))
    with closing(MqttClient(broker)) as client:
        client.connect()
        began = time.monotonic()
        for due, device, rows, payload in messages:
            while (delay := began + due - time.monotonic()) > 0:
                _tend(client, delay)
            deadline = time.monotonic() + _PATIENCE
            while (
                client.unsent > _QUEUE_BYTES
                or client.publish_confirmed(topics[device], payload) is None
            ):
                _tend(client, 0.1, deadline)
            _count(sent, rows, payload, progress)
        deadline = time.monotonic() + _PATIENCE
        while client.unsent:
            _tend(client, 0.1, deadline)
    return sent


def play_to_serial(
    playback: Playback, port: Port, form: str = "json", progress: Progress | None = None
) -> Sent:
    """Write to an open port: see `transports.serial.open_port` and `VirtualPort`."""
    if len(playback.devices) > 1:
        raise UsageError("A serial port carries one device.", "Use MQTT for several.")
    sent, began = Sent(), time.monotonic()
    try:
        for due, _, rows, payload in _encoded(playback, encoder(form, serial=True)):
            if (delay := began + due - time.monotonic()) > 0:
                time.sleep(delay)
            port.write(payload)
            _count(sent, rows, payload, progress)
        port.flush()
    except OSError as error:
        raise TransportError(f"Lost the port after {sent.rows:,} rows: {error}.") from error
    return sent


def _encoded(
    playback: Playback, encode: Callable[[Samples], bytes]
) -> Iterator[tuple[float, str, int, bytes]]:
    last, payload = None, b""
    for due, device, samples in playback:
        if samples is not last:
            last, payload = samples, encode(samples)
        yield due, device, len(samples.values), payload


def _tend(client: MqttClient, timeout: float, deadline: float = float("inf")) -> None:
    if time.monotonic() > deadline:
        raise TransportError(client.problem or f"{client.broker.url} confirms no messages.")
    client.flush()
    wait([client], timeout)
    client.receive()
    client.confirmed()


def _count(sent: Sent, rows: int, payload: bytes, progress: Progress | None) -> None:
    sent.messages += 1
    sent.rows += rows
    sent.size += len(payload)
    if progress:
        progress(sent)
