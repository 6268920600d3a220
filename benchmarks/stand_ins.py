"""What a round loses when synthetic windows stand in for the source's recordings.

Usage: python benchmarks/stand_ins.py METHOD SEED TASKS SET...

The first TASKS pairs of each set are run. Every second one lacks its rarest class in the round's
data, so that the new model knows that class from the folder's windows alone.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from edgeda.runtime.model import Model
from edgeda.runtime.windows import Windows
from edgeda.toolkit.adaptation.models import adapt
from edgeda.toolkit.bench.suites import load_domain, read_tasks
from edgeda.toolkit.bench.trials import score_export, use_one_thread
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.training import train

COLUMNS = "macro-F1: unadapted, with recordings, with stand-ins; share unknown: the last two"


def compare(folder: Path, method: str, seed: int, tasks: int, scratch: Path) -> list[list[float]]:
    rows = []
    for number, (source, target) in enumerate(read_tasks(folder).pairs[:tasks]):
        models = [scratch / f"{folder.name}-{source}-{it}" for it in ("recorded", "synthetic")]
        if not models[0].exists():
            run = train(load_domain(folder, source, "train"), seed=seed)
            export_run(run, models[0], keep_recordings=True)
            export_run(run, models[1])
        data, test = (load_domain(folder, target, split) for split in ("train", "test"))
        if number % 2:
            labels, counts = np.unique(data.y, return_counts=True)
            data = data.take(np.flatnonzero(data.y != labels[counts.argmin()]))
        # Some sets are stored by class, and the order would give the labels away.
        windows = Windows(
            np.random.default_rng(seed).permutation(data.windows.x), data.windows.signal
        )
        scores, unknown = [score_export(models[0], test).macro_f1], []
        for model in models:
            adapt(model, windows, scratch / "new", method=method, seed=seed, overwrite=True)
            scores.append(score_export(scratch / "new", test).macro_f1)
            new = Model.load(scratch / "new")
            unknown.append(float(np.mean(new.novelty(new.run(test.windows.x).embedding) > 1)))
        rows.append(scores + unknown)
        print(folder.name, source, target, np.round(rows[-1], 3), flush=True)
    return rows


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    use_one_thread()
    print(COLUMNS)
    method, seed, tasks, *sets = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        found = [compare(Path(it), method, int(seed), int(tasks), Path(scratch)) for it in sets]
    print("mean", np.concatenate(found).mean(axis=0).round(3))
