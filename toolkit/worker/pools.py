"""Where a worker's jobs run: in processes on this machine, or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from edgeda.core.errors import require_extra
from edgeda.runtime.remote.chunks import Files
from edgeda.toolkit.worker.adapter import Adapter, Limits, adapt_on_cluster
from edgeda.toolkit.worker.cluster import connect

# Each process that uses a GPU holds memory there.
_SHARING_A_GPU = 4


@dataclass(frozen=True)
class Pool:
    """`start` takes a job's files and parent version. `capacity` is how many jobs run at once."""

    start: Callable[[Files, str], Future[tuple[str, Files | None]]]
    capacity: Callable[[], int]


@contextmanager
def local_pool(limits: Limits, jobs: int | None = None) -> Iterator[Pool]:
    require_extra("train", "torch", "onnx", "safetensors", "scipy")
    if limits.device not in ("auto", "cpu"):
        from edgeda.toolkit.trainer import pick_device

        pick_device(limits.device)  # Refuses a missing GPU now, not at the first job.
    fitting = max(1, (os.cpu_count() or 1) // limits.threads)
    count = jobs or (fitting if limits.device == "cpu" else min(fitting, _SHARING_A_GPU))
    with ThreadPoolExecutor(count) as threads, closing(Adapter()) as adapter:
        yield Pool(
            lambda files, parent: threads.submit(adapter.adapt, limits, files, parent),
            lambda: count,
        )


@contextmanager
def cluster_pool(scheduler: str, limits: Limits, jobs: int | None = None) -> Iterator[Pool]:
    with connect(scheduler, limits.device) as cluster:
        limits = replace(limits, device=cluster.device)

        def capacity() -> int:
            counted = cluster.capacity()  # Also raises once the scheduler is lost.
            return jobs or counted

        yield Pool(
            lambda files, parent: cluster.submit(adapt_on_cluster, limits, files, parent), capacity
        )
