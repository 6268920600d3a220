"""Runs either gateway as a process of its own behind Mosquitto, and plays devices to it. Linux."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import msgspec
import numpy as np
from models import ROOT, SIGNALS, prepared

from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports import wait
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.firmware_bridge.transports.virtual_port import VirtualPort
from edgeda.runtime.gateway.control import Control
from edgeda.runtime.gateway.store.folder import StateFolder

sys.path.insert(0, str(ROOT / "tests"))
from support.broker import LocalBroker

START = 1_767_225_600.0
EDGEDA = [sys.executable, "-m", "edgeda.cli"]
# Windows' worth of messages that may await an answer. Enough that a gateway never idles.
AHEAD = 500


@dataclass(frozen=True)
class Load:
    """`devices` that each send `rows` a message. `burst` is a burst's length in messages."""

    devices: int = 200
    kind: str = "motion"
    rows: int = 64
    speedup: float = 1.0
    burst: int = 0
    own_models: bool = False
    serial: bool = False

    @property
    def signal(self):
        return SIGNALS[self.kind]

    @property
    def rate(self):
        return self.signal.rate * self.speedup

    @property
    def windows_a_message(self):
        windows = self.rows / self.speedup / (self.signal.window // 2)
        return windows - 1 / self.burst if self.burst else windows

    def messages(self):
        """(device, payload) without end: one from each device in turn, each at its own place."""
        rows = np.load(prepared(self.kind) / "stream.npy")
        places = np.arange(0, len(rows) - 1, 1 / self.speedup)
        rows = np.stack([np.interp(places, np.arange(len(rows)), c) for c in rows.T], axis=1)
        pieces = np.split(rows[: len(rows) // self.rows * self.rows], len(rows) // self.rows)
        texts = [json.dumps(piece.round(4).tolist()).encode() for piece in pieces]
        for seq in count():
            burst = seq // self.burst if self.burst else None
            t = START + seq * self.rows / self.rate + 3600 * (burst or 0)
            head = b'{"seq": %d, "t": %.3f, "rate": %g, "values": ' % (seq, t, self.rate)
            for device in range(self.devices):
                piece = (seq + 997 * device) % len(pieces)
                if self.serial:
                    yield device, texts[piece][2:-2].replace(b"], [", b"\n") + b"\n"
                elif self.kind == "vibration":
                    samples = Samples(pieces[piece], t, self.rate, seq=seq, burst=burst)
                    yield device, encode_frame(samples, int16=True)
                else:
                    yield device, head + texts[piece] + b"}"


class Rig:
    """`predicted` counts the predictions that have come back through the broker."""

    def __init__(self, load, process, client, state, board):
        self.load, self.process, self.state = load, process, state
        self.predicted = 0
        self.arrivals = None
        self._client, self._board = client, board
        self._messages = load.messages()

    def switch(self, load):
        self.load, self._messages = load, load.messages()

    def cpu(self):
        """Seconds that all the gateway's threads have run, by the kernel's clock for that pid."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def counter(self, file, name):
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name))

    def megabytes(self, field="VmHWM"):
        return self.counter("status", field) * 1024 / 1e6

    def saturate(self, windows):
        """Send about this many windows' worth, as fast as the gateway takes them."""
        load = self.load
        whole = load.devices * (load.burst or 1)
        total = -int(-windows / load.windows_a_message // whole) * whole
        lag = AHEAD + load.devices * (1 if self.predicted else 3)
        ahead = whole if load.burst else int(lag / load.windows_a_message)
        sent, before = 0, self.predicted
        while sent < total:
            answered = int((self.predicted - before) / load.windows_a_message + 0.5)
            room = 0 if load.burst and answered < sent else answered + ahead - sent
            step = max(0, min(total - sent, whole if load.burst else 500, room))
            for device, payload in islice(self._messages, step):
                self._send(device, payload)
            sent += step
            self.listen(0 if step > 100 else 0.05)
        self.settle()

    def pace(self, per_second, seconds):
        """Send at random moments, whatever the gateway does. Returns each device's times."""
        gaps = np.random.default_rng(0).exponential(1 / per_second, int(per_second * seconds))
        sent, self.arrivals = defaultdict(list), defaultdict(list)
        for due in (time.perf_counter() + gaps.cumsum()).tolist():
            self.listen(0)
            while (early := due - time.perf_counter()) > 0:
                self.listen(early)
            device, payload = next(self._messages)
            sent[f"edgeda/d{device}/prediction"].append(time.perf_counter())
            self._send(device, payload)
        self.settle()
        return sent

    def settle(self):
        """Wait for the last prediction, and until all that goes to disk is there."""
        before = None
        while before is None or self.predicted != before[0] or self.cpu() > before[1] + 0.02:
            before, until = (self.predicted, self.cpu()), time.monotonic() + 0.3
            while time.monotonic() < until:
                self.listen(0.05)
        if self.state:
            StateFolder(self.state).ask()

    def listen(self, timeout):
        if self.process.poll() is not None:
            raise SystemExit(f"The gateway ended with status {self.process.returncode}.")
        self._client.flush()
        wait([self._client], timeout)
        messages, now = self._client.receive(), time.perf_counter()
        self.predicted += len(messages)
        if self.arrivals is not None:
            for message in messages:
                self.arrivals[message.topic].append(now)

    def _send(self, device, payload):
        if self._board:
            self._board.write(payload)
            return
        while self._client.publish_confirmed(f"edgeda/d{device}/samples", payload) is None:
            self.listen(0.05)


@contextmanager
def running(load, ours, *flags):
    """edgeda's gateway with its default settings, or the plain one, ready to serve."""
    made = prepared(load.kind)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(LocalBroker(folder, embedded=False))
        topics = ["edgeda/+/prediction", "edgeda/gateway/+/status"]
        client = stack.enter_context(closing(MqttClient(Broker.from_url(broker.url), topics)))
        board = stack.enter_context(closing(VirtualPort(folder / "port"))) if load.serial else None
        if ours:
            command = [*EDGEDA, "serve", made / "model", "--mqtt", "--broker", broker.url, *flags]
            command += ["--serial", f"d0={board.link}", "--rate", load.rate] if board else []
            if load.own_models:
                _install_copies(made / "model", folder, load.devices)
        else:
            command = [sys.executable, Path(__file__).with_name("plain.py"), made / "peer.onnx"]
            command += [broker.port, load.signal.rate, *(["--serial", board.link] if board else [])]
            command += ["--copies", load.devices if load.own_models else 1, *flags]
        client.connect()
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        rig = Rig(load, process, client, folder / "edgeda-state" if ours else None, board)
        while not rig.predicted:
            rig.listen(0.1)
        rig.predicted, rig.start_up = 0, time.perf_counter() - began
        if board:
            board.wait_until_opened()
        yield rig


def _install_copies(model, folder, devices):
    """A version for each device. Each is loaded as a model of its own, as an adapted one is."""
    control, copy = Control(folder / "edgeda-state"), shutil.copytree(model, folder / "copy")
    control.install(model)
    manifest = msgspec.json.decode((model / "manifest.json").read_bytes())
    for device in range(devices):
        manifest["version"] = f"{device:012x}"
        (copy / "manifest.json").write_bytes(msgspec.json.encode(manifest))
        control.install(copy, f"d{device}")
