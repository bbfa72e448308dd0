"""The functions of blocks. They take numbers too, and mean what NumPy's do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgewright.ir import elementwise as e
from edgewright.ir.graph import constant
from edgewright.ir.linear import matmul
from edgewright.ir.movement import expand, reshape
from edgewright.ir.operator import OPERATORS, require
from edgewright.ir.reductions import reduce
from edgewright.language.blocks import Block, elementwise, real, truth
from edgewright.language.tensor import distinct_axes

Axes = int | Sequence[int] | None


def _unary(op: str, **attrs: Any) -> Callable[[Any], Block]:
    return lambda x: elementwise(op, x, **attrs)


abs, floor, ceil, round, sqrt = map(_unary, ("absolute", "floor", "ceil", "rint", "sqrt"))
log, sin, cos, tanh, erf = map(_unary, ("log", "sin", "cos", "tanh", "erf"))
sigmoid, silu, gelu = _unary("sigmoid"), _unary("silu"), _unary("gelu", approximate=False)


OPERATORS["exp_negative"] = OPERATORS["exp"]


def exp(x: Any) -> Block:
    """Of a block less its own maximum it cannot overflow, and is quicker."""
    value = real(x)
    if value.op == "sub":
        block, top = value.producer.inputs
        if top.op == "reduce" and top.producer.attrs["kind"] == "max" and top.producer.inputs == (block,):
            return elementwise("exp_negative", x)
    return elementwise("exp", x)


def rsqrt(x: Any) -> Block:
    return 1 / sqrt(x)


def maximum(a: Any, b: Any) -> Block:
    return elementwise("maximum", a, b)


def minimum(a: Any, b: Any) -> Block:
    return elementwise("minimum", a, b)


def where(condition: Any, a: Any, b: Any) -> Block:
    return Block(e.where(truth(condition), real(a), real(b)))


def full(shape: Sequence[int], value: float) -> Block:
    require(all(size > 0 for size in shape), f"a block cannot have the shape {shape}")
    return Block(expand(constant(float(value), np.float32), shape))


def zeros(shape: Sequence[int]) -> Block:
    return full(shape, 0)


def _reduce(kind: str, x: Any, axis: Axes, keepdims: bool) -> Block:
    value = real(x)
    axes = range(value.rank) if axis is None else distinct_axes(axis, value.rank)
    for each in sorted(axes, reverse=True):
        value = reduce(value, kind, [each]) if value.shape[each] > 1 else value
    kept = [size for each, size in enumerate(value.shape) if keepdims or each not in axes]
    return Block(reshape(value, kept))


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Block:
    return _reduce("sum", x, axis, keepdims)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Block:
    return _reduce("max", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Block:
    return _reduce("min", x, axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Block:
    total = sum(x, axis, keepdims)
    return total / (real(x).size // math.prod(total.shape))


def dot(a: Any, b: Any) -> Block:
    """The product of matrices or vectors."""
    left, right = real(a), real(b)
    require({left.rank, right.rank} <= {1, 2}, f"dot takes 1 or 2 axes, not {left.rank} and {right.rank}")
    require(left.shape[-1] == right.shape[0], f"cannot multiply {left.shape} by {right.shape}")
    rows = reshape(left, [-1, left.shape[-1]])
    if right.size == right.shape[0]:  # one column would fill one lane of a tile
        product = sum(Block(rows) * Block(reshape(right, [-1])), 1).value
    else:
        product = matmul(rows, right)
    return Block(reshape(product, left.shape[:-1] + right.shape[1:]))
