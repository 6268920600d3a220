"""The size and speed of a model's graphs on this machine."""

from pathlib import Path

import msgspec
import numpy as np

from edgeda.runtime.model import Model
from edgeda.runtime.model_folder.graph import best_seconds
from edgeda.runtime.model_folder.manifest import GRAPHS, VECTORS, Precision

BATCH = 32


class Footprint(msgspec.Struct, frozen=True):
    """Times are for each window, on one thread: run alone, and in a batch of 32."""

    bytes: int
    single_us: float
    batched_us: float


def measure(folder: Path) -> dict[Precision, Footprint]:
    graphs = [graph for precision in GRAPHS if (graph := Model.load(folder, precision).graph)]
    with np.load(folder / VECTORS) as vectors:
        x = np.resize(vectors["x"], (BATCH, *graphs[0].window_shape))
    times = zip(best_seconds(graphs, x[:1], 30), best_seconds(graphs, x, 3), strict=True)
    return {
        precision: Footprint((folder / name).stat().st_size, single * 1e6, batched * 1e6 / BATCH)
        for (precision, name), (single, batched) in zip(GRAPHS.items(), times, strict=True)
    }
