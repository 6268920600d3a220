"""What a method is given, and what it hands back."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from edgeda.core.kinds import Kind, signal_kind
from edgeda.core.signal import Indices
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.networks import CUSTOM, Network, NetworkSpec
from edgeda.toolkit.networks.heads import Head
from edgeda.toolkit.networks.mlp import TINY
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.trainer import Domains, History, Method, Schedule, fit, gains_from_bfloat16
from edgeda.toolkit.verdict import Verdict

Arrays = dict[str, NDArray[Any]]

FRONTS = {"motion": "motion", "vibration": "spectrogram", "other": "standard"}
_FRONT_WINDOWS = 4096
# From a trained source model, a few dozen epochs of a small set, or ten of a large one, are enough.
_STEPS_BY_ROOT, _FEWEST_STEPS, _MOST_STEPS = 9, 150, 5000
_PAPER_EPOCHS = 50


@dataclass(frozen=True)
class TrainingJob:
    """`source` excludes `holdout`. `unlabeled` is via..., then the target; it may be empty.

    `encoder` is the user's own module. `normal` names the class that means all is well. In a round,
    `origin` is the source model to start from, and `arrays` are its run's. Torch is already seeded
    when a method runs.
    """

    source: LabeledWindows
    holdout: LabeledWindows
    unlabeled: tuple[Windows, ...]
    recipe: Recipe
    seed: int
    device: torch.device
    progress: bool = False
    encoder: nn.Module | None = None
    normal: str | None = None
    origin: Network | None = None
    arrays: Arrays = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return signal_kind(self.source.windows.signal, self.recipe.kind)

    @property
    def front(self) -> str:
        """The front end for this kind of signal. A user's own encoder expects raw channels."""
        return FRONTS[self.kind] if self.encoder is None else "standard"

    @property
    def threads(self) -> int:
        """A small network's threads only wait on each other, for long if the machine is busy."""
        large = self.encoder is not None or self.recipe.encoder == "tcn"
        return torch.get_num_threads() if large else 1

    def domains(self) -> Domains:
        source, *unlabeled = (
            torch.as_tensor(windows.x, dtype=torch.float32, device=self.device)
            for windows in (self.source.windows, *self.unlabeled)
        )
        labels = torch.as_tensor(self.source.y, dtype=torch.int64, device=self.device)
        return Domains(source, labels, tuple(unlabeled))

    def network(
        self, front: str = "standard", basis: int = 0, head: Head = "linear", project: bool = False
    ) -> Network:
        """A new network on the device, with its front fitted to the source."""
        signal = self.source.windows.signal
        name = self.recipe.encoder or ("mlp" if signal.window < TINY else "compact")
        name = name if self.encoder is None else CUSTOM
        spec = NetworkSpec(signal, len(self.source.classes), front, name, basis, head, project)
        network = Network(spec, None if self.encoder is None else copy.deepcopy(self.encoder).cpu())
        rows = torch.randperm(len(self.source))[:_FRONT_WINDOWS].numpy()
        network.front.fit(torch.as_tensor(self.source.windows.x[rows], dtype=torch.float32))
        return network.to(self.device)

    def schedule(self, learning_rate: float) -> Schedule:
        """How long a named method adapts: longer for more windows, and the papers' 50 epochs."""
        most = max([len(self.source), *map(len, self.unlabeled)])
        steps = _STEPS_BY_ROOT * most**0.5
        if self.recipe.paper:
            steps = max(_PAPER_EPOCHS * most / Schedule.batch, Schedule.steps)
        return Schedule(
            int(min(max(steps, _FEWEST_STEPS), _MOST_STEPS)), Schedule.batch, learning_rate
        )

    def fit(self, method: Method, domains: Domains, schedule: Schedule) -> History:
        """Train on the method's `schedule`, except where the recipe says otherwise."""
        mixed = self.recipe.precision == "bfloat16"
        if self.recipe.precision is None:
            mixed = gains_from_bfloat16(self.device, method.network.spec.encoder)
        schedule = replace(
            schedule,
            steps=self.recipe.steps or schedule.steps,
            batch=self.recipe.batch or schedule.batch,
            learning_rate=self.recipe.learning_rate or schedule.learning_rate,
            mixed=mixed,
        )
        return fit(method, domains, schedule, self.recipe.method if self.progress else None)


@dataclass(frozen=True)
class Fitted:
    """`before` is the unadapted network, if the method made one. `notes` are shown to the user.

    `arrays` go into the run and into every model folder, so they must hold no recorded sample.
    `verdict` is the round's, if one ran. A network that was trained on the hold-out in the end
    comes with `holdout_guesses`, the labels that one which never saw those windows gave them.
    """

    network: Network
    history: History
    before: Network | None = None
    notes: tuple[str, ...] = ()
    arrays: Arrays = field(default_factory=dict)
    verdict: Verdict | None = None
    holdout_guesses: Indices | None = None
