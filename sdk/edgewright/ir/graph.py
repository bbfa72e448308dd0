"""Values, nodes and graphs.

A graph is whatever its outputs depend on, so there is no dead code to remove. Nodes are never edited: a pass
builds a new graph, which shares the parts that did not change.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DType = np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Quant:
    """How integers stand for real numbers: real = (stored - zero) * scale.

    `scale` (float32) and `zero` (int32) have one shape: rank 0 for a whole tensor, or else the tensor's rank,
    where each size divides the tensor's. So [O, 1, 1, 1] is per channel, and [K / 32, N] is in groups of 32.
    """

    scale: Array
    zero: Array
    dtype: DType
    bits: int

    @staticmethod
    def of(scale: ArrayLike, zero: ArrayLike = 0, dtype: DTypeLike = np.int8, bits: int = 0) -> Quant:
        scales, zeros = np.broadcast_arrays(np.asarray(scale, np.float32), np.asarray(zero, np.int32))
        if scales.size == 1:
            scales, zeros = scales.reshape(()), zeros.reshape(())
        return Quant(scales, zeros, np.dtype(dtype), bits or 8 * np.dtype(dtype).itemsize)

    @property
    def limits(self) -> tuple[int, int]:
        low = 0 if self.dtype.kind == "u" else -(1 << (self.bits - 1))
        return low, low + (1 << self.bits) - 1

    def spread(self, shape: Shape) -> tuple[Array, Array]:
        """The scale and the zero point with groups repeated, so that they broadcast against `shape`."""
        scale, zero = self.scale, self.zero
        for axis, groups in enumerate(scale.shape):
            if groups not in (1, shape[axis]):
                scale, zero = (part.repeat(shape[axis] // groups, axis) for part in (scale, zero))
        return scale, zero

    def transposed(self, axes: Shape) -> Quant:
        """That of the transposed tensor."""
        if not self.scale.ndim:
            return self
        return Quant(self.scale.transpose(axes), self.zero.transpose(axes), self.dtype, self.bits)

    def real(self, stored: Array) -> Array:
        scale, zero = self.spread(stored.shape)
        return np.asarray((stored.astype(np.int32) - zero).astype(np.float32) * scale)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quant)
            and (self.dtype, self.bits) == (other.dtype, other.bits)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero, other.zero)
        )

    def __hash__(self) -> int:
        return hash((self.dtype, self.bits, self.scale.tobytes()))


@dataclass(eq=False, repr=False)
class Value:
    """A tensor: a constant (`data`), the result of a `node`, or else an input."""

    shape: Shape
    dtype: DType  # as stored; an integer type if quantized
    quant: Quant | None = None
    data: Array | None = None
    node: Node | None = None
    name: str = ""  # the source model's tensor that this one equals, if any...
    axes: Shape | None = None  # ...after source.transpose(axes)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def op(self) -> str | None:
        return self.node.op if self.node else None

    @property
    def array(self) -> Array:
        """The data of a value that is known to be constant."""
        assert self.data is not None, f"{self} is not a constant"
        return self.data

    @property
    def producer(self) -> Node:
        """The node of a value that is known to be computed."""
        assert self.node is not None, f"{self} is not computed"
        return self.node

    def __repr__(self) -> str:
        origin = self.op or ("input" if self.data is None else "constant")
        return f"<{origin} {self.name!r} {self.dtype}{list(self.shape)}>"


@dataclass(eq=False, repr=False)
class Node:
    """One use of an operator. An attribute may be a Graph, which sees nothing but its own inputs."""

    op: str
    inputs: tuple[Value, ...]
    attrs: dict[str, Any]
    sources: tuple[str, ...]  # the source model's nodes that this one stands for
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def quantized(self) -> bool:
        return any(value.quant for value in self.inputs + self.outputs)

    def __repr__(self) -> str:
        return f"{self.op}{list(self.inputs)} -> {list(self.outputs)}"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    states: dict[str, str] = field(default_factory=dict)  # input -> the output that it takes on the next run
    # An output whose size depends on the data -> the output that holds its count, and the axis.
    counts: dict[str, tuple[str, int]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what the user should know of how the model was read
    # With several shapes in one graph: for each, the shapes of its "inputs" and of its "outputs".
    variants: tuple[dict[str, dict[str, Shape]], ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.outputs.values())

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """Each use of each value. None stands for a use as an output."""
        users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        for value in self.outputs.values():
            users[value].append(None)
        return users


def ancestors(values: Iterable[Value], within: Callable[[Node], bool] = bool) -> list[Node]:
    """The nodes that `values` depend on, each after its inputs. The walk stops at one not `within`."""
    # A loop, since models outgrow the stack.
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(value.node, False) for value in reversed(list(values)) if value.node]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen and within(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((value.node, False) for value in reversed(node.inputs) if value.node)
    return order


def constant(data: ArrayLike, dtype: DTypeLike | None = None, quant: Quant | None = None) -> Value:
    array = np.asarray(data, quant.dtype if quant else dtype)
    return Value(array.shape, array.dtype, quant, array)


def placeholder(
    shape: Iterable[int], dtype: DTypeLike = np.float32, name: str = "", quant: Quant | None = None
) -> Value:
    return Value(tuple(map(int, shape)), quant.dtype if quant else np.dtype(dtype), quant, name=name)
