"""Static int8 in QDQ form: unsigned activations, and signed weights with a scale a channel.

Calibration runs once and any choice of layers is then written in milliseconds, which is what lets
export search for sensitive layers inside every round of adaptation.
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgeda.core.signal import Floats
from edgeda.runtime.model_folder.graph import BATCH_VALUES, INPUT, open_session

FLOAT_SUBMODULE = "/front/"
# A sensor's code is built for these layers in int8, and must fit every adapted model too.
INT8_SUBMODULE = "/int8/"
# x86 without VNNI sums pairs of products in 16 bits, and 2 * 255 * 64 just fits.
WEIGHT_LIMIT = 64
# A dense layer under this many weights gains no speed from int8, and the head is where it hurts.
SMALL_DENSE = 6000
BIAS_LIMIT = 2**30


class Quantizer:
    """Calibrated on `x`. `layers` names the nodes that `build` can turn into int8."""

    def __init__(self, model: onnx.ModelProto, x: Floats) -> None:
        self._model = model
        self._constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self._outputs = {output.name for output in model.graph.output}
        self.layers = tuple(node.name for node in model.graph.node if self._is_layer(node))
        self._ranges = _ranges(model, sorted(self._quantized_tensors(self.layers)), x)

    def build(self, float_layers: Collection[str] = ()) -> onnx.ModelProto:
        layers = set(self.layers) - set(float_layers)
        tensors = self._quantized_tensors(layers)
        writer = _Writer()
        renamed = {}
        if INPUT in tensors:
            renamed[INPUT] = writer.activation(INPUT, *self._grid(INPUT))
        for original in self._model.graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            if node.name in layers:
                node.input[1:] = self._weights(node, writer)
            node.input[:] = [renamed.get(name, name) for name in node.input]
            writer.nodes.append(node)
            for name in filter(tensors.__contains__, node.output):
                renamed[name] = writer.activation(name, *self._grid(name))
        graph = self._model.graph
        used = {name for node in writer.nodes for name in node.input}
        kept = [tensor for tensor in graph.initializer if tensor.name in used]
        return helper.make_model(
            helper.make_graph(
                writer.nodes, graph.name, graph.input, graph.output, kept + writer.constants
            ),
            opset_imports=self._model.opset_import,
            ir_version=self._model.ir_version,
        )

    def _is_layer(self, node: onnx.NodeProto) -> bool:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or FLOAT_SUBMODULE in node.name:
            return False
        if not all(name in self._constants for name in node.input[1:]):
            return False
        weight = self._constants[node.input[1]]
        return node.op_type == "Conv" or (weight.ndim == 2 and weight.size >= SMALL_DENSE)

    def _quantized_tensors(self, layers: Collection[str]) -> set[str]:
        """What goes into each layer, and what comes out of each convolution."""
        tensors = set()
        for node in self._model.graph.node:
            if node.name in layers:
                tensors.add(node.input[0])
                if node.op_type == "Conv":
                    tensors.add(self._after_relu(node.output[0]))
        return tensors

    def _after_relu(self, name: str) -> str:
        """An unsigned grid that starts at zero does a ReLU's work for nothing."""
        readers = self._readers[name]
        if len(readers) == 1 and readers[0].op_type == "Relu" and name not in self._outputs:
            return str(readers[0].output[0])
        return name

    def _grid(self, name: str) -> tuple[float, int]:
        low, high = self._ranges[name]
        scale = (high - low) / 255 or 1.0
        return scale, round(-low / scale)

    def _weights(self, node: onnx.NodeProto, writer: "_Writer") -> list[str]:
        weight = self._constants[node.input[1]]
        transposed = any(a.name == "transB" and a.i for a in node.attribute)
        axis = 0 if node.op_type == "Conv" or transposed else 1
        others = tuple(index for index in range(weight.ndim) if index != axis)
        scale = np.maximum(np.abs(weight).max(axis=others) / WEIGHT_LIMIT, 1e-12)
        input_scale = np.float32(self._grid(node.input[0])[0])
        biases = [self._constants[name].reshape(-1) for name in node.input[2:]]
        for bias in biases:
            scale = np.maximum(scale, np.abs(bias) / (input_scale * BIAS_LIMIT))
        steps = np.rint(weight / np.expand_dims(scale, others)).astype(np.int8)
        names = [writer.constant(steps, scale, axis)]
        for bias in biases:
            bias_scale = input_scale * scale
            names.append(
                writer.constant(np.rint(bias / bias_scale).astype(np.int32), bias_scale, 0)
            )
        return names


class _Writer:
    """Collects a graph's nodes, and makes its QuantizeLinear and DequantizeLinear ones."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def activation(self, name: str, scale: float, zero: int) -> str:
        grid = [self._store(np.array(scale, np.float32)), self._store(np.array(zero, np.uint8))]
        return self._add("DequantizeLinear", [self._add("QuantizeLinear", [name, *grid]), *grid])

    def constant(self, steps: NDArray[np.integer], scale: Floats, axis: int) -> str:
        parts = [steps, scale.astype(np.float32)]
        if steps.dtype == np.int8:
            parts.append(np.zeros(len(scale), np.int8))
        return self._add("DequantizeLinear", [self._store(part) for part in parts], axis)

    def _store(self, value: NDArray[np.generic]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"k{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _add(self, operator: str, inputs: list[str], axis: int | None = None) -> str:
        output = f"q{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], axis=axis))
        return output


def _ranges(model: onnx.ModelProto, names: list[str], x: Floats) -> dict[str, tuple[float, float]]:
    """The span of each named tensor over `x`, widened to hold zero."""
    if not names:
        return {}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )
    session = open_session(probe.SerializeToString())
    low, high = np.zeros(len(names)), np.zeros(len(names))
    batch = max(8, BATCH_VALUES // x[0].size)
    for at in range(0, len(x), batch):
        values = session.run(names, {INPUT: x[at : at + batch]})
        low = np.minimum(low, [value.min() for value in values])
        high = np.maximum(high, [value.max() for value in values])
    return dict(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True))
