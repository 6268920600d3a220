"""The default method: learn the source, then keep an adaptation only if the gate passes it."""

from edgeda.core.kinds import signal_kind
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.toolkit.adaptation.field import Field
from edgeda.toolkit.adaptation.rounds import run_round
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.student import SOURCE_STEPS, study

BASIS = 32
FRONTS = {"motion": "motion", "vibration": "spectrogram", "other": "standard"}


def auto(job: TrainingJob) -> Fitted:
    signal = job.source.windows.signal
    kind = signal_kind(signal, job.recipe.kind)
    how = "as asked" if job.recipe.kind else "from its rate and channel names (--kind overrides)"
    chose = f"The signal is treated as '{kind}', {how}."
    # A user's own encoder was written for raw channels.
    front = FRONTS[kind] if job.encoder is None else "standard"
    network = job.network(front, BASIS, project=True)
    history = study(job, network, kind, [(job.source, 1)], SOURCE_STEPS)
    if not job.unlabeled:
        return Fitted(network, history, notes=(chose,))
    *via, target = job.unlabeled
    field = Field(target, tuple(via), normal=normal_class(job.source.classes))
    outcome = run_round(job, network, lambda x: network.predict(x)[0], field)
    notes = (chose, f"{'Adapted' if outcome.fitted else 'Not adapted'}. {outcome.reason}")
    if outcome.fitted is None:
        return Fitted(network, history, notes=notes)
    curves = {"source": history["task"], "adaptation": outcome.fitted.history["task"]}
    return Fitted(outcome.fitted.network, curves, network, notes)
