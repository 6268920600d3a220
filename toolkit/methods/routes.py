"""The two-stage paper: any alignment loss, on a direct, step-by-step or two-stage route."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeda.toolkit.losses import alignment
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.source_only import augmentation, new_network, starting_point
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.heads import Head, new_head
from edgeda.toolkit.recipes import Alignment
from edgeda.toolkit.trainer import Batch, Domains, Method, Schedule, rise_and_fall

_TRUSTED = 0.75
# A trained network can take larger steps than the paper's random one, as they shrink to nothing.
_LEARNING_RATE = 3e-3


class Aligned(Method):
    """task(source) plus one alignment term for each of the chain's `links`, all with weight 1.

    `trust` weighs each source window's task loss.
    """

    def __init__(
        self, network: Network, job: TrainingJob, links: int, trust: Tensor | None = None
    ) -> None:
        super().__init__(network)
        self.loss, self.trust, self.augment = job.recipe.align, trust, augmentation(job)
        self.paper = job.recipe.paper
        head: Head = "deep" if network.spec.head == "deep" else "wide"
        self.critics = nn.ModuleList(
            new_head(head, _embedding_width(network), 1)
            for _ in range(links if self.loss == "dann" else 0)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        # Every domain is augmented, or a critic would learn to spot the augmentation.
        windows = self.augment(torch.cat([batch.source, *batch.unlabeled]))
        # Each has its own batch statistics: with shared ones these losses did more harm than good.
        features = [self.network.embed(x) for x in windows.split(len(batch.source))]
        ramp = alignment.reversal_ramp(batch.progress)
        read = features[:1] if self.loss == "dann" else features
        logits = [self.network.classifier(domain) for domain in read]
        task = functional.cross_entropy(logits[0], batch.labels, reduction="none")
        losses = {"task": (task if self.trust is None else task * self.trust[batch.rows[0]]).mean()}
        for near, far in pairwise(range(len(features))):
            match self.loss:
                # DANN adds up the two domains' mean losses.
                case "dann" if self.paper:
                    critic = self.critics[near]
                    gap = 2 * alignment.adversarial(critic, features[near], features[far], ramp)
                case "dann":
                    pair = features[near], features[far]
                    told, fooled = alignment.two_player(self.critics[near], *pair)
                    gap, losses[f"confusion {far}"] = 2 * told, 2 * ramp * fooled
                case "coral":
                    gap = alignment.coral(logits[near], logits[far])
                case "dan":
                    gap = alignment.multi_kernel_mmd(features[near], features[far])
                    # At full weight from the start, it flattens a small network before that learns.
                    gap = ramp * (gap + alignment.multi_kernel_mmd(logits[near], logits[far]))
                case "jdot":
                    # Past the source there are no labels, so predictions are carried on.
                    shares = (
                        logits[near].detach().softmax(dim=1)
                        if near
                        else functional.one_hot(batch.labels, logits[0].shape[1]).float()
                    )
                    gap = ramp * alignment.joint_transport(
                        features[near], shares, features[far], logits[far]
                    )
            losses[f"{self.loss} {far}"] = gap
        return losses

    def rate(self, progress: float) -> float:
        return 1.0 if self.paper else rise_and_fall(progress)

    def finish(self, domains: Domains) -> None:
        self.network.calibrate(domains.unlabeled[-1])


def _embedding_width(network: Network) -> int:
    return min(network.spec.basis, network.width) if network.spec.project else network.width


def _start(job: TrainingJob) -> Fitted:
    """The paper trains from random weights."""
    if job.recipe.paper and job.origin is None:
        return Fitted(new_network(job), {})
    return starting_point(job)


def _schedule(job: TrainingJob) -> Schedule:
    return job.schedule(Schedule.learning_rate if job.recipe.paper else _LEARNING_RATE)


def two_stage(job: TrainingJob) -> Fitted:
    """Every link of the chain at once, through one encoder."""
    start = _start(job)
    method = Aligned(start.network, job, len(job.unlabeled))
    history = job.fit(method, job.domains(), _schedule(job))
    return replace(start, history=start.history | history)


def direct(loss: Alignment, job: TrainingJob) -> Fitted:
    """The source against the target: a chain of one link."""
    return two_stage(replace(job, recipe=job.recipe.changed(align=loss)))


def step_by_step(job: TrainingJob) -> Fitted:
    """One link at a time. Each domain, pseudo-labelled, is the source of the next link."""
    start, chain = _start(job), job.domains()
    network, history = start.network, start.history
    source, labels, trust = chain.source, chain.labels, None
    for link, domain in enumerate(chain.unlabeled):
        if link:
            source = chain.unlabeled[link - 1]
            confidence, labels = network.infer(source)[0].max(dim=1)
            trust = pseudo_label_trust(confidence)
            network.classifier = new_head(
                network.spec.head, _embedding_width(network), network.spec.classes
            )
        method = Aligned(network, job, 1, trust)
        losses = job.fit(method, Domains(source, labels, (domain,)), _schedule(job))
        for name, values in losses.items():
            history.setdefault(name, []).extend(values)
    return start


def pseudo_label_trust(confidence: Tensor) -> Tensor:
    """1 above a confidence of 0.75, else the confidence plus 0.25."""
    return (confidence + (1 - _TRUSTED)).clamp(max=1)
