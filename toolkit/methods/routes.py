"""The two-stage paper: any alignment loss, on a direct, step-by-step or two-stage route."""

from dataclasses import replace
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from edgeda.toolkit.losses import alignment
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.heads import new_head
from edgeda.toolkit.recipes import Alignment
from edgeda.toolkit.trainer import Batch, Domains, History, Method, Schedule

_TRUSTED = 0.75


class Aligned(Method):
    """task(source) plus one alignment term for each of the chain's `links`, all with weight 1.

    `trust` weighs each source window's task loss.
    """

    def __init__(
        self, network: Network, loss: Alignment, links: int, trust: Tensor | None = None
    ) -> None:
        super().__init__(network)
        self.loss, self.trust = loss, trust
        self.critics = nn.ModuleList(
            new_head(network.spec.head, network.width, 1)
            for _ in range(links if loss == "dann" else 0)
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = [self.network.embed(x) for x in (batch.source, *batch.unlabeled)]
        read = features[:1] if self.loss == "dann" else features
        logits = [self.network.classifier(domain) for domain in read]
        task = functional.cross_entropy(logits[0], batch.labels, reduction="none")
        losses = {"task": (task if self.trust is None else task * self.trust[batch.rows[0]]).mean()}
        for near, far in pairwise(range(len(features))):
            match self.loss:
                case "dann":
                    ramp = alignment.reversal_ramp(batch.progress)
                    critic = self.critics[near]
                    # DANN adds up the two domains' mean losses.
                    gap = 2 * alignment.adversarial(critic, features[near], features[far], ramp)
                case "coral":
                    gap = alignment.coral(logits[near], logits[far])
                case "dan":
                    gap = alignment.multi_kernel_mmd(features[near], features[far])
                    gap = gap + alignment.multi_kernel_mmd(logits[near], logits[far])
                case "jdot":
                    # Past the source there are no labels, so predictions are carried on.
                    shares = (
                        logits[near].detach().softmax(dim=1)
                        if near
                        else functional.one_hot(batch.labels, logits[0].shape[1]).float()
                    )
                    gap = alignment.joint_transport(
                        features[near], shares, features[far], logits[far]
                    )
            losses[f"{self.loss} {far}"] = gap
        return losses

    def finish(self, domains: Domains) -> None:
        self.network.calibrate(domains.unlabeled[-1])


def two_stage(job: TrainingJob) -> Fitted:
    """Every link of the chain at once, through one encoder."""
    network = job.plain_network()
    method = Aligned(network, job.recipe.align, len(job.unlabeled))
    return Fitted(network, job.fit(method, job.domains(), Schedule()))


def direct(loss: Alignment, job: TrainingJob) -> Fitted:
    """The source against the target: a chain of one link."""
    return two_stage(replace(job, recipe=job.recipe.changed(align=loss)))


def step_by_step(job: TrainingJob) -> Fitted:
    """One link at a time. Each domain, pseudo-labelled, is the source of the next link."""
    network, chain = job.plain_network(), job.domains()
    source, labels, trust = chain.source, chain.labels, None
    history: History = {}
    for link, domain in enumerate(chain.unlabeled):
        if link:
            source = chain.unlabeled[link - 1]
            confidence, labels = network.infer(source)[0].max(dim=1)
            trust = pseudo_label_trust(confidence)
            network.classifier = new_head(network.spec.head, network.width, network.spec.classes)
        method = Aligned(network, job.recipe.align, 1, trust)
        for name, values in job.fit(method, Domains(source, labels, (domain,)), Schedule()).items():
            history.setdefault(name, []).extend(values)
    return Fitted(network, history)


def pseudo_label_trust(confidence: Tensor) -> Tensor:
    """1 above a confidence of 0.75, else the confidence plus 0.25."""
    return (confidence + (1 - _TRUSTED)).clamp(max=1)
