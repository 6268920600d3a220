"""A graph's nodes to a `Program`. Quantized convolutions stay in integers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeda.core.errors import ModelError
from edgeda.export.c.graph import NOVELTY, PROBABILITIES, Array, Node
from edgeda.export.c.operators import CHEAP, OPERATORS, Call, Taps, mapped, reshaped
from edgeda.export.c.program import Index, Program, Shape, Tensor, offset
from edgeda.runtime.model_folder.graph import INPUT

# `convolve` in kernels.c computes this many filters at a time.
FILTERS = 4
_OWN = ("Concat", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class _Joined:
    """A concatenation that is not yet stored, so that it can be stored as bytes."""

    parts: list[Tensor]
    axis: int


@dataclass(frozen=True)
class _Quantized:
    """Its values are `(steps - zero) * scale`. A constant has no `zero`, and scales on `axis`."""

    steps: Any
    scale: Array
    zero: Array | None = None
    axis: int = 0


def lower(nodes: list[Node], window: Shape) -> Program:
    """Statements that read `window`, and set `probabilities` and `novelty`."""
    if unknown := sorted({node.operator for node in nodes} - {*OPERATORS, *_OWN}):
        raise _refusal(", ".join(unknown))
    lowering = _Lowering(nodes, (1, *window))
    for node in nodes:
        try:
            lowering.add(node)
        except NotImplementedError as error:
            raise _refusal(f"{node.operator} {error}") from None
    program, probabilities = lowering.program, lowering.plain(PROBABILITIES)
    program.copy(probabilities, lambda index: f"probabilities[{index[1]}]")
    program.copy(lowering.plain(NOVELTY), lambda _: "novelty")
    return program


def _refusal(operators: str) -> ModelError:
    return ModelError(
        f"The model cannot be written as C, which lacks the operator {operators}.",
        "Train a motion model with --encoder tiny, or serve this one on a gateway.",
    )


class _Lowering:
    def __init__(self, nodes: list[Node], shape: Shape) -> None:
        self.program = Program()
        self._values: dict[str, Any] = {
            INPUT: Tensor(shape, lambda index: f"window[{offset(index, shape)}]")
        }
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for name in node.inputs:
                if isinstance(name, str):
                    self._readers[name].append(node)

    def add(self, node: Node) -> None:
        if node.output in self._values or (node.operator == "Conv" and self._convolve(node)):
            return
        result: Any
        if node.operator == "QuantizeLinear":
            result = self._quantize(*node.inputs)
        elif node.operator == "DequantizeLinear":
            steps, scale, *_ = node.inputs
            axis = node.attributes.get("axis", 1)
            result = self._values[steps] if isinstance(steps, str) else None
            result = result or _Quantized(steps, scale, axis=axis)
        elif node.operator == "Concat":
            call = self._call(node)
            parts = [call.tensor(at) for at in range(len(node.inputs))]
            result = _Joined(parts, node.attributes["axis"] % len(parts[0].shape))
        else:
            result = OPERATORS[node.operator](self._call(node))
            if result.cost > CHEAP and len(self._readers[node.output]) > 1:
                result = self.program.stored(result)
        self._values[node.output] = result

    def plain(self, name: str) -> Tensor:
        """The tensor in float."""
        value = self._values[name]
        if isinstance(value, _Joined):
            value = self._join(value, "{0}")
        elif isinstance(value, _Quantized):
            return self._dequantize(value)
        tensor: Tensor = value
        self._values[name] = tensor
        return tensor

    def _call(self, node: Node) -> Call:
        inputs = [self.plain(it) if isinstance(it, str) else it for it in node.inputs]
        return Call(self.program, node, inputs)

    def _join(self, joined: _Joined, form: str, quantized: bool = False) -> Tensor:
        axis, shape = joined.axis, list(joined.parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in joined.parts)
        result, start = self.program.buffer(tuple(shape), quantized), 0
        for part in joined.parts:

            def target(index: Index, start: int = start) -> str:
                moved = f"({start} + {index[axis]})" if start else index[axis]
                return result.at([*index[:axis], moved, *index[axis + 1 :]])

            self.program.copy(mapped(form, 0, part), target)
            start += part.shape[axis]
        return result

    def _quantize(self, name: str, scale: Array, zero: Array) -> _Quantized:
        joined = self._values[name]
        if not isinstance(joined, _Joined):
            joined = _Joined([self.plain(name)], 0)
        grid = self.program.member(np.array([1 / scale, zero], np.float32))
        steps = self._join(joined, f"to_byte({{0}} * {grid}[0] + {grid}[1])", quantized=True)
        return _Quantized(steps, scale, zero)

    def _dequantize(self, value: _Quantized) -> Tensor:
        program = self.program
        if value.zero is not None:
            grid = program.member(np.array([value.scale, value.zero], np.float32))
            return mapped(f"(((float){{0}} - {grid}[1]) * {grid}[0])", 3, value.steps)
        along = (-1, *[1] * (value.steps.ndim - value.axis - 1))
        scale = reshaped(program.constant(value.scale), value.scale.reshape(along).shape)
        return mapped("((float){0} * {1})", 2, program.constant(value.steps), scale)

    def _convolve(self, node: Node) -> bool:
        """Write a convolution from bytes to bytes, if `node` begins one. Its ReLU is the clamp."""
        x, weight, *bias = (
            self._values.get(it) if isinstance(it, str) else 0 for it in node.inputs
        )
        end, *others = self._readers[node.output]
        skipped = end.output
        if end.operator == "Relu" and not others:
            end, *others = self._readers[end.output]
        if not (
            isinstance(x, _Quantized)
            and isinstance(weight, _Quantized)
            and end.operator == "QuantizeLinear"
            and not others
            and x.steps.shape[0] == node.attributes.get("group", 1) == 1
        ):
            return False
        program, (_, scale, zero) = self.program, end.inputs
        filters, channels, *kernel = weight.steps.shape
        taps = Taps(Call(program, node, ()), x.steps.shape, kernel)
        padded = np.pad(weight.steps, ((0, -filters % FILTERS), (0, 0), (0, 0)))
        interleaved = padded.reshape(-1, FILTERS, channels, taps.kernel).transpose(0, 3, 2, 1)
        offsets = bias[0].steps if bias else np.zeros(filters, np.int32)  # type: ignore[union-attr]
        result = program.buffer((1, filters, taps.steps), quantized=True)
        members = (
            program.member(interleaved),
            program.member(offsets),
            program.member((x.scale * weight.scale / scale).astype(np.float32)),
            program.member(np.array([x.zero, zero], np.int32)),
        )
        sizes = [channels, taps.length, filters, taps.steps]
        sizes += [taps.kernel, taps.stride, taps.dilation, taps.before]
        program.steps.append(
            [
                "{",
                f"  static const convolution sizes = {{{', '.join(map(str, sizes))}}};",
                f"  convolve(&sizes, {x.steps.buffer}, {result.buffer}, {', '.join(members)});",
                "}",
            ]
        )
        program.patch_size = max(program.patch_size, channels * taps.kernel)
        self._values[skipped] = self._values[end.output] = _Quantized(result, scale, zero)
        return True
