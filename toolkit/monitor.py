"""A model from healthy data alone: it learns a machine's baseline, and has no network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from edgeda.core.errors import DataError, ModelError, StateError, UsageError
from edgeda.core.kinds import MIN_SPECTRUM, Kind, guess_kind
from edgeda.core.outputs import staged
from edgeda.core.signal import Signal
from edgeda.runtime.conditioning import FROZEN, profile_source, window_faults
from edgeda.runtime.health import Baseline, thresholds
from edgeda.runtime.health.features import analyser_of
from edgeda.runtime.health.periods import Periods
from edgeda.runtime.model_folder import manifest as layout
from edgeda.runtime.model_folder.manifest import MONITOR, MONITOR_CLASSES, Manifest
from edgeda.runtime.windows import LabeledWindows, Windows

FORMAT = 1
MARKER = "monitor.json"


class _Description(msgspec.Struct):
    format: int
    manifest: Manifest
    notes: tuple[str, ...]


@dataclass(frozen=True)
class MonitorRun:
    """What `train` gives for healthy data. It holds statistics, and no recording.

    `healthy` scores single windows, and `baseline` whole bursts or seconds of a stream.
    """

    manifest: Manifest
    healthy: Baseline
    baseline: Baseline
    notes: tuple[str, ...] = ()

    classes = MONITOR_CLASSES
    method = MONITOR

    @property
    def signal(self) -> Signal:
        return self.manifest.signal

    def files(self) -> dict[str, bytes]:
        return {layout.WINDOW_BASELINE: self.healthy.pack(), layout.BASELINE: self.baseline.pack()}

    def save(self, folder: Path | str, overwrite: bool = False) -> None:
        """Write the folder, whole or not at all."""
        description = msgspec.json.encode(_Description(FORMAT, self.manifest, self.notes))
        with staged(Path(folder), overwrite, MARKER) as new:
            new.mkdir()
            for name, content in {MARKER: description, **self.files()}.items():
                (new / name).write_bytes(content)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        """From a run's folder, or from the model that it was exported to."""
        folder = Path(folder)
        try:
            if (folder / MARKER).exists():
                about = msgspec.json.decode((folder / MARKER).read_bytes(), type=_Description)
            else:
                about = _Description(FORMAT, layout.read_manifest(folder), ())
            if about.format > FORMAT:
                raise ModelError(
                    f"{folder} has format {about.format}; this edgeda reads up to {FORMAT}.",
                    "Upgrade edgeda.",
                )
            healthy, baseline = (
                Baseline.unpack((folder / name).read_bytes())
                for name in (layout.WINDOW_BASELINE, layout.BASELINE)
            )
        except (OSError, StateError, msgspec.DecodeError) as error:
            cause = error.message if isinstance(error, StateError) else error
            raise ModelError(
                f"The run {folder} is damaged ({cause}).", "Copy it again, or train again."
            ) from error
        return cls(about.manifest, healthy, baseline, about.notes)


def is_monitor_run(folder: Path | str) -> bool:
    """Whether `MonitorRun.load` is the way to open the folder."""
    folder = Path(folder)
    if (folder / layout.MANIFEST).is_file():
        return layout.read_manifest(folder).is_monitor
    return (folder / MARKER).is_file()


def healthy_only(source: Windows | LabeledWindows, normal: str | None = None) -> Windows | None:
    """The windows, if they have no labels or only the normal class."""
    if isinstance(source, Windows):
        return source
    present = tuple(source.classes[label] for label in np.unique(source.y))
    if len(present) != 1:
        return None
    return source.windows if layout.normal_class(source.classes, normal) in present else None


def train_monitor(windows: Windows, kind: Kind | None = None) -> MonitorRun:
    """Learn what a healthy machine is like, in each of the operating states that `windows` show."""
    signal = windows.signal
    if kind not in (None, "vibration"):
        raise UsageError(
            f"The data has no labels, so it trains a monitor, and those are not for {kind}.",
            "Label the recordings to train a classifier, or leave out --kind.",
        )
    if not np.isfinite(windows.x).all():
        raise DataError("The source holds NaN or infinite values.", "Remove those windows.")
    profile = profile_source(windows.x, signal) if len(windows) else None
    windows = windows.take(np.flatnonzero(window_faults(windows.x, None) & FROZEN == 0))
    if len(windows) < thresholds.PATTERN_ROWS or signal.window < MIN_SPECTRUM:
        raise DataError(
            f"The data has no fault labels, so it trains a monitor, which needs at least "
            f"{thresholds.PATTERN_ROWS} windows of {MIN_SPECTRUM} samples that are not frozen. "
            f"There are {len(windows)} of {signal.window}.",
            "Record for longer, change --window, or give labels to train a classifier.",
        )
    healthy = Baseline.of_windows(signal, windows.x)
    rows = _summaries_of_periods(windows)
    baseline = Baseline.fit(signal, rows, vouched=True)
    states = len(healthy.typical)
    notes = [
        "The data has no fault labels, so this is a monitor, not a classifier: it takes all "
        f"{len(windows)} windows as healthy, and tells 'normal' from 'anomaly'. If you meant to "
        "train a classifier, the labels are missing.",
        f"It found {states} operating state{'s' * (states > 1)}.",
    ]
    if guess_kind(signal, windows.x, kind)[0] == "motion":
        notes.append("This looks like a person's or an animal's motion. Monitors are for machines.")
    manifest = Manifest(
        format=layout.FORMAT,
        version="",
        created=0.0,
        signal=signal,
        classes=MONITOR_CLASSES,
        normal=MONITOR_CLASSES[0],
        kind="vibration",
        profile=profile,
        method=MONITOR,
        checksums={},
    )
    return MonitorRun(manifest, healthy, replace(baseline, rows=rows[:0]), tuple(notes))


def export_monitor(run: MonitorRun, out: Path | str, overwrite: bool = False) -> Manifest:
    blank = msgspec.structs.replace(run.manifest, version="", created=0.0)
    with staged(Path(out), overwrite, layout.MANIFEST) as folder:
        return layout.write_model(folder, blank, run.files())


def window_baseline(windows: Windows) -> Baseline:
    """What a commissioned classifier holds its normal windows against."""
    return Baseline.of_windows(windows.signal, windows.x, thresholds.UNKNOWN_STRETCHES)


def _summaries_of_periods(windows: Windows) -> np.ndarray:
    """As a gateway would sum them up; or window by window, if that leaves too few."""
    analyser = analyser_of(windows.signal)
    if windows.t is not None:
        periods = Periods(analyser)
        found = periods.push(windows.x, windows.t.tolist(), None) + periods.end()
        if len(found) >= thresholds.PATTERN_ROWS:
            rows = np.concatenate([period.summary for period in found])
            rows["t"] = np.arange(len(rows))
            return rows
    return analyser.summaries(windows.x)
