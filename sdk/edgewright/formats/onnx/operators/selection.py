"""Operators that pick elements by their values. Where the data decides how many, see `counted`."""

import math
from collections.abc import Callable

import numpy as np

from edgewright.formats.onnx.counted import Counted, counted, true_places
from edgewright.formats.onnx.operators.indexing import gather_elements, positions, scatter_rows
from edgewright.formats.onnx.operators.shapes import stack, without
from edgewright.formats.onnx.registry import like, number, onnx_op
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Value, constant
from edgewright.ir.limits import MAX_UNROLLED_STEPS, LimitError
from edgewright.ir.operator import require
from edgewright.ir.ordering import accumulate, top
from edgewright.ir.reductions import reduce
from edgewright.ir.suppression import suppress


def top_along(x: Value, axis: int, count: int, largest: bool) -> Value:
    axis = m.axis_of(x, axis)
    across_rows = math.prod(x.shape[axis + 1 :]) > 1 and x.dtype == np.float32 and 0 < x.shape[axis] < 2**24
    if count == 1 and largest and across_rows:
        # Two reductions are vector code along the rows, and need no transpose. NaN counts as the largest.
        places = e.cast(positions(x.shape[axis], x.rank - 1 - axis), np.float32)
        matches = e.where(e.equal(x, reduce(x, "max", [axis])), places, np.inf)
        return e.cast(reduce(e.where(e.equal(x, x), matches, places), "min", [axis]), np.int64)
    return m.move_axis(top(m.move_axis(x, axis, -1), count, largest), -1, axis)


def _arg(largest: bool) -> Callable[..., Value]:
    def arg(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        if select_last_index:
            from_end = top_along(m.sliced(x, {axis: slice(None, None, -1)}), axis, 1, largest)
            index = e.sub(x.shape[axis] - 1, from_end)
        else:
            index = top_along(x, axis, 1, largest)
        return index if keepdims else without(index, [axis])

    return arg


onnx_op("ArgMax")(_arg(largest=True))
onnx_op("ArgMin")(_arg(largest=False))


@onnx_op("TopK")
def top_k(x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    indices = top_along(x, axis, number(k, "k") if isinstance(k, Value) else k, bool(largest))
    return [gather_elements(x, indices, axis=axis), indices]


def _zeros(*shape: int) -> Value:
    return m.expand(constant(0, np.int64), shape)


@onnx_op("NonZero")
def non_zero(x: Value) -> Value | Counted:
    places, count = true_places(m.reshape(e.cast(x, bool), [x.size]))
    if x.rank == 1:
        return counted(m.reshape(places, (1, places.size)), 1, count)
    strides = np.array([max(math.prod(x.shape[axis + 1 :]), 1) for axis in range(x.rank)]).reshape(-1, 1)
    return counted((Term(places) / strides % np.reshape(x.shape, (-1, 1))).value, 1, count)


@onnx_op("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value | Counted:
    x, axis = (m.reshape(x, [x.size]), 0) if axis is None else (x, m.axis_of(x, axis))
    places, count = true_places(m.sliced(condition, {0: slice(x.shape[axis])}))
    return counted(m.gather(x, places, axis), axis, count)


@onnx_op("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value | Counted]:
    x, axis = (m.reshape(x, [x.size]), 0) if axis is None else (x, m.axis_of(x, axis))
    size = x.shape[axis]
    rows = m.reshape(m.move_axis(x, axis, 0), (size, x.size // max(size, 1)))
    if rows.shape[1] > MAX_UNROLLED_STEPS:
        raise LimitError(f"it compares slices of more than {MAX_UNROLLED_STEPS} elements")
    order = positions(size)
    for column in reversed(range(rows.shape[1])):
        keys = m.gather(m.gather(rows, constant(column), 1), order, 0)
        order = m.gather(order, top(keys, size, largest=False), 0)

    def differs(i: Term, k: Term) -> Term:
        return (i.equals(0) | ~at(rows, at(order, i), k).equals(at(rows, at(order, i - 1), k))).to(np.int64)

    starts = index_map([size], differs, over=rows.shape[1:], kind="max")
    count = m.reshape(reduce(starts, "sum", [0]), ())
    groups = scatter_rows(_zeros(size), order, e.sub(accumulate(starts, "sum", 0), 1))
    firsts = scatter_rows(m.expand(constant(size, np.int64), [size]), groups, positions(size), "min")
    if not sorted:
        by_first = top(firsts, size, largest=False)
        groups = m.gather(scatter_rows(_zeros(size), by_first, positions(size)), groups, 0)
        firsts = m.gather(firsts, by_first, 0)
    firsts = e.fmod(firsts, size)
    tally = scatter_rows(_zeros(size), groups, m.expand(constant(1, np.int64), [size]), "add")
    values = m.gather(x, firsts, axis)
    return [counted(values, axis, count), counted(firsts, 0, count), groups, counted(tally, 0, count)]


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value | Counted:
    batch, classes, size = scores.shape
    require(boxes.shape == (batch, size, 4), f"boxes of {list(boxes.shape)} for {list(scores.shape)} scores")
    limit = m.reshape(most, ()) if most else constant(0, np.int64)
    bound = size if limit.data is None else min(max(int(limit.data), 0), size)
    if not bound * batch * classes:
        return _zeros(0, 3)
    a, b = (Term(m.sliced(boxes, {2: half})) for half in (slice(2), slice(2, 4)))
    low, high = (a - b / 2, a + b / 2) if center_point_box else (a.min(b), a.max(b))
    threshold = m.reshape(overlap, ()) if overlap else like(scores, 0)
    floor = m.reshape(least, ()) if least else like(scores, -np.inf)
    taken, picked = suppress(m.concat([low.value, high.value], 2), scores, limit, threshold, floor, bound)
    places, count = true_places(m.reshape(e.less(positions(bound), m.reshape(taken, (-1, 1))), [-1]))
    group = Term(places) / bound
    columns = [(group / classes).value, (group % classes).value, m.gather(m.reshape(picked, [-1]), places, 0)]
    return counted(stack(columns, 1), 0, count)
