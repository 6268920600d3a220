"""One trial: train on the source, adapt without labels, score the int8 export on the test split."""

import tempfile
import time
import zlib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
import torch

from edgeda.core.errors import EdgedaError, UsageError
from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.manifest import Precision
from edgeda.runtime.scoring import Scores, score
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.bench.suites import (
    POOL,
    TASKS,
    domain_file,
    load_domain,
    load_source,
    load_unlabeled,
    read_tasks,
    source_files,
)
from edgeda.toolkit.exporting import export_run
from edgeda.toolkit.recipes import Recipe, parse_recipe
from edgeda.toolkit.training import WITHOUT_VIA, check_recipe, train

UPPER_BOUND = "upper-bound"


class Trial(msgspec.Struct, frozen=True):
    """`task` names the source, any intermediate domains, and the target. `method` is a recipe.

    `stamp` changes with the data and with edgeda's version, so that old results are not reused.
    """

    folder: str
    task: tuple[str, ...]
    method: str
    seed: int
    device: str = "cpu"
    stamp: str = ""


class TrialResult(msgspec.Struct, frozen=True):
    """`cpu_seconds` covers training alone, on one thread."""

    macro_f1: float
    accuracy: float
    float_macro_f1: float
    cpu_seconds: float


def plan(
    folders: Sequence[Path],
    methods: Sequence[str],
    seeds: int = 3,
    *,
    chains: bool = False,
    tasks: Sequence[Sequence[str]] = (),
    device: str = "cpu",
) -> list[Trial]:
    """Every trial, seed by seed, checked before any runs. `tasks` replaces each folder's list."""
    chosen = []
    for folder in folders:
        listed = read_tasks(folder)
        pairs = listed.pairs + [(POOL.join(pool), target) for pool, target in listed.pooled]
        found = tasks or (listed.chains if chains else pairs or listed.chains)
        if not found or min(map(len, found)) < 2:
            raise UsageError(
                f"{folder} has no {'chains' if chains else 'tasks'} with a source and a target.",
                f"List them in its {TASKS}, or give --task SOURCE:TARGET.",
            )
        for task in found:
            files = source_files(folder, task[0])
            files += [domain_file(folder, domain, "train") for domain in task[1:]]
            files.append(domain_file(folder, task[-1], "test"))
            if files[0].suffix == ".pt" and (folder / TASKS).exists():
                files.append(folder / TASKS)  # It gives these files their rate and channels.
            checksums = (f"{zlib.crc32(file.read_bytes()):08x}" for file in files)
            stamp = "-".join([version("edgeda"), *checksums])
            for method in methods:
                recipe, (_, *unlabeled) = _route(method, task)
                check_recipe(recipe, bool(unlabeled), len(unlabeled[:-1]))
            chosen.append((str(folder.resolve()), tuple(task), stamp))
    trials = (
        Trial(folder, task, method, seed, device, stamp)
        for seed in range(seeds)
        for folder, task, stamp in chosen
        for method in methods
    )
    return list(dict.fromkeys(trials))


def _route(method: str, task: Sequence[str]) -> tuple[Recipe, Sequence[str]]:
    """The recipe, and the domains that it reads: the labelled one first."""
    recipe = parse_recipe(method)
    if recipe.method == UPPER_BOUND:
        return recipe.changed(method="source-only"), task[-1:]
    return recipe, (task[0], task[-1]) if recipe.method in WITHOUT_VIA else task


def unlabeled_domain(folder: Path, domain: str, like: LabeledWindows, seed: int) -> Windows:
    """A domain's training windows, shuffled, since their stored order gives the labels away."""
    windows = load_unlabeled(folder, domain, like.windows.signal)
    return Windows(np.random.default_rng(seed).permutation(windows.x), windows.signal)


def run_trial(trial: Trial) -> TrialResult:
    use_one_thread()
    folder = Path(trial.folder)
    recipe, (first, *rest) = _route(trial.method, trial.task)
    try:
        source = load_source(folder, first)
        chain = [unlabeled_domain(folder, domain, source, trial.seed) for domain in rest]
        target = chain.pop() if chain else None
        began = time.process_time()
        run = train(source, target, via=chain, method=recipe, seed=trial.seed, device=trial.device)
        seconds = time.process_time() - began
        test = load_domain(folder, trial.task[-1], "test", run.signal)
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model")
            export_run(run, model, with_run=False)
            int8, full = score_export(model, test), score_export(model, test, "float")
    except EdgedaError as error:
        where = f"{folder.name} {':'.join(trial.task)}, {trial.method}"
        raise type(error)(f"{where}: {error.message}", error.hint) from error
    return TrialResult(int8.macro_f1, int8.accuracy, full.macro_f1, seconds)


def use_one_thread() -> None:
    """Make CPU times comparable: one thread, and torch's lazy imports paid for beforehand."""
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])


def score_export(folder: Path, test: LabeledWindows, precision: Precision = "int8") -> Scores:
    model = Model.load(folder, precision)
    classes = list(dict.fromkeys([*model.manifest.classes, *test.classes]))
    truth = np.array([classes.index(name) for name in test.classes])[test.y]
    return score(truth, model.run(test.windows.x).probabilities.argmax(axis=1), classes)
