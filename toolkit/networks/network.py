"""The whole network, and the description that it is rebuilt from."""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import msgspec
import torch
from torch import Tensor, nn

from edgeda.core.errors import UsageError
from edgeda.core.signal import Floats, Signal
from edgeda.toolkit.networks.basis import Basis, Projection
from edgeda.toolkit.networks.compact import Compact
from edgeda.toolkit.networks.front import Front, Standardise
from edgeda.toolkit.networks.heads import Head, new_head
from edgeda.toolkit.networks.mlp import MLP
from edgeda.toolkit.networks.motion import Motion
from edgeda.toolkit.networks.spectrogram import Spectrogram
from edgeda.toolkit.networks.tcn import TCN
from edgeda.toolkit.networks.tiny import Tiny

FRONTS: dict[str, Callable[[Signal], Front]] = {
    "standard": lambda signal: Standardise(len(signal.channels)),
    "motion": Motion,
    "spectrogram": Spectrogram,
}
# An encoder is built from the channels and steps that the front gives it.
ENCODERS: dict[str, Callable[[int, int], nn.Module]] = {
    "compact": Compact,
    "tcn": TCN,
    "mlp": MLP,
    "tiny": Tiny,
}
CUSTOM = "custom"
_CHUNK = 256
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


class NetworkSpec(msgspec.Struct, frozen=True):
    """`basis` counts the basis vectors; 0 leaves it out. `head` is the classifier's shape.

    With `project` the classifier reads coordinates in the basis, not the rebuilt feature.
    `calibrated` says that its normalisation was last set to one domain.
    """

    signal: Signal
    classes: int
    front: str = "standard"
    encoder: str = "compact"
    basis: int = 0
    head: Head = "linear"
    project: bool = False
    calibrated: bool = False


class Network(nn.Module):
    """Raw windows to (probabilities, embedding). `encoder` is the module behind `CUSTOM`.

    While `mixed` is set the encoder computes in bfloat16; its weights and all else stay float32.
    """

    mixed = False

    def __init__(self, spec: NetworkSpec, encoder: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.front = FRONTS[spec.front](spec.signal)
        with torch.no_grad():
            probe = self.front.eval()(torch.ones(2, len(spec.signal.channels), spec.signal.window))
            self.encoder = ENCODERS[spec.encoder](*probe.shape[1:]) if encoder is None else encoder
            self.width = _width(self.encoder, probe)
        size = min(spec.basis, self.width)
        kind = Projection if spec.project else Basis
        self.basis = kind(self.width, size) if size else nn.Identity()
        self.classifier = new_head(spec.head, size if spec.project else self.width, spec.classes)
        self.train()

    @property
    def device(self) -> torch.device:
        return next(self.classifier.parameters()).device

    def features(self, x: Tensor) -> Tensor:
        """The encoder's output, before the basis."""
        x = self.front(x)
        with torch.autocast(x.device.type, torch.bfloat16) if self.mixed else nullcontext():
            features: Tensor = self.encoder(x)
        return features.float() if self.mixed else features

    def embed(self, x: Tensor) -> Tensor:
        """What the classifier reads."""
        embedding: Tensor = self.basis(self.features(x))
        return embedding

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(x)
        return self.classifier(embedding).softmax(dim=1), embedding

    @torch.no_grad()
    def infer(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` in evaluation mode on any number of windows, in bounded memory."""
        training = self.training
        self.eval()
        chunks = (self(chunk.to(self.device)) for chunk in torch.split(x, _CHUNK))
        probabilities, embedding = zip(*chunks, strict=True)
        self.train(training)
        return torch.cat(probabilities), torch.cat(embedding)

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> None:
        """Set batch normalisation to the statistics of these windows."""
        norms = {norm: norm.momentum for norm in self.modules() if isinstance(norm, _NORMS)}
        training = self.training
        self.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        rows = torch.randperm(len(x))[: 4 * _CHUNK]
        for chunk in rows.tensor_split(-(-len(rows) // _CHUNK)):
            self.embed(x[chunk].to(self.device))
        for norm, momentum in norms.items():
            norm.momentum = momentum
        self.train(training)
        self.spec = msgspec.structs.replace(self.spec, calibrated=bool(norms))

    @torch.no_grad()
    def absorb(self, turn: Floats) -> None:
        """Read `x` as it read `turn @ x`, with the same graph. `turn` turns each sensor's axes.

        This is exact for the motion front before a convolution. Other networks stay as they are.
        """
        first = next((it for it in self.encoder.modules() if isinstance(it, nn.Conv1d)), None)
        if isinstance(self.front, Motion) and first is not None:
            mixing = self.front.absorb(torch.tensor(turn, device=self.device))
            first.weight.copy_(torch.einsum("oik,ij->ojk", first.weight, mixing))

    def for_domain(self, x: Floats) -> "Network":
        """The network as training ran it on these windows' domain, if each had its statistics."""
        if not self.spec.calibrated:
            return self
        network = copy.deepcopy(self)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network.calibrate(torch.tensor(x, dtype=torch.float32))
        return network

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """`infer` for arrays."""
        probabilities, embedding = self.infer(torch.tensor(x, dtype=torch.float32))
        return probabilities.cpu().numpy(), embedding.cpu().numpy()


def _width(encoder: nn.Module, probe: Tensor) -> int:
    hint = "An encoder maps (windows, channels, samples) to (windows, features)."
    try:
        features = encoder.eval()(probe)
    except RuntimeError as error:
        raise UsageError(f"The encoder fails on {tuple(probe.shape)}: {error}.", hint) from error
    if not isinstance(features, Tensor) or features.ndim != 2:
        raise UsageError("The encoder does not give one vector a window.", hint)
    return features.shape[1]
