"""The one training loop. Data stays on the device, and no step waits for the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from msgspec.structs import replace
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from edgeda.core.errors import UsageError
from edgeda.toolkit.networks import CUSTOM, Network
from edgeda.toolkit.networks.basis import Basis

History = dict[str, list[float]]

_WARM_UP = 0.08


@dataclass(frozen=True)
class Schedule:
    """`batch` windows are drawn from each domain at every step. `mixed` is `Network.mixed`."""

    steps: int = 400
    batch: int = 32
    learning_rate: float = 1e-3
    mixed: bool = False


@dataclass(frozen=True)
class Domains:
    """Raw windows on the device. `unlabeled` is the chain from the source: via..., then target."""

    source: Tensor
    labels: Tensor
    unlabeled: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Batch(Domains):
    """One step's draw. `rows` says which windows: the source's, then each unlabeled domain's."""

    rows: tuple[Tensor, ...] = ()
    step: int = 0
    progress: float = 0.0


class Method(nn.Module):
    """Named losses, which the trainer sums. The other hooks have plain defaults."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def sampling(self, domains: Domains) -> Sequence[Tensor | None]:
        """Each window's chance of being drawn, by domain as in `rows`; None is shuffled epochs."""
        return [None] * (1 + len(domains.unlabeled))

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), learning_rate, fused=True)

    def rate(self, progress: float) -> float:
        """The learning rate's factor at `progress`, which runs from 0 to 1."""
        return 1.0

    def after_step(self, batch: Batch) -> None:
        """Runs without gradients once the weights have moved."""

    def finish(self, domains: Domains) -> None:
        """Runs once after the last step."""


def rise_and_fall(progress: float) -> float:
    """A learning rate's factor: a short warm-up, then a straight line down to zero."""
    return min(0.05 + progress / _WARM_UP, 1) * (1 - progress)


def fit(method: Method, domains: Domains, schedule: Schedule, title: str | None = None) -> History:
    """Train `method.network` in place and leave it in evaluation mode. `title` shows a bar."""
    device = domains.source.device
    method.to(device)
    pools = (domains.source, *domains.unlabeled)
    draws = [
        _draw(len(pool), weights, schedule).to(device)
        for pool, weights in zip(pools, method.sampling(domains), strict=True)
    ]
    optimiser = method.optimiser(schedule.learning_rate)
    rates = [group["lr"] for group in optimiser.param_groups]
    bases = [module for module in method.modules() if isinstance(module, Basis)]
    record: dict[str, list[Tensor]] = {}
    method.train()
    method.network.mixed = schedule.mixed
    method.network.spec = replace(method.network.spec, calibrated=False)
    steps = range(schedule.steps)
    for step in track(steps, title, console=Console(stderr=True)) if title else steps:
        rows = tuple(draw[step] for draw in draws)
        source, *unlabeled = (pool[row] for pool, row in zip(pools, rows, strict=True))
        progress = step / schedule.steps
        batch = Batch(source, domains.labels[rows[0]], tuple(unlabeled), rows, step, progress)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * method.rate(progress)
        losses = method.losses(batch)
        optimiser.zero_grad()
        torch.autograd.backward(list(losses.values()))
        optimiser.step()
        with torch.no_grad():
            for basis in bases:
                basis.orthonormalise()
            method.after_step(batch)
        for name, loss in losses.items():
            record.setdefault(name, []).append(loss.detach())
    method.network.mixed = False
    method.finish(domains)
    method.eval()
    if not all(parameter.isfinite().all() for parameter in method.network.parameters()):
        raise UsageError("Training diverged.", "Try a lower --learning-rate.")
    return {name: torch.stack(values).tolist() for name, values in record.items()}


def _draw(size: int, weights: Tensor | None, schedule: Schedule) -> Tensor:
    """Every step's rows at once, (steps, batch)."""
    count = schedule.steps * schedule.batch
    if weights is None:
        rows = torch.cat([torch.randperm(size) for _ in range(count // size + 1)])[:count]
    else:
        rows = torch.multinomial(weights.cpu(), count, replacement=True)
    return rows.view(schedule.steps, schedule.batch)


def pick_device(name: str = "auto") -> torch.device:
    """CUDA when present, else MPS, else the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [kind for kind, there in present.items() if there]
    if name == "auto":
        return torch.device(usable[0])
    if name not in usable + [f"cuda:{index}" for index in range(torch.cuda.device_count())]:
        raise UsageError(f"There is no device '{name}' here.", f"Use auto, {', '.join(usable)}.")
    return torch.device(name)


def gains_from_bfloat16(device: torch.device, encoder: str) -> bool:
    """Only hardware that has it gains, and on a CPU only the TCN is large enough to.

    A user's own encoder may hold operations that lack it.
    """
    if device.type == "cuda":
        return encoder != CUSTOM and torch.cuda.get_device_capability(device)[0] >= 8
    native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return device.type == "cpu" and encoder == "tcn" and bool(native)


@contextmanager
def seeded(seed: int, threads: int = 1) -> Iterator[None]:
    """Seed torch for the block, and give the caller's generators and threads back afterwards."""
    # Reading a GPU's generator would start CUDA in a process that has not used it.
    started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    gpus = range(torch.cuda.device_count() if started else 0)
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.manual_seed(seed)
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
