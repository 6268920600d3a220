"""Size and latency of an exported 3 × 128 model beside the peer's CNN, and the cost of export.

python benchmarks/inference.py DATA/hapt/DOMAIN/train.npz [--method auto]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import msgspec
import numpy as np
import onnxruntime
import peer
import torch

from edgeda.runtime.data import load_labeled
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import GRAPHS
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.training import train

ROUNDS = 40
BATCHES = {1: 25, 32: 3}


def three_channels(data):
    signal = data.windows.signal
    signal = msgspec.structs.replace(
        signal, channels=signal.channels[:3], units=signal.units and signal.units[:3]
    )
    x = np.ascontiguousarray(data.windows.x[:, :3])
    return LabeledWindows(Windows(x, signal), data.y, data.classes)


def peer_runners(data, folder):
    x = data.windows.x[:256]
    network = peer.PeerCNN(x.shape[1], len(data.classes))
    network(torch.tensor(x))  # Fills the batch norms. Speed does not depend on the weights.
    paths = {"float": peer.export_float(network, x, folder / "peer.float.onnx")}
    paths["int8"] = peer.export_int8(paths["float"], x, folder / "peer.int8.onnx")
    # The peer keeps onnxruntime's memory arena, which is faster; a gateway cannot afford one.
    settings, options = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    settings.intra_op_num_threads = 1
    for precision, path in paths.items():
        session = onnxruntime.InferenceSession(path, settings)
        yield f"peer {precision}", path, lambda x, s=session: s.run(None, {"windows": x}, options)


def median_microseconds(runners, x, repeats):
    """For each window. The runners take turns, so that other load hits all alike."""
    times = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            run(x)
            for _ in range(repeats):
                start = time.perf_counter()
                run(x)
                times[name].append(time.perf_counter() - start)
    return {name: np.median(taken) * 1e6 / len(x) for name, taken in times.items()}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="labelled windows; three channels are used")
    parser.add_argument("--method", default="auto")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    data = three_channels(load_labeled(arguments.source))
    run = train(data, method=arguments.method)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        exports = [cpu_seconds(lambda: export_run(run, folder, overwrite=True)) for _ in range(3)]
        loads = [cpu_seconds(lambda: Model.load(folder)) for _ in range(3)]
        print(Model.load(folder).manifest.checks)
        entries = [
            (f"edgeda {precision}", folder / name, Model.load(folder, precision).run)
            for precision, name in GRAPHS.items()
        ]
        entries += peer_runners(data, Path(scratch))
        sizes = {name: path.stat().st_size / 1000 for name, path, _ in entries}
    runners = {name: runner for name, _, runner in entries}
    one, many = (median_microseconds(runners, data.windows.x[:n], r) for n, r in BATCHES.items())
    print("| graph | KB | one window, µs | batch of 32, µs a window |\n|---|---|---|---|")
    for name in runners:
        print(f"| {name} | {sizes[name]:.0f} | {one[name]:.0f} | {many[name]:.1f} |")
    print(f"one window: {one['peer float'] / one['edgeda int8']:.1f} times the peer's float")
    print(f"batch of 32: {many['peer int8'] / many['edgeda int8']:.1f} times the peer's int8")
    print(f"export: {exports[0]:.2f} CPU s at first, then {min(exports):.2f}")
    print(f"load: {loads[0] * 1e3:.0f} CPU ms at first, then {min(loads) * 1e3:.0f}")


if __name__ == "__main__":
    main()
