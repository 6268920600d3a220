"""Where one round of adaptation runs. `LocalRunner` does it in a child process."""

from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Protocol

from edgeda.runtime.gateway.rounds.child import Arguments, Child, Decision, RoundError


@dataclass(frozen=True)
class RoundJob:
    """Adapt `model`, the version that serves `domain`, and write the result to `out`.

    `data` has an npz for `target`, and perhaps `protect`, `labels` and `via`: the arguments of
    `adapt`. They and `out` lie in `folder`, which is the runner's until it returns.
    """

    domain: str
    model: Path
    folder: Path
    data: dict[str, Path]
    timeout: float
    memory: int
    method: str = "auto"

    @property
    def out(self) -> Path:
        return self.folder / "new"

    def arguments(self, device: str = "auto") -> Arguments:
        data = {name: str(path.resolve()) for name, path in self.data.items()}
        model, out = str(self.model.resolve()), str(self.out.resolve())
        return Arguments(model, out, data, self.method, device)


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many rounds may run at once, each on a thread of its own."""

    def unavailable(self) -> str | None:
        """Why no round can run, if none can."""

    def run(self, job: RoundJob, cancelled: Event) -> Decision:
        """Block until the round ends. Raise EdgedaError on failure, or once `cancelled`."""


class LocalRunner:
    """Each round gets a new process, so that a gateway holds no torch between rounds."""

    slots = 1

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._has_torch = all(find_spec(module) for module in ("torch", "onnx"))

    def unavailable(self) -> str | None:
        return None if self._has_torch else "the 'train' extra is not installed"

    def run(self, job: RoundJob, cancelled: Event) -> Decision:
        with closing(Child(job.memory, self._threads)) as child:
            reply = child.run(job.arguments(), job.timeout, cancelled)
        if isinstance(reply, str):
            raise RoundError(reply)
        return reply
