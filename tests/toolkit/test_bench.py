import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from edgeda.core.errors import DataError, UsageError
from edgeda.runtime.data import save_windows
from edgeda.toolkit.bench.jobs import local_executor, run_jobs
from edgeda.toolkit.bench.suites import Tasks, load_domain, read_tasks
from edgeda.toolkit.bench.summary import summarise
from edgeda.toolkit.bench.trials import Trial, TrialResult, plan, run_trial
from edgeda.toolkit.datasets import rotated_moons


@pytest.fixture
def suite(tmp_path):
    folder = tmp_path / "moons"
    for angle in (0, 90, 180):
        (folder / str(angle)).mkdir(parents=True)
        for seed, split in enumerate(("train", "test")):
            save_windows(folder / str(angle) / f"{split}.npz", rotated_moons(angle, seed=seed))
    (folder / "tasks.json").write_text(json.dumps({"pairs": [[0, 180]], "chains": [[0, 90, 180]]}))
    return folder


def test_the_command_scores_both_bounds_and_resumes(suite, cli):
    settings = ":steps=100,learning_rate=0.02"
    methods = [f"--method={name}{settings}" for name in ("upper-bound", "source-only")]
    command = ["bench", suite, "--seeds", 2, "--jobs", 1, *methods]
    found = json.loads(cli(*command, "--json").out)
    upper, lower = found["summary"]
    assert upper["macro_f1"] > 0.8 > 0.3 > lower["macro_f1"]
    assert len(found["trials"]) == 4
    again = cli(*command, "--by-task")
    assert "Reusing 4 results" in again.err
    assert again.out.count(f"{upper['macro_f1']:.3f} ± {upper['spread']:.3f}") == 2


def test_target_labels_change_nothing_but_the_score(suite):
    (trial,) = plan([suite], ["two-stage:steps=30"], 1, chains=True)
    before = run_trial(trial)
    for angle in (90, 180):
        data = rotated_moons(angle)
        save_windows(suite / str(angle) / "train.npz", replace(data, y=1 - data.y))
    test = rotated_moons(180, seed=1)
    renamed = replace(test, y=1 - test.y, classes=test.classes[::-1])
    save_windows(suite / "180" / "test.npz", renamed)
    assert run_trial(trial).macro_f1 == before.macro_f1
    # The files did change, so a journal would not take one trial for the other.
    assert plan([suite], ["two-stage:steps=30"], 1, chains=True) != [trial]


def test_a_target_needs_no_labels_to_train_on(suite):
    (trial,) = plan([suite], ["dann:steps=5"], 1)
    before = run_trial(trial)
    save_windows(suite / "180" / "train.npz", rotated_moons(180).windows)
    assert run_trial(trial).macro_f1 == before.macro_f1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_list_as_windows_saves_it(encoding, suite):
    (suite / "tasks.json").write_text('{"pairs": [[0, "90"]],\r\n"rate": 20}', encoding)
    assert read_tasks(suite) == Tasks([("0", "90")], rate=20)


def test_mistakes_are_found_before_anything_runs(suite):
    with pytest.raises(UsageError, match="between source and target"):
        plan([suite], ["dann", "two-stage"])
    with pytest.raises(DataError, match="no train data for the domain '45'"):
        plan([suite], ["dann"], tasks=[["0", "45"]])
    with pytest.raises(UsageError, match="has no tasks"):
        plan([suite / "0"], ["dann"])
    (suite / "tasks.json").write_text('{"pairs": [["0"]]}')
    with pytest.raises(DataError, match="cannot be read"):
        plan([suite], ["dann"])


def test_the_spread_is_over_seeds_of_the_mean_over_tasks():
    scores = {(0, "a"): 0.2, (0, "b"): 0.8, (1, "a"): 0.4, (1, "b"): 1.0}
    trials = [Trial("/set", ("s", target), "dann", seed) for seed, target in scores]
    (row,) = summarise(trials, [TrialResult(f1, 0, 0, 2) for f1 in scores.values()], by_task=False)
    assert (row.macro_f1, row.spread, row.cpu_seconds) == pytest.approx((0.6, 0.1 * 2**0.5, 2))


def test_jobs_survive_a_failure_and_a_torn_journal(tmp_path):
    journal, ran = tmp_path / "journal", []

    def root(number):
        ran.append(number)
        return math.sqrt(number)

    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        run_jobs(root, [1, 4, -1], float, journal)
    journal.write_bytes(journal.read_bytes()[:-2])
    assert run_jobs(root, [9, 4, 1, 9], float, journal) == [3, 2, 1, 3]
    assert run_jobs(root, [4, 9], float, journal) == [2, 3]
    assert ran == [1, 4, -1, 9, 4]


def test_jobs_run_in_other_processes_and_keep_their_order(tmp_path):
    with local_executor(2) as executor:
        found = run_jobs(math.isqrt, [n * n for n in range(9)], int, tmp_path / "j", executor)
    assert found == list(range(9))


def test_another_file_is_not_taken_for_a_journal(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="not a benchmark journal"):
        run_jobs(abs, [1], int, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_adatime_windows_of_5120_samples_train_and_export(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(30) % 3
    for name in ("train_0", "train_1", "test_1"):
        tones = np.sin(np.arange(5120) * (0.1 + 0.3 * y[:, None]) + rng.normal(size=(30, 1)))
        x = tones + rng.normal(0, 0.1, tones.shape)
        torch.save({"samples": torch.tensor(x), "labels": torch.tensor(y)}, tmp_path / f"{name}.pt")
    (trial,) = plan([tmp_path], ["darsd:steps=20,batch=8"], 1, tasks=[["0", "1"]])
    assert run_trial(trial).macro_f1 > 0.9
    (tmp_path / "tasks.json").write_text('{"rate": 64000}')
    assert plan([tmp_path], [trial.method], 1, tasks=[trial.task]) != [trial]


def test_adatime_arrays_are_read_but_no_other_objects(tmp_path):
    x = np.arange(4 * 128 * 3.0).reshape(4, 128, 3)
    torch.save({"samples": x, "labels": np.array([5.0, 2, 5, 2])}, tmp_path / "train_7.pt")
    (tmp_path / "tasks.json").write_text('{"rate": 20, "channels": ["ax", "ay", "az"]}')
    data = load_domain(tmp_path, "7", "train")
    assert np.array_equal(data.windows.x, x.transpose(0, 2, 1))
    assert (data.classes, data.y.tolist()) == (("2", "5"), [1, 0, 1, 0])
    assert (data.windows.signal.rate, data.windows.signal.channels[0]) == (20, "acc_x")
    torch.save({"samples": x, "labels": np.zeros(4), "also": Path("x")}, tmp_path / "train_7.pt")
    with pytest.raises(DataError, match="not an AdaTime file"):
        load_domain(tmp_path, "7", "train")
