"""Supervised training with augmentation: how `auto` learns the source, and then each target."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edgeda.core.kinds import Kind
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.methods.augment import Augment
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.networks import Network
from edgeda.toolkit.trainer import Batch, Domains, History, Method, Schedule

_BATCH = 48
_LEARNING_RATE = 6e-3
_WARM_UP = 0.08
_SMOOTHING = 0.1
# Steps grow with the square root of the windows.
_STEPS_BY_ROOT, _MOST_STEPS = 8, 2500
# A longer study fits one domain better, and carries over to the next worse.
SOURCE_STEPS, FIELD_STEPS = 200, 400


class Student(Method):
    def __init__(self, network: Network, kind: Kind, chances: Tensor) -> None:
        super().__init__(network)
        self.augment = Augment(network.spec.signal, kind)
        self.chances = chances

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network.classifier(self.network.embed(self.augment(batch.source)))
        return {"task": functional.cross_entropy(logits, batch.labels, label_smoothing=_SMOOTHING)}

    def sampling(self, domains: Domains) -> Sequence[Tensor | None]:
        return [self.chances]

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), learning_rate, weight_decay=0.05, fused=True)

    def rate(self, progress: float) -> float:
        return min(0.05 + progress / _WARM_UP, 1) * (1 - progress)


def study(
    job: TrainingJob,
    network: Network,
    kind: Kind,
    parts: Sequence[tuple[LabeledWindows, float]],
    fewest: int,
) -> History:
    """Train `network` in place. Each part comes with its share of every batch.

    `fewest` bounds the steps from below.
    """
    x = torch.cat([torch.as_tensor(data.windows.x, dtype=torch.float32) for data, _ in parts])
    labels = [torch.as_tensor(data.y, dtype=torch.int64) for data, _ in parts]
    # Rare classes are drawn nearly as often as common ones.
    evened = [y.bincount()[y].double() ** -0.7 for y in labels]
    chances = torch.cat([w * share / w.sum() for w, (_, share) in zip(evened, parts, strict=True)])
    steps = int(min(max(_STEPS_BY_ROOT * len(x) ** 0.5, fewest), _MOST_STEPS))
    domains = Domains(x.to(job.device), torch.cat(labels).to(job.device))
    schedule = Schedule(steps, _BATCH, _LEARNING_RATE)
    return job.fit(Student(network, kind, chances), domains, schedule)
