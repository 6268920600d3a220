"""Devices adapted an hour by two gateways: by themselves, with a worker, and with one on Dask.

    python benchmarks/fleet.py [local] [worker] [dask] [--devices 16] [--model M --data D ...]

Each device has streamed its recordings, and then all rounds fall due at once. The clock runs until
the last verdict, so it covers starting torch, the broker both ways, and installing each model.
By default the devices are the wrists of the demo's recordings. Needs the dev extra and Mosquitto.
"""

import argparse
import itertools
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from edgeda.runtime.gateway.control import Control
from edgeda.runtime.remote.protocol import ROOT
from edgeda.toolkit.demo.exercises import Wearer, read_exercises, write_recordings

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import LocalBroker
from support.remote import Site, train_on_a_right_wrist

GATEWAYS = ("north", "south")
SETUPS = ("local", "worker", "dask")


def cpu_seconds(pids: list[int]) -> float:
    roots = [psutil.Process(pid) for pid in pids]
    family = [each for root in roots for each in (root, *root.children(recursive=True))]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def measure(setup: str, folder: Path, model: Path, streams: list[Path]) -> str:
    folder.mkdir()
    with LocalBroker(folder) as broker, Site(folder, broker) as site:
        traffic = broker.listen(f"{ROOT}/#")
        if setup == "worker":
            site.start_worker("worker", "--jobs", 2)
        elif setup == "dask":
            site.start_worker("worker", "--scheduler", site.start_dask({"a": (), "b": ()}))
        for name in GATEWAYS:
            site.start_gateway(name, model, remote=setup != "local", torch=setup == "local")
        devices = {f"device{at}": GATEWAYS[at % 2] for at in range(len(streams))}
        for (device, gateway), stream in zip(devices.items(), streams, strict=True):
            site.stream(gateway, device, stream)

        gateways = [site.started[name].pid for name in GATEWAYS]
        everything = [broker.process.pid, *(process.pid for process in site.started.values())]
        before = cpu_seconds(gateways), cpu_seconds(everything)
        events = broker.listen("edgeda/+/event")
        psutil.cpu_percent()
        began = time.monotonic()
        for device, gateway in devices.items():
            Control(folder / gateway).adapt_now(device)
        while sum(map(is_verdict, events.payloads())) < len(devices):
            time.sleep(0.1)
        seconds, busy = time.monotonic() - began, psutil.cpu_percent() / 100
        own, total = cpu_seconds(gateways) - before[0], cpu_seconds(everything) - before[1]

        failures = [event for event in events.payloads() if b'"failure"' in event]
        assert not failures, failures
        promoted = sum(b'"promotion"' in event for event in events.payloads())
        up, down = (
            sum(map(len, traffic.payloads(f"{ROOT}/+/{way}/#"))) / 1e6 for way in ("up", "down")
        )
    count, others = len(devices), busy * psutil.cpu_count() - total / seconds
    return (
        f"| {setup} | {promoted} of {count} | {seconds:.1f} | {3600 * count / seconds:,.0f} "
        f"| {total / count:.2f} | {own / count:.2f} | {up / count:.1f} | {down / count:.1f} |"
        f"  (other programs used {others:.1f} cores)"
    )


def is_verdict(event: bytes) -> bool:
    return any(kind in event for kind in (b'"promotion"', b'"refusal"', b'"failure"'))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("setups", nargs="*", default=SETUPS, metavar="|".join(SETUPS))
    parser.add_argument("--devices", type=int, default=16)
    parser.add_argument("--model", type=Path, help="Serve this model, to devices that send --data.")
    parser.add_argument("--data", type=Path, nargs="+", help="Recordings, one for each device.")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = arguments.model.resolve() if arguments.model else train_on_a_right_wrist(folder)
        data = arguments.data or [
            write_recordings(folder / str(wearer), recordings, labelled=False)
            for wearer, recordings in sorted(read_exercises().items())
            if wearer != Wearer(7, "right")
        ]
        streams = list(itertools.islice(itertools.cycle(data), arguments.devices))
        print("| setup | promoted | s | devices an hour | CPU s | on gateways | MB up | MB down |")
        for setup in arguments.setups:
            print(measure(setup, folder / setup, model, streams), flush=True)


if __name__ == "__main__":
    main()
