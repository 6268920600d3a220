"""From a path to windows."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgeda.core.errors import DataError, UsageError
from edgeda.core.signal import Floats, Signal, default_window
from edgeda.firmware_bridge.files import ReadOptions, Recording, read_recordings
from edgeda.runtime.conditioning.plausibility import infer_units
from edgeda.runtime.conditioning.segment import SAME_RATE
from edgeda.runtime.data.cutting import Cutter
from edgeda.runtime.data.file_windows import FileWindows, join_labeled, join_windows, tell
from edgeda.runtime.data.stored import from_memory, no_rate, own_signal, read_stored, stored_files
from edgeda.runtime.windows import LabeledWindows, Windows

_ROWS_FOR_UNITS = 128


def load_windows(
    path: str | Path,
    signal: Signal | None = None,
    *,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> Windows:
    """Every window of the data, in order, cut as a stream would be. Labels are never read.

    With `signal`, the data is brought to its channels, units and rate. Without, it keeps its own,
    except for a given `window` and `rate`. A file with no clock is taken to be at the rate wanted.
    """
    parts, signal, _ = _load(Path(path), signal, window, rate, hop, options, labelled=False)
    return join_windows(parts, signal)


def load_labeled(
    path: str | Path,
    signal: Signal | None = None,
    *,
    window: int | None = None,
    rate: float | None = None,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> LabeledWindows:
    """As `load_windows`, but only windows that lie inside one label."""
    parts, signal, stored = _load(Path(path), signal, window, rate, hop, options, labelled=True)
    labeled = join_labeled(parts, signal, keep_order=stored)
    if not len(labeled):
        raise _no_labels(Path(path))
    if stored:
        return labeled
    present = np.unique(labeled.y)
    if absent := [name for i, name in enumerate(labeled.classes) if i not in present]:
        tell([(str(path), f"No run of {', '.join(absent[:8])} fills a window: left out.")])
    classes = tuple(labeled.classes[i] for i in present)
    return LabeledWindows(labeled.windows, np.searchsorted(present, labeled.y), classes)


def as_windows(
    data: Windows | str | Path,
    signal: Signal,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> Windows:
    """A path or windows, in the channels, units and rate of `signal`. Both get the same checks."""
    if isinstance(data, LabeledWindows):
        raise UsageError("These windows must be unlabeled.", "Pass their `.windows`.")
    if not isinstance(data, Windows):
        return load_windows(data, signal, hop=hop, options=options)
    return join_windows([Cutter(signal, hop).stored(from_memory(data))], signal)


def as_labeled(
    data: LabeledWindows | str | Path,
    signal: Signal,
    *,
    hop: int | None = None,
    options: ReadOptions | None = None,
) -> LabeledWindows:
    """As `as_windows`, for labelled data."""
    if isinstance(data, Windows):
        raise UsageError("These windows have no labels.", "Pass LabeledWindows, or a path.")
    if not isinstance(data, LabeledWindows):
        return load_labeled(data, signal, hop=hop, options=options)
    cut = Cutter(signal, hop).stored(from_memory(data))
    assert cut.y is not None
    return LabeledWindows(join_windows([cut], signal), cut.y, data.classes)


def common_channels(recordings: list[Recording]) -> tuple[tuple[str, ...], tuple[str | None, ...]]:
    """The channels that all recordings share, each in the first unit that one of them gives."""
    known = [dict(zip(r.channels, r.units, strict=True)) for r in recordings]
    shared = tuple(name for name in known[0] if all(name in units for units in known))
    channels = shared or recordings[0].channels  # with none shared, cutting names the misfit
    return channels, tuple(next((u[c] for u in known if u.get(c)), None) for c in channels)


def common_rate(recordings: list[Recording]) -> float:
    """The rate of the median row."""
    if clockless := next((r for r in recordings if r.rate is None), None):
        raise no_rate(clockless.name)
    by_rate = sorted(recordings, key=lambda recording: recording.rate or 0)
    rows = np.cumsum([len(recording.values) for recording in by_rate])
    rate = by_rate[int(np.searchsorted(rows, rows[-1] / 2))].rate or 0.0
    return float(round(rate) if abs(round(rate) / rate - 1) < SAME_RATE / 2 else f"{rate:.5g}")


def with_shown_units(recording: Recording) -> Recording:
    """Fill in the units that the file leaves out but gravity shows."""
    values, length = recording.values, min(_ROWS_FOR_UNITS, len(recording.values)) or 1
    blocks = values[: len(values) // length * length].reshape(-1, length, values.shape[1])
    x = blocks[:: len(blocks) // 1000 + 1].transpose(0, 2, 1)
    x = x[np.isfinite(x).all(axis=(1, 2))]
    return replace(recording, units=shown_units(x, recording.channels, recording.units))


def shown_units(
    x: Floats, channels: tuple[str, ...], declared: tuple[str | None, ...]
) -> tuple[str | None, ...]:
    with np.errstate(over="ignore", invalid="ignore"):
        shown = infer_units(x, channels)
    return tuple(own or other for own, other in zip(declared, shown, strict=True))


def _load(
    path: Path,
    signal: Signal | None,
    window: int | None,
    rate: float | None,
    hop: int | None,
    options: ReadOptions | None,
    labelled: bool,
) -> tuple[list[FileWindows], Signal, bool]:
    """The parts, their signal, and whether they were stored as windows."""
    options = options or ReadOptions()
    if window is not None and window < 2:
        raise UsageError(f"A window of {window} samples is too short.", "Use 2 or more.")
    if rate is not None:
        ReadOptions(rate=rate)
    if not (files := stored_files(path)):
        return (*_cut_recordings(path, signal, window, rate, hop, options, labelled), False)
    stored = [read_stored(file, options, labelled) for file in files]
    if signal is None:
        stored = [replace(s, units=shown_units(s.part.x, s.channels, s.units)) for s in stored]
        signal = own_signal(stored[0], window, rate)
        if not any(signal.units or ()):
            signal = msgspec.structs.replace(signal, units=None)
    cutter = Cutter(signal, hop)
    parts = [cutter.stored(each) for each in stored if len(each.part.x)]
    if not parts:
        raise DataError(f"{path} holds no windows.", "Collect some data first.")
    tell(cutter.notes)
    return parts, signal, True


def _cut_recordings(
    path: Path,
    signal: Signal | None,
    window: int | None,
    rate: float | None,
    hop: int | None,
    options: ReadOptions,
    labelled: bool,
) -> tuple[list[FileWindows], Signal]:
    recordings = read_recordings(path, options, labelled=labelled)
    if labelled and not any(recording.classes for recording in recordings):
        raise _no_labels(path)
    notes = []
    if labelled:
        notes += [(r.name, "It has no labels: left out.") for r in recordings if not r.classes]
        recordings = [recording for recording in recordings if recording.classes]
    if signal is None:
        recordings = [with_shown_units(recording) for recording in recordings]
        channels, units = common_channels(recordings)
        rate = float(rate or common_rate(recordings))
        window = window or default_window(rate)
        signal = Signal(channels, rate, window, units if any(units) else None)
        for recording in recordings:
            if unshared := [c for c in recording.channels if c not in signal.channels]:
                note = f"{', '.join(unshared)} left out: other recordings lack them."
                notes.append((recording.name, note))
    else:
        assumed = f"It has no clock, so it is read at {signal.rate:g} Hz. If not, pass --data-rate."
        notes += [(recording.name, assumed) for recording in recordings if recording.rate is None]
    cutter = Cutter(signal, hop)
    parts = [cutter.by_label(r) if labelled else cutter.whole(r) for r in recordings]
    if not any(len(part.x) for part in parts):
        raise _too_short(path, recordings, signal, labelled)
    for recording, part in zip(recordings, parts, strict=True):
        if not len(part.x):
            notes.append((recording.name, "It gives no whole window."))
    tell(notes + cutter.notes)
    return parts, signal


def _no_labels(path: Path) -> DataError:
    return DataError(
        f"{path} has no labels.",
        "Give it a `label` column (or name yours with --label-column), put recordings in a folder "
        "for each class, or save y in an npz.",
    )


def _too_short(
    path: Path, recordings: list[Recording], signal: Signal, labelled: bool
) -> DataError:
    rows = sum(len(recording.values) for recording in recordings)
    invalid = sum(int((~np.isfinite(r.values).all(axis=1)).sum()) for r in recordings)
    needed = f"one window ({signal.window} samples at {signal.rate:g} Hz)"
    if invalid * signal.window * 2 > rows:
        return DataError(
            f"{path} has NaN or no number in {invalid:,} of its {rows:,} rows, which leaves no "
            f"stretch as long as {needed}.",
            "Fix those rows, or leave the faulty column out with --channels.",
        )
    stretch = "run of one label" if labelled else "unbroken stretch"
    return DataError(
        f"{path} is too short: of its {rows:,} rows, no {stretch} is as long as {needed}.",
        "Record for longer, or train with a smaller --window.",
    )
