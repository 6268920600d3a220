"""A real Dask cluster on loopback. A GPU here is only a declared resource."""

import json
import os

import pytest

from edgeda.core.errors import TransportError, UsageError
from edgeda.runtime.data import save_windows
from edgeda.toolkit.datasets import rotated_moons
from edgeda.toolkit.worker.cluster import connect
from support.broker import until
from support.remote import Processes


def test_gpu_tasks_go_only_where_a_gpu_is_declared(tmp_path):
    with Processes(tmp_path) as dask:
        address = dask.start_dask({"plain": (), "fast": ("--resources", "GPU=1")})
        with connect(address, "cpu") as cluster:
            assert cluster.capacity() == 2
        with connect(address, "auto") as cluster:
            assert (cluster.device, cluster.capacity()) == ("cuda", 1)
            tasks = [cluster.submit(os.getpid) for _ in range(10)]
            assert {task.result() for task in tasks} == {dask.started["fast"].pid}
            dask.started["fast"].kill()
            dask.wait_for_log("scheduler", "Remove worker")
            with pytest.raises(UsageError, match="--resources GPU=1"), connect(address, "cuda"):
                pass
            dask.started["scheduler"].kill()
            with pytest.raises(TransportError, match="Lost the Dask scheduler"):
                until(lambda: not cluster.capacity())


def test_bench_scores_the_same_on_a_worker_with_several_threads(cli, tmp_path):
    for angle in (0, 30):
        (folder := tmp_path / "moons" / str(angle)).mkdir(parents=True)
        for seed, split in enumerate(("train", "test")):
            save_windows(folder / f"{split}.npz", rotated_moons(angle, seed=seed))

    def scores(*flags):
        command = ("bench", "moons", "--task", "0:30", "--method", "source-only:steps=20", "--json")
        return [trial["macro_f1"] for trial in json.loads(cli(*command, *flags).out)["trials"]]

    with Processes(tmp_path) as dask:
        address = dask.start_dask({"wide": ("--nthreads", 3)})
        there = scores("--scheduler", address, "--out", "there.jsonl")
    assert len(set(there)) > 1
    assert there == scores("--jobs", 1, "--out", "here.jsonl")
