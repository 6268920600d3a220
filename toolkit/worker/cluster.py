"""Work on a Dask cluster, behind the standard library's `Executor`."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from edgeda.core.errors import TransportError, UsageError, require_extra

log = logging.getLogger("edgeda.cluster")

P = ParamSpec("P")
T = TypeVar("T")

GPU = "GPU"
_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 5.0
_alone = threading.Lock()


class Cluster(Executor):
    """With `device` cuda, each task declares one GPU, and runs only on a worker that has one.

    `auto` becomes cuda if any worker declares one. `alone` is for tasks that use torch in the
    Dask worker's own process, whose seed and CPU clock its threads would share.
    """

    def __init__(self, client: Any, device: str, alone: bool) -> None:
        self._client, self._alone = client, alone
        self._address = client.scheduler.address
        workers = self._workers()
        has_gpu = any(worker["resources"].get(GPU, 0) >= 1 for worker in workers)
        self.device = "cuda" if device == "auto" and has_gpu else device
        self._resources = {GPU: 1} if self.device.startswith("cuda") else {}
        if not workers:
            log.warning("The cluster at %s has no workers yet; tasks will wait.", self._address)
        elif self._resources and not has_gpu:
            raise UsageError(
                f"No worker of the cluster at {self._address} declares a GPU.",
                f"Start each with `dask worker --resources {GPU}=1`, or pass --device cpu.",
            )
        elif alone and any(self._slots(worker) > 1 for worker in workers):
            log.warning("A Dask worker runs one trial at a time: start more, with --nthreads 1.")
        self._executor: Executor = client.get_executor(pure=False, resources=self._resources)
        self._capacity = sum(map(self._slots, workers))
        self._counted = time.monotonic()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._alone:
            return self._executor.submit(_run_alone, fn, *args, **kwargs)
        return self._executor.submit(fn, *args, **kwargs)

    def capacity(self) -> int:
        """How many tasks run at once. At least one, since waiting tasks make a cluster grow."""
        if self._client.status != "running" or time.monotonic() - self._counted > _RECOUNT_SECONDS:
            self._capacity = sum(map(self._slots, self._workers()))
            self._counted = time.monotonic()
        return max(1, self._capacity)

    def _slots(self, worker: dict[str, Any]) -> int:
        threads = worker["nthreads"]
        return int(min(threads, worker["resources"].get(GPU, 0)) if self._resources else threads)

    def _workers(self) -> list[dict[str, Any]]:
        info = self._client.status == "running" and self._client.scheduler_info(n_workers=-1)
        if not info:
            raise _lost(self._address)
        return list(info["workers"].values())


@contextmanager
def connect(scheduler: str, device: str = "cpu", alone: bool = False) -> Iterator[Cluster]:
    """Join the cluster at `scheduler`, such as tcp://HOST:8786. Its workers need edgeda[train]."""
    require_extra("cluster", "distributed")
    import dask.config
    from distributed import Client, KilledWorker

    # It logs a lost scheduler as several tracebacks; here that is one error.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    # Data travels inside a task, so that the scheduler can hand it to another worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, RuntimeError) as error:
            raise TransportError(
                f"Cannot use the Dask scheduler at {scheduler}: {error}.",
                "Start `dask scheduler`, and give its address as tcp://HOST:8786.",
            ) from error
        with client:
            try:
                yield Cluster(client, device, alone)
            except CancelledError as error:
                raise _lost(scheduler) from error
            except KilledWorker as error:
                raise TransportError(
                    "One task ended several Dask workers in turn.", "Raise their --memory-limit."
                ) from error


def _run_alone(work: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    with _alone:
        return work(*arguments, **options)


def _lost(scheduler: str) -> TransportError:
    return TransportError(f"Lost the Dask scheduler at {scheduler}.", "Start it, and run again.")
