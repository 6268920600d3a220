"""A trained network with what export and re-adaptation need, and its folder on disk."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from edgeda.core.errors import ModelError, StateError
from edgeda.core.kinds import Kind, signal_kind
from edgeda.core.outputs import staged
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import SourceProfile
from edgeda.runtime.health import Baseline
from edgeda.runtime.scoring import Scores
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit import monitor
from edgeda.toolkit.methods.job import Arrays
from edgeda.toolkit.networks import CUSTOM, Network, NetworkSpec
from edgeda.toolkit.recipes import Recipe
from edgeda.toolkit.trainer import History, seeded
from edgeda.toolkit.verdict import Verdict

FORMAT = 2
MARKER = "run.json"
_WEIGHTS = "weights.safetensors"
_BEFORE = "before.safetensors"
_WINDOWS = "windows.npz"
_ARRAYS = "arrays.npz"
_HEALTHY = "healthy.bin"


class _Header(msgspec.Struct):
    format: int


class _Description(_Header):
    spec: NetworkSpec
    classes: tuple[str, ...]
    recipe: Recipe
    seed: int
    history: History
    notes: tuple[str, ...]
    before: NetworkSpec | None = None
    normal: str | None = None
    synthetic: bool = False
    verdict: Verdict | None = None
    holdout_scores: Scores | None = None
    kind: Kind | None = None
    profile: SourceProfile | None = None
    keep_recordings: bool = False


# What a run and its description hold alike.
_PLAIN = [it for it in _Description.__struct_fields__ if it not in ("format", "spec", "before")]


@dataclass
class Run:
    """What `train` gives, and `export_run` takes.

    Attributes:
        source: A bounded sample of the labelled windows, as are `holdout` and `target` of theirs.
        holdout_scores: How a network that had not seen the hold-out scored on it.
        notes: What training chose, in plain words.
        verdict: What the latest adaptation decided, if there was one.
        before: The network before adaptation, if there was one. Every later round starts from it.
        via: The domains between, for the report. They are not saved.
        arrays: Statistics that the method fitted for later rounds.
        healthy: Describes the windows that a machine's owner vouched for.
        synthetic: Whether the source and hold-out are stand-ins. `profile` then describes the
            recordings.
        keep_recordings: Whether its owner asked that the model, and those adapted from it, hold
            recorded windows.
    """

    network: Network
    classes: tuple[str, ...]
    source: LabeledWindows
    holdout: LabeledWindows
    target: Windows | None = None
    history: History = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    seed: int = 0
    notes: tuple[str, ...] = ()
    before: Network | None = None
    via: tuple[Windows, ...] = ()
    normal: str | None = None
    arrays: Arrays = field(default_factory=dict)
    synthetic: bool = False
    verdict: Verdict | None = None
    holdout_scores: Scores | None = None
    kind: Kind | None = None
    healthy: Baseline | None = None
    profile: SourceProfile | None = None
    keep_recordings: bool = False

    @property
    def spec(self) -> NetworkSpec:
        return self.network.spec

    @property
    def signal(self) -> Signal:
        return self.spec.signal

    @property
    def method(self) -> str:
        return self.recipe.method

    @property
    def labelled(self) -> LabeledWindows:
        """The source and the hold-out together."""
        x = np.concatenate([self.source.windows.x, self.holdout.windows.x])
        y = np.concatenate([self.source.y, self.holdout.y])
        return LabeledWindows(Windows(x, self.signal), y, self.classes)

    def save(self, folder: Path | str, overwrite: bool = False) -> None:
        """Write the folder, whole or not at all."""
        description = _Description(
            format=FORMAT,
            spec=self.spec,
            before=None if self.before is None else self.before.spec,
            **{name: getattr(self, name) for name in _PLAIN},
        )
        with staged(Path(folder), overwrite, MARKER) as new:
            new.mkdir()
            (new / MARKER).write_bytes(msgspec.json.encode(description))
            (new / _WEIGHTS).write_bytes(_weights(self.network))
            if self.before is not None:
                (new / _BEFORE).write_bytes(_weights(self.before))
            np.savez(
                new / _WINDOWS,
                **_stored("source", self.source),
                **_stored("holdout", self.holdout),
                target_x=self.source.windows.x[:0] if self.target is None else self.target.x,
            )
            if self.healthy is not None:
                (new / _HEALTHY).write_bytes(self.healthy.pack())
            if self.arrays:
                np.savez_compressed(new / _ARRAYS, **self.arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, folder: Path | str, encoder: nn.Module | None = None) -> Self:
        """`encoder` is needed only for a run trained with your own: a module of the same shape."""
        folder = Path(folder)
        if not (folder / MARKER).is_file():
            raise ModelError(
                f"{folder} is not a training run: it has no {MARKER}.",
                "Give a folder that `edgeda train` wrote.",
            )
        try:
            about = _describe(folder)
            if about.spec.encoder == CUSTOM and encoder is None:
                raise ModelError(
                    f"{folder} was trained with your own encoder, whose code it does not hold.",
                    "Load it in Python with Run.load(folder, encoder=...).",
                )
            network = _network(about.spec, encoder, folder / _WEIGHTS)
            before = None
            if about.before is not None:
                before = _network(about.before, deepcopy(encoder), folder / _BEFORE)
            with np.load(folder / _WINDOWS) as arrays:
                signal = about.spec.signal
                source, holdout = (
                    LabeledWindows(
                        Windows(arrays[f"{part}_x"], signal, domain=arrays.get(f"{part}_domain")),
                        arrays[f"{part}_y"],
                        about.classes,
                    )
                    for part in ("source", "holdout")
                )
                target = Windows(arrays["target_x"], signal) or None
            fitted, healthy = {}, None
            if (folder / _HEALTHY).exists():
                healthy = Baseline.unpack((folder / _HEALTHY).read_bytes())
            if (folder / _ARRAYS).exists():
                with np.load(folder / _ARRAYS) as arrays:
                    fitted = dict(arrays)
        except _DAMAGE as error:
            cause = " ".join(str(error).split())[:200]
            raise ModelError(
                f"The run {folder} is damaged ({cause}).", "Copy it again, or train again."
            ) from error
        about.kind = signal_kind(signal, about.kind or about.recipe.kind)
        return cls(
            network=network,
            source=source,
            holdout=holdout,
            target=target,
            before=before,
            arrays=fitted,
            healthy=healthy,
            **{name: getattr(about, name) for name in _PLAIN},
        )


_DAMAGE = (
    BadZipFile,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SafetensorError,
    StateError,
    ValueError,
    msgspec.DecodeError,
)


def marker(folder: Path) -> str:
    """The file that shows `folder` to be a run of either kind, and so safe to replace."""
    return monitor.MARKER if (folder / monitor.MARKER).exists() else MARKER


def _stored(part: str, data: LabeledWindows) -> dict[str, Any]:
    found = {"x": data.windows.x, "y": data.y, "domain": data.windows.domain}
    return {f"{part}_{name}": np.asarray(it) for name, it in found.items() if it is not None}


def _weights(network: Network) -> bytes:
    return save({name: it.cpu().clone().contiguous() for name, it in network.state_dict().items()})


def _network(spec: NetworkSpec, encoder: nn.Module | None, weights: Path) -> Network:
    with seeded(0):
        network = Network(spec, encoder).eval()
    network.load_state_dict(load_file(weights))
    return network


def _describe(folder: Path) -> _Description:
    text = (folder / MARKER).read_bytes()
    found = msgspec.json.decode(text, type=_Header).format
    if found > FORMAT:
        raise ModelError(
            f"The run {folder} has format {found}; this edgeda reads up to {FORMAT}.",
            "Upgrade edgeda.",
        )
    return msgspec.json.decode(text, type=_Description)
