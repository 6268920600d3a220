"""A first `edgeda.toml` for a folder of data."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files.labelling import UNLABELED_FOLDERS
from edgeda.runtime.data import ReadOptions, load_labeled, load_windows
from edgeda.runtime.data.stored import stored_files
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.runtime.windows import LabeledWindows

_SOURCES = ("source", "labelled", "labeled", "train", "training", "train.npz")

_TEMPLATE = """\
# Each table holds the defaults of one command, with keys named as its flags. Flags override them,
# and paths start from the folder that you run edgeda in.
#
#   edgeda train
#   edgeda export
#   edgeda serve --mqtt

[train]
{found}
source = {source}
# Unlabeled data from the person or machine that the model will serve. Without it, the gateway
# adapts once it has collected some.
{target}
# Samples a window, and the model's rate in Hz. Data at other rates is resampled.
{window}
{rate}
# method = "auto"
# seed = 0
{reading}
[export]
# The class that means all is well; every other class is then an alarm.
# normal = {first_class}

[serve]
# Devices publish {{"values": [[{channels}], ...]}} to edgeda/<device>/samples.
broker = "mqtt://127.0.0.1:1883"
# A board on a USB cable, printing one sample a line:
# serial = ["/dev/ttyACM0"]
# adapt-every = "6h"
# min-windows = 200
# http = "127.0.0.1:8080"
"""


def draft_config(
    data: Path,
    target: Path | None = None,
    window: int | None = None,
    options: ReadOptions | None = None,
) -> tuple[str, str]:
    """The file's text and one line on what was found. The data is read as training will read it."""
    options = options or ReadOptions()
    source = _child(data, _SOURCES) or data
    target = target or _child(data, UNLABELED_FOLDERS)
    labeled = load_labeled(source, window=window, options=options)
    signal = labeled.windows.signal
    if len(np.unique(labeled.y)) < 2:
        raise DataError(
            f"{source} has only one class, {labeled.classes[labeled.y[0]]}.",
            "Record at least two, in a `label` column or a folder each.",
        )
    if target:
        load_windows(target, signal, options=options)
    # Stored windows have their length and rate already.
    fixed = "# " if stored_files(source) and window is None else ""
    found = _describe(labeled)
    text = _TEMPLATE.format(
        found="\n".join(f"# {printable(line)}" for line in found),
        source=_toml(source.as_posix()),
        target=f"target = {_toml(target.as_posix())}" if target else '# target = "target"',
        window=f"{fixed}window = {signal.window}",
        rate=f"{fixed}rate = {signal.rate:.10g}",
        reading=_reading_keys(options),
        first_class=_toml(normal_class(labeled.classes) or labeled.classes[0]),
        channels=printable(", ".join(signal.channels)),
    )
    return text, found[0]


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {child.name.lower(): child for child in folder.iterdir()} if folder.is_dir() else {}
    return next((children[name] for name in names if name in children), None)


def _describe(labeled: LabeledWindows) -> list[str]:
    signal = labeled.windows.signal
    counts = np.bincount(labeled.y, minlength=len(labeled.classes))
    units = signal.units or (None,) * len(signal.channels)
    channels = [f"{c} ({u})" if u else c for c, u in zip(signal.channels, units, strict=True)]
    return [
        f"{len(labeled):,} labelled windows of {len(labeled.classes)} classes, "
        f"{len(channels)} channel{'s' * (len(channels) > 1)} at {signal.rate:g} Hz.",
        f"Channels: {', '.join(channels)}",
        *(f"  {name}: {count:,}" for name, count in zip(labeled.classes, counts, strict=True)),
    ]


def _reading_keys(options: ReadOptions) -> str:
    given = {key: value for key, value in dataclasses.asdict(options).items() if value is not None}
    lines = [
        f"{'data-rate' if key == 'rate' else key.replace('_', '-')} = {_toml(value)}\n"
        for key, value in given.items()
    ]
    heading = "# How these files are read. Copy what applies under [predict] and [evaluate].\n"
    return heading + "".join(lines) if lines else ""


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def printable(text: str) -> str:
    """Names come from files, and must neither end a comment nor steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
