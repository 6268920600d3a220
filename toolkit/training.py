"""Labelled source windows, and unlabeled ones from elsewhere, to a trained `Run`."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from torch import nn

from edgeda.core.errors import DataError, UsageError
from edgeda.core.kinds import guess_kind
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import check_plausible, profile_source
from edgeda.runtime.data import NoLabelsError, ReadOptions, as_windows, load_labeled, load_windows
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.runtime.scoring import Scores, score
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.adaptation.auto import auto
from edgeda.toolkit.methods import routes
from edgeda.toolkit.methods.darsd import darsd
from edgeda.toolkit.methods.holdout import sample, split
from edgeda.toolkit.methods.job import Fitted, TrainingJob
from edgeda.toolkit.methods.source_only import source_only
from edgeda.toolkit.monitor import MonitorRun, healthy_only, train_monitor
from edgeda.toolkit.networks import ENCODERS
from edgeda.toolkit.recipes import Alignment, Recipe, parse_recipe
from edgeda.toolkit.runs import Run
from edgeda.toolkit.trainer import pick_device, seeded
from edgeda.toolkit.verdict import ClassChange, Verdict

DIRECT: tuple[Alignment, ...] = get_args(Alignment)
WITHOUT_VIA = (*DIRECT, "source-only")
CHAINED = ("two-stage", "step-by-step")
METHODS: dict[str, Callable[[TrainingJob], Fitted]] = {
    "auto": auto,
    "source-only": source_only,
    "darsd": darsd,
    **{loss: partial(routes.direct, loss) for loss in DIRECT},
    "two-stage": routes.two_stage,
    "step-by-step": routes.step_by_step,
}
_OF_DARSD = ("without", "basis", "anti_weight", "adv_weight")
MIN_WINDOWS = 8
# More than any method draws from an unlabeled domain to any purpose. A week has twenty times more.
_UNLABELED_WINDOWS = 20_000
# What a run keeps of each of source, hold-out and target.
_KEPT_WINDOWS = 2048
_KEPT_BYTES = 8 << 20
_CALIBRATED = (
    "This model's normalisation is set to the target: do not use it on the source. "
    "The other domains are scored and drawn with their own."
)


def train(
    source: LabeledWindows | Windows | Path | str,
    target: Windows | Path | str | None = None,
    *,
    via: Sequence[Windows | Path | str] = (),
    method: str | Recipe = "auto",
    encoder: nn.Module | None = None,
    normal: str | None = None,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Run | MonitorRun:
    """Train a classifier on labelled data, and adapt it to unlabeled data from elsewhere.

    Data with no labels, or with only the normal class, gives a monitor instead: a model that tells
    a machine's healthy running from anything else. Its `notes` say so.

    Args:
        source: Labelled data: a recording, a folder of them, an npz, or windows.
        target: Data to adapt to. It is brought to the source's channels, units and rate, and its
            labels are never read.
        via: Unlabeled data that lies between source and target, in order.
        method: A `Recipe` or its text, such as "darsd:encoder=tcn".
        encoder: Your own module from (windows, channels, samples) to (windows, features). It is
            copied, not changed.
        normal: The class that means all is well, which adaptation then guards. The default is one
            named normal, healthy or ok.
        window: Samples in a window. The default is 32 to 128 by the rate, or 2048 above 1 kHz.
        rate: The model's rate in Hz. The default is the source's.
        hop: Samples between windows. The default is half a window.
        options: How to read files that do not describe themselves.
        seed: The same seed gives the same network on the same CPU.
        device: auto, cpu, cuda, cuda:N or mps.
        progress: Whether to show a progress bar.

    Returns:
        The run, which `export_run` turns into a model.

    Example:
        ```python
        run = edgeda.train("lab/", target="field/")
        edgeda.export_run(run, "model")
        ```
    """
    recipe = parse_recipe(method) if isinstance(method, str) else method.changed()
    check_recipe(recipe, target is not None, len(via))
    data = read_source(source, window, rate, hop, options)
    if (healthy := healthy_only(data, normal)) is not None:
        if target is not None or encoder or recipe != Recipe(kind=recipe.kind):
            raise UsageError(
                "The source has no labels, or only the normal class. That trains a monitor, which "
                "has no network to set up or adapt.",
                "Label at least two classes, or leave out --target and the training settings.",
            )
        return train_monitor(healthy, recipe.kind)
    chain = () if target is None else (*via, target)
    labelled, unlabeled = read_domains(data, chain, hop, options)
    return fit_run(labelled, unlabeled, recipe, encoder, normal, seed, device, progress)


def read_source(
    source: LabeledWindows | Windows | Path | str,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> LabeledWindows | Windows:
    """The source's windows, with labels if it has any."""
    if isinstance(source, LabeledWindows | Windows):
        if window or rate:
            raise UsageError("`window` and `rate` are for files.", "These windows are already cut.")
        if isinstance(source, LabeledWindows) and not _labels_fit(source):
            raise DataError(
                "The source's labels do not fit its windows and classes.",
                "Give each window one index into `classes`.",
            )
        return source
    try:
        return load_labeled(source, window=window, rate=rate, hop=hop, options=options)
    except NoLabelsError:
        return load_windows(source, window=window, rate=rate, hop=hop, options=options)


