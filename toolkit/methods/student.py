"""Supervised training with augmentation: how `auto` learns the source, and then each target."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgeda.core.kinds import Kind
from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.methods.augment import TILT, Augment
from edgeda.toolkit.methods.job import TrainingJob
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.basis import Basis
from edgeda.toolkit.trainer import Batch, Domains, History, Method, Schedule, rise_and_fall

_BATCH = 48
_LEARNING_RATE = 6e-3
_SMOOTHING = 0.1
# Steps grow with the square root of the windows.
_STEPS_BY_ROOT, _MOST_STEPS = 12, 2500
# A longer study fits one domain better, and carries over to the next worse.
SOURCE_STEPS = 200
# A window's chance falls with this power of its class's size, plus this many windows. So the
# source's rare classes are drawn nearly as often as its common ones.
_EVENING = (0.7, 0)
# A rare class's labels are the teacher's least sure, and it should stay rare.
_REFINING_EVENING = (0.5, 10)
# One wearer's sensor moves little, and a small angle may be all that tells sitting from standing.
_REFINING_TILT = 0.12
# From no change to this share of the labels, steps grow and the old weights' share falls to none.
_WHOLE_CHANGE, _REFINING_STEPS, _OLD_WEIGHTS = 0.25, (60, 360), 0.45


class Student(Method):
    def __init__(self, network: Network, kind: Kind, chances: Tensor, tilt: float) -> None:
        super().__init__(network)
        self.augment = Augment(network.spec.signal, kind, tilt)
        self.chances = chances

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network.classifier(self.network.embed(self.augment(batch.source)))
        return {"task": functional.cross_entropy(logits, batch.labels, label_smoothing=_SMOOTHING)}

    def sampling(self, domains: Domains) -> Sequence[Tensor | None]:
        return [self.chances]

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), learning_rate, weight_decay=0.05, fused=True)

    def rate(self, progress: float) -> float:
        return rise_and_fall(progress)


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
    size = sum(len(data) for data, _ in parts)
    steps = int(min(max(_STEPS_BY_ROOT * size**0.5, fewest), _MOST_STEPS))
    return _fit(job, network, kind, parts, Schedule(steps, _BATCH, _LEARNING_RATE), _EVENING, TILT)


def refine(
    job: TrainingJob,
    network: Network,
    kind: Kind,
    parts: Sequence[tuple[LabeledWindows, float]],
    change: float,
) -> History:
    """As `study`, for a trained network that must `change` this share of its labels.

    The less there is to change, the shorter it trains and the more of its old weights it keeps, so
    that it loses little of what it knew, and learns few of the teacher's mistakes.
    """
    depth = min(change / _WHOLE_CHANGE, 1)
    before = copy.deepcopy(network.state_dict())
    steps = round(np.interp(depth, (0, 1), _REFINING_STEPS))
    rate = _LEARNING_RATE * (1 + depth) / 2
    schedule = Schedule(steps, _BATCH, rate)
    history = _fit(job, network, kind, parts, schedule, _REFINING_EVENING, _REFINING_TILT)
    for name, weights in network.state_dict().items():
        if weights.is_floating_point():
            weights.lerp_(before[name], _OLD_WEIGHTS * (1 - depth))
    if isinstance(network.basis, Basis):
        network.basis.orthonormalise()
    return history


def _fit(
    job: TrainingJob,
    network: Network,
    kind: Kind,
    parts: Sequence[tuple[LabeledWindows, float]],
    schedule: Schedule,
    evening: tuple[float, int],
    tilt: float,
) -> History:
    x = torch.cat([torch.as_tensor(data.windows.x, dtype=torch.float32) for data, _ in parts])
    labels = [torch.as_tensor(data.y, dtype=torch.int64) for data, _ in parts]
    power, few = evening
    evened = [(y.bincount()[y] + few).double() ** -power for y in labels]
    chances = torch.cat([w * share / w.sum() for w, (_, share) in zip(evened, parts, strict=True)])
    domains = Domains(x.to(job.device), torch.cat(labels).to(job.device))
    return job.fit(Student(network, kind, chances, tilt), domains, schedule)
