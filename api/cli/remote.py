"""`edgeda worker` and `edgeda keys`, and the flags that send `serve`'s rounds to a worker."""

import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeda.cli.connecting import uses_broker
from edgeda.cli.flag_groups import flag_group
from edgeda.core.errors import UsageError

if TYPE_CHECKING:
    from edgeda.firmware_bridge.transports.broker import Broker
    from edgeda.runtime.gateway.rounds.runner import Runner

# Given the broker, it opens the runner of remote rounds; or None, for local ones.
Remote = Callable[["Broker"], AbstractContextManager["Runner | None"]]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, as in tcp://HOST:8786."),
]

keys = typer.Typer(help="Keys by which gateways and workers know each other.", no_args_is_help=True)


@keys.command()
def new(name: Annotated[Path, typer.Argument(help="Such as worker, or hall-a.")]) -> None:
    """Write NAME.key, which stays on this machine, and NAME.pub, for the other side."""
    from edgeda.runtime.remote.keys import Identity

    identity = Identity()
    private, public = identity.save(name)
    print(f"Key {identity.id}. Keep {private} here, and copy {public} to the other side.")


@keys.command()
def show(
    paths: Annotated[list[Path], typer.Argument(help="Key files, or folders of .pub files.")],
) -> None:
    """Print each key's id, as topics and logs spell it."""
    from edgeda.runtime.remote.keys import PRIVATE, Identity, Trusted

    for path in paths:
        private = path.suffix == PRIVATE
        names = {Identity.load(path).id: path.stem} if private else Trusted.load([path]).names
        for key, name in names.items():
            print(key, name)


@uses_broker
def worker(
    identity: Annotated[
        Path, typer.Option(metavar="KEY", help="This worker's private key, from `edgeda keys new`.")
    ],
    gateway: Annotated[
        list[Path],
        typer.Option(
            metavar="PUB", help="A gateway's public key, or a folder of them. Repeatable."
        ),
    ],
    scheduler: Scheduler = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Rounds at once.  [default: what the cluster holds; else one a core, and at "
            "most 4 unless --device cpu]",
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    threads: Annotated[int, typer.Option(min=1, help="CPU threads for each round.")] = 1,
    round_timeout: Annotated[
        str, typer.Option(metavar="TIME", help="A round that takes longer is ended.")
    ] = "30m",
    round_memory: Annotated[
        str, typer.Option(metavar="SIZE", help="A round that needs more is ended.")
    ] = "8GB",
    log_json: Annotated[bool, typer.Option("--log-json", help="Log JSON lines.")] = False,
    *,
    broker: "Broker",
) -> None:
    """Adapt models for gateways that cannot, through their broker."""
    import re

    from edgeda.runtime.gateway.logs import log_to_stderr
    from edgeda.runtime.gateway.settings import parse_duration, parse_size
    from edgeda.runtime.remote.keys import Identity, Trusted
    from edgeda.toolkit.worker.adapter import Limits
    from edgeda.toolkit.worker.pools import cluster_pool, local_pool
    from edgeda.toolkit.worker.server import Worker

    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"There is no device '{device}'.", "Use auto, cpu, cuda, cuda:N or mps.")
    own, trusted = Identity.load(identity), Trusted.load(gateway)
    seconds = parse_duration(round_timeout, "--round-timeout")
    limits = Limits(seconds, parse_size(round_memory, "--round-memory"), threads, device)
    log_to_stderr(log_json)
    with cluster_pool(scheduler, limits, jobs) if scheduler else local_pool(limits, jobs) as pool:
        server = Worker(broker, own, trusted, pool)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: server.stop())
        server.run()


def make_remote(
    worker: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PUB",
            help="Send buffers through --broker to the worker with this public key, to be "
            "adapted there. Repeatable.",
        ),
    ] = None,
    identity: Annotated[
        Path | None, typer.Option(metavar="KEY", help="This gateway's private key, for --worker.")
    ] = None,
    remote_rounds: Annotated[
        int, typer.Option(min=1, max=64, help="Rounds that workers may run for us at once.")
    ] = 4,
    worker_timeout: Annotated[
        str, typer.Option(metavar="TIME", help="A worker that is silent for this long is lost.")
    ] = "30s",
) -> Remote:
    if not worker and not identity:
        return lambda _: nullcontext()
    if not worker or not identity:
        raise UsageError(
            "Remote adaptation needs both --identity and --worker.",
            "Give this gateway's .key file and the worker's .pub file; see `edgeda keys new`.",
        )
    from edgeda.runtime.gateway.settings import parse_duration
    from edgeda.runtime.remote.keys import Identity, Trusted
    from edgeda.runtime.remote.runner import Link, RemoteRunner

    own, trusted = Identity.load(identity), Trusted.load(worker)
    if (patience := parse_duration(worker_timeout, "--worker-timeout")) < 2:
        raise UsageError("A worker is asked once a second.", "Give --worker-timeout 2s or more.")
    return lambda broker: RemoteRunner(Link(broker, own, trusted, patience), remote_rounds)


# For a command with a keyword parameter `remote: Remote`.
adapts_remotely = flag_group("remote", make_remote)
