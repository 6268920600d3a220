"""A benchmark folder: its task list, and each domain's labelled train and test windows."""

import json
import pickle
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import torch

from edgeda.core.channels import parse_channel, unnamed_channels
from edgeda.core.errors import DataError
from edgeda.core.signal import Signal
from edgeda.runtime.data import load_labeled, load_windows
from edgeda.runtime.windows import LabeledWindows, Windows
from edgeda.toolkit.methods.holdout import join

TASKS = "tasks.json"
# Joins the names of a pooled source, as in a+b+c:d.
POOL = "+"
Split = Literal["train", "test"]
SPLITS: tuple[Split, ...] = ("train", "test")


class Tasks(msgspec.Struct, frozen=True):
    """`pooled` tasks have several sources. A folder that lists any holds wearers in time order.

    `rate` and `channels` describe AdaTime's files, which do not say.
    """

    pairs: list[tuple[str, str]] = []
    chains: list[tuple[str, ...]] = []
    pooled: list[tuple[tuple[str, ...], str]] = []
    rate: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 1.0
    channels: tuple[str, ...] | None = None


def read_tasks(folder: Path) -> Tasks:
    """What `tasks.json` lists; nothing where there is none."""
    if not folder.is_dir():
        raise DataError(f"There is no folder {folder}.", "Give a benchmark's folder.")
    if not (folder / TASKS).exists():
        return Tasks()
    try:
        # Domains are often numbers, and get typed as such.
        content = json.loads((folder / TASKS).read_bytes(), parse_int=str)
        return msgspec.convert(content, Tasks, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(
            f"{folder / TASKS} cannot be read: {error}.",
            'It looks like {"pairs": [["a", "b"]], "chains": [["a", "b", "c"]]}.',
        ) from error


def domain_file(folder: Path, domain: str, split: Split) -> Path:
    ours, adatime = folder / domain / f"{split}.npz", folder / f"{split}_{domain}.pt"
    if not ours.exists() and not adatime.exists():
        raise DataError(
            f"{folder} has no {split} data for the domain '{domain}'.",
            f"Expected {ours} or {adatime}.",
        )
    return ours if ours.exists() else adatime


def load_domain(
    folder: Path, domain: str, split: Split, signal: Signal | None = None
) -> LabeledWindows:
    path = domain_file(folder, domain, split)
    return load_labeled(path, signal) if path.suffix == ".npz" else _load_adatime(path)


def source_files(folder: Path, source: str) -> list[Path]:
    """One domain gives its train split. A pool gives all that its domains recorded."""
    if POOL not in source:
        return [domain_file(folder, source, "train")]
    return [domain_file(folder, it, split) for it in source.split(POOL) for split in SPLITS]


def load_source(folder: Path, source: str) -> LabeledWindows:
    if POOL not in source:
        return load_domain(folder, source, "train")
    parts: list[LabeledWindows] = []
    for name, split in product(source.split(POOL), SPLITS):
        part = load_domain(folder, name, split, parts[0].windows.signal if parts else None)
        if parts and part.classes != parts[0].classes:
            raise DataError(f"The domains of {folder} differ in their classes.", "List them alike.")
        parts.append(replace(part, windows=replace(part.windows, domain=np.full(len(part), name))))
    return join(parts)


def load_unlabeled(folder: Path, domain: str, signal: Signal) -> Windows:
    """A domain's training windows. An npz needs no labels for this."""
    path = domain_file(folder, domain, "train")
    return load_windows(path, signal) if path.suffix == ".npz" else _load_adatime(path).windows


def _load_adatime(path: Path) -> LabeledWindows:
    """Tensors and plain numeric arrays are read; nothing in the file is run."""
    rebuild = np.empty(0).__reduce__()[0]
    numeric = [type(np.dtype(code)) for code in "bBhilqfd"]
    allowed: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), *numeric]
    try:
        with torch.serialization.safe_globals([np.ndarray, np.dtype, *allowed]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        x, y = np.asarray(content["samples"]), np.asarray(content["labels"]).ravel()
        x, y = np.atleast_3d(x).astype(np.float32), y.astype(np.int64)
        if x.ndim != 3 or len(x) != len(y) or y.min() < 0:
            raise ValueError("samples and labels do not match")
    except (
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as e:
        raise DataError(
            f"{path} is not an AdaTime file.",
            "It must hold `samples` and `labels` as tensors or arrays, and no other objects.",
        ) from e
    if x.shape[1] > x.shape[2]:  # AdaTime's sets differ in which axis is time.
        x = np.ascontiguousarray(x.transpose(0, 2, 1))
    about = read_tasks(path.parent)
    channels = tuple(
        parse_channel(name)[0] for name in about.channels or unnamed_channels(x.shape[1])
    )
    labels, y = np.unique(y, return_inverse=True)
    windows = Windows(x, Signal(channels, about.rate, x.shape[2]))
    return LabeledWindows(windows, y, tuple(str(label) for label in labels))
