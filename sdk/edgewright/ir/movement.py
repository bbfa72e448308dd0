"""Operators that move elements without changing them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from edgewright.errors import InputError
from edgewright.ir.elementwise import broadcast
from edgewright.ir.graph import Array, Shape, Value
from edgewright.ir.operator import Type, apply, core, require

Pads = tuple[tuple[int, int], ...]  # before and after, for each axis


def axis_of(x: Value, axis: int) -> int:
    require(-x.rank <= axis < x.rank, f"axis {axis} is outside a tensor of shape {list(x.shape)}")
    return int(axis) % x.rank


def _reshape_type(x: Value, shape: Shape) -> Type:
    fits = math.prod(shape) == x.size and all(size >= 0 for size in shape)
    require(fits, f"cannot reshape {list(x.shape)} to {list(shape)}")
    return shape, x.dtype


@core("reshape", _reshape_type, "movement")
def _reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    """One size may be -1."""
    sizes = tuple(map(int, shape))
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)):
        sizes = tuple(x.size // rest if size == -1 else size for size in sizes)
    return x if sizes == x.shape else apply("reshape", x, shape=sizes)


def _transpose_type(x: Value, axes: Shape) -> Type:
    require(sorted(axes) == list(range(x.rank)), f"{list(axes)} is no order of {x.rank} axes")
    return tuple(x.shape[axis] for axis in axes), x.dtype


@core("transpose", _transpose_type, "movement")
def _transpose(x: Array, axes: Shape) -> Array:
    return x.transpose(axes)


def transpose(x: Value, axes: Iterable[int]) -> Value:
    order = tuple(axis_of(x, axis) for axis in axes)
    return x if order == tuple(range(x.rank)) else apply("transpose", x, axes=order)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_of(x, target), order.pop(axis_of(x, source)))
    return transpose(x, order)


def _expand_type(x: Value, shape: Shape) -> Type:
    require(broadcast(x.shape, shape) == shape, f"cannot expand {list(x.shape)} to {list(shape)}")
    return shape, x.dtype


@core("expand", _expand_type, "movement")
def _expand(x: Array, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


def expand(x: Value, shape: Iterable[int]) -> Value:
    sizes = tuple(map(int, shape))
    return x if sizes == x.shape else apply("expand", x, shape=sizes)


@core("slice", lambda x, ranges: (tuple(map(len, ranges)), x.dtype), "movement")
def _slice(x: Array, ranges: tuple[range, ...]) -> Array:
    # A range that runs down to element 0 stops below zero, which a slice would count from the end.
    parts = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges)
    return x[tuple(parts)]


def sliced(x: Value, parts: dict[int, slice]) -> Value:
    """Python's slicing, by axis. The node holds the range of indices that it takes from every axis."""
    parts = {axis_of(x, axis): part for axis, part in parts.items()}
    ranges = tuple(range(size)[parts.get(axis, slice(None))] for axis, size in enumerate(x.shape))
    return x if ranges == tuple(map(range, x.shape)) else apply("slice", x, ranges=ranges)


def _concat_type(*parts: Value, axis: int) -> Type:
    others = {(part.shape[:axis], part.shape[axis + 1 :], part.rank, part.dtype) for part in parts}
    require(len(others) == 1, f"cannot join {[list(part.shape) for part in parts]} along axis {axis}")
    before, after, _, dtype = others.pop()
    return (*before, sum(part.shape[axis] for part in parts), *after), dtype


@core("concat", _concat_type, "movement")
def _concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else apply("concat", *parts, axis=axis_of(parts[0], axis))


def _pad_type(x: Value, pads: Pads, value: float) -> Type:
    require(len(pads) == x.rank and all(min(pair) >= 0 for pair in pads), f"bad padding {list(pads)}")
    return tuple(size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)), x.dtype


@core("pad", _pad_type, "movement")
def _pad(x: Array, pads: Pads, value: float) -> Array:
    return np.pad(x, pads, constant_values=value)


def pad(x: Value, pads: Iterable[tuple[int, int]], value: float = 0) -> Value:
    """Surrounds x with `value`, which is a real number even if x is quantized."""
    pairs = tuple((int(before), int(after)) for before, after in pads)
    return apply("pad", x, pads=pairs, value=value) if any(map(any, pairs)) else x


def _gather_type(x: Value, indices: Value, axis: int) -> Type:
    require(indices.dtype.kind in "iu", f"indices are {indices.dtype}, not integers")
    if indices.data is not None:
        check_indices(indices.data, x.shape[axis])
    return x.shape[:axis] + indices.shape + x.shape[axis + 1 :], x.dtype


def check_indices(indices: Array, size: int) -> None:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise InputError(f"index {outside[0]} is outside an axis of {size} elements")


@core("gather", _gather_type, "movement")
def _gather(x: Array, indices: Array, axis: int) -> Array:
    check_indices(indices, x.shape[axis])
    return np.take(x, indices, axis)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's take. A negative index counts from the end."""
    return apply("gather", x, indices, axis=axis_of(x, axis))
