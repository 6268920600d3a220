"""Writes `format-1/` from synthetic signals. It runs only with release 0.1.0 installed.

In a checkout of that release (commit 2a1da30):

    PYTHONPATH=tests python write_fixtures.py OUT

The fixtures are never written again: they stand for what users have on their disks.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.data import save_windows
from edgeda.runtime.gateway.server import Gateway
from edgeda.runtime.gateway.settings import Group, Settings
from support.broker import LocalBroker, until
from support.gateway import START, Sensor
from support.signals import labeled_windows


def edgeda(*arguments):
    command = [sys.executable, "-m", "edgeda.toolkit.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_state(model, state, scratch):
    """A device with labels and an adapted model, a group with a pin, and a standing alarm."""
    broker = LocalBroker(scratch)
    broker.start()
    listener = broker.listen()
    settings = Settings(
        state=state, name="shed", offline_after=3600, groups=(Group("fans", ("fan-*",)),)
    )
    gateway = Gateway(model, settings, broker=Broker.from_url(broker.url))
    with gateway.in_background():
        until(lambda: all(gateway.status().transports.values()))
        wrist, fan, pump = Sensor("wrist"), Sensor("fan-1", 1), Sensor("pump", 2)
        for label in ("wobble", "rattle", "normal"):
            wrist.send(listener, label, 16, gain=0.4, tilt=1.2)
        fan.send(listener, "normal", 12)
        pump.send(listener, "normal", 12)
        pump.send(listener, "rattle", 12)
        until(lambda: gateway.status().windows == wrist.windows + fan.windows + pump.windows)
        gateway.control.pause("wrist")
        for number, label in enumerate(("wobble", "rattle", "normal")):
            start = START + number * 16 * 1.28
            gateway.control.label("wrist", label, start, start + 16 * 1.28)
        gateway.control.pause("wrist", False)
        (played,) = until(lambda: gateway.status().rounds, 600)
        assert played.outcome == "promoted", played
        gateway.control.pin("fan-1")
        gateway.control.pause("pump")
    broker.stop()


def main(out, scratch):
    save_windows(source := scratch / "source.npz", labeled_windows(12))
    save_windows(target := scratch / "target.npz", labeled_windows(4, 1, tilt=0.3).windows)
    save_windows(windows := out / "windows.npz", labeled_windows(4, 2))
    edgeda("train", source, "--out", out / "run")
    edgeda("export", out / "run", "--out", out / "model")
    for method in ("darsd", "dann"):
        run = out / f"{method}-run"
        flags = ("--method", method, "--encoder", "mlp", "--steps", 80)
        edgeda("train", source, "--target", target, *flags, "--out", run)
    edgeda("train", source, "--encoder", "mlp", "--out", scratch / "small-run")
    edgeda("export", scratch / "small-run", "--out", scratch / "small")
    write_state(scratch / "small", state := out / "state", scratch)

    expected = {}
    for name in ("model", "darsd-run", "dann-run", "state/models/v2"):
        model = out / name
        if name.endswith("run"):
            edgeda("export", model, "--out", model := scratch / name)
        lines = edgeda("predict", model, windows, "--json").splitlines()
        expected[name] = list(map(json.loads, lines))
    expected["status"] = json.loads(edgeda("status", "--state", state, "--json"))
    expected["versions"] = json.loads(edgeda("models", "list", "--state", state, "--json"))
    (out / "expected.json").write_text(json.dumps(expected))
    edgeda("history", "export", "--state", state, "--out", out / "history.csv")
    edgeda("buffer", "export", "--state", state, "--device", "pump", "--out", out / "pump.npz")
    shutil.rmtree(state / "round")
    for report in out.rglob("report.html"):
        report.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
