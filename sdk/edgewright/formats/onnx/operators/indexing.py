"""Gathers and scatters, ranges, triangles and running totals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgewright.formats.onnx.operators.shapes import unsqueeze
from edgewright.formats.onnx.registry import like, number, numpy_type, onnx_op, real_type, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Index, Term, at, checked, index_map
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.limits import check_tensor
from edgewright.ir.operator import require
from edgewright.ir.ordering import accumulate, scatter

_SCATTERS = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def flat_index(shape: Shape, indices: Sequence[Index]) -> Term:
    position = Term(constant(0, np.int64))
    for size, index in zip(shape, indices, strict=True):
        position = position * size + index
    return position


def positions(size: int, trailing: int = 0) -> Value:
    """0, 1, 2... along an axis that has `trailing` axes after it."""
    check_tensor((size,), np.dtype(np.int64))
    return constant(np.arange(size).reshape(size, *[1] * trailing))


def _fits(x: Value, indices: Value, axis: int) -> None:
    sizes = zip(replaced(indices.shape, axis, 0), x.shape, strict=True)
    require(all(a <= b for a, b in sizes), f"indices of {list(indices.shape)} overrun {list(x.shape)}")


@onnx_op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = m.axis_of(x, axis)
    _fits(x, indices, axis)
    return index_map(
        indices.shape, lambda *i: at(x, *replaced(i, axis, checked(at(indices, *i), x.shape[axis])))
    )


def _rows(x: Value, indices: Value, batch: int = 0) -> tuple[Value, Value]:
    """For the N-D operators: x as a list of rows, and the row that each tuple of indices names."""
    depth = batch + indices.shape[-1]
    require(depth <= x.rank and indices.shape[:batch] == x.shape[:batch], f"{indices} cannot index {x}")

    def row(*i: Term) -> Term:
        picked = [checked(at(indices, *i, k), size) for k, size in enumerate(x.shape[batch:depth])]
        return flat_index(x.shape[:depth], [*i[:batch], *picked])

    return m.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), index_map(indices.shape[:-1], row)


@onnx_op("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return m.gather(*_rows(x, indices, batch_dims), 0)


def scatter_rows(rows: Value, places: Value, updates: Value, reduction: str = "none") -> Value:
    places = m.reshape(places, [places.size])
    updates = m.reshape(updates, (places.size, *rows.shape[1:]))
    if reduction != "mean":
        return scatter(rows, places, updates, _SCATTERS[reduction])
    ones = m.expand(like(rows, 1), (rows.shape[0], *[1] * (rows.rank - 1)))
    counts = scatter(ones, places, m.expand(like(rows, 1), (places.size, *ones.shape[1:])), "sum")
    sums = Term(scatter(rows, places, updates, "sum"))
    rounds_up = (sums % counts < 0) if rows.dtype.kind == "i" else Term(constant(False))
    return (sums / counts - rounds_up.to(real_type(rows))).value


@onnx_op("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return m.reshape(scatter_rows(*_rows(x, indices), updates, reduction), x.shape)


@onnx_op("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = m.axis_of(x, axis)
    _fits(x, indices, axis)
    places = index_map(
        indices.shape,
        lambda *i: flat_index(x.shape, replaced(i, axis, checked(at(indices, *i), x.shape[axis]))),
    )
    return m.reshape(scatter_rows(m.reshape(x, [x.size]), places, updates, reduction), x.shape)


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = m.axis_of(cache, axis)
    length, first = cache.shape[axis], starts or constant(np.zeros(cache.shape[0], np.int64))

    def row(*i: Term) -> Term:
        place = at(first, i[0]) + i[axis]
        place = place % length if mode == "circular" else (place < 0).choose(length, place)
        return flat_index(cache.shape[: axis + 1], [*i[:axis], checked(place, length)])

    rows = m.reshape(cache, (math.prod(cache.shape[: axis + 1]), *cache.shape[axis + 1 :]))
    return m.reshape(scatter_rows(rows, index_map(update.shape[: axis + 1], row), update), cache.shape)


@onnx_op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require(lengths.shape == (x.shape[batch_axis],), "it needs one length a sequence")

    def element(*i: Term) -> Term:
        length, time = at(lengths, i[batch_axis]).to(np.int64), i[time_axis]
        source = checked((time < length).choose(length - 1 - time, time), x.shape[time_axis])
        return at(x, *replaced(i, time_axis, source))

    return index_map(x.shape, element)


@onnx_op("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, opset: int) -> Value:
    count, hot = int(number(depth, "depth")), Term(unsqueeze(e.cast(indices, np.int64), [axis]))
    hot = (hot < 0).choose(hot + count, hot) if opset >= 11 else hot
    off, on = (m.gather(values, constant(index), 0) for index in (0, 1))
    return hot.equals(positions(count, hot.value.rank - 1 - m.axis_of(hot.value, axis))).choose(on, off).value


@onnx_op("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, end, step = number(start, "start"), number(limit, "limit"), number(delta, "step")
    count = max(-((first - end) // step) if start.dtype.kind != "f" else math.ceil((end - first) / step), 0)
    return e.add(e.mul(e.cast(positions(count), start.dtype), step), first)


@onnx_op("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = x.shape
    return constant(np.eye(rows, columns, k, numpy_type(dtype) if dtype else real_type(x)))


@onnx_op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = Term(positions(x.shape[-1])) - positions(x.shape[-2], 1)
    offset = m.reshape(k, ()) if k else 0
    return (diagonal >= offset if upper else diagonal <= offset).choose(x, 0).value


def _running(kind: str) -> Callable[..., Value]:
    def running(x: Value, axis_: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        axis = m.axis_of(x, number(axis_, "axis"))
        order = {axis: slice(None, None, -1 if reverse else 1)}
        x = m.sliced(x, order)
        if exclusive and x.size:
            pads = replaced([(0, 0)] * x.rank, axis, (1, 0))
            x = m.pad(m.sliced(x, {axis: slice(-1)}), pads, int(kind == "prod"))
        return m.sliced(accumulate(x, kind, axis), order)

    return running


onnx_op("CumSum")(_running("sum"))
onnx_op("CumProd")(_running("prod"))


@onnx_op("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return m.gather(unsqueeze(x, [0]) if x.rank == 1 else x, m.reshape(indices, [indices.size]), -1)


@onnx_op("TfIdfVectorizer")
def tf_idf(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: Sequence[float] = (),
) -> Value:
    supported(mode in ("TF", "IDF", "TFIDF"), f"mode {mode!r}")
    text = m.reshape(e.cast(x, np.int64), (-1, x.shape[-1]))
    batch, length = text.shape

    def frequencies(grams: Value) -> Value:
        count, size = grams.shape

        def match(gram: Term, row: Term, skip: Term, start: Term) -> Term:
            found = start + (skip + 1) * (size - 1) < length
            for k in range(size):
                found &= at(text, row, start + (skip + 1) * k).equals(at(grams, gram, k))
            return found.to(np.float32) * int(min_gram_length <= size <= max_gram_length)

        return index_map(
            (count, batch), match, over=(min(max_skip_count, length) + 1 if size > 1 else 1, length)
        )

    pools = np.split(np.array(pool_int64s, np.int64), ngram_counts[1:])
    counts = m.concat([frequencies(constant(p.reshape(-1, n + 1))) for n, p in enumerate(pools)], 0)
    zeros = m.expand(like(counts, 0), (max(ngram_indexes) + 1, batch))
    result = m.transpose(scatter(zeros, constant(ngram_indexes, np.int64), counts, "sum"), (1, 0))
    result = e.minimum(result, 1) if mode == "IDF" else result
    result = e.mul(result, np.array(weights)) if weights and mode != "TF" else result
    return m.reshape(result, (*x.shape[:-1], result.shape[1]))
