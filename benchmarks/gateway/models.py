"""The benchmarks' signals, and for each the default model and the peer's. Made once, then kept.

Motion is the demo's smartwatch recordings. Vibration is synthetic: impacts that ring, in noise.
"""

import os
import sys
from pathlib import Path

import numpy as np

from edgeda.core.signal import Signal

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("EDGEDA_BENCHMARK_MODELS", ROOT / "build" / "benchmark-models"))
AXES = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
UNITS = ("g", "g", "g", "rad/s", "rad/s", "rad/s")
SIGNALS = {
    "motion": Signal(AXES[:3], 50.0, 128, UNITS[:3]),
    "imu": Signal(AXES, 50.0, 128, UNITS),
    "vibration": Signal(("ch1",), 20_000.0, 2048),
}


def prepared(kind):
    """A folder with `model`, `peer.onnx`, and `stream.npy`: rows that neither was trained on."""
    folder = CACHE / kind
    if not (folder / "stream.npy").exists():
        _prepare(kind, folder)
    return folder


def _bearing(seed, speed):
    rng, rows = np.random.default_rng(seed), 120_000
    ring = np.exp(-np.arange(100) / 15) * np.sin(np.arange(100) * 1.1)
    hum = 0.1 * np.sin(2 * np.pi * speed * np.arange(rows) / 20_000)
    recordings = {}
    for name, impacts in {"normal": 0, "inner": 5.4, "outer": 3.6, "ball": 2.3}.items():
        blows = np.diff(np.floor(np.arange(rows + 1) * impacts * speed / 20_000))
        signal = hum + np.convolve(blows, ring, "same") + rng.normal(0, 0.1, rows)
        recordings[name] = signal[:, None].astype(np.float32)
    return recordings


def _prepare(kind, folder):
    sys.path.insert(0, str(ROOT / "benchmarks"))
    import peer

    from edgeda.runtime.windows import LabeledWindows, Windows
    from edgeda.toolkit.demo.exercises import read_exercises
    from edgeda.toolkit.demo.wearable import SOURCE, TARGET
    from edgeda.toolkit.exporting import export_run
    from edgeda.toolkit.training import train

    signal = SIGNALS[kind]
    width = len(signal.channels)
    if kind == "vibration":
        source, stream = _bearing(0, 25), _bearing(1, 27)
    else:
        wearers = read_exercises()
        source, stream = wearers[SOURCE], wearers[TARGET]
    parts = [
        np.lib.stride_tricks.sliding_window_view(rows[:, :width], signal.window, 0)
        for rows in source.values()
    ]
    parts = [part[:: signal.window // 2] for part in parts]
    x, y = np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(p) for p in parts])
    folder.mkdir(parents=True, exist_ok=True)
    run = train(LabeledWindows(Windows(x, signal), y, tuple(source)))
    export_run(run, folder / "model", overwrite=True)
    peer.export_float(peer.PeerCNN(width, len(source)), x, folder / "peer.onnx")
    np.save(folder / "stream.npy", np.concatenate(list(stream.values()))[:, :width])


if __name__ == "__main__":
    for name in SIGNALS:
        print(prepared(name))
