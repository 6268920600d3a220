"""The state folder: where its parts lie, who holds it, and how to get that holder's attention."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgeda.core.errors import StateError

FORMAT = 2
ANSWER_SECONDS = 10.0


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "gateway.db"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def buffers(self) -> Path:
        return self.path / "buffers"

    @property
    def work(self) -> Path:
        """Scratch space of the rounds in progress."""
        return self.path / "round"

    @property
    def answer(self) -> Path:
        """The live status, as of the last `ask`."""
        return self.path / "status.json"

    @property
    def lock(self) -> Path:
        """Locked while a gateway runs. Touching it is how other processes ask; see `ask`."""
        return self.path / "gateway.lock"

    def create(self) -> None:
        """Only its owner may enter: it holds what people and machines were doing."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.exists() and any(
                path.exists() for path in (self.models, self.buffers, self.work, self.answer)
            ):
                raise StateError(
                    f"{self.path} holds other files.", "Give --state a folder of its own."
                )
            if not self.exists():
                self.lock.touch()
        except OSError as error:
            raise self.unusable(error) from error

    def exists(self) -> bool:
        return os.path.exists(self.lock)  # noqa: PTH110 (Path.exists raises without permission)

    def require(self) -> None:
        if not self.exists():
            raise StateError(
                f"There is no gateway state in {self.path}, or this user may not read it.",
                "Start `edgeda serve` first, or pass the --state that it was given.",
            )

    def unusable(self, error: OSError) -> StateError:
        return StateError(
            f"Cannot write to {self.path}: {error.strerror or error}.",
            "Check its permissions and free space, or choose another --state.",
        )

    def later_format(self, number: int) -> StateError:
        return StateError(
            f"The state in {self.path} has format {number}; this edgeda reads up to {FORMAT}.",
            "Upgrade edgeda, or choose another --state.",
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be this folder's one gateway. The kernel lets go, however the process ends."""
        self.create()
        with self.lock.open("rb") as file:
            # `is_held` takes the lock for an instant, so one refusal proves nothing.
            for _ in range(20):
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)
            else:
                raise StateError(
                    f"Another gateway is already using {self.path}.",
                    "Stop it first, or choose another --state.",
                )
            yield

    def is_held(self) -> bool:
        with self.lock.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def ask(self) -> bool:
        """Have a running gateway take up changes, write what it holds, and report its status.

        The question is a counter kept in the lock's timestamp, and the answer repeats it in its
        own: neither depends on the clock. False if no gateway answered.
        """
        question = self.question() + 2  # Some file systems keep only even seconds.
        deadline = time.monotonic() + ANSWER_SECONDS
        with suppress(OSError):
            if self.is_held():
                os.utime(self.lock, (question, question))
            while self.is_held() and time.monotonic() < deadline:
                with suppress(FileNotFoundError):
                    if self.answer.stat().st_mtime >= question:
                        return True
                time.sleep(0.01)
        return False

    def insist(self, outcome: str) -> None:
        """As `ask`, but a gateway that runs must answer. `outcome` says what holds if not."""
        if not self.ask() and self.is_held():
            raise self.unanswered(outcome)

    def unanswered(self, outcome: str) -> StateError:
        return StateError(
            f"The gateway that uses {self.path} did not respond. {outcome}",
            "Run commands as the gateway's user. If it hangs, read its log and restart it.",
        )

    def question(self) -> int:
        return int(self.lock.stat().st_mtime)

    def reply(self, question: int, content: bytes) -> None:
        new = self.answer.with_suffix(".new")
        # On a full disk the empty file still tells the asker not to wait.
        with suppress(OSError):
            new.write_bytes(content)
        os.utime(new, (question, question))
        new.replace(self.answer)


def sync_to_disk(*paths: Path) -> None:
    """Make files, or the names in folders, survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
