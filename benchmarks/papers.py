"""The tables of docs/results/papers.md.

Usage: python benchmarks/papers.py DATA RESULTS [STUDY:SEEDS ...]

DATA holds the sets, and `moons` from benchmarks/moons.py. Each trial adds a line to the file
RESULTS and is never run twice; then all tables are printed. STUDY:SEEDS is such as pairs:3.

The protocol is `edgeda bench`'s, but the methods of a task and seed share one source model.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score

from edgeda.cli.tables import table
from edgeda.export import export_model
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.bench.suites import load_domain, read_tasks
from edgeda.toolkit.bench.trials import score_export, unlabeled_domain, use_one_thread
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.networks import Network
from edgeda.toolkit.recipes import parse_recipe
from edgeda.toolkit.trainer import seeded
from edgeda.toolkit.training import CHAINED, METHODS

WEARERS = ("wedafall", "cow", "daphnet", "swim", "motionsense", "seals")
CHAINS = ("watch", "dsads", "cwru", "uestc", "eco")
ABLATED = {"har": [("20", "6")], "wisdm": [("12", "19"), ("2", "28")]}
SWEPT = ("basis=8", "basis=64", "adv_weight=0", "adv_weight=2", "anti_weight=2")
MOONS = "paper,steps=3000,batch=34,learning_rate=0.005"


def routes(loss: str, settings: str = "") -> list[str]:
    chained = (f"{route}:align={loss},{settings}" for route in CHAINED)
    return [f"{loss}:{settings}", *chained]


def studies(data: Path) -> dict[str, tuple[dict[str, Any], list[str]]]:
    """Each study's tasks by set, and its methods."""

    def listed(sets: tuple[str, ...], kind: str) -> dict[str, Any]:
        return {name: getattr(read_tasks(data / name), kind) for name in sets}

    parts = ("basis", "adv", "self+anti", "anti")
    chains, moons = listed(CHAINS, "chains"), {"moons": [("0", "30", "60")]}
    found = {
        "pairs": (listed(("har", "wisdm"), "pairs"), ["source-only", "darsd"]),
        "ablation": (ABLATED, [*(f"darsd:without={part}" for part in parts), "darsd"]),
        "sweep": ({"wisdm": [("12", "19")]}, ["darsd", *(f"darsd:{it}" for it in SWEPT)]),
        "wearers": (listed(WEARERS, "pairs"), ["source-only", "darsd"]),
        "tcn": (ABLATED, ["darsd:paper,encoder=tcn"]),
        "gain": (chains, ["source-only", *routes("dann")[:2]]),
    }
    for loss in ("dann", "coral", "dan", "jdot"):
        found[f"chains-{loss}"] = chains, routes(loss)
        found[f"moons-{loss}"] = moons, routes(loss, MOONS)
    return found


def fitted_by(
    method: str, source: LabeledWindows, chain: list[Windows], seed: int, origin: Any
) -> Any:
    recipe, none = parse_recipe(method), source.take(np.arange(0))
    unlabeled = tuple(chain if recipe.method in CHAINED else chain[-1:])
    job = TrainingJob(source, none, unlabeled, recipe, seed, torch.device("cpu"), origin=origin)
    with seeded(seed):
        return METHODS[recipe.method](job)


@lru_cache(maxsize=256)
def source_model(folder: Path, domain: str, seed: int) -> Network:
    network: Network = fitted_by(
        "source-only", load_domain(folder, domain, "train"), [], seed, None
    ).network
    return network


def trial(folder: Path, task: tuple[str, ...], method: str, seed: int) -> dict[str, float]:
    source, test = load_domain(folder, task[0], "train"), load_domain(folder, task[-1], "test")
    chain = [unlabeled_domain(folder, domain, source, seed) for domain in task[1:]]
    network = None if "paper" in method else source_model(folder, task[0], seed)
    found, began = {}, time.process_time()
    if method != "source-only":
        fitted = fitted_by(method, source, chain, seed, network)
        network, found["seconds"] = fitted.network, time.process_time() - began
        if "discriminator" in fitted.history:
            found["discriminator"] = float(np.mean(fitted.history["discriminator"][-20:]))
            found |= probes(fitted.network, source, test)
    assert network is not None
    with tempfile.TemporaryDirectory() as scratch:
        export_model(network, Path(scratch, "model"), source, chain[-1], method=method)
        scores = score_export(Path(scratch, "model"), test)
    return {"macro-F1": scores.macro_f1, "accuracy": scores.accuracy, **found}


@torch.no_grad()
def probes(network: Network, source: LabeledWindows, test: LabeledWindows) -> dict[str, float]:
    """What a linear probe reads in the part of a feature that the basis keeps, and in the rest.

    The class is learned on the source and scored on the target. The domain is told within each
    class, so that differing class shares do not give it away.
    """
    y, count = np.concatenate([source.y, test.y]), len(source)
    features = network.features(torch.tensor(np.concatenate([source.windows.x, test.windows.x])))
    features = (features - features.mean(dim=0)).numpy()
    basis = network.basis.get_parameter("vectors").numpy()
    kept = features @ basis @ basis.T
    target, even = np.arange(len(y)) >= count, []
    for label in np.unique(y):
        sides = [np.flatnonzero((y == label) & (target == side)) for side in (False, True)]
        even += [row for pair in zip(*sides, strict=False) for row in pair]
    found = {"variance kept": float(np.square(kept).sum() / np.square(features).sum())}
    for name, part in (("kept", kept), ("discarded", features - kept)):
        probe = RidgeClassifier().fit(part[:count], source.y)
        found[f"class in {name}"] = probe.score(part[count:], test.y)
        told = cross_val_score(RidgeClassifier(), part[even], target[even], cv=3)
        found[f"domain in {name}"] = float(told.mean())
    return found


def trials(data: Path, study: str, seeds: int) -> Iterator[tuple[str, tuple[str, ...], str, int]]:
    sets, methods = studies(data)[study]
    for seed in range(seeds):
        for name, tasks in sets.items():
            yield from ((name, tuple(task), it, seed) for task in tasks for it in methods)


def summary(data: Path, study: str, done: dict[str, dict[str, float]]) -> str:
    """Means by set and method, over the seeds that are complete, with their spread."""
    seeds = 0
    while all(json.dumps(it) in done for it in trials(data, study, seeds + 1)):
        seeds += 1
    groups: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for name, task, method, seed in trials(data, study, seeds):
        for group in (name, "all"):
            groups[group, method].append(done[json.dumps((name, task, method, seed))])
    rows = []
    for (name, method), found in sorted(groups.items(), key=lambda item: item[0][0]):
        by_seed = np.reshape([it["macro-F1"] for it in found], (seeds, -1)).mean(axis=1)
        rest = (f"{key} {np.mean([it[key] for it in found]):.3f}" for key in list(found[0])[1:])
        rows.append((name, method, float(by_seed.mean()), float(by_seed.std()), ", ".join(rest)))
    return table((f"{study}, {seeds} seeds", "method", "macro-F1", "±", ""), rows)


def main(data: Path, results: Path, wanted: list[str]) -> None:
    use_one_thread()
    lines = results.read_text().splitlines() if results.exists() else []
    done = {json.dumps(key): found for key, found in map(json.loads, lines)}
    for study, seeds in (it.split(":") for it in wanted):
        for key in trials(data, study, int(seeds)):
            if json.dumps(key) not in done:
                done[json.dumps(key)] = found = trial(data / key[0], *key[1:])
                with results.open("a") as file:
                    print(json.dumps([key, found]), file=file)
    print(*filter(None, (summary(data, study, done) for study in studies(data))), sep="\n\n")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
