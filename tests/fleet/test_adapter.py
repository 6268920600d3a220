"""The child that runs a worker's jobs."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from edgeda.runtime.gateway.rounds import child
from edgeda.runtime.gateway.rounds.child import RoundError
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.remote.protocol import METHOD_FILE, MODEL_FOLDER, read_model
from edgeda.toolkit.worker.adapter import Adapter, Limits
from support.broker import until


@pytest.fixture
def adapt(model_folder, tmp_path, monkeypatch):
    """Runs a job whose method is a statement, in a process that imports no torch."""
    monkeypatch.setattr(child, "ENTRY", "support.round_process")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = {MODEL_FOLDER + name: content for name, content in read_model(model_folder).items()}
    files[METHOD_FILE] = b"time.sleep(0.2); open(arguments.model + '/missing')"
    version = read_manifest(model_folder).version
    with closing(Adapter()) as adapter:
        yield lambda parent=version, **limits: adapter.adapt(Limits(**limits), files, parent)


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"timeout": 0}, "--round-timeout"),
        ({"parent": "0123456789ab"}, "not the parent version"),
    ],
)
def test_a_job_that_cannot_run_says_why(adapt, job, complaint):
    with pytest.raises(RoundError, match=complaint):
        adapt(**job)


def test_a_job_whose_child_is_killed_runs_again(adapt):
    others = set(psutil.Process().children())
    with pytest.raises(RoundError, match="directory: 'model/missing"):
        adapt()
    (process,) = set(psutil.Process().children()) - others
    process.suspend()
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(adapt)
        until(job.running)
        process.kill()
        with pytest.raises(RoundError, match="directory: 'model/missing"):
            job.result()


def test_data_that_a_killed_worker_left_is_deleted(adapt, tmp_path):
    (left := tmp_path / "edgeda-job-left").mkdir()
    (left / "target.npz").touch()
    os.utime(left, (0, 0))
    with pytest.raises(RoundError):
        adapt(parent="another")
    assert not list(tmp_path.glob("edgeda-job-*"))
