"""Runs one job, here or on a Dask worker: a local round, in a child process that stays."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, LifoQueue
from threading import Event
from typing import NamedTuple

from edgeda.runtime.gateway.rounds.child import Child, Decision, KilledError, RoundError
from edgeda.runtime.gateway.rounds.runner import RoundJob
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.remote.chunks import Files, write_files
from edgeda.runtime.remote.protocol import DATA_FOLDER, METHOD_FILE, MODEL_FOLDER, read_model

JOBS_PER_CHILD = 100
_SCRATCH = "edgeda-job-"
_UNLOCKED_SECONDS = 10


@dataclass(frozen=True)
class Limits:
    """For each job: seconds, bytes of memory, CPU threads, and the `--device` of `adapt`."""

    timeout: float = 1800
    memory: int = 8 * 10**9
    threads: int = 1
    device: str = "auto"


class _Idle(NamedTuple):
    child: Child
    limits: Limits
    jobs: int


class Adapter:
    """Runs as many jobs at once as threads call it, each in a child of its own."""

    def __init__(self) -> None:
        self._idle: LifoQueue[_Idle] = LifoQueue()
        self._closed = Event()

    def adapt(self, limits: Limits, files: Files, parent: str) -> tuple[str, Files | None]:
        """The gate's reason, and the new model unless it was refused."""
        with _scratch() as folder:
            write_files(files, folder)
            data = {path.stem: path for path in sorted((folder / DATA_FOLDER).glob("*.npz"))}
            method = files.get(METHOD_FILE, b"auto").decode(errors="replace")
            job = RoundJob(
                "", folder / MODEL_FOLDER, folder, data, limits.timeout, limits.memory, method
            )
            if read_manifest(job.model).version != parent:
                raise RoundError("The job's model is not the parent version that it names.")
            try:
                reply = self._run(job, limits, self._idle_child(limits))
            except KilledError:
                reply = self._run(job, limits, None)
            if isinstance(reply, str):
                raise RoundError(reply.replace(f"{folder}/", ""))
            return reply.reason, read_model(job.out) if reply.promoted else None

    def close(self) -> None:
        self._closed.set()
        self._idle_child(None)

    def _run(self, job: RoundJob, limits: Limits, idle: _Idle | None) -> Decision | str:
        child, _, jobs = idle or (Child(limits.memory, limits.threads), limits, 0)
        try:
            reply = child.run(job.arguments(limits.device), limits.timeout, self._closed)
        except BaseException:
            child.close()
            raise
        if jobs + 1 < JOBS_PER_CHILD and not self._closed.is_set():
            self._idle.put(_Idle(child, limits, jobs + 1))
        else:
            child.close()
        return reply

    def _idle_child(self, limits: Limits | None) -> _Idle | None:
        """One that has these limits. Those before it that have others are ended."""
        with suppress(Empty):
            while (idle := self._idle.get_nowait()).limits != limits:
                idle.child.close()
            return idle
        return None


_resident = Adapter()


def adapt_on_cluster(limits: Limits, files: Files, parent: str) -> tuple[str, Files | None]:
    """A Dask task. Its children last as long as the Dask worker does."""
    return _resident.adapt(limits, files, parent)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private folder, locked while in use. Those that a killed worker left are deleted."""
    for left in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _UNLOCKED_SECONDS:
                with _locked(left, fcntl.LOCK_NB):
                    shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH) as name, _locked(Path(name)):
        yield Path(name).resolve()


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
