"""Runs one job, here or on a Dask worker: the command of a local round, in a child that stays."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from queue import Empty, LifoQueue
from threading import Event

import msgspec

from edgeda.runtime.gateway.rounds.runner import (
    LocalRunner,
    RoundError,
    RoundJob,
    Verdict,
    start_confined,
)
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.remote.chunks import Files, write_files
from edgeda.runtime.remote.protocol import DATA_FOLDER, MODEL_FOLDER, read_model
from edgeda.toolkit.worker.warm import Reply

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


class KilledError(RoundError):
    """The child was ended from outside, which says nothing about the job."""


class _Child:
    """It ends with this process, however that ends."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.jobs = limits, 0
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            command = ["edgeda.toolkit.worker.warm", str(theirs.fileno())]
            self._process = start_confined(
                command, limits.memory, limits.threads, self._errors, self._errors, theirs.fileno()
            )

    def run(self, arguments: list[str], cancelled: Event) -> Reply:
        self.jobs += 1
        deadline = time.monotonic() + self.limits.timeout
        with suppress(EOFError, OSError):
            self._pipe.send_bytes(msgspec.json.encode(arguments))
            while not self._pipe.poll(0.1):
                if cancelled.is_set():
                    raise RoundError("The worker has stopped.")
                if time.monotonic() > deadline:
                    raise RoundError(f"It took over {self.limits.timeout:g} s (--round-timeout).")
            return msgspec.json.decode(self._pipe.recv_bytes(), type=Reply)
        if (status := self._process.wait()) < 0:
            raise KilledError(f"Its process was killed by signal {-status}.")
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        raise RoundError(lines[-1] if lines else f"Its process ended with {status}.")

    def close(self) -> None:
        with self._process, self._pipe, self._errors:
            self._process.kill()


class Adapter:
    """Runs as many jobs at once as threads call it, each in a child of its own."""

    def __init__(self) -> None:
        self._idle: LifoQueue[_Child] = LifoQueue()
        self._closed = Event()

    def adapt(self, limits: Limits, files: Files, parent: str) -> tuple[str, Files | None]:
        """The gate's reason, and the new model unless it was refused."""
        with _scratch() as folder:
            write_files(files, folder)
            data = {path.stem: path for path in sorted((folder / DATA_FOLDER).glob("*.npz"))}
            job = RoundJob("", folder / MODEL_FOLDER, folder, data, limits.timeout, limits.memory)
            if read_manifest(job.model).version != parent:
                raise RoundError("The job's model is not the parent version that it names.")
            _, *arguments = LocalRunner(limits.threads).command(job)
            arguments += [f"--device={limits.device}", "--overwrite"]
            try:
                reply = self._run(arguments, limits)
            except KilledError:
                reply = self._run(arguments, limits, fresh=True)
            if not reply.succeeded:
                raise RoundError(reply.text.replace(f"{folder}/", ""))
            verdict = msgspec.json.decode(reply.text, type=Verdict)
            return verdict.reason, read_model(job.out) if verdict.promoted else None

    def close(self) -> None:
        self._closed.set()
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def _run(self, arguments: list[str], limits: Limits, fresh: bool = False) -> Reply:
        child = (not fresh and self._take(limits)) or _Child(limits)
        try:
            reply = child.run(arguments, self._closed)
        except BaseException:
            child.close()
            raise
        if child.jobs < JOBS_PER_CHILD and not self._closed.is_set():
            self._idle.put(child)
        else:
            child.close()
        return reply

    def _take(self, limits: Limits) -> _Child | None:
        with suppress(Empty):
            while (child := self._idle.get_nowait()).limits != limits:
                child.close()
            return child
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
