"""CPU time and macro-F1 of `auto` beside the peer's recipe, pair by pair in one process.

Usage: python benchmarks/training.py FOLDER...     (needs `pip install skada skorch`)
The peer is skada's DANN on AdaTime's CNN: Adam, 40 epochs, 32 windows of each domain a step.
"""

import sys
import time
import warnings
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from peer import FEATURES, PeerCNN
from skada.deep import DANN
from skada.deep.modules import DomainClassifier

from edgeda.cli.tables import table
from edgeda.runtime.scoring import macro_f1
from edgeda.toolkit.bench.suites import load_domain
from edgeda.toolkit.bench.trials import plan, run_trial, unlabeled_domain, use_one_thread


def standard(x):
    """As AdaTime does: each split by its own statistics, the test split too."""
    return (x - x.mean(axis=(0, 2), keepdims=True)) / x.std(axis=(0, 2), keepdims=True)


def run_peer(trial):
    folder, (first, last) = Path(trial.folder), trial.task
    source, test = load_domain(folder, first, "train"), load_domain(folder, last, "test")
    target = unlabeled_domain(folder, last, source, trial.seed)
    sizes = len(source), len(target)
    x = np.concatenate([standard(source.windows.x), standard(target.x)])
    y = np.concatenate([source.y, np.full(len(target), -1)])
    torch.manual_seed(trial.seed)
    network = PeerCNN(x.shape[1], len(source.classes))
    discriminator = DomainClassifier(FEATURES)
    # skada 0.6 ends it with a softmax over one output, which is constant and aligns nothing.
    discriminator.classifier[-1] = torch.nn.Sigmoid()
    began = time.process_time()
    DANN(
        network,
        layer_name="features",
        domain_classifier=discriminator,
        batch_size=32,
        max_epochs=40,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        train_split=None,
        verbose=0,
    ).fit(x, y, sample_domain=np.repeat([1, -2], sizes))
    seconds = time.process_time() - began
    with torch.no_grad():
        guesses = network.eval()(torch.tensor(standard(test.windows.x))).argmax(dim=1).numpy()
    return macro_f1(test.y, guesses), seconds


def main(folders):
    use_one_thread()
    warnings.simplefilter("ignore")
    rows = {}
    for folder in folders:
        pairs = []
        for trial in plan([folder], ["auto"], seeds=1):
            ours = run_trial(trial)
            pairs.append((ours.macro_f1, ours.cpu_seconds, *run_peer(trial)))
            print(folder.name, *trial.task, *np.round(pairs[-1], 3), file=sys.stderr)
        f1, seconds, peer_f1, peer_seconds = zip(*pairs, strict=True)
        rows[folder.name] = fmean(f1), fmean(peer_f1), sum(seconds), sum(peer_seconds)
    columns = list(zip(*rows.values(), strict=True))
    rows["all"] = (*map(fmean, columns[:2]), *map(sum, columns[2:]))
    head = ("set", "auto macro-F1", "peer macro-F1", "auto CPU s", "peer CPU s", "ratio")
    cells = (
        (name, f"{a:.3f}", f"{b:.3f}", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}")
        for name, (a, b, ours, theirs) in rows.items()
    )
    print(table(head, cells))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(folder) for folder in sys.argv[1:]])