def _labels_fit(source: LabeledWindows) -> bool:
    known = np.isin(source.y, np.arange(len(source.classes)))
    return len(known) == len(source.windows) and bool(known.all())


def read_domains(
    source: LabeledWindows | Windows,
    chain: Sequence[Windows | Path | str],
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> tuple[LabeledWindows, tuple[Windows, ...]]:
    """The source, and the unlabeled domains in its signal. Paths and windows are checked alike."""
    if isinstance(source, Windows):
        raise DataError("The source has no labels.", "A classifier needs at least two classes.")
    signal = source.windows.signal
    unlabeled = tuple(
        as_windows(data, signal, hop=hop, options=options, limit=_UNLABELED_WINDOWS)
        for data in chain
    )
    check_data(source, unlabeled)
    for windows in unlabeled:
        check_plausible(windows, profile_source(source.windows.x, signal))
    return source, unlabeled


def fit_run(
    source: LabeledWindows,
    unlabeled: tuple[Windows, ...],
    recipe: Recipe,
    encoder: nn.Module | None = None,
    normal: str | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Run:
    """`train`, on data and a recipe that have been checked."""
    if not 0 <= seed < 2**63:
        raise UsageError(f"The seed {seed} is out of range.", "Use a whole number from 0.")
    normal = normal_class(source.classes, normal)
    kind, why = guess_kind(source.windows.signal, source.windows.x, recipe.kind)
    training, holdout = split(source, recipe.holdout)
    papers_own = "tcn" if recipe.paper and recipe.method == "darsd" else None
    settled = recipe.changed(kind=kind, encoder=recipe.encoder or papers_own)
    job = TrainingJob(
        training, holdout, unlabeled, settled, seed, pick_device(device), progress, encoder, normal
    )
    with seeded(seed, job.threads):
        fitted = METHODS[recipe.method](job)
    limit = kept_windows(source.windows)
    target = unlabeled[-1] if unlabeled else None
    if target is not None:
        target = target.take(np.sort(np.random.default_rng(seed).permutation(len(target))[:limit]))
    return Run(
        fitted.network.cpu().eval(),
        source.classes,
        sample(training, limit, seed),
        sample(holdout, limit, seed),
        target,
        fitted.history,
        recipe,
        seed,
        (why, *fitted.notes, *[_CALIBRATED] * fitted.network.spec.calibrated),
        None if fitted.before is None else fitted.before.cpu(),
        unlabeled[:-1],
        normal,
        fitted.arrays,
        verdict=fitted.verdict or _unchecked(recipe, fitted, unlabeled, source.classes),
        kind=kind,
        holdout_scores=_holdout_scores(fitted, job),
    )


def _unchecked(
    recipe: Recipe, fitted: Fitted, unlabeled: Sequence[Windows], classes: Sequence[str]
) -> Verdict | None:
    """The verdict on a method that adapted with no gate."""
    if not unlabeled or recipe.method in ("auto", "source-only"):
        return None
    x, changes = unlabeled[-1].x, []
    if fitted.before is not None:
        before, after = (
            np.bincount(it.predict(x)[0].argmax(axis=1), minlength=len(classes)).tolist()
            for it in (fitted.before, fitted.network)
        )
        changes = [ClassChange(*row) for row in zip(classes, before, after, strict=True)]
    reason = f"In training, {recipe.method} runs with no gate, so it may have made the model worse."
    return Verdict(
        True, reason, created=time.time(), windows=len(x), classes=tuple(changes), checked=False
    )


def _holdout_scores(fitted: Fitted, job: TrainingJob) -> Scores | None:
    held, guesses = job.holdout, fitted.holdout_guesses
    if not held:
        return None
    if guesses is None:
        network = fitted.network.for_domain(job.source.windows.x)
        guesses = network.predict(held.windows.x)[0].argmax(axis=1)
    return score(held.y, guesses, held.classes)


def kept_windows(windows: Windows) -> int:
    return min(_KEPT_WINDOWS, max(_KEPT_BYTES // windows.x[0].nbytes, 256))


def check_recipe(recipe: Recipe, has_target: bool, vias: int) -> None:
    """Refuse what cannot run, and settings that the method would ignore."""
    name = recipe.method
    if name not in METHODS:
        raise UsageError(f"There is no method '{name}'.", f"Use one of {', '.join(METHODS)}.")
    if recipe.encoder not in (None, *ENCODERS):
        raise UsageError(
            f"There is no encoder '{recipe.encoder}'.", f"Use one of {', '.join(ENCODERS)}."
        )
    if not has_target and (vias or name not in ("auto", "source-only")):
        raise UsageError(
            f"{'--via' if vias else f'The method {name}'} needs a target to adapt to.",
            "Give unlabeled data with --target.",
        )
    if name in CHAINED and not vias:
        raise UsageError(
            f"The method {name} needs a domain between source and target.",
            f"Give one with --via, or use --method {recipe.align}.",
        )
    if vias and name in WITHOUT_VIA:
        raise UsageError(
            f"The method {name} does not use --via.",
            "Use --method two-stage or step-by-step, with --align for the loss.",
        )
    if name != "darsd" and any(getattr(recipe, it) != getattr(Recipe(), it) for it in _OF_DARSD):
        raise UsageError(
            "--without, --basis, --anti-weight and --adv-weight change DARSD.",
            "Add --method darsd.",
        )
    if name == "auto" and (recipe.paper or recipe.augment):
        raise UsageError("--paper and --augment are for the papers' methods.", "Add --method.")
    if recipe.align != "dann" and name not in (*CHAINED, recipe.align):
        raise UsageError(
            "--align is for two-stage and step-by-step.",
            f"For the direct route, use --method {recipe.align}.",
        )


def check_data(source: LabeledWindows, unlabeled: Sequence[Windows]) -> None:
    """Refuse data that cannot train a classifier."""
    signal = source.windows.signal
    names = ["source", *["--via data"] * (len(unlabeled) - 1), "target"]
    for name, windows in zip(names, (source.windows, *unlabeled), strict=False):
        check_windows(name, windows, signal)
        if len(windows) < MIN_WINDOWS:
            raise DataError(
                f"The {name} has too few windows: {len(windows)}, of at least {MIN_WINDOWS}.",
                "Record for longer, or use a shorter --window.",
            )
    present = np.unique(source.y)
    if len(present) < 2:
        raise DataError(
            f"The source has only one class, '{source.classes[present[0]]}'.",
            "A classifier needs labelled windows of at least two.",
        )


def check_windows(name: str, windows: Windows, signal: Signal) -> None:
    if not isinstance(windows, Windows):
        raise UsageError(f"The {name} must be unlabeled.", "Pass its `.windows`.")
    other = windows.signal
    shaped = windows.x.shape[1:] == (len(signal.channels), signal.window)
    if not shaped or (other.channels, other.rate) != (signal.channels, signal.rate):
        raise DataError(
            f"The {name} has windows of {windows.x.shape[1:]} ({', '.join(other.channels)}) at "
            f"{other.rate:g} Hz; expected {signal.window} samples of "
            f"{', '.join(signal.channels)} at {signal.rate:g} Hz.",
            "Load it with the source's signal: load_windows(path, source.windows.signal).",
        )
    if not np.isfinite(windows.x).all():
        raise DataError(f"The {name} holds NaN or infinite values.", "Remove those windows.")
