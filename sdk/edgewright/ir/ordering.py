"""Operators whose elements depend on each other in order: sorting, running totals and scatters."""

import math

import numpy as np

from edgewright.ir.graph import Array, Value
from edgewright.ir.movement import axis_of, check_indices
from edgewright.ir.operator import Type, apply, core, require
from edgewright.ir.reductions import REDUCTIONS


def _top_type(x: Value, count: int, largest: bool) -> Type:
    require(x.rank > 0 and 0 <= count <= x.shape[-1], f"cannot take {count} of {list(x.shape[-1:])} elements")
    return (*x.shape[:-1], count), np.dtype(np.int64)


@core("top", _top_type)
def _top(x: Array, count: int, largest: bool) -> Array:
    if largest:
        return (x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable"))[..., ::-1][..., :count]
    return np.argsort(x, kind="stable")[..., :count]


def top(x: Value, count: int, largest: bool) -> Value:
    """Where the largest or smallest elements of the last axis are, best first.

    Of equal elements the earlier comes first, and NaN is larger than any number.
    """
    return apply("top", x, count=int(count), largest=bool(largest))


@core("accumulate", lambda x, **_: (x.shape, x.dtype))
def _accumulate(x: Array, kind: str, axis: int) -> Array:
    return REDUCTIONS[kind].accumulate(x, axis, x.dtype)


def accumulate(x: Value, kind: str, axis: int) -> Value:
    """The running "sum" or "prod" along an axis, with each element's own share."""
    return apply("accumulate", x, kind=kind, axis=axis_of(x, axis))


def _scatter_type(x: Value, indices: Value, updates: Value, kind: str) -> Type:
    require(indices.dtype == np.int64 and indices.rank == 1, "a scatter takes a list of int64 indices")
    require(
        (updates.shape, updates.dtype) == (indices.shape + x.shape[1:], x.dtype),
        f"{math.prod(indices.shape)} updates of {updates.dtype}{list(updates.shape[1:])} do not fit {x}",
    )
    return x.shape, x.dtype


@core("scatter", _scatter_type)
def _scatter(x: Array, indices: Array, updates: Array, kind: str) -> Array:
    check_indices(indices, len(x))
    result = x.copy()
    if kind == "set":
        result[indices] = updates
    else:
        REDUCTIONS[kind].at(result, indices, updates)
    return result


def scatter(x: Value, indices: Value, updates: Value, kind: str = "set") -> Value:
    """x[indices[i]] = updates[i], in order; or their "sum", "prod", "max" or "min"."""
    return apply("scatter", x, indices, updates, kind=kind)
