"""The demo's recordings: shoulder exercises from a smartwatch, shipped in the seglearn package.

Burns, Leung, Hardisty, Whyne, Henry and McLachlin, 2018 (arXiv:1802.01489). BSD licence.
"""

import hashlib
import io
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeda.core.errors import DataError
from edgeda.core.signal import Floats

CREDIT = "Recordings: Burns et al. 2018 (arXiv:1802.01489), from the seglearn package (BSD)."
RATE = 50.0
HEADER = "time,acc_x (g),acc_y (g),acc_z (g),gyro_x (rad/s),gyro_y (rad/s),gyro_z (rad/s)"
EXERCISES = {
    "PEN": "pendulum",
    "ABD": "abduction",
    "FEL": "forward elevation",
    "IR": "internal rotation",
    "ER": "external rotation",
    "TRAP": "trapezius extension",
    "ROW": "upright row",
}
_FILE = "seglearn/data/watch_dataset.npy"
_SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"


class Wearer(NamedTuple):
    person: int
    wrist: str

    def __str__(self) -> str:
        return f"person {self.person} ({self.wrist} wrist)"


SOURCE, TARGET = Wearer(7, "right"), Wearer(8, "left")
STREAMED_SHARE = 0.6


def read_exercises() -> dict[Wearer, dict[str, Floats]]:
    """One recording (rows, channels) of each exercise, for each person and wrist."""
    content = Path(str(distribution("seglearn").locate_file(_FILE))).read_bytes()
    # The file is a pickle, which could run code. These very bytes were read and only build arrays.
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise DataError(
            "seglearn's recordings are not those of its release 1.2.5, so they were not opened.",
            "Run: pip install --force-reinstall --no-deps seglearn==1.2.5",
        )
    data = np.load(io.BytesIO(content), allow_pickle=True).item()
    wearers: dict[Wearer, dict[str, Floats]] = {}
    columns = (data[name] for name in ("X", "y", "subject", "side"))
    for rows, label, person, side in zip(*columns, strict=True):
        recordings = wearers.setdefault(Wearer(int(person), "right" if side else "left"), {})
        recordings[EXERCISES[data["y_labels"][label]]] = rows.astype(np.float32)
    return wearers


def write_recordings(folder: Path, recordings: dict[str, Floats], labelled: bool) -> Path:
    """A CSV for each recording. Only a label column tells the exercise."""
    folder.mkdir(parents=True)
    for number, (label, rows) in enumerate(recordings.items(), 1):
        np.savetxt(
            folder / f"set{number}.csv",
            np.column_stack([np.arange(len(rows)) / RATE, rows]),
            fmt="%.2f" + ",%.6g" * rows.shape[1] + (f",{label}" if labelled else ""),
            header=HEADER + (",label" if labelled else ""),
            comments="",
        )
    return folder


def write_wearers(folder: Path) -> tuple[Path, Path, Path]:
    """The labelled source, the target's unlabeled stream, and the labelled rest of it."""
    wearers = read_exercises()
    cuts = {name: int(STREAMED_SHARE * len(rows)) for name, rows in wearers[TARGET].items()}
    stream = {name: rows[: cuts[name]] for name, rows in wearers[TARGET].items()}
    test = {name: rows[cuts[name] :] for name, rows in wearers[TARGET].items()}
    return (
        write_recordings(folder / "source", wearers[SOURCE], labelled=True),
        write_recordings(folder / "stream", stream, labelled=False),
        write_recordings(folder / "test", test, labelled=True),
    )
