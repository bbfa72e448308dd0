"""The algebra of reshapes, transposes, slices and joins. It holds for quantized tensors too."""

import math
from collections.abc import Sequence

import numpy as np

from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.movement import concat, reshape, transpose
from edgewright.ir.operator import apply, only_moves
from edgewright.ir.rewrite import Const, Op, remake, rule
from edgewright.ir.strides import Strided
from edgewright.passes.arithmetic import ELEMENTWISE


def moves_freely(*results: Value) -> bool:
    """Whether these nodes only copy elements that have one scale, or none."""
    return all(
        not value.producer.quantized or (only_moves(value.producer) and _one_scale(value))
        for value in results
    )


def _one_scale(value: Value) -> bool:
    return value.quant is None or value.quant.scale.ndim == 0


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def keeps_order(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether a transpose leaves every element where it is in memory."""
    moved = [axis for axis in axes if shape[axis] != 1]
    return moved == sorted(moved)


@rule(Op("reshape", Op("reshape", "x", name="inner", shared=True), name="y"), quantized=True)
def reshape_of_reshape(x: Value, inner: Value, y: Value) -> Value | None:
    return reshape(x, y.shape) if moves_freely(inner, y) else None


@rule(Op("transpose", Op("transpose", "x", name="inner", shared=True), name="y"), quantized=True)
def transpose_of_transpose(x: Value, inner: Value, y: Value) -> Value | None:
    first, second = inner.producer.attrs["axes"], y.producer.attrs["axes"]
    return transpose(x, [first[axis] for axis in second]) if moves_freely(inner, y) else None


@rule(Op("transpose", "x", name="y"), quantized=True)
def transpose_as_reshape(x: Value, y: Value) -> Value | None:
    return reshape(x, y.shape) if moves_freely(y) and keeps_order(x.shape, y.producer.attrs["axes"]) else None


@rule(
    Op("transpose", Op("reshape", Op("transpose", "x", name="inner"), name="middle"), name="y"),
    quantized=True,
)
def transposes_around_reshape(x: Value, inner: Value, middle: Value, y: Value) -> Value | None:
    view = Strided.of(x.shape).transposed(inner.producer.attrs["axes"]).reshaped(middle.shape)
    if view is None or not moves_freely(inner, middle, y):
        return None
    runs = view.transposed(y.producer.attrs["axes"]).runs
    stored = sorted(runs, key=lambda run: -run.stride)
    return reshape(transpose(reshape(x, [run.size for run in stored]), map(stored.index, runs)), y.shape)


def _sliced(x: Value, ranges: Sequence[range]) -> Value:
    return x if tuple(ranges) == tuple(map(range, x.shape)) else apply("slice", x, ranges=tuple(ranges))


@rule(Op("slice", Op("slice", "x", name="inner", shared=True), name="y"), quantized=True)
def slice_of_slice(x: Value, inner: Value, y: Value) -> Value | None:
    if not y.size or not moves_freely(inner, y):
        return None
    pairs = zip(inner.producer.attrs["ranges"], y.producer.attrs["ranges"], strict=True)
    steps = [(first[second[0]], first.step * second.step, len(second)) for first, second in pairs]
    return _sliced(x, [range(start, start + step * count, step) for start, step, count in steps])


@rule(Op("slice", Op("concat", name="joined", shared=True), name="y"), quantized=True)
def slice_of_one_part(joined: Value, y: Value) -> Value | None:
    axis, ranges = joined.producer.attrs["axis"], list(y.producer.attrs["ranges"])
    if not y.size or not moves_freely(joined, y):
        return None
    taken = ranges[axis]
    for part in joined.producer.inputs:
        if taken[0] in range(part.shape[axis]) and taken[-1] in range(part.shape[axis]):
            return _sliced(part, [*ranges[:axis], taken, *ranges[axis + 1 :]])
        taken = range(taken.start - part.shape[axis], taken.stop - part.shape[axis], taken.step)
    return None


@rule(Op("gather", "x", Const("indices"), name="y"), quantized=True)
def gather_as_slice(x: Value, indices: Value, y: Value) -> Value | None:
    if not y.size or not moves_freely(y):
        return None
    axis = y.producer.attrs["axis"]
    taken = indices.array.astype(np.int64).ravel() % x.shape[axis]
    step = int(taken[1] - taken[0]) if taken.size > 1 else 1
    if step == 0 or np.any(np.diff(taken) != step):
        return None
    ranges = list(map(range, x.shape))
    ranges[axis] = range(int(taken[0]), int(taken[-1]) + step, step)
    return reshape(_sliced(x, ranges), y.shape)


@rule(Op("concat", name="y"), quantized=True)
def empty_parts(y: Value) -> Value | None:
    parts = [part for part in y.producer.inputs if part.size]
    if not 0 < len(parts) < len(y.producer.inputs) or not moves_freely(y):
        return None
    return concat(parts, y.producer.attrs["axis"])


@rule(Op("expand", "x", name="y"), quantized=True)
def expand_as_reshape(x: Value, y: Value) -> Value | None:
    return reshape(x, y.shape) if x.size == y.size > 0 and moves_freely(y) else None


RULES = [
    reshape_of_reshape,
    transpose_of_transpose,
    transpose_as_reshape,
    transposes_around_reshape,
    slice_of_slice,
    slice_of_one_part,
    gather_as_slice,
    empty_parts,
    expand_as_reshape,
]


def _operand_shape(operand: Value, result: Shape, wanted: Shape) -> Shape | None:
    """The shape that lets an operand broadcast as before, once the result is reshaped to `wanted`."""
    sizes = (1,) * (len(result) - operand.rank) + operand.shape
    if operand.size == 1:
        return ()
    if sizes == result:
        return wanted if operand.data is not None or operand.op == "reshape" else None
    if squeezed(result) == squeezed(wanted):
        own = (size for size, full in zip(sizes, result, strict=True) if full != 1)
        return tuple(1 if full == 1 else next(own) for full in wanted)
    return wanted[-1:] if operand.size == sizes[-1] == wanted[-1] else None


@rule(Op(ELEMENTWISE, name="y"), quantized=True)
def elementwise_before_reshape(y: Value) -> Value | None:
    """Brings an activation next to the layer that feeds it, where the two can be fused."""
    inputs = y.producer.inputs
    main = next((x for x in inputs if x.op == "reshape" and x.shape == y.shape and moves_freely(x)), None)
    if main is None or y.size < 2 or not all(map(_one_scale, (*inputs, y))):
        return None
    source = main.producer.inputs[0]
    if source.op in (None, "reshape"):
        return None
    operands = []
    for x in inputs:
        if (shape := _operand_shape(x, y.shape, source.shape)) is None:
            return None
        operands.append(source if x is main else reshape(x, shape))
    return reshape(remake(y.producer, operands)[0], y.shape)


@rule(Op("matmul", name="y"), quantized=True)
def transpose_into_weights(y: Value) -> Value | None:
    """A flattened image meets the weights' rows in whatever order it is stored."""
    rows, w, *bias = y.producer.inputs
    if rows.op != "reshape" or w.data is None or w.rank != 2 or not rows.size:
        return None
    turned = rows.producer.inputs[0]
    if turned.op != "transpose" or not moves_freely(rows, turned):
        return None
    if w.quant and w.quant.scale.ndim and w.quant.scale.shape[0] > 1:
        return None
    x, axes = turned.producer.inputs[0], turned.producer.attrs["axes"]
    kept = next((i for i, axis in enumerate(axes) if axis != i), len(axes))
    first = next((i for i in range(kept + 1) if math.prod(x.shape[i:]) == w.shape[0]), None)
    if first is None:
        return None
    order = np.arange(w.shape[0]).reshape(x.shape[first:]).transpose([axis - first for axis in axes[first:]])
    weights = constant(w.array[np.argsort(order.ravel())], quant=w.quant)
    return remake(y.producer, [reshape(x, rows.shape), weights, *bias])[0]


FOR_KERNELS = [elementwise_before_reshape, transpose_into_weights]
