"""An ONNX graph as plain nodes, with the novelty score added and dense layers merged."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgeda.runtime.model_folder.graph import OUTPUTS
from edgeda.runtime.model_folder.novelty import Reference

PROBABILITIES, EMBEDDING = OUTPUTS
NOVELTY = "novelty"

Array = NDArray[Any]


@dataclass
class Node:
    """An input is a constant, the name of a tensor, or None where it is left out."""

    operator: str
    inputs: list[Any]
    output: str
    attributes: dict[str, Any] = field(default_factory=dict)


def read_nodes(content: bytes, reference: Reference, classes: int) -> list[Node]:
    """The nodes that lead to the probabilities and to the novelty, in order."""
    graph = onnx.load_from_string(content).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [
        Node(
            node.op_type,
            [constants.get(name, name or None) for name in node.input],
            node.output[0],
            {it.name: helper.get_attribute_value(it) for it in node.attribute},
        )
        for node in graph.node
    ]
    nodes.append(Node("MatMul", [EMBEDDING, reference.whitening], "whitened"))
    _merge_dense(nodes)
    whiten = nodes.pop()
    nodes += [_as_int8(whiten.inputs[1], "whitening"), whiten]
    whiten.inputs[1] = "whitening"
    return _needed([*nodes, *_nearest_centre(reference, classes)])


def _nearest_centre(reference: Reference, classes: int) -> list[Node]:
    """`Reference.distance`. Centres are repeated up to their most, so every round has as many."""
    rows = np.resize(np.arange(len(reference.radii)), max(2 * classes, len(reference.radii)))
    return [
        _as_int8(reference.centres[rows], "centres"),
        Node("Sub", ["whitened", "centres"], "gaps"),
        Node("ReduceL2", ["gaps", np.array([1])], "distances", {"keepdims": 0}),
        Node("Div", ["distances", reference.radii[rows]], "scaled distances"),
        Node("ReduceMin", ["scaled distances"], NOVELTY),
    ]


def _as_int8(matrix: Array, name: str) -> Node:
    scale = np.maximum(np.abs(matrix).max(axis=0) / 127, 1e-12).astype(np.float32)
    steps = np.rint(matrix / scale).astype(np.int8)
    return Node("DequantizeLinear", [steps, scale], name, {"axis": 1})


def _merge_dense(nodes: list[Node]) -> None:
    """Two float matrices in a row become their product, so that the first need not be stored."""
    layers: dict[str, tuple[str, Array, Array | None]] = {}
    for node in nodes:
        if (layer := _dense(node)) is None:
            continue
        source, weight, bias = layer
        if source in layers:
            source, first, first_bias = layers[source]
            if first_bias is not None:
                bias = first_bias @ weight + (0 if bias is None else bias)
            weight = first @ weight
            node.operator = "MatMul" if bias is None else "Gemm"
            node.inputs, node.attributes = [source, weight, bias][: 2 + (bias is not None)], {}
        layers[node.output] = source, weight, bias


def _dense(node: Node) -> tuple[str, Array, Array | None] | None:
    """The input, weights and bias of a plain dense layer in float."""
    if node.operator not in ("MatMul", "Gemm") or node.attributes.get("transA"):
        return None
    source, weight, *rest = node.inputs
    bias = rest[0] if rest else None
    constant = isinstance(weight, np.ndarray) and not isinstance(bias, str)
    if not (constant and isinstance(source, str)) or weight.ndim != 2:
        return None
    weight = node.attributes.get("alpha", 1) * (
        weight.T if node.attributes.get("transB") else weight
    )
    return source, weight, None if bias is None else node.attributes.get("beta", 1) * bias


def _needed(nodes: list[Node]) -> list[Node]:
    wanted, kept = {PROBABILITIES, NOVELTY}, []
    for node in reversed(nodes):
        if node.output in wanted:
            wanted.update(name for name in node.inputs if isinstance(name, str))
            kept.append(node)
    return kept[::-1]
