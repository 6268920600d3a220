"""How much choosing a learning rate by reverse validation loses against choosing with labels.

Usage: python benchmarks/reverse_validation.py JOURNAL RECIPE FOLDER...
Runs every chain of each folder with seed 0, and scores the int8 export as `edgeda bench` does.
JOURNAL keeps finished work, so the run can be resumed; it may be one of `edgeda bench`.
"""

import sys
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from edgeda.toolkit.bench.jobs import run_jobs
from edgeda.toolkit.bench.suites import load_domain
from edgeda.toolkit.bench.summary import markdown
from edgeda.toolkit.bench.trials import Trial, TrialResult, plan, run_trial, unlabeled_domain
from edgeda.toolkit.recipes import parse_recipe
from edgeda.toolkit.tuning import learning_rates, reverse_validation

HEAD = ("set", "chains", "reverse validation", "with labels", "loss", "not tuned", "at random")


def choose(job: tuple[str, Trial]) -> int:
    """Which of the rates reverse validation picks."""
    _, trial = job
    folder, candidates = Path(trial.folder), learning_rates(parse_recipe(trial.method))
    source = load_domain(folder, trial.task[0], "train")
    *via, target = (unlabeled_domain(folder, it, source, trial.seed) for it in trial.task[1:])
    ranked = reverse_validation(source, target, candidates, via=via, seed=trial.seed, device="cpu")
    return candidates.index(next(iter(ranked)))


def measure(trial: Trial, journal: Path) -> list[float]:
    _, *others = learning_rates(parse_recipe(trial.method))
    trials = [trial, *(replace(trial, method=str(recipe)) for recipe in others)]
    f1 = [outcome.macro_f1 for outcome in run_jobs(run_trial, trials, TrialResult, journal)]
    (chosen,) = run_jobs(choose, [("reverse validation", trial)], int, journal)
    return [f1[chosen], max(f1), max(f1) - f1[chosen], f1[0], fmean(f1)]


def main(journal: Path, method: str, folders: list[Path]) -> None:
    found = {
        folder.name: [measure(trial, journal) for trial in plan([folder], [method], 1, chains=True)]
        for folder in folders
    }
    found["all"] = [row for rows in found.values() for row in rows]
    means = (
        [name, str(len(rows)), *(f"{fmean(column):.3f}" for column in zip(*rows, strict=True))]
        for name, rows in found.items()
    )
    print(markdown(HEAD, means))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], [Path(folder) for folder in sys.argv[3:]])
