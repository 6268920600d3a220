"""CPU time to take in samples, beside the loops that people write by hand.

python benchmarks/streams.py
"""

import json
import multiprocessing
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import serial

from edgeda.firmware_bridge.decoders import ByteStream, StreamFormat, decode_message
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt import MqttTransport
from edgeda.firmware_bridge.transports.serial import SerialTransport
from edgeda.firmware_bridge.transports.virtual_port import VirtualPort
from edgeda.runtime.streaming.replay import Playback, play_to_mqtt

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import forms
from support.broker import HOST, LocalBroker

ROWS = np.random.default_rng(0).normal(0, 0.5, (12800, 3)).round(5).astype(np.float32)
DEVICES = 200
REPEATS = 3


def microseconds(send, receive, count):
    """CPU time of `receive` for each of `count` things, while another process sends them."""
    sender = multiprocessing.get_context("fork").Process(target=send)
    sender.start()
    began = time.process_time()
    receive()
    spent = time.process_time() - began
    sender.join()
    return spent / count * 1e6


def take(transport, rows):
    while rows > 0:
        wait([transport], 1)
        rows -= sum(len(samples.values) for samples in transport.read().samples)


def serial_lines(folder, ours, count, pause):
    lines = forms.SERIAL["forwarder_comma"](ROWS[:count], None).splitlines(keepends=True)

    def send():
        for data in lines if pause else [b"".join(lines)]:
            board.write(data)
            time.sleep(pause)

    def readline_loop():
        return [[float(word) for word in port.readline().split(b",")] for _ in lines]

    with closing(VirtualPort(folder / "board")) as board:
        if ours:
            with closing(SerialTransport(str(board.link), StreamFormat(rate=50))) as transport:
                return microseconds(send, lambda: take(transport, count), count)
        with serial.Serial(str(board.link), 115200, timeout=5) as port:
            return microseconds(send, readline_loop, count)


def mqtt_messages(broker, ours, rows):
    names = [f"d{number}" for number in range(DEVICES)]
    playback = Playback([Samples(ROWS[: 50 * rows], rate=50.0)], names, speed=0, rows=rows)
    count, address = 50 * DEVICES, Broker.from_url(broker.url)

    def send():
        play_to_mqtt(playback, address)

    if ours:
        with closing(MqttTransport(address)) as transport:
            transport.client.connect()
            return microseconds(send, lambda: take(transport, count * rows), count)

    def paho_loop(count):
        while len(got) < count:
            client.loop()

    got, client = [], paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_subscribe = lambda *_: got.append(None)
    client.on_message = lambda _c, _d, message: got.append(len(json.loads(message.payload)))
    client.connect(HOST, broker.port)
    client.subscribe("edgeda/+/samples", 1)
    paho_loop(1)
    try:
        return microseconds(send, lambda: paho_loop(count + 1), count)
    finally:
        client.disconnect()


def compare(name, measure):
    plain, ours = np.median([(measure(False), measure(True)) for _ in range(REPEATS)], axis=0)
    print(f"| {name} | {plain:.1f} | {ours:.1f} | {plain / ours:.1f}× |", flush=True)


def decoding(decode, pieces):
    began = time.process_time()
    for piece in pieces:
        decode(piece)
    return (time.process_time() - began) / len(ROWS) * 1e6


def main():
    print("| µs of CPU | by hand | edgeda | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, LocalBroker(folder := Path(name)) as broker:
        compare("a serial line, back to back", lambda o: serial_lines(folder, o, 5000, 0))
        compare("a serial line, at 1 kHz", lambda o: serial_lines(folder, o, 1000, 0.001))
        compare("a serial line, at 50 Hz", lambda o: serial_lines(folder, o, 100, 0.02))
        compare("an MQTT message of 64 rows", lambda o: mqtt_messages(broker, o, 64))
        compare("an MQTT message of 1 row", lambda o: mqtt_messages(broker, o, 1))
    print("\n| form | µs to decode a row |\n|---|---|")
    for name, form in forms.MESSAGES.items():
        print(f"| {name} | {decoding(decode_message, form(ROWS, 50)):.2f} |")
    for name, form in forms.SERIAL.items():
        data = form(ROWS, 50)
        pieces = [data[start : start + 4096] for start in range(0, len(data), 4096)]
        print(f"| {name} | {decoding(ByteStream().push, pieces):.2f} |")


if __name__ == "__main__":
    main()
