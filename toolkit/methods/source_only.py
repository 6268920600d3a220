"""No adaptation: the lower bound, and the upper one when the source is the labelled target."""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.trainer import Batch, Method, Schedule


class SourceOnly(Method):
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network.classifier(self.network.embed(batch.source))
        return {"task": functional.cross_entropy(logits, batch.labels)}


def source_only(job: TrainingJob) -> Fitted:
    network = job.plain_network()
    domains = replace(job, unlabeled=()).domains()
    return Fitted(network, job.fit(SourceOnly(network), domains, Schedule()))
