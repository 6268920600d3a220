"""A worker's jobs, first come first served. A job that is asked for twice runs once."""

import logging
import time
from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass, field

from edgeda.core.errors import EdgedaError
from edgeda.runtime.remote.chunks import Assembly, ChunkedFiles, Content, Files
from edgeda.runtime.remote.protocol import LONGEST_REASON, MODEL_FOLDER, Request
from edgeda.toolkit.worker.pools import Pool

log = logging.getLogger("edgeda.worker")

# A job that nobody asks about gives up its place after the first, and is dropped after the second.
QUIET_SECONDS, FORGET_SECONDS = 15.0, 120.0
# A busy worker holds back this long before it takes a job in advance, so that an idle one wins.
COURTESY_SECONDS = 0.5
CACHE_BYTES = 256 * 10**6


@dataclass(eq=False)
class RemoteJob:
    """It is queued, then has an `assembly`, then a `future`, and ends with a `reason`.

    That is an error if it `failed`, and otherwise the gate's; `model` is there if it promoted.
    """

    name: str
    request: Request
    came: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)
    assembly: Assembly | None = None
    future: Future[tuple[str, Files | None]] | None = None
    reason: str | None = None
    failed: bool = False
    model: ChunkedFiles | None = None


class Jobs:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._jobs: dict[tuple[str, Request], RemoteJob] = {}
        # Chunks of recent models, which share their sample of the source. Never of buffers.
        self._cache: OrderedDict[bytes, Content] = OrderedDict()
        self._cached_bytes = 0

    @property
    def running(self) -> bool:
        return any(job.future for job in self._jobs.values())

    def ask(self, gateway: str, name: str, request: Request) -> RemoteJob:
        """The job, which is let in if its turn has come."""
        job = self._jobs.setdefault(
            (gateway, request), RemoteJob(f"{name}/{request.domain}", request)
        )
        job.heard = time.monotonic()
        if not (job.assembly or job.future) and job.reason is None and self._has_room(job):
            try:
                job.assembly = Assembly(request.upload, self._cache)
            except EdgedaError as error:
                self._fail(job, str(error))
        return job

    def receive(self, job: RemoteJob, chunk: bytes) -> None:
        if job.assembly is None:
            return
        job.heard = time.monotonic()
        try:
            job.assembly.add(chunk)
        except EdgedaError as error:
            self._fail(job, str(error))
            return
        if not job.assembly.missing(1):
            self._remember(job.assembly.chunks_under(MODEL_FOLDER))
            job.future = self._pool.start(job.assembly.files(), job.request.parent)
            job.assembly = None
            log.info("%s: adapting %s.", job.name, job.request.parent)

    def drop(self, gateway: str, request: Request) -> None:
        if (job := self._jobs.pop((gateway, request), None)) and job.future:
            job.future.cancel()

    def poll(self) -> list[RemoteJob]:
        """Forget the jobs that nobody waits for, and return those that have just ended."""
        self._pool.capacity()
        ended, now = [], time.monotonic()
        for key, job in list(self._jobs.items()):
            if now - job.heard > FORGET_SECONDS:
                self.drop(*key)
            elif job.future and job.future.done():
                self._conclude(job, job.future)
                ended.append(job)
        return ended

    def _has_room(self, job: RemoteJob) -> bool:
        # Twice as many jobs come in as can run, so that none waits for its upload.
        room = self._pool.capacity() * (2 if job.heard - job.came > COURTESY_SECONDS else 1)
        earlier = True
        for other in self._jobs.values():
            earlier = earlier and other is not job
            lively = other.reason is None and job.heard - other.heard < QUIET_SECONDS
            room -= bool(other.future or (lively and (other.assembly or earlier)))
            if not room:
                return False
        return True

    def _conclude(self, job: RemoteJob, future: Future[tuple[str, Files | None]]) -> None:
        try:
            reason, model = future.result()
            job.model = None if model is None else ChunkedFiles(model, job.request.upload.chunk)
        except Exception as error:  # No job, however it fails, may end the worker.
            self._fail(job, str(error) if isinstance(error, EdgedaError) else repr(error))
            return
        job.future, job.reason = None, reason[:LONGEST_REASON]
        verdict, seconds = "promoted" if model else "refused", time.monotonic() - job.came
        log.info("%s: %s after %.1f s. %s", job.name, verdict, seconds, reason)

    def _fail(self, job: RemoteJob, cause: str) -> None:
        job.assembly = job.future = None
        job.failed, job.reason = True, cause[:LONGEST_REASON]
        log.warning("%s: failed. %s", job.name, job.reason)

    def _remember(self, chunks: dict[bytes, Content]) -> None:
        for digest, chunk in chunks.items():
            self._cached_bytes += len(chunk) - len(self._cache.pop(digest, b""))
            self._cache[digest] = chunk
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])
