"""No adaptation: the lower bound, and the model that every named method starts from."""

import copy
from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional

from edgeda.toolkit.methods.augment import Augment
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.student import SOURCE_STEPS, study
from edgeda.toolkit.networks import Network
from edgeda.toolkit.networks.mlp import TINY
from edgeda.toolkit.trainer import Batch, Method, Schedule

# As in the default method, so that a named one differs from it in how it adapts and no more.
_PROJECTION = 32


class SourceOnly(Method):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network.classifier(self.network.embed(batch.source))
        return {"task": functional.cross_entropy(logits, batch.labels)}


def new_network(job: TrainingJob) -> Network:
    """The default's network, or the papers': standardised channels and a deeper head."""
    if job.source.windows.signal.window < TINY:
        return job.network(head="deep")
    if job.recipe.paper:
        return job.network(head="wide")
    return job.network(job.front, _PROJECTION, project=True)


def augmentation(job: TrainingJob) -> nn.Module:
    """What a named method does to each labelled window. The papers do nothing."""
    if job.recipe.paper and not job.recipe.augment:
        return nn.Identity()
    return Augment(job.source.windows.signal, job.kind)


def source_only(job: TrainingJob) -> Fitted:
    network = new_network(job)
    if job.recipe.paper and not job.recipe.augment:
        domains = replace(job, unlabeled=()).domains()
        return Fitted(network, job.fit(SourceOnly(network), domains, Schedule()))
    return Fitted(network, study(job, network, job.kind, [(job.source, 1)], SOURCE_STEPS))


def starting_point(job: TrainingJob) -> Fitted:
    """A copy of the source model to adapt, with the model as `before`. A round already has one."""
    if job.origin is not None:
        return Fitted(copy.deepcopy(job.origin).to(job.device), {}, job.origin)
    # A learning rate that was given, or is being tuned, is for the adaptation.
    fitted = source_only(replace(job, recipe=job.recipe.changed(learning_rate=None)))
    return Fitted(copy.deepcopy(fitted.network), {"source": fitted.history["task"]}, fitted.network)
