"""Gateways for tests: as a process, on a thread, or stepped by hand on a made-up clock."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from collections import Counter
from pathlib import Path

import numpy as np

from edgeda.firmware_bridge.encoders import encode_frame
from edgeda.firmware_bridge.samples import Samples
from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.mqtt_client import MqttClient
from edgeda.runtime.gateway.records import Memory
from edgeda.runtime.gateway.rounds.child import Decision, RoundError
from edgeda.runtime.gateway.serving.fleet import Fleet
from edgeda.runtime.gateway.serving.loaded_models import LoadedModels, Served
from edgeda.runtime.gateway.serving.publisher import Publisher
from edgeda.runtime.gateway.settings import Settings
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.gateway.store.versions import Index
from edgeda.runtime.model import Model
from support.broker import until
from support.signals import SIGNAL, samples

HOP = SIGNAL.window // 2
START = 1_767_225_600.0
STATUS = "edgeda/gateway/+/status"


def new_version(model, out, **changes):
    """A copy of `model` that counts as another model."""
    shutil.copytree(model, out)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest |= {"version": uuid.uuid4().hex[:12], **changes}
    (out / "manifest.json").write_text(json.dumps(manifest))
    return out


def adaptable(model, out):
    """A copy with a `run` folder, which is all that the gateway looks for."""
    (new_version(model, out) / "run").mkdir()
    (out / "run" / "source.npz").write_bytes(bytes(1000))
    return out


class Sensor:
    """One unbroken stream. `rows` and `frames` go on from where the last call ended."""

    def __init__(self, name, seed=0):
        self.name, self.topic = name, f"edgeda/{name}/samples"
        self.seq, self.sent, self.t = 0, 0, START
        self._rng = np.random.default_rng(seed)

    def rows(self, label, hops, **domain):
        """A new amplitude and pitch every few windows, within the class's usual range."""
        parts = [samples(label, 4 * HOP, self._rng, **domain) for _ in range(-(-hops // 4))]
        return np.concatenate(parts)[: hops * HOP]

    def messages(self, what, hops=1, size=HOP, burst=None, **domain):
        """`what` is a class, or the rows themselves."""
        rows = self.rows(what, hops, **domain) if isinstance(what, str) else what
        for start in range(0, len(rows), size):
            values = np.asarray(rows[start : start + size], np.float32)
            made = Samples(values, self.t, SIGNAL.rate, seq=self.seq, burst=burst, device=self.name)
            self.seq, self.sent = self.seq + 1, self.sent + len(values)
            self.t += len(values) / SIGNAL.rate
            yield made

    def send(self, listener, *what, **how):
        """Publish, and return once the broker has it all."""
        listener.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        frames = [encode_frame(message) for message in self.messages(*what, **how)]
        for info in [listener.client.publish(self.topic, frame, qos=1) for frame in frames]:
            info.wait_for_publish(60)

    @property
    def windows(self):
        return self.sent // HOP - 1


def still(hops):
    return np.random.default_rng(0).normal([0, 0, 1], 0.002, (hops * HOP, 3))


def frozen(hops):
    return np.tile([0.1, 0.2, 1.0], (hops * HOP, 1))


def balanced(counts):
    return counts.received == counts.served + counts.pending + sum(counts.dropped.values())


def parsed(listener, topic):
    return [json.loads(payload) for payload in listener.payloads(topic)]


class Process:
    """`edgeda serve`. `prelude` is Python that the process runs first, to plant a fault."""

    def __init__(self, folder, *arguments, prelude="", env=None):
        self.state, self._log = folder / "edgeda-state", folder / f"{uuid.uuid4().hex}.log"
        program = f"{prelude}\nfrom edgeda.cli.main import main\nmain()"
        command = [sys.executable, "-c", program, "serve", *map(str, arguments)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=env)

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        until(lambda: "Connected to" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def status(self, condition=lambda _: True):
        """The status, once it meets `condition`."""
        return until(lambda: condition(status := read_status(self.state)) and status)

    def megabytes(self):
        """The most memory that it has held."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Scripted:
    """Stands in for `edgeda adapt`, which has tests of its own, and notes what it was given."""

    def __init__(self, slots=1, promotes=True):
        self.slots, self.promotes = slots, promotes
        self.jobs, self.cancelled = [], []
        self.may_finish = threading.Event()
        self.may_finish.set()

    def unavailable(self):
        return None

    def run(self, job, cancelled):
        data = {flag: dict(np.load(path)) for flag, path in job.data.items()}
        self.jobs.append((job.domain, data))
        while not self.may_finish.wait(0.01):
            if cancelled.is_set():
                self.cancelled.append(job.domain)
                raise RoundError("The round was cancelled.")
        new_version(job.model, job.out)
        return Decision(self.promotes, "As scripted.")


class Stepped:
    """The serving thread's work alone. Its client never connects, so all it says stays queued."""

    def __init__(self, model, **settings):
        self.settings, self.now, self.predictions = Settings(**settings), 1000.0, []
        self._settings = settings
        self.publisher = Publisher(MqttClient(Broker()), self.predictions.extend)
        served = Served("v1", Model.load(model), self.settings.alarms)
        self.fleet = Fleet(self.settings, LoadedModels(Index(), served), self.publisher)

    def restarted(self, model):
        """Another gateway, with what this one would have stored."""
        later = Stepped(model, **self._settings)
        later.now, memories = self.now, []
        for device in self.fleet.devices.values():
            memories.append(Memory.unpack(device.save(self.now, 0)))
            memories[-1].baseline = device.health.save_baseline() if device.health else b""
        later.fleet.restore(memories, 0, later.now)
        return later

    def play(self, messages):
        """Each message arrives as its last sample is taken."""
        for message in messages:
            self.now += len(message.values) / SIGNAL.rate
            self.fleet.receive([message], self.now)
            while self.fleet.behind:
                self.fleet.serve(self.now)
            self.fleet.tick(self.now, True)
        self.fleet.collector.settle(START)

    def wait(self, seconds):
        for step in np.diff(np.linspace(0, seconds, 20)).tolist():
            self.now += step
            self.fleet.tick(self.now, True)

    def said(self, device, topic):
        queued = self.publisher.unsent.values()
        return [payload.decode() for *key, payload in queued if key == [device, topic]]

    def events(self, device):
        return [json.loads(event)["kind"] for event in self.said(device, "event")]

    def alarms(self, device):
        """The step and the cause of each alarm event."""
        events = map(json.loads, self.said(device, "event"))
        return [(event["step"], event["cause"]) for event in events if event["kind"] == "alarm"]

    def device(self, name):
        return self.fleet.devices[name].status(self.now)

    def buffered(self, device):
        """How many of the windows bound for the disk were given each label."""
        rows = self.fleet.collector.rows.items()
        return Counter(row[6] for (name, _), row in rows if row and name == device)
