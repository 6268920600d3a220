"""A first `edgeda.toml` for a folder of data."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from edgeda.core.errors import DataError
from edgeda.firmware_bridge.files import Recordings
from edgeda.firmware_bridge.files.labelling import UNLABELED_FOLDERS
from edgeda.firmware_bridge.files.layout_guess import guess_layout
from edgeda.runtime.data import NoLabelsError, ReadOptions, load_labeled, load_windows
from edgeda.runtime.data.stored import stored_files
from edgeda.runtime.model_folder.manifest import normal_class
from edgeda.runtime.windows import LabeledWindows

_SOURCES = ("source", "labelled", "labeled", "train", "training", "train.npz")
_MONITOR = (
    " They have no labels but normal, so they are taken for a healthy machine and train a monitor."
)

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
    notes: list[str] = []
    if not stored_files(source):
        options, notes = _proposed(source, options)
    try:
        labeled = load_labeled(source, window=window, options=options)
    except NoLabelsError:
        windows = load_windows(source, window=window, options=options)
        labeled = LabeledWindows(windows, np.zeros(len(windows), np.int64), ("normal",))
    signal, present = labeled.windows.signal, [labeled.classes[y] for y in np.unique(labeled.y)]
    if monitor := len(present) < 2:
        if normal_class(tuple(present)) is None:
            raise DataError(
                f"{source} has only one class, {present[0]}.",
                "Record at least two, in a `label` column or a folder each. If it is a healthy "
                f"machine, pass --rename-class {present[0]}=normal.",
            )
        target = None  # a monitor has no network to adapt
    elif target:
        load_windows(target, signal, options=options, limit=1)
    # Stored windows have their length and rate already.
    fixed = "# " if stored_files(source) and window is None else ""
    found = [*_describe(labeled, monitor), *notes]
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
    return text, printable(" ".join([found[0], *notes]))


def _proposed(source: Path, options: ReadOptions) -> tuple[ReadOptions, list[str]]:
    """With a layout, if the paths seem to name people; and what else was found in the folder."""
    if not (options.layout or options.labels_from):
        recordings = Recordings(
            source, dataclasses.replace(options, labels_from="column"), labelled=True
        )
        paths = [entry.path for entry in recordings.entries]
        layout = guess_layout(paths, labelled=bool(next(recordings.heads()).classes))
    else:
        recordings, layout = Recordings(source, options, labelled=True), None
    entries, notes = recordings.entries, []
    if layout:
        notes.append(f"The layout {layout} is a guess: check its classes and domains.")
    if joined := sum(len(entry.sources) > 1 for entry in entries):
        notes.append(f"In {joined:,} recordings, a file for each sensor is joined.")
    if tracked := sum(entry.label_file is not None for entry in entries):
        notes.append(f"{tracked:,} recordings are labelled by intervals in a side file.")
    if entries[0].start is not None:
        notes.append("The files are named by their time, and are read as one life.")
    return dataclasses.replace(options, layout=layout or options.layout), notes


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {child.name.lower(): child for child in folder.iterdir()} if folder.is_dir() else {}
    return next((children[name] for name in names if name in children), None)


def _describe(labeled: LabeledWindows, monitor: bool) -> list[str]:
    signal = labeled.windows.signal
    counts = np.bincount(labeled.y, minlength=len(labeled.classes))
    units = signal.units or (None,) * len(signal.channels)
    channels = [f"{c} ({u})" if u else c for c, u in zip(signal.channels, units, strict=True)]
    domains = [] if labeled.windows.domain is None else np.unique(labeled.windows.domain).tolist()
    what = "windows" if monitor else f"labelled windows of {len(labeled.classes)} classes"
    return [
        f"{len(labeled):,} {what}, {len(channels)} channel{'s' * (len(channels) > 1)} at "
        f"{signal.rate:g} Hz." + _MONITOR * monitor,
        f"Channels: {', '.join(channels)}",
        *[f"Domains: {', '.join(domains[:40])}"] * bool(domains),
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
