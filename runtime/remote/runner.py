"""Runs a gateway's rounds on a worker, and outlasts lost workers and tight brokers."""

import logging
import time
from contextlib import closing, suppress
from threading import Event, Thread
from typing import Self

from edgeda.runtime.gateway.rounds.child import Decision, RoundError
from edgeda.runtime.gateway.rounds.runner import RoundJob
from edgeda.runtime.model_folder.manifest import read_manifest
from edgeda.runtime.remote.chunks import (
    LARGEST_CHUNK,
    SMALLEST_CHUNK,
    ChunkedFiles,
    Files,
    write_files,
)
from edgeda.runtime.remote.exchange import Exchange, Link, LostError, StalledError
from edgeda.runtime.remote.protocol import (
    DATA_FOLDER,
    METHOD_FILE,
    MODEL_FOLDER,
    Request,
    read_model,
)

__all__ = ["Link", "RemoteRunner"]

log = logging.getLogger("edgeda.remote")

MOST_LOSSES = 5


class RemoteRunner:
    """A `Runner` for up to `slots` rounds at once. Use it in a `with` block."""

    def __init__(self, link: Link, slots: int = 4) -> None:
        self.slots = slots
        self._link = link
        self._chunk = LARGEST_CHUNK
        self._silent_since: float | None = time.monotonic()
        self._closed = Event()
        self._greeter = Thread(target=self._greet_workers, name="greeter", daemon=True)

    def __enter__(self) -> Self:
        self._greeter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._greeter.join()

    def unavailable(self) -> str | None:
        """Devices keep their turn while no worker answers, where a failed round would cost it."""
        since = self._silent_since
        if since is None or time.monotonic() - since < self._link.patience:
            return None
        return (
            f"no worker answers on {self._link.broker.url} (one must run with the key of "
            f"--worker, and trust this gateway's, {self._link.identity.id})"
        )

    def run(self, job: RoundJob, cancelled: Event) -> Decision:
        parent = read_manifest(job.model).version
        files = {MODEL_FOLDER + name: content for name, content in read_model(job.model).items()}
        files |= {f"{DATA_FOLDER}{flag}.npz": path.read_bytes() for flag, path in job.data.items()}
        if job.method != "auto":
            files[METHOD_FILE] = job.method.encode()
        reason, model = self._offer(job, parent, files, cancelled)
        if model is not None:
            write_files(model, job.out)
            if read_manifest(job.out).lineage.parent != parent:
                raise RoundError("The worker's model was not adapted from the one that serves.")
        return Decision(model is not None, reason)

    def _offer(
        self, job: RoundJob, parent: str, files: Files, cancelled: Event
    ) -> tuple[str, Files | None]:
        deadline, losses = time.monotonic() + job.timeout, 0

        def heard(queued: bool) -> None:
            nonlocal deadline
            self._heard(queued)
            # A whole fleet can fall due at once, and a place in a queue is no failure.
            if queued:
                deadline = time.monotonic() + job.timeout

        def check() -> None:
            if cancelled.is_set():
                raise RoundError("The round was cancelled.")
            if time.monotonic() > deadline:
                cause = self.unavailable() or "its worker was slow"
                raise RoundError(f"It took over {job.timeout:g} s (--round-timeout), as {cause}.")

        while True:
            upload = ChunkedFiles(files, chunk := self._chunk)
            self._silent_since = self._silent_since or time.monotonic()
            try:
                with closing(Exchange(self._link, check, heard)) as exchange:
                    return exchange.run(Request(job.domain, parent, upload.label), upload)
            except (LostError, StalledError) as error:
                # MQTT 3.1.1 cannot ask a broker for its size limit.
                if isinstance(error, StalledError) and chunk > SMALLEST_CHUNK:
                    self._chunk = min(self._chunk, chunk // 2)
                    log.info("%s: %s Trying %d bytes each.", job.domain, error, self._chunk)
                elif (losses := losses + 1) < MOST_LOSSES:
                    log.warning("%s: %s Offering the round again.", job.domain, error)
                else:
                    advice = "Check the workers, and that the broker takes messages of 8 kB."
                    raise RoundError(f"{error} That makes {losses} tries.", advice) from error

    def _heard(self, _queued: bool) -> None:
        self._silent_since = None

    def _greet_workers(self) -> None:
        """Greet workers at the start, and after each silence, until one answers."""
        self._await_worker()
        while not self._closed.wait(1):
            if self.unavailable():
                self._await_worker()

    def _await_worker(self) -> None:
        reported = False

        def check() -> None:
            nonlocal reported
            if self._closed.is_set():
                raise RoundError("The gateway has stopped.")
            if not reported and (cause := self.unavailable()):
                log.warning("Rounds wait, as %s.", cause)
                reported = True

        with suppress(RoundError), closing(Exchange(self._link, check, self._heard)) as exchange:
            exchange.greet(self._link.patience / 6)
            log.info("A worker answers, so rounds run there.")
