"""Many people as the source, and one who was left out as the target.

Usage: python benchmarks/pooled.py FOLDER...
Every third domain is left out in turn, along with that person's other sensors ("s1_L", "s1_R").
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from edgeda.cli.tables import table
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.bench.suites import load_domain
from edgeda.toolkit.bench.trials import score_export, unlabeled_domain, use_one_thread
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.training import train

METHODS = ("source-only", "dann", "auto")


def pooled(folder, domains):
    parts = [load_domain(folder, domain, "train") for domain in domains]
    x = np.concatenate([part.windows.x for part in parts])
    recording = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    windows = Windows(x, parts[0].windows.signal, recording=recording)
    return LabeledWindows(windows, np.concatenate([part.y for part in parts]), parts[0].classes)


def measure(folder, domains, left_out, method):
    person = left_out.split("_")[0]
    source = pooled(folder, [it for it in domains if it.split("_")[0] != person])
    target = unlabeled_domain(folder, left_out, source, 0)
    began = time.process_time()
    run = train(source, target, method=method, device="cpu")
    seconds = time.process_time() - began
    with tempfile.TemporaryDirectory() as scratch:
        export_run(run, Path(scratch, "model"), with_run=False)
        scores = score_export(Path(scratch, "model"), load_domain(folder, left_out, "test"))
    return scores.macro_f1, seconds


def main(folders):
    use_one_thread()
    rows = []
    for folder in folders:
        domains = sorted(it.name for it in folder.iterdir() if it.is_dir())
        for method in METHODS:
            f1, seconds = np.array([measure(folder, domains, it, method) for it in domains[::3]]).T
            figures = f"{f1.mean():.3f}", f"{f1.min():.3f}", f"{seconds.mean():.1f}"
            rows.append((folder.name, str(len(f1)), method, *figures))
    print(table(("set", "left out", "method", "macro-F1", "worst", "CPU s"), rows))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(folder) for folder in sys.argv[1:]])
