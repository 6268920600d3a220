"""ONNX operators in float, for one window. A form that is not covered is NotImplementedError."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgeda.export.c.graph import Array, Node
from edgeda.export.c.program import Index, Program, Shape, Tensor, literal, offset

# Each with its cost, in multiplications.
ELEMENTWISE = {
    "Identity": ("{0}", 0),
    "Add": ("({0} + {1})", 1),
    "Sub": ("({0} - {1})", 1),
    "Mul": ("({0} * {1})", 1),
    "Neg": ("(-{0})", 1),
    "Abs": ("fabsf({0})", 1),
    "Relu": ("larger({0}, 0.0f)", 2),
    "Max": ("larger({0}, {1})", 2),
    "Min": ("smaller({0}, {1})", 2),
    "Div": ("({0} / {1})", 10),
    "Reciprocal": ("(1.0f / {0})", 10),
    "Sqrt": ("sqrtf({0})", 10),
    "Exp": ("expf({0})", 50),
    "Log": ("logf({0})", 50),
    "Pow": ("powf({0}, {1})", 100),
    "Tanh": ("tanhf({0})", 100),
    "Sigmoid": ("(1.0f / (1.0f + expf(-{0})))", 60),
}
_LARGEST, _SMALLEST = (
    ("sum = larger(sum, {0});", "-FLT_MAX"),
    ("sum = smaller(sum, {0});", "FLT_MAX"),
)
_SUM = ("sum += {0};", "0.0f")
# How terms combine, and what is then made of the result {0} of {1} terms.
_REDUCTIONS = {
    "ReduceSum": (_SUM, "{0}"),
    "ReduceMean": (_SUM, "({0} / {1})"),
    "ReduceL2": (("sum += square({0});", "0.0f"), "sqrtf({0})"),
    "ReduceMax": (_LARGEST, "{0}"),
    "ReduceMin": (_SMALLEST, "{0}"),
}
# What costs more than this is stored rather than worked out again for each reader.
CHEAP = 4


class Call:
    """One node, with its inputs resolved to tensors and constants."""

    def __init__(self, program: Program, node: Node, inputs: Sequence[Any]) -> None:
        self.program, self.operator, self.get = program, node.operator, node.attributes.get
        self.inputs = inputs

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int, reread: bool = False) -> Tensor:
        value = self.inputs[position]
        if not isinstance(value, Tensor):
            return self.program.constant(value)
        return self.program.stored(value) if reread and value.cost > CHEAP else value

    def array(self, position: int) -> Array:
        if not isinstance(value := self.inputs[position], np.ndarray):
            raise NotImplementedError("with a computed parameter")
        return value

    def axes(self, position: int, rank: int) -> list[int]:
        """The axes in an optional input; without it, all."""
        given = self.array(position).tolist() if self.has(position) else range(rank)
        return [axis % rank for axis in given]


def mapped(form: str, cost: int, *tensors: Tensor) -> Tensor:
    return Tensor(
        np.broadcast_shapes(*(tensor.shape for tensor in tensors)),
        lambda index: form.format(*(tensor.spread(index) for tensor in tensors)),
        cost + sum(tensor.cost for tensor in tensors),
    )


def _elementwise(call: Call) -> Tensor:
    form, cost = ELEMENTWISE[call.operator]
    if len(call.inputs) > 2:
        raise NotImplementedError("of over two inputs")
    last = call.inputs[-1]
    if call.operator == "Pow" and isinstance(last, np.ndarray) and (last % 1).all():
        form = "expf(logf({0}) * {1})"  # Linking powf would take more flash than both.
    shape = np.broadcast_shapes(*(value.shape for value in call.inputs))
    tensors = [call.tensor(at, value.shape != shape) for at, value in enumerate(call.inputs)]
    return mapped(form, cost, *tensors)


def _clip(call: Call) -> Tensor:
    result = call.tensor(0)
    for position, form in ((1, "larger({0}, {1})"), (2, "smaller({0}, {1})")):
        if call.has(position):
            result = mapped(form, 2, result, call.tensor(position))
    return result


def _normalise(call: Call) -> Tensor:
    x, (gain, shift, mean, variance) = call.tensor(0), map(call.array, range(1, 5))
    scale = gain / np.sqrt(variance + np.float32(call.get("epsilon", 1e-5)))
    along = (-1, *[1] * (len(x.shape) - 2))
    parts = (call.program.constant(it.reshape(along)) for it in (scale, shift - mean * scale))
    return mapped("({0} * {1} + {2})", 2, x, *parts)


def _reduced(program: Program, x: Tensor, operator: str, axes: Sequence[int]) -> Tensor:
    """The reduced axes stay, with one element each."""
    how, finish = _REDUCTIONS[operator]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    over = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))

    def term(outer: Index, inner: Index) -> str:
        return x.at([(inner if axis in axes else outer)[axis] for axis in range(len(shape))])

    result = program.reduce(shape, over, term, *how)
    if finish != "{0}":
        finish = finish.format("{0}", literal(math.prod(over)))
        program.copy(mapped(finish, 0, result), result.at)
    return result


def _reduce(call: Call) -> Tensor:
    x = call.tensor(0)
    axes = call.axes(1, len(x.shape))
    result = _reduced(call.program, x, call.operator, axes)
    return result if call.get("keepdims", 1) else _without(result, axes)


def _global_pool(call: Call) -> Tensor:
    x = call.tensor(0)
    operator = "ReduceMax" if "Max" in call.operator else "ReduceMean"
    return _reduced(call.program, x, operator, range(2, len(x.shape)))


def _softmax(call: Call) -> Tensor:
    x, program = call.tensor(0, reread=True), call.program
    axes = [call.get("axis", -1) % len(x.shape)]
    powers = mapped("expf({0} - {1})", 0, x, _reduced(program, x, "ReduceMax", axes))
    powers = program.stored(powers)
    return mapped(*ELEMENTWISE["Div"], powers, _reduced(program, powers, "ReduceSum", axes))


def _product(program: Program, a: Tensor, b: Tensor) -> Tensor:
    if min(len(a.shape), len(b.shape)) < 2:
        raise NotImplementedError("of a vector")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def term(outer: Index, inner: Index) -> str:
        *batch, row, column = outer
        return f"{a.spread([*batch, row, *inner])} * {b.spread([*batch, *inner, column])}"

    return program.reduce(shape, a.shape[-1:], term)


def _matmul(call: Call) -> Tensor:
    return _product(call.program, call.tensor(0, reread=True), call.tensor(1, reread=True))


def _gemm(call: Call) -> Tensor:
    if call.get("transA") or call.get("alpha", 1) != 1 or call.get("beta", 1) != 1:
        raise NotImplementedError("with transA, alpha or beta")
    a, b = call.tensor(0, reread=True), call.tensor(1, reread=True)
    result = _product(call.program, a, _transposed(b, [1, 0]) if call.get("transB") else b)
    return mapped(*ELEMENTWISE["Add"], result, call.tensor(2)) if call.has(2) else result


class Taps:
    """Which steps of its input each step of a convolution or a pooling reads."""

    def __init__(self, call: Call, shape: Shape, kernel: Sequence[int]) -> None:
        if len(kernel) != 1:
            raise NotImplementedError(f"in {len(kernel)} dimensions")
        if call.get("auto_pad", b"NOTSET") != b"NOTSET" or call.get("ceil_mode"):
            raise NotImplementedError("with automatic padding")
        self.length, self.kernel = shape[2], kernel[0]
        (self.stride,), (self.dilation,) = call.get("strides", [1]), call.get("dilations", [1])
        self.before, self.after = call.get("pads", [0, 0])
        span = self.dilation * (self.kernel - 1) + 1
        self.steps = (self.length + self.before + self.after - span) // self.stride + 1

    def read(self, x: Tensor, head: Index, step: str, tap: str, padding: str) -> str:
        at = f"({step} * {self.stride} + {tap} * {self.dilation} - {self.before})"
        value = x.at([*head, at])
        return f"(inside({at}, {self.length}) ? {value} : {padding})"


def _convolution(call: Call) -> Tensor:
    x, weight = call.tensor(0, reread=True), call.tensor(1)
    filters, channels, *kernel = weight.shape
    taps, per_group = Taps(call, x.shape, kernel), filters // call.get("group", 1)

    def term(outer: Index, inner: Index) -> str:
        (batch, out, step), (channel, tap) = outer, inner
        source = channel
        if per_group < filters:
            source = f"({out} / {per_group} * {channels} + {channel})"
        return f"{taps.read(x, [batch, source], step, tap, '0.0f')} * {weight.at([out, *inner])}"

    result = call.program.reduce((x.shape[0], filters, taps.steps), weight.shape[1:], term)
    if not call.has(2):
        return result
    return mapped(*ELEMENTWISE["Add"], result, reshaped(call.tensor(2), (filters, 1)))


def _pool(call: Call) -> Tensor:
    x = call.tensor(0)
    taps = Taps(call, x.shape, call.get("kernel_shape", ()))
    average = call.operator == "AveragePool"
    if average and taps.before + taps.after and not call.get("count_include_pad"):
        raise NotImplementedError("that leaves its padding uncounted")
    combine, start = _SUM if average else _LARGEST

    def term(outer: Index, inner: Index) -> str:
        return taps.read(x, outer[:2], outer[2], inner[0], start)

    result = call.program.reduce((*x.shape[:2], taps.steps), (taps.kernel,), term, combine, start)
    return mapped(f"({{0}} * {literal(1 / taps.kernel)})", 1, result) if average else result


def _transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in order)
    return Tensor(shape, lambda index: x.at([index[at] for at in np.argsort(order)]), x.cost)


def _transpose(call: Call) -> Tensor:
    x = call.tensor(0)
    return _transposed(x, call.get("perm", range(len(x.shape))[::-1]))


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    def at(index: Index) -> str:
        if [size for size in shape if size > 1] == [size for size in x.shape if size > 1]:
            moving = (i for i, size in zip(index, shape, strict=True) if size > 1)
            return x.at([next(moving) if size > 1 else "0" for size in x.shape])
        flat = offset(index, shape)
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))]
        return x.at([f"(({flat}) / {a} % {b})" for a, b in zip(strides, x.shape, strict=True)])

    return Tensor(shape, at, x.cost)


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshaped(x, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def _reshape(call: Call) -> Tensor:
    x = call.tensor(0)
    like = np.broadcast_to(0, x.shape)
    match call.operator:
        case "Flatten":
            like = like.reshape(math.prod(x.shape[: call.get("axis", 1)]), -1)
        case "Squeeze":
            like = like.squeeze(tuple(call.array(1)) if call.has(1) else None)
        case "Unsqueeze":
            like = np.expand_dims(like, tuple(call.array(1)))
        case _:
            like = like.reshape([size or x.shape[at] for at, size in enumerate(call.array(1))])
    return reshaped(x, like.shape)


def _picked(x: Tensor, picks: dict[int, range]) -> Tensor:
    def at(index: Index) -> str:
        moved = {axis: f"({r.start} + {index[axis]} * {r.step})" for axis, r in picks.items()}
        return x.at([moved.get(axis, i) for axis, i in enumerate(index)])

    return Tensor(tuple(len(picks.get(a, range(n))) for a, n in enumerate(x.shape)), at, x.cost)


def _slice(call: Call) -> Tensor:
    x, starts, stops = call.tensor(0), call.array(1).tolist(), call.array(2).tolist()
    steps = call.array(4).tolist() if call.has(4) else [1] * len(starts)
    bounds = zip(call.axes(3, len(x.shape)), starts, stops, steps, strict=False)
    return _picked(x, {axis: range(x.shape[axis])[slice(*rest)] for axis, *rest in bounds})


def _gather(call: Call) -> Tensor:
    x = call.tensor(0)
    if call.array(1).ndim:
        raise NotImplementedError("of several indices")
    axis = call.get("axis", 0) % len(x.shape)
    at = int(call.array(1)) % x.shape[axis]
    return _without(_picked(x, {axis: range(at, at + 1)}), [axis])


OPERATORS: dict[str, Callable[[Call], Tensor]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "BatchNormalization": _normalise,
    "Clip": _clip,
    "Conv": _convolution,
    "Gather": _gather,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Slice": _slice,
    "Softmax": _softmax,
    "Transpose": _transpose,
}
