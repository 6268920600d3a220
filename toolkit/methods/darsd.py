"""DARSD: domain adaptation by representation space decomposition. Equations are the paper's.

docs/papers.md lists each place where this reads the paper in its own way, and why.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeda.toolkit.losses import alignment, contrastive
from edgeda.toolkit.methods.augment import Augment
from edgeda.toolkit.methods.holdout import sample
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.source_only import augmentation, starting_point
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.basis import Basis
from edgeda.toolkit.networks.heads import new_head
from edgeda.toolkit.trainer import Batch, Domains, Method, rise_and_fall

MOMENTUM = 0.9  # Equation 7's mu, which the paper does not give.
# Eta starts where the paper's does. At 1, equations 12 and 14 would have no window left.
_FIRST_SHARE, _LAST_SHARE = 0.1, 0.9
_LEARNING_RATE = 2e-3
_CRITIC_RATE = 0.3  # Of the network's. At the same rate the discriminator stays well ahead.
_EVENNESS = 0.7  # Rare classes are drawn nearly as often as common ones.
_SOURCE_WINDOWS = 4096  # Equation 13 searches all of them at every step.
_CLASSIFIER_STEPS = 200


def confident_share(progress: float) -> float:
    """Eta, by equation 10."""
    return _FIRST_SHARE + progress * (_LAST_SHARE - _FIRST_SHARE)


def moved_prototypes(prototypes: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Equation 7. A class that the batch lacks keeps its prototype."""
    means = _class_means(features, labels, len(prototypes))
    moved = MOMENTUM * prototypes + (1 - MOMENTUM) * means
    return torch.where(means.any(dim=1, keepdim=True), moved, prototypes)


