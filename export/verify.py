"""Checks of torch against the float graph, and of the float graph against int8."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from edgeda.core.errors import ModelError
from edgeda.core.signal import Floats
from edgeda.export.quantize import INT8_SUBMODULE, Quantizer
from edgeda.runtime.model_folder.graph import Graph

FLOAT_TOLERANCE = 5e-3
MIN_AGREEMENT = 0.99
TORCH_WINDOWS = 32
CLOSE_CALLS = 48


class Int8(NamedTuple):
    content: bytes
    graph: Graph
    agreement: float
    float_layers: tuple[str, ...]


def float_error(module: nn.Module, graph: Graph, x: Floats) -> float:
    """The largest gap in probability from torch, at two batch sizes that were not traced."""
    x = x[:: -(-len(x) // TORCH_WINDOWS)]
    with torch.no_grad():
        expected = module(torch.tensor(x))[0].numpy()
    found = np.concatenate([graph.run(part).probabilities for part in (x[:1], x[1:])])
    error = float(np.abs(found - expected).max())
    if not error <= FLOAT_TOLERANCE:
        raise ModelError(
            f"The ONNX graph differs from the network by {error:.3g} in probability.",
            "The network must treat each window of a batch alike, with no branch on its values.",
        )
    return error


def faithful_int8(quantizer: Quantizer, x: Floats, expected: Floats) -> Int8:
    """The int8 graph, with its most sensitive layers in float until the labels agree."""
    labels = expected.argmax(axis=1)

    def attempt(float_layers: tuple[str, ...]) -> Int8:
        content = quantizer.build(float_layers).SerializeToString()
        graph = Graph(content)
        agreement = float(np.mean(graph.run(x).probabilities.argmax(axis=1) == labels))
        return Int8(content, graph, agreement, float_layers)

    result = attempt(())
    if result.agreement < MIN_AGREEMENT:
        for layer in _most_sensitive_first(quantizer, x, expected):
            result = attempt((*result.float_layers, layer))
            if result.agreement >= MIN_AGREEMENT:
                break
    return result


def _most_sensitive_first(quantizer: Quantizer, x: Floats, expected: Floats) -> list[str]:
    """Rank layers by the error that each causes alone, on the windows nearest to a boundary."""
    close = np.argsort(expected.max(axis=1))[:CLOSE_CALLS]

    def error_alone(layer: str) -> float:
        graph = Graph(quantizer.build(set(quantizer.layers) - {layer}).SerializeToString())
        return float(np.abs(graph.run(x[close]).probabilities - expected[close]).mean())

    optional = [layer for layer in quantizer.layers if INT8_SUBMODULE not in layer]
    return sorted(optional, key=error_alone, reverse=True)
