"""C statements under construction, with their weights and working memory.

A tensor is a C expression of its index, and takes memory only once it is stored. So a chain of
elementwise operators becomes one loop, and a float front end needs next to no RAM.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeda.export.c.graph import Array

Index = Sequence[str]
Shape = tuple[int, ...]

C_TYPES = {"float32": "float", "int32": "int32_t", "int8": "int8_t", "uint8": "uint8_t"}
# A constant this large that repeats one value is there for its shape.
_REPEATS = 32
_BUFFER = re.compile(r"\bt(\d+)\b")


@dataclass(frozen=True)
class Tensor:
    """`cost` counts the arithmetic behind one element. `buffer` names its memory, if it has any."""

    shape: Shape
    at: Callable[[Index], str]
    cost: int = 0
    buffer: str | None = None

    def spread(self, index: Index) -> str:
        """The element at an index into a larger shape that this one broadcasts to."""
        own = index[len(index) - len(self.shape) :]
        return self.at(["0" if size == 1 else i for i, size in zip(own, self.shape, strict=True)])


def offset(index: Index, shape: Shape) -> str:
    """Where an element lies among those of `shape`, in C order."""
    terms = []
    for axis, i in enumerate(index):
        stride = math.prod(shape[axis + 1 :])
        if i != "0" and shape[axis] > 1:
            terms.append(i if stride == 1 else f"{i} * {stride}")
    return " + ".join(terms) or "0"


def literal(value: float) -> str:
    return f"{np.float32(value)!s}f"


def loops(letter: str, shape: Shape, body: Callable[[Index], list[str]]) -> list[str]:
    index = [f"{letter}{axis}" if size > 1 else "0" for axis, size in enumerate(shape)]
    lines = body(index)
    for i, size in reversed(list(zip(index, shape, strict=True))):
        if size > 1:
            lines = [f"for (int {i} = 0; {i} < {size}; {i}++) {{", *_indented(lines), "}"]
    return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class Program:
    """`steps` run in order. `weights` become members `w0`, `w1`, ... of the struct at `w`."""

    def __init__(self) -> None:
        self.steps: list[list[str]] = []
        self.weights: list[Array] = []
        self.patch_size = 0
        self._buffers: list[tuple[str, int]] = []

    def member(self, values: Array) -> str:
        """Add to the weights. Equal values are never shared: a round may part them."""
        self.weights.append(np.ascontiguousarray(values).reshape(-1))
        return f"w->w{len(self.weights) - 1}"

    def constant(self, values: Array) -> Tensor:
        if values.dtype.name not in C_TYPES:
            raise NotImplementedError(f"on {values.dtype} values")
        if values.size >= _REPEATS and values.min() == values.max():
            name = self.member(values.flat[:1])
            return Tensor(values.shape, lambda _: f"{name}[0]")
        name = self.member(values)
        return Tensor(values.shape, lambda index: f"{name}[{offset(index, values.shape)}]")

    def buffer(self, shape: Shape, quantized: bool = False) -> Tensor:
        """New memory. Quantized values have their axes reversed: a step's channels then adjoin."""
        name = f"t{len(self._buffers)}"
        count = math.prod(shape)
        self._buffers.append(("uint8_t", -(-count // 4)) if quantized else ("float", count))
        order = slice(None, None, -1 if quantized else 1)
        return Tensor(shape, lambda index: f"{name}[{offset(index[order], shape[order])}]", 0, name)

    def copy(self, source: Tensor, target: Callable[[Index], str]) -> None:
        self.steps.append(loops("i", source.shape, lambda i: [f"{target(i)} = {source.at(i)};"]))

    def stored(self, tensor: Tensor) -> Tensor:
        result = self.buffer(tensor.shape)
        self.copy(tensor, result.at)
        return result

    def reduce(
        self,
        shape: Shape,
        over: Shape,
        term: Callable[[Index, Index], str],
        combine: str = "sum += {0};",
        start: str = "0.0f",
    ) -> Tensor:
        """For each index into `shape`, the `term`s of every index into `over`, combined."""
        result = self.buffer(shape)

        def element(outer: Index) -> list[str]:
            inner = loops("j", over, lambda index: [combine.format(term(outer, index))])
            return [f"sum = {start};", *inner, f"{result.at(outer)} = sum;"]

        self.steps.append(loops("i", shape, element))
        return result

    def body(self) -> tuple[list[str], int]:
        """The statements, and how many floats of `memory` they need."""
        used = [{int(n) for line in step for n in _BUFFER.findall(line)} for step in self.steps]
        lives = {n: {at for at, names in enumerate(used) if n in names} for n in set().union(*used)}
        places: dict[int, range] = {}
        # Largest first, each at the lowest place that is free for as long as it is in use.
        for n in sorted(lives, key=lambda n: (-self._buffers[n][1], n)):
            start, size = 0, self._buffers[n][1]
            for other in sorted(places, key=lambda other: places[other].start):
                overlap = min(lives[n]) <= max(lives[other]) and min(lives[other]) <= max(lives[n])
                if overlap and places[other].start < start + size:
                    start = max(start, places[other].stop)
            places[n] = range(start, start + size)
        lines = []
        for n, place in sorted(places.items()):
            kind = self._buffers[n][0]
            lines.append(f"{kind} *const t{n} = ({kind} *)(memory + {place.start});")
        lines += [line for step in self.steps for line in step]
        return _indented(lines), max(place.stop for place in places.values())