def partition(features: Tensor, prototypes: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Equations 8 and 9: each pseudo-label, and whether it is in its class's surest `share`.

    Ranked across classes, an easy class would fill the confident part and swallow its neighbours.
    """
    unseen = ~prototypes.any(dim=1)
    confidence, labels = contrastive.cosines(features, prototypes).masked_fill(unseen, -2).max(1)
    same = labels[:, None] == labels
    ahead = (same & (confidence > confidence[:, None])).sum(dim=1)
    return labels, (ahead + 0.5) / same.sum(dim=1) < share


def first_basis(features: Tensor, labels: Tensor, size: int) -> Basis:
    """A vector for each class that the source model tells apart, and the rest at random.

    From a random basis the first pseudo-labels would be random too, and training would keep them.
    """
    basis = Basis(features.shape[1], size)
    means = _class_means(features, labels, int(labels.max()) + 1)[labels.bincount() > 0]
    directions = (means - means.mean(dim=0))[:size].T
    # Centred means lack one dimension, which the noise supplies.
    left, _, right = torch.linalg.svd(directions + 0.01 * torch.randn_like(directions), False)
    start = torch.cat([left @ right, basis.vectors.detach()], dim=1)[:, :size]
    vectors, triangle = torch.linalg.qr(start)
    basis.vectors.data = (vectors * triangle.diag().sign()).contiguous()
    return basis


def _class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    members = (labels == torch.arange(classes, device=labels.device)[:, None]).to(features.dtype)
    return members @ features / members.sum(dim=1, keepdim=True).clamp(min=1)


class Darsd(Method):
    """Equation 15. `anchors` is the latest reconstructed feature of every source window."""

    prototypes: Tensor
    anchors: Tensor
    crowds: Tensor

    def __init__(self, network: Network, job: TrainingJob, domains: Domains) -> None:
        super().__init__(network)
        self.recipe = job.recipe
        self.augment, self.view = augmentation(job), Augment(network.spec.signal, job.kind)
        self.critic = new_head("wide", network.width, 1)
        anchors = network.infer(domains.source)[1]
        self.register_buffer("anchors", anchors)
        classes = network.spec.classes
        self.register_buffer("prototypes", _class_means(anchors, domains.labels, classes))
        labels = torch.as_tensor(job.source.y, dtype=torch.int64)
        self.chances = labels.bincount()[labels].double() ** -_EVENNESS
        self.register_buffer("crowds", labels.bincount()[labels].float())

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        recipe, unlabeled = self.recipe, torch.cat(batch.unlabeled)
        # One pass, so that the domains share their batch statistics, as they will in the model.
        windows = torch.cat([self.augment(batch.source), self.view(unlabeled), unlabeled])
        original = self.network.features(windows)
        rebuilt = self.network.basis(original)
        source, views, plain = rebuilt.split([len(batch.source), len(unlabeled), len(unlabeled)])
        self.prototypes = moved_prototypes(self.prototypes, source.detach(), batch.labels)
        self.anchors = self.anchors.index_copy(0, batch.rows[0], source.detach())
        share = confident_share(batch.progress)
        parts = [partition(it, self.prototypes, share) for it in plain.split(len(batch.source))]
        guesses, confident = (torch.cat(column) for column in zip(*parts, strict=True))

        trusted = torch.cat([source, views])
        labels = torch.cat([batch.labels, guesses.masked_fill(~confident, contrastive.UNLABELED)])
        losses = {"sup": contrastive.supervised_aggregation(trusted, labels)}
        # Averaged over the distrusted part alone, its last few windows would outweigh all others.
        weights = ~confident / len(trusted)
        if "self" not in recipe.without:
            negatives = ~confident & (guesses[:, None] != guesses)
            losses["self"] = contrastive.self_consistency(
                views, plain, weights=weights, negatives=negatives
            )
        if "anti" not in recipe.without:
            # Early on, the nearest source window is the source model's mistake as often as not.
            weights = weights * recipe.anti_weight * batch.progress
            losses["anti"] = contrastive.anti_divergence(
                views, self.anchors, weights=weights, judged_by=plain, crowds=self.crowds
            )
        if not {"basis", "adv"} & set(recipe.without):
            # A reconstruction is shorter and has other signs, which says nothing of its content.
            pair = (functional.normalize(it - it.mean(dim=0)) for it in (original, rebuilt))
            losses["discriminator"], fooled = alignment.two_player(self.critic, *pair)
            losses["adv"] = recipe.adv_weight * fooled
        return losses

    def sampling(self, domains: Domains) -> Sequence[Tensor | None]:
        return [self.chances, *[None] * len(domains.unlabeled)]

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        groups: list[dict[str, Any]] = [
            {"params": self.network.parameters()},
            {"params": self.critic.parameters(), "lr": _CRITIC_RATE * learning_rate},
        ]
        return torch.optim.AdamW(groups, learning_rate, weight_decay=0.05, fused=True)

    def rate(self, progress: float) -> float:
        return rise_and_fall(progress)

    def finish(self, domains: Domains) -> None:
        """There is no cross-entropy above: the classifier is fitted now, on frozen features."""
        embedding, classifier = self.network.infer(domains.source)[1], self.network.classifier
        optimiser = torch.optim.Adam(classifier.parameters(), 1e-2, fused=True)
        draws = torch.multinomial(self.chances, _CLASSIFIER_STEPS * 64, replacement=True)
        for rows in draws.to(embedding.device).view(_CLASSIFIER_STEPS, -1):
            optimiser.zero_grad()
            logits, labels = classifier(embedding[rows]), domains.labels[rows]
            torch.autograd.backward(functional.cross_entropy(logits, labels, label_smoothing=0.1))
            optimiser.step()


def darsd(job: TrainingJob) -> Fitted:
    start = starting_point(job)
    job = replace(job, source=sample(job.source, _SOURCE_WINDOWS, job.seed))
    network, domains = start.network, job.domains()
    size = 0 if "basis" in job.recipe.without else min(job.recipe.basis, network.width)
    network.spec = msgspec.structs.replace(network.spec, basis=size, head="wide", project=False)
    network.basis = nn.Identity()
    network.classifier = new_head("wide", network.width, network.spec.classes).to(job.device)
    if size:
        features = network.infer(domains.source)[1].cpu()
        network.basis = first_basis(features, domains.labels.cpu(), size).to(job.device)
    history = job.fit(Darsd(network, job, domains), domains, job.schedule(_LEARNING_RATE))
    return replace(start, history=start.history | history)
