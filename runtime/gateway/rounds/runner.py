"""How one round of adaptation is run. `LocalRunner` does it in a humble child process."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import IO, Protocol

import msgspec

from edgeda.core.errors import EdgedaError
from edgeda.firmware_bridge.transports.broker import PASSWORD_VARIABLE


class RoundError(EdgedaError):
    """A round ended without a verdict."""


@dataclass(frozen=True)
class RoundJob:
    """Adapt `model`, the version that serves `domain`, and write the result to `out`.

    `data` has an npz for `target`, and perhaps `protect`, `labels` and `via`: the flags of
    `edgeda adapt`. They and `out` lie in `folder`, which is the runner's until it returns.
    """

    domain: str
    model: Path
    folder: Path
    data: dict[str, Path]
    timeout: float
    memory: int

    @property
    def out(self) -> Path:
        return self.folder / "new"


class Verdict(msgspec.Struct):
    promoted: bool
    reason: str


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many rounds may run at once, each on a thread of its own."""

    def unavailable(self) -> str | None:
        """Why no round can run, if none can."""

    def run(self, job: RoundJob, cancelled: Event) -> Verdict:
        """Block until there is a verdict. Raise EdgedaError on failure, or once `cancelled`."""


def start_confined(
    command: list[str], memory: int, threads: int, stdout: IO[bytes], stderr: IO[bytes], *fds: int
) -> subprocess.Popen[bytes]:
    """Run a module as `confined` does, without the broker's password. It inherits `fds`."""
    counts = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "OPENBLAS", "MKL")}
    environment = {key: text for key, text in os.environ.items() if key != PASSWORD_VARIABLE}
    return subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "edgeda.runtime.gateway.rounds.confined",
            str(memory),
            *command,
        ],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        pass_fds=fds,
        env=environment | counts,
        process_group=0,
    )


class LocalRunner:
    slots = 1

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._has_torch = all(find_spec(module) for module in ("torch", "onnx"))

    def unavailable(self) -> str | None:
        return None if self._has_torch else "the 'train' extra is not installed"

    def command(self, job: RoundJob) -> list[str]:
        """The module to run, and its arguments."""
        flags = [f"--{flag}={path.resolve()}" for flag, path in job.data.items()]
        return [
            *("edgeda.cli", "--config", os.devnull, "adapt", str(job.model.resolve())),
            *(*flags, f"--threads={self._threads}", f"--out={job.out.resolve()}", "--json"),
        ]

    def run(self, job: RoundJob, cancelled: Event) -> Verdict:
        results, errors = job.folder / "stdout", job.folder / "stderr"
        deadline = time.monotonic() + job.timeout
        with (
            results.open("wb") as stdout,
            errors.open("wb") as stderr,
            start_confined(self.command(job), job.memory, self._threads, stdout, stderr) as child,
        ):
            try:
                while child.poll() is None:
                    if cancelled.wait(0.1):
                        raise RoundError("The round was cancelled.")
                    if time.monotonic() > deadline:
                        raise RoundError(f"It took over {job.timeout:g} s (--round-timeout).")
            finally:
                child.kill()
        if child.returncode < 0:
            raise RoundError(f"Its process was killed by signal {-child.returncode}.")
        if child.returncode:
            lines = errors.read_text(errors="replace").strip().splitlines()
            raise RoundError(lines[-1] if lines else f"Its process ended with {child.returncode}.")
        try:
            return msgspec.json.decode(results.read_bytes(), type=Verdict)
        except msgspec.DecodeError as error:
            raise RoundError(f"Its verdict cannot be read: {error}.") from error
