"""How an operator takes tensors whose size depends on the data, and sizes that are computed from theirs.

Most operators treat rows apart from each other, and simply run on the whole buffers. The others have a rule,
which takes the node's inputs by position and its attributes by keyword.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx.counted import Counted, buffer_of, counted, insisted, true_places
from edgewright.formats.onnx.operators.indexing import positions, replaced
from edgewright.formats.onnx.registry import TRIPS, Call, Function, integers, known, number
from edgewright.formats.onnx.sizes import Size, counts_rows, folded, size_of
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value, ancestors, constant, placeholder
from edgewright.ir.limits import MAX_TENSOR_BYTES, LimitError
from edgewright.ir.operator import OPERATORS, as_list, require
from edgewright.ir.reductions import identity

Tensor = Value | Counted
Apply = Callable[[list[Any]], list[Any]]
_RULES: dict[str, Callable[..., Any]] = {}
_TAKE_SIZES = {"ConstantOfShape", "Expand", "Pad", "Range", "Slice", "TopK"}


def _need(condition: object) -> None:
    require(bool(condition), "no rule fits")


@dataclass(frozen=True)
class Use:
    """One node."""

    op: str
    apply: Apply  # the node as it is, on other inputs
    call: Call  # any operator


def rule(*ops: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def needs_carrying(op: str, inputs: Sequence[Any]) -> bool:
    sizes = inputs if op in ("ConstantOfShape", "Range") else inputs[1:] if op in _TAKE_SIZES else ()
    return any(isinstance(item, Counted) for item in inputs) or any(map(counts_rows, sizes))


def carry(use: Use, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    function: Callable[..., Any] = _RULES.get(use.op, _elementwise)
    try:
        return as_list(function(use, *inputs, **attributes))
    except LimitError:
        raise
    except (InputError, *TRIPS) as error:
        raise UnsupportedError(
            f"{use.op} cannot take a tensor whose size depends on the data in this way; "
            "cut the model before this node (onnx.utils.extract_model), and do the rest in your program"
        ) from error


def _length(x: Tensor, axis: int) -> Value:
    return (
        x.count if _is_open(x, axis) and isinstance(x, Counted) else constant(buffer_of(x).shape[axis], "i8")
    )


def _is_open(x: Tensor, axis: int) -> bool:
    return isinstance(x, Counted) and x.axis == m.axis_of(x.buffer, axis)


def _like(x: Tensor, buffer: Value) -> Tensor:
    return replace(x, buffer=buffer) if isinstance(x, Counted) else buffer


def _filled(x: Any, number: e.Operand) -> Any:
    return replace(x, buffer=x.filled(number)) if isinstance(x, Counted) else x


def _element(sizes: Value, index: int) -> Value:
    result: Value = folded(m.gather(m.reshape(e.cast(sizes, np.int64), [-1]), constant(index), 0))
    return result


def _elements(sizes: Value | Sequence[int]) -> list[Value]:
    given = sizes if isinstance(sizes, Value) else constant(sizes, np.int64)
    return [_element(given, index) for index in range(given.size)]


def _bound(count: Value) -> int:
    _need(size_of(count).high <= MAX_TENSOR_BYTES)
    return max(size_of(count).high, 0)


def _aligned(inputs: Sequence[Any]) -> list[Any]:
    """With one count and one bound. A run fails if counts differ that were not known to be equal."""
    tensors = [item for item in inputs if isinstance(item, Counted)]
    if not tensors:
        return list(inputs)
    least = min(tensors, key=lambda x: x.bound)
    count = least.count
    for x in tensors:
        count = insisted(count, e.equal(x.count, least.count))
    return [
        Counted(m.sliced(x.buffer, {x.axis: slice(least.bound)}), x.axis, count) if x in tensors else x
        for x in inputs
    ]


def _by_rows(apply: Apply, inputs: Sequence[Any], reduces: bool = False) -> list[Any]:
    """Applies an operator to the buffers, and finds where their rows went by trying it with one row more."""
    inputs = _aligned(inputs)
    results = apply(list(map(buffer_of, inputs)))
    first = next((item for item in inputs if isinstance(item, Counted)), None)
    if first is None:
        return results
    carried: list[Tensor] = []
    for result, longer in zip(results, apply(list(map(_longer, inputs))), strict=True):
        pairs = list(zip(result.shape, longer.shape, strict=True))
        changed = [axis for axis, (size, other) in enumerate(pairs) if size != other]
        _need(
            [pairs[axis] for axis in changed] == [(first.bound, first.bound + 1)] or (reduces and not changed)
        )
        carried.append(Counted(result, changed[0], first.count) if changed else result)
    return carried


def _longer(x: Any) -> Any:
    if isinstance(x, Counted):
        return placeholder(replaced(x.buffer.shape, x.axis, x.bound + 1), x.buffer.dtype)
    return placeholder(x.shape, x.dtype) if isinstance(x, Value) and x.data is None else x


def _elementwise(use: Use, *inputs: Any, **attributes: Any) -> list[Any]:
    _need(not any(map(callable, attributes.values())))  # a subgraph could ask for a buffer's shape
    nodes = ancestors(use.apply(list(map(_longer, _aligned(inputs)))))
    _need(all(OPERATORS[node.op].kind == "elementwise" for node in nodes))
    return _by_rows(use.apply, inputs)


@rule("Gemm", "MatMul", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze")
def _keeping_rows(use: Use, *inputs: Any, **_: Any) -> list[Any]:
    """Each of these either keeps the rows apart and in order, or changes how many there are."""
    _need(not any(map(counts_rows, inputs[1:])) or use.op in ("Gemm", "MatMul"))
    return _by_rows(use.apply, inputs)


@rule("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "MaxPool")
def _batched(use: Use, x: Tensor, *terms: Any, training_mode: int = 0, **_: Any) -> list[Any]:
    _need(_is_open(x, 0) and not training_mode)
    return _by_rows(use.apply, [x, *terms])


@rule("RoiAlign")
def _regions(use: Use, x: Value, *regions: Tensor, **_: Any) -> list[Any]:
    _need(isinstance(x, Value))
    return _by_rows(use.apply, [x, *(_filled(each, 0) for each in regions)])


@rule("CastLike")
def _cast_like(use: Use, x: Tensor, other: Tensor, **_: Any) -> list[Any]:
    return _by_rows(use.apply, [x, buffer_of(other)])


@rule("Shape")
def _shape(use: Use, x: Counted, *, start: int = 0, end: int | None = None) -> Any:
    lengths = [m.reshape(_length(x, axis), [1]) for axis in range(x.buffer.rank)]
    return folded(m.sliced(m.concat(lengths, 0), {0: slice(start, end)}))


@rule("Size")
def _size(use: Use, x: Counted) -> Any:
    return folded(e.mul(x.count, x.buffer.size // x.bound))


def _last(x: Tensor, largest: bool) -> float:
    """What sorts after every element."""
    dtype = buffer_of(x).dtype
    return np.nan if dtype.kind == "f" and not largest else identity("max" if largest else "min", dtype)


_NEUTRAL = {
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "Softmax": "max",
    "LogSoftmax": "max",
}


@rule(*_NEUTRAL, "CumSum", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare")
def _reduction(use: Use, x: Counted, *terms: Any, **_: Any) -> list[Any]:
    neutral = identity(_NEUTRAL.get(use.op, "sum"), x.buffer.dtype)
    return _by_rows(use.apply, [_filled(x, neutral), *terms], reduces=True)


@rule("ReduceMean")
def _mean(use: Use, x: Counted, *terms: Any, **_: Any) -> Any:
    (y,) = _reduction(use, x, *terms)
    if isinstance(y, Counted):
        return y
    _need(y.dtype.kind == "f")
    return e.mul(y, e.cast(e.div(x.bound, e.cast(x.count, np.float64)), y.dtype))


@rule("ArgMax", "ArgMin")
def _place(use: Use, x: Counted, *, select_last_index: int = 0, **_: Any) -> list[Any]:
    return _by_rows(use.apply, [_filled(x, _last(x, use.op == "ArgMax"))], reduces=not select_last_index)


@rule("TopK")
def _top(use: Use, x: Tensor, k: Value | int, *, axis: int = -1, largest: int = 1, **_: Any) -> list[Any]:
    count = _element(k, 0) if isinstance(k, Value) else constant(k, np.int64)
    if isinstance(x, Counted) and not _is_open(x, axis):
        return _by_rows(
            lambda given: use.call("TopK", *given, axis=axis, largest=largest, outputs=2), [x, count]
        )
    buffer = buffer_of(_filled(x, _last(x, bool(largest))))
    bound, axis = min(_bound(count), buffer.shape[axis]), m.axis_of(buffer, axis)
    results = use.call("TopK", buffer, constant([bound]), axis=axis, largest=largest, outputs=2)
    enough = e.bit_not(e.less(_length(x, axis), count))
    return [counted(insisted(result, enough), axis, count) for result in results]


@rule("NonZero")
def _non_zero(use: Use, x: Counted) -> list[Any]:
    return use.apply([x.filled(0)])


@rule("Compress")
def _compress(use: Use, x: Tensor, condition: Counted, *, axis: int | None = None) -> list[Any]:
    _need(isinstance(x, Value) or _is_open(x, axis or 0))
    return use.apply([buffer_of(x), condition.filled(False)])


@rule("NonMaxSuppression")
def _suppression(use: Use, boxes: Tensor, scores: Tensor, *terms: Any, **_: Any) -> list[Any]:
    _need(_is_open(boxes, 1) and _is_open(scores, 2))
    boxes, scores = _aligned([boxes, scores])
    return use.apply([buffer_of(boxes), buffer_of(_filled(scores, -np.inf)), *terms])


@rule("Concat")
def _concat(use: Use, *parts: Tensor, axis: int) -> Any:
    if len(parts) == 1:
        return parts[0]
    if not any(_is_open(part, axis) for part in parts):
        return _by_rows(use.apply, parts)
    _need(all(isinstance(part, Value) or _is_open(part, axis) for part in parts))
    parts = tuple(part for part in parts if buffer_of(part).size)
    (joined,) = use.apply(list(map(buffer_of, parts)))
    used = [x.used() if isinstance(x, Counted) else m.expand(constant(True), [x.shape[axis]]) for x in parts]
    count = reduce(e.add, (_length(part, axis) for part in parts))
    return counted(m.gather(joined, true_places(m.concat(used, 0))[0], axis), m.axis_of(joined, axis), count)


def _within(indices: Tensor, lengths: Value, stale: e.Operand) -> Tensor:
    """Indices that count from the start. One outside its length lies outside any buffer too."""
    index = Term(e.cast(buffer_of(indices), np.int64))
    index = (index < 0).choose(index + lengths, index)
    index = ((index >= 0) & (index < lengths)).choose(index, MAX_TENSOR_BYTES)
    result: Tensor = _filled(_like(indices, index.value), stale)
    return result


@rule("Gather", "GatherElements")
def _gather(use: Use, x: Tensor, indices: Tensor, *, axis: int = 0) -> list[Any]:
    if _is_open(x, axis):
        return _by_rows(use.apply, [buffer_of(x), _within(indices, _length(x, axis), 0)])
    return _by_rows(use.apply, [x, _filled(indices, 0)])


@rule("GatherND")
def _gather_tuples(use: Use, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> list[Any]:
    _need(not _is_open(indices, -1))
    end = batch_dims + buffer_of(indices).shape[-1]
    if isinstance(x, Counted) and batch_dims <= x.axis < end:
        return _by_rows(use.apply, [x.buffer, _within(indices, _shape(use, x, start=batch_dims, end=end), 0)])
    return _by_rows(use.apply, [x, _filled(indices, 0)])


@rule("ScatterElements", "ScatterND")
def _scatter(use: Use, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, **_: Any) -> Tensor:
    """The updates after the count go to a spare row."""
    buffer, (indices, updates) = buffer_of(x), _aligned([indices, updates])
    _need(type(indices) is type(updates) and (isinstance(x, Value) or _is_open(x, axis)))
    axis, size = m.axis_of(buffer, axis), buffer.shape[axis]
    if use.op == "ScatterND":
        _need(not _is_open(indices, -1))
        depth = buffer_of(indices).shape[-1]
        lengths = m.concat([m.reshape(_length(x, i), [1]) for i in range(depth)], 0)
        indices = _within(indices, lengths, constant([size] + [0] * (depth - 1)))
    else:
        indices = _within(indices, _length(x, axis), size)
    longer = m.pad(buffer, replaced([(0, 0)] * buffer.rank, axis, (0, 1)))
    (result,) = use.apply([longer, buffer_of(indices), buffer_of(updates)])
    return _like(x, m.sliced(result, {axis: slice(size)}))


def _shaped(x: Value, shape: Value) -> Tensor:
    """x, broadcast to a shape of which at most one size is open."""
    sizes = _elements(shape)
    buffer, axes = m.expand(x, map(_bound, sizes)), [i for i, size in enumerate(sizes) if size.data is None]
    _need(len(axes) <= 1)
    return counted(buffer, axes[0], sizes[axes[0]]) if axes else buffer


@rule("ConstantOfShape")
def _constant_of_shape(use: Use, shape: Value, **_: Any) -> Tensor:
    return _shaped(use.apply([constant([], np.int64)])[0], shape)


@rule("Expand")
def _expand(use: Use, x: Tensor, shape: Value) -> Any:
    def expanded(given: list[Value]) -> list[Value]:
        return [m.expand(given[0], e.broadcast(*(each.shape for each in given)))]

    return _by_rows(expanded, [x, _shaped(constant(False), shape)])


@rule("Range")
def _range(use: Use, start: Value, limit: Value, delta: Value, **_: Any) -> Tensor:
    _need(number(delta, "step") == 1 and start.dtype.kind == "i")
    count = _element(e.sub(limit, start), 0)
    return counted(e.add(e.cast(positions(_bound(count)), start.dtype), m.reshape(start, ())), 0, count)


@rule("Flatten")
def _flatten(use: Use, x: Counted, *, axis: int = 1) -> Tensor:
    (flat,) = use.apply([x.buffer])
    return _regrouped(x, flat.shape, int(x.axis >= len(x.buffer.shape[:axis])))


@rule("Reshape")
def _reshape(use: Use, x: Counted, shape: Value, *, allowzero: int = 0) -> Tensor:
    sizes = _elements(shape)
    sizes = [_length(x, i) if size_of(n) == Size(0) and not allowzero else n for i, n in enumerate(sizes)]
    numbers = [-1 if size.data is None else int(size.data) for size in sizes]
    unknown = [axis for axis, size in enumerate(sizes) if size.data is None]
    row = x.buffer.size // x.bound
    if -1 not in numbers:
        rows = math.prod(numbers) // row
        whole = insisted(m.sliced(x.buffer, {x.axis: slice(rows)}), e.equal(x.count, rows))
        return m.reshape(whole, numbers)
    if numbers.count(-1) == 1:
        return _regrouped(x, numbers, numbers.index(-1))
    # Beside a size that is left to be worked out, the open one is taken for the count.
    (axis,) = unknown
    _need(_bound(sizes[axis]) == x.bound)
    x = replace(x, count=insisted(x.count, e.equal(x.count, sizes[axis])))
    return _regrouped(x, replaced(numbers, axis, x.bound), axis)


def _regrouped(x: Counted, shape: Sequence[int], axis: int) -> Tensor:
    """The buffer in another shape, where the rows that are used must still come first along `axis`."""
    y = m.reshape(x.buffer, shape)
    _need(math.prod(y.shape[:axis]) == math.prod(x.buffer.shape[: x.axis]))
    count = x.count if y.shape[axis] == x.bound else e.div(e.mul(x.count, y.shape[axis]), x.bound)
    return counted(y, axis, count)


@rule("Slice")
def _slice(use: Use, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = _elements(starts), _elements(ends)
    strides = integers(steps, "steps") or [1] * len(firsts)
    for axis, first, last, step in zip(
        integers(axes, "axes") or range(len(firsts)), firsts, lasts, strides, strict=True
    ):
        if first.data is not None and last.data is not None and not _is_open(x, axis):
            x = _like(x, use.call("Slice", buffer_of(x), first, last, constant([axis]), constant([step])))
        else:
            _need(step > 0 and (isinstance(x, Value) or _is_open(x, axis)))
            x = _rows(x, m.axis_of(buffer_of(x), axis), first, last, step)
    return x


def _rows(x: Tensor, axis: int, first: Value, last: Value, step: int) -> Tensor:
    buffer, length = buffer_of(x), _length(x, axis)
    start, end = (
        folded(e.where(folded(e.less(edge, 0)), e.clip(e.add(e.minimum(edge, 0), length), 0), edge))
        for edge in (first, last)
    )
    start = folded(e.minimum(start, buffer.shape[axis]))
    span = e.clip(e.sub(e.minimum(end, length), start), 0)
    count = span if step == 1 else e.div(e.add(span, step - 1), step)
    if start.data is not None:
        return counted(m.sliced(buffer, {axis: slice(int(start.data), None, step)}), axis, count)
    places = e.add(e.mul(positions(_bound(count)), step), start)
    return counted(m.gather(buffer, e.minimum(places, buffer.shape[axis] - 1), axis), axis, count)


@rule("Pad")
def _pad(
    use: Use, x: Counted, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Any:
    """Only the end of the open axis may be padded by a computed amount."""
    _need(mode == "constant")
    amounts = _elements(pads)
    padded = [m.axis_of(x.buffer, axis) for axis in integers(axes, "axes") or range(x.buffer.rank)]
    count = x.count
    if x.axis in padded:
        first, last = padded.index(x.axis), padded.index(x.axis) + len(padded)
        _need(number(amounts[first], "padding") >= 0)
        count = e.add(e.add(count, amounts[first]), amounts[last])
        amounts[last] = constant(max(_bound(count) - x.bound - int(amounts[first].array), 0))
    fill = (
        m.reshape(value, ())
        if isinstance(value, Value) and value.size
        else constant(value or 0, x.buffer.dtype)
    )
    widths = constant([known(amount, "pads") for amount in amounts])
    return counted(use.call("Pad", x.filled(fill), widths, fill, constant(padded)), x.axis, count)
