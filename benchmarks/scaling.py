"""CPU time and peak memory of `auto` as source and target grow, each size in a new process.

Usage: python benchmarks/scaling.py SOURCE.npz TARGET.npz
Windows are repeated, with noise and another gain, to reach each size.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from edgeda.cli.tables import table
from edgeda.runtime.data import load_labeled
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.bench.trials import use_one_thread
from edgeda.toolkit.training import train

SIZES = (1_000, 10_000, 100_000)


def grown(data, size, rng):
    rows = rng.integers(len(data), size=size)
    x = data.windows.x[rows]
    for part in np.array_split(x, size // 500):
        part += 0.05 * part.std(axis=2, keepdims=True) * rng.standard_normal(part.shape, np.float32)
        part *= rng.normal(1, 0.02, (len(part), 1, 1))
    return LabeledWindows(Windows(x, data.windows.signal), data.y[rows], data.classes)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(paths, size):
    use_one_thread()
    rng = np.random.default_rng(0)
    source, target = (grown(load_labeled(path), size, rng) for path in paths)
    loaded, began = peak_megabytes(), time.process_time()
    train(source, target.windows, device="cpu")
    seconds, data = time.process_time() - began, 2 * source.windows.x.nbytes / 2**20
    return f"{size:,}", f"{data:.0f}", f"{seconds:.1f}", f"{peak_megabytes() - loaded:.0f}"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, [sys.argv[1:]] * len(SIZES), SIZES))
    print(table(("windows in each domain", "data MB", "CPU s", "further MB"), rows))
