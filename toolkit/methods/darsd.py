"""DARSD: domain adaptation by representation space decomposition. Equations are the paper's."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from edgeda.toolkit.losses import contrastive
from edgeda.toolkit.losses.alignment import adversarial
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.views import Views
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.heads import new_head
from edgeda.toolkit.recipes import DarsdPart
from edgeda.toolkit.trainer import Batch, Domains, Method, Schedule

BASIS = 24
MOMENTUM = 0.9
WEIGHT = 0.5  # Both lambdas of equation 15.
_CLASSIFIER_STEPS = 200
_CLASSIFIER_WINDOWS = 8192


def confident_share(step: int) -> float:
    """Eta: 0.1, and 0.05 more every 15 batches. The cap keeps equations 12 and 14 alive."""
    return min(0.1 + 0.05 * (step // 15), 0.9)


def moved_prototypes(prototypes: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Equation 7. A class that the batch lacks keeps its prototype."""
    members = functional.one_hot(labels, len(prototypes)).T.to(features.dtype)
    counts = members.sum(dim=1, keepdim=True)
    means = members @ features / counts.clamp(min=1)
    return torch.where(counts > 0, MOMENTUM * prototypes + (1 - MOMENTUM) * means, prototypes)


def partition(features: Tensor, prototypes: Tensor, share: float) -> tuple[Tensor, Tensor, Tensor]:
    """Equations 8 and 9: (confident rows, their pseudo-labels, distrusted rows)."""
    unseen = ~prototypes.any(dim=1)
    cosines = contrastive.cosines(features, prototypes).masked_fill(unseen, -2)
    confidence, labels = cosines.max(dim=1)
    order = confidence.argsort(descending=True)
    count = round(share * len(features))
    return order[:count], labels[order[:count]], order[count:]


class Darsd(Method):
    """Equation 15. Along a chain, a domain also anchors to the confident part of those before."""

    prototypes: Tensor

    def __init__(
        self, network: Network, without: Collection[DarsdPart] = (), augment: bool = False
    ) -> None:
        super().__init__(network)
        self.views, self.augment = Views(network.spec.signal), augment
        self.without = set(without) | (set() if network.spec.basis else {"adv"})
        self.critic = new_head("wide", network.width, 1)
        self.register_buffer("prototypes", torch.zeros(network.spec.classes, network.width))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source = self.views(batch.source) if self.augment else batch.source
        original = torch.cat([self.network.features(x) for x in (source, *batch.unlabeled)])
        rebuilt = self.network.basis(original)
        trusted, *domains = rebuilt.split(len(batch.source))
        self.prototypes = moved_prototypes(self.prototypes, trusted.detach(), batch.labels)
        labels, share = batch.labels, confident_share(batch.step)
        losses: dict[str, Tensor] = {}
        for windows, features in zip(batch.unlabeled, domains, strict=True):
            confident, guesses, distrusted = partition(features.detach(), self.prototypes, share)
            # Unlike indexing's, this gradient needs no sort on a GPU.
            doubtful = features.index_select(0, distrusted)
            if "self" not in self.without and len(distrusted) > 1:
                # A few odd windows must not set batch statistics of their own.
                view = self.network.eval().embed(self.views(windows[distrusted]))
                self.network.train()
                term = contrastive.self_consistency(doubtful, view)
                losses["self"] = losses.get("self", 0) + term / len(domains)
            if "anti" not in self.without:
                term = contrastive.anti_divergence(doubtful, trusted)
                losses["anti"] = losses.get("anti", 0) + WEIGHT * term / len(domains)
            trusted = torch.cat([trusted, features.index_select(0, confident)])
            labels = torch.cat([labels, guesses])
        losses["sup"] = contrastive.supervised_aggregation(trusted, labels)
        if "adv" not in self.without:
            # Length alone would tell the two apart.
            directions = functional.normalize(original), functional.normalize(rebuilt)
            losses["adv"] = WEIGHT * adversarial(self.critic, *directions)
        return losses

    def finish(self, domains: Domains) -> None:
        """There is no cross-entropy above: the classifier is fitted now, on frozen features."""
        self.network.calibrate(domains.source)
        rows = torch.randperm(len(domains.labels))[:_CLASSIFIER_WINDOWS]
        embedding, labels = self.network.infer(domains.source[rows])[1], domains.labels[rows]
        optimiser = torch.optim.Adam(self.network.classifier.parameters(), 1e-2, fused=True)
        for draw in torch.randint(len(rows), (_CLASSIFIER_STEPS, 64), device=labels.device):
            optimiser.zero_grad()
            logits = self.network.classifier(embedding[draw])
            torch.autograd.backward(functional.cross_entropy(logits, labels[draw]))
            optimiser.step()
        self.network.calibrate(domains.unlabeled[-1])


def darsd(job: TrainingJob) -> Fitted:
    without = job.recipe.without
    network = job.network(basis=0 if "basis" in without else BASIS, head="wide")
    method = Darsd(network, without, job.recipe.augment)
    return Fitted(network, job.fit(method, job.domains(), Schedule()))
