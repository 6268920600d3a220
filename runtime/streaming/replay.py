"""Plays recordings to a broker or a serial port, as one or many devices."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edgeda.core.errors import TransportError, UsageError
from edgeda.firmware_bridge.encoders import encoder
from edgeda.firmware_bridge.files import ReadOptions, read_recordings
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.replay import Playback
from edgeda.firmware_bridge.transports.topics import SAMPLES_TOPIC, topic_for
from edgeda.runtime.data import load_windows
from edgeda.runtime.data.stored import stored_files
from edgeda.runtime.windows import Windows

__all__ = ["Playback", "Sent", "play_to_mqtt", "play_to_serial", "read_stretches", "stretches_of"]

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
    """Any DATA as stretches for a `Playback`. Labels are left behind."""
    if stored_files(path):
        return stretches_of(load_windows(path, options=options))
    recordings = read_recordings(path, options)
    return [stretch for recording in recordings for stretch in recording.stretches()]


def stretches_of(windows: Windows) -> list[Samples]:
    """Each window as a stretch of its own. Those with time between them are bursts."""
    signal = windows.signal
    stretches = [
        Samples(window.T, rate=signal.rate, channels=signal.channels, units=signal.units)
        for window in windows.x
    ]
    if windows.t is not None and len(stretches) > 1:
        bursts = np.median(np.diff(windows.t)) > (signal.window + 1) / signal.rate
        for number, (stretch, t) in enumerate(zip(stretches, windows.t.tolist(), strict=True)):
            stretch.t, stretch.burst = t, number if bursts else None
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
