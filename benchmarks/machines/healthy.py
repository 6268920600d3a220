"""A monitor trained on healthy windows alone, beside four usual detectors. AUC on every test split.

python benchmarks/machines/healthy.py DATA
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import edgeda


def log_bands(x):
    power = np.abs(np.fft.rfft(x - x.mean(axis=2, keepdims=True))) ** 2
    edges = np.linspace(1, power.shape[2], 17).astype(int)[:-1]
    return np.log(np.add.reduceat(power, edges, axis=2) + 1e-20).reshape(len(x), -1)


def peers(healthy, x):
    known, new = log_bands(healthy), log_bands(x)
    known, new = ((it - known.mean(axis=0)) / known.std(axis=0) for it in (known, new))
    return (
        np.sqrt(x.var(axis=2).sum(axis=1)),
        LedoitWolf().fit(known).mahalanobis(new),
        -IsolationForest(random_state=0).fit(known).score_samples(new),
        NearestNeighbors(n_neighbors=5).fit(known).kneighbors(new)[0].mean(axis=1),
    )


def joined(folder, split):
    states = json.loads((folder / "tasks.json").read_text()).get("states") or sorted(
        it.name for it in folder.iterdir() if it.is_dir() and not it.name.startswith("fe_")
    )
    parts = [edgeda.load_labeled(folder / state / f"{split}.npz") for state in states]
    faulty = np.concatenate([part.y != part.classes.index("normal") for part in parts])
    return np.concatenate([part.windows.x for part in parts]), faulty, parts[0].windows.signal


if __name__ == "__main__":
    print("| set | RMS | Mahalanobis | isolation forest | nearest neighbours | monitor |", end=" ")
    print("healthy flagged | faulty flagged | CPU s to train |\n" + "|---" * 9 + "|")
    train = edgeda.train
    for name in ("fan", "cooler", "cwru", "uestc"):
        x, faulty, signal = joined(Path(sys.argv[1], name), "train")
        healthy, (x, faulty, _) = x[~faulty], joined(Path(sys.argv[1], name), "test")
        with tempfile.TemporaryDirectory() as scratch:
            start = time.process_time()
            run = train(edgeda.Windows(healthy, signal))
            seconds = time.process_time() - start
            edgeda.export_run(run, model := Path(scratch, "model"))
            score = edgeda.predict(model, edgeda.Windows(x, signal)).score
        aucs = " | ".join(f"{roc_auc_score(faulty, it):.3f}" for it in (*peers(healthy, x), score))
        flagged = " | ".join(f"{np.mean(score[rows] > 1):.1%}" for rows in (~faulty, faulty))
        print(f"| {name} | {aucs} | {flagged} | {seconds:.2f} |")
