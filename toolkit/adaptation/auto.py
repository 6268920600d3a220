"""The default method: learn the source, then keep an adaptation only if the gate passes it."""

from dataclasses import replace

from edgeda.runtime.windows import LabeledWindows
from edgeda.toolkit.adaptation.field import Field
from edgeda.toolkit.adaptation.rehearsal import rehearse
from edgeda.toolkit.adaptation.rounds import run_round
from edgeda.toolkit.adaptation.teacher import SourceStatistics
from edgeda.toolkit.methods.holdout import join
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.student import SOURCE_STEPS, study

BASIS = 32
# A rehearsal's networks only have to err as the final one does.
_REHEARSAL_STEPS = 200


def auto(job: TrainingJob) -> Fitted:
    brief = replace(job, recipe=job.recipe.changed(steps=job.recipe.steps or _REHEARSAL_STEPS))
    everyone = join([job.source, job.holdout])
    rehearsal, guesses = rehearse(
        job.source, job.holdout, job.kind, lambda it: _learn(brief, it).network
    )
    # Wearers who were held out have been scored by now, and are too valuable to leave out.
    fitted = replace(
        _learn(job, job.source if guesses is None else everyone),
        notes=(rehearsal.account,) if len(rehearsal.scores) else (),
        arrays=SourceStatistics.of(everyone, job.kind).arrays() | rehearsal.arrays(),
        holdout_guesses=guesses,
    )
    if not job.unlabeled:
        return fitted
    *via, target = job.unlabeled
    origin, job = fitted.network, replace(job, arrays=fitted.arrays)
    result = run_round(job, origin, lambda x: origin.predict(x)[0], Field(target, tuple(via)))
    if result.fitted is None:
        return replace(fitted, verdict=result.verdict)
    curves = {"source": fitted.history["task"], "adaptation": result.fitted.history["task"]}
    return replace(result.fitted, history=curves, verdict=result.verdict, holdout_guesses=guesses)


def _learn(job: TrainingJob, source: LabeledWindows) -> Fitted:
    network = job.network(job.front, BASIS, project=True)
    return Fitted(network, study(job, network, job.kind, [(source, 1)], SOURCE_STEPS))
