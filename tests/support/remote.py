"""A whole site on loopback, as real commands: gateways without torch, a worker, and Dask."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.firmware_bridge.transports.embedded import HOST, free_port
from edgeda.runtime.data import load_labeled
from edgeda.runtime.gateway.status import read_status
from edgeda.runtime.remote.keys import Identity
from edgeda.runtime.streaming.replay import Playback, play_to_mqtt, read_stretches
from edgeda.toolkit.demo.exercises import Wearer, read_exercises, write_recordings
from support.broker import until

HOP = 32
STREAMED_SHARE = 0.6
# A module that is None in sys.modules cannot be found or imported.
WITHOUT_TORCH = (
    "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'sklearn', 'distributed']))\n"
    "from edgeda.cli.main import main; main()"
)


class Processes:
    """Each logs to a file in `folder`. All are ended with the `with` block."""

    def __init__(self, folder):
        self.folder = folder
        self.started = {}

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        for name, process in reversed(self.started.items()):
            if process.poll() is None:
                for each in (*psutil.Process(process.pid).children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()
            if failed:
                print(f"--- {name}\n{self.log(name)}")

    def start(self, name, *arguments):
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | {"TMPDIR": str(self.folder)}
        with (self.folder / f"{name}.log").open("w") as log:
            self.started[name] = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, env=environment
            )
        return self.started[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for_log(self, name, text, count=1):
        def logged():
            assert self.started[name].poll() is None, self.log(name)
            return self.log(name).count(text) >= count

        until(logged, 120)

    def start_dask(self, workers):
        """`workers` maps each one's name to further flags. Returns the scheduler's address."""
        port = free_port()
        address = f"tcp://{HOST}:{port}"
        loopback = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
        self.start("scheduler", "-m", "dask", "scheduler", "--port", port, *loopback)
        for name, flags in workers.items():
            own = ("--name", name, "--no-nanny", "--nthreads", 1, *flags)
            self.start(name, "-m", "dask", "worker", address, *loopback, *own)
        for name in workers:
            self.wait_for_log(name, "Registered to")
        return address


class Site(Processes):
    """Each gateway serves the devices under a topic of its own, and has a key of its own."""

    def __init__(self, folder, broker, gateways=("north", "south")):
        super().__init__(folder)
        self.broker = broker
        Identity().save(folder / "worker")
        for name in gateways:
            Identity().save(folder / "gateways" / name)

    def start_worker(self, name, *flags):
        keys = ("--identity", "worker.key", "--gateway", "gateways")
        self.start(name, "-m", "edgeda.cli", "worker", "--broker", self.broker.url, *keys, *flags)
        self.wait_for_log(name, "Connected to")
        return self.started[name]

    def start_gateway(self, name, model, *flags, remote=True, torch=False):
        keys = ("--identity", f"gateways/{name}.key", "--worker", "worker.pub") if remote else ()
        self.start(
            *(name, *(("-m", "edgeda.cli") if torch else ("-c", WITHOUT_TORCH))),
            *("serve", model, "--mqtt", "--broker", self.broker.url, "--hop", HOP),
            *("--name", name, "--state", name, "--topic", _topic(name), *keys, *flags),
        )
        online = f"edgeda/gateway/{name}/status"
        self.broker.listen(online).wait_for(online)

    def stream(self, gateway, device, data):
        """Publish recordings as `device`, and wait until its gateway has served them."""
        playback = Playback(read_stretches(data), [device], speed=0)
        sent = play_to_mqtt(playback, Broker.from_url(self.broker.url), _topic(gateway))

        def served():
            devices = self.status(gateway).devices
            return any(d.id == device and d.samples.received == sent.rows for d in devices)

        until(served)

    def status(self, gateway):
        return read_status(self.folder / gateway)


def _topic(gateway):
    return f"site/{gateway}/{{device}}/samples"


def train_on_a_right_wrist(folder):
    """A model of one person's exercises, from the demo's smartwatch recordings."""
    from edgeda.toolkit.exporting import export_run
    from edgeda.toolkit.training import train

    source = write_recordings(folder / "source", read_exercises()[Wearer(7, "right")], True)
    export_run(train(load_labeled(source, hop=HOP)), folder / "model")
    return folder / "model"


def write_left_wrist(folder, person):
    """Another person's recordings: the start of each without labels, and its end with them."""
    recordings = read_exercises()[Wearer(person, "left")]
    cuts = {name: int(STREAMED_SHARE * len(rows)) for name, rows in recordings.items()}
    start = {name: rows[: cuts[name]] for name, rows in recordings.items()}
    end = {name: rows[cuts[name] :] for name, rows in recordings.items()}
    return (
        write_recordings(folder / f"stream{person}", start, labelled=False),
        write_recordings(folder / f"test{person}", end, labelled=True),
    )
