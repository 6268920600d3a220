"""One ONNX graph, run on one thread."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime

from edgeda.core.signal import Floats

INPUT = "windows"
OUTPUTS = ["probabilities", "embedding"]

# Larger batches are cut up: they gain nothing, and their activations would leave the cache.
BATCH_VALUES = 1 << 15
LOG_FATAL_ONLY = 4
# Without these, onnxruntime builds its own at each run, for a tenth of one window's time.
_RUN_OPTIONS = onnxruntime.RunOptions()


class Outputs(NamedTuple):
    """`probabilities` is (windows, classes) and `embedding` is (windows, features)."""

    probabilities: Floats
    embedding: Floats


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # An arena keeps its peak for good, and a gateway may hold hundreds of sessions.
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.log_severity_level = LOG_FATAL_ONLY
    return onnxruntime.InferenceSession(
        content, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class Graph:
    def __init__(self, content: bytes) -> None:
        self._session = open_session(content)
        _, channels, samples = self._session.get_inputs()[0].shape
        self.window_shape = (channels, samples)
        self._batch = max(8, BATCH_VALUES // (channels * samples))

    def run(self, x: Floats) -> Outputs:
        """Raw float32 windows (windows, channels, samples) in; any number, or none."""
        if 0 < len(x) <= self._batch:
            return Outputs(*self._session.run(OUTPUTS, {INPUT: x}, _RUN_OPTIONS))
        if not len(x):
            one = self.run(np.zeros((1, *self.window_shape), np.float32))
            return Outputs(*(output[:0] for output in one))
        parts = [self.run(x[at : at + self._batch]) for at in range(0, len(x), self._batch)]
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def best_seconds(graphs: Sequence[Graph], x: Floats, repeats: int) -> list[float]:
    """Each graph's quickest run on `x`. They take turns, so that other load hits all alike."""
    best = [float("inf")] * len(graphs)
    for _ in range(repeats):
        for index, graph in enumerate(graphs):
            graph.run(x)  # Refills the cache that the previous graph used.
            start = time.perf_counter()
            graph.run(x)
            best[index] = min(best[index], time.perf_counter() - start)
    return best
