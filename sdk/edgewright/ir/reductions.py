"""Reductions along axes, and softmax."""

import math
from collections.abc import Iterable

import numpy as np

from edgewright.ir.elementwise import add, div, exp, floor, log1p, sub
from edgewright.ir.graph import Array, DType, Shape, Value
from edgewright.ir.movement import axis_of
from edgewright.ir.operator import Type, apply, composite, core

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(kind: str, dtype: DType) -> float:
    """What a reduction of no elements gives."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max
    if dtype.kind == "b":
        return kind == "min"
    return -math.inf if kind == "max" else math.inf


def _reduce_type(x: Value, kind: str, axes: Shape) -> Type:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype


@core("reduce", _reduce_type)
def _reduce(x: Array, kind: str, axes: Shape) -> Array:
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return REDUCTIONS[kind].reduce(x, axes, wide, keepdims=True, initial=identity(kind, x.dtype))


def _axes(x: Value, axes: Iterable[int]) -> Shape:
    return tuple(sorted({axis_of(x, axis) for axis in axes}))


def reduce(x: Value, kind: str, axes: Iterable[int]) -> Value:
    """Reduced axes stay, with size 1."""
    return apply("reduce", x, kind=kind, axes=_axes(x, axes))


@composite("mean")
def _mean(x: Value, axes: Shape) -> Value:
    return div(reduce(x, "sum", axes), math.prod(x.shape[axis] for axis in axes))


def mean(x: Value, axes: Iterable[int]) -> Value:
    return apply("mean", x, axes=_axes(x, axes))


@composite("softmax")
def _softmax(x: Value, axis: int) -> Value:
    powers = exp(sub(x, reduce(x, "max", [axis])))
    return div(powers, reduce(powers, "sum", [axis]))


def softmax(x: Value, axis: int) -> Value:
    return apply("softmax", x, axis=axis_of(x, axis))


def log_of_sum(powers: Value, axes: Shape) -> Value:
    """A softmax's sum is 1 and a little, and the little is lost unless it is summed apart from the 1."""
    ones = floor(powers)
    return log1p(add(reduce(sub(powers, ones), "sum", axes), sub(reduce(ones, "sum", axes), 1)))


@composite("log_softmax")
def _log_softmax(x: Value, axis: int) -> Value:
    shifted = sub(x, reduce(x, "max", [axis]))
    return sub(shifted, log_of_sum(exp(shifted), (axis,)))


def log_softmax(x: Value, axis: int) -> Value:
    return apply("log_softmax", x, axis=axis_of(x, axis))
