"""Restates operators on tensors of one to four axes, which is what circle's kernels index."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from edgewright.formats.circle.builtins import MAX_RANK
from edgewright.formats.circle.lowering import ANY_ELEMENTWISE, lowers
from edgewright.ir.attention import swap_last
from edgewright.ir.elementwise import add, cast, convert, mul
from edgewright.ir.graph import Node, Quant, Shape, Value, constant
from edgewright.ir.linear import matmul
from edgewright.ir.movement import concat, expand, gather, pad, reshape, transpose
from edgewright.ir.operator import apply
from edgewright.ir.resize import resize_axis
from edgewright.ir.rewrite import remake
from edgewright.targets.runtimes import Runtime


def _awkward(node: Node) -> bool:
    return not node.output.rank or any(value.rank > MAX_RANK for value in (*node.inputs, node.output))


def _one_scale(*values: Value) -> bool:
    return all(not value.quant or not value.quant.scale.ndim for value in values)


def around(x: Value, first: int, last: int | None = None) -> Value:
    """As [outer, n, inner], where n is one axis, or those up to `last`."""
    stop = (first if last is None else last) + 1
    return reshape(x, map(math.prod, (x.shape[:first], x.shape[first:stop], x.shape[stop:])))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _merged(shapes: Sequence[Shape], result: Shape) -> list[Shape]:
    """Joins neighbouring axes along which the same operands are broadcast."""
    columns = zip(*((1,) * (len(result) - len(shape)) + shape for shape in shapes), result, strict=True)
    runs = itertools.groupby((sizes for sizes in columns if sizes[-1] > 1), lambda s: [n > 1 for n in s])
    joined = [[math.prod(sizes) for sizes in zip(*run, strict=True)] for _, run in runs]
    return list(zip(*joined, strict=True)) or [(1,)] * (len(shapes) + 1)


@lowers("reshape", "transpose", "expand", "slice", "pad", "gather", "pool", "resize", quantized=True)
def _requantize_apart(node: Node, _: Runtime) -> Value | None:
    """What only picks elements keeps their scale. A change of scale is then a step of its own."""
    x, y = node.inputs[0], node.output
    if not x.quant or x.quant == y.quant or not _one_scale(x) or node.attrs.get("kind") == "sum":
        return None
    if node.attrs.get("value") or any(
        each and each.mode != "nearest" for each in node.attrs.get("samplings", ())
    ):
        return None
    return convert(apply(node.op, *node.inputs, quant=x.quant, **node.attrs), y.quant)


@lowers("convert", quantized=True)
def _by_way_of_uint8(node: Node, runtime: Runtime) -> Value | None:
    """onert's QUANTIZE writes uint8 from floats, whatever it is asked for."""
    x, quant = node.inputs[0], node.output.quant
    if x.quant or not quant or quant.dtype != np.int8 or runtime.has("QUANTIZE", "qint8"):
        return None
    return convert(convert(x, Quant.of(quant.scale, quant.zero + 128, np.uint8)), quant)


@lowers(ANY_ELEMENTWISE, quantized=True)
def _elementwise(node: Node, _: Runtime) -> Value | None:
    y = node.output
    if not _awkward(node) or not _one_scale(*node.inputs, y):
        return None
    *shapes, result = _merged([x.shape for x in node.inputs], y.shape)
    if len(result) > MAX_RANK:
        operands = [reshape(expand(x, y.shape), [-1]) for x in node.inputs]
    else:
        operands = list(map(reshape, node.inputs, shapes))
    return reshape(remake(node, operands)[0], y.shape)


@lowers("expand", quantized=True)
def _expand(node: Node, _: Runtime) -> Value | None:
    x, y = node.inputs[0], node.output
    if not _one_scale(x) or (x.rank == y.rank and not _awkward(node)):
        return None
    shape, result = _merged([x.shape], y.shape)
    x = reshape(x, shape)
    if len(result) <= MAX_RANK:
        return reshape(expand(x, result), y.shape)
    for axis, size in enumerate(result):
        rows = around(x, axis)
        x = reshape(expand(rows, _resized(rows.shape, 1, size)), _resized(x.shape, axis, size))
    return reshape(x, y.shape)


@lowers("transpose", quantized=True)
def _transpose(node: Node, _: Runtime) -> Value | None:
    x, wanted = node.inputs[0], node.attrs["axes"]
    if not _awkward(node) or not _one_scale(x):
        return None
    kept = [axis for axis in range(x.rank) if x.shape[axis] > 1]
    runs: list[list[int]] = []  # axes that stay neighbours travel as one
    for axis in filter(kept.__contains__, wanted):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    order = sorted(runs)
    sizes = {run[0]: math.prod(x.shape[axis] for axis in run) for run in runs}
    if len(runs) <= MAX_RANK:
        x = transpose(reshape(x, (sizes[run[0]] for run in order)), map(order.index, runs))
        return reshape(x, node.output.shape)
    for place, run in enumerate(runs):
        if (found := order.index(run)) != place:
            parts = (order[:place], order[place:found], [run], order[found + 1 :])
            blocks = [math.prod(sizes[each[0]] for each in part) for part in parts]
            x = transpose(reshape(x, blocks), (0, 2, 1, 3))
            order.insert(place, order.pop(found))
    return reshape(x, node.output.shape)


@lowers("slice", "pad", quantized=True)
def _axis_by_axis(node: Node, _: Runtime) -> Value | None:
    x, y = node.inputs[0], node.output
    if not _awkward(node) or not _one_scale(x) or x.quant != y.quant:
        return None
    for axis, size in enumerate(y.shape):
        rows = around(x, axis)
        if node.op == "pad":
            rows = pad(rows, [(0, 0), node.attrs["pads"][axis], (0, 0)], node.attrs["value"])
        elif (taken := node.attrs["ranges"][axis]) != range(x.shape[axis]):
            rows = apply("slice", rows, ranges=(range(rows.shape[0]), taken, range(rows.shape[2])))
        x = reshape(rows, _resized(x.shape, axis, size))
    return x


@lowers("concat", quantized=True)
def _concat(node: Node, _: Runtime) -> Value | None:
    y, axis = node.output, node.attrs["axis"]
    if not _one_scale(y, *node.inputs):
        return None
    if any(part.quant != y.quant for part in node.inputs):
        return concat([convert(part, y.quant) for part in node.inputs], axis)
    if not all(part.size for part in node.inputs):
        return concat([part for part in node.inputs if part.size], axis)
    return (
        reshape(concat([around(part, axis) for part in node.inputs], 1), y.shape) if _awkward(node) else None
    )


@lowers("gather", quantized=True)
def _gather(node: Node, _: Runtime) -> Value | None:
    (x, indices), y = node.inputs, node.output
    if not _one_scale(x) or x.quant != y.quant:
        return None
    if indices.dtype not in (np.int32, np.int64):
        return gather(x, cast(indices, np.int32), node.attrs["axis"])
    if indices.rank and not _awkward(node):
        return None
    return reshape(gather(around(x, node.attrs["axis"]), reshape(indices, [-1]), 1), y.shape)


@lowers("gather", quantized=True)
def _table_in_bytes(node: Node, runtime: Runtime) -> Value | None:
    """GATHER takes one scale. A table with one for each row gives whole steps, which are then scaled."""
    (table, indices), quant = node.inputs, node.inputs[0].quant
    if table.data is None or node.attrs["axis"] or node.output.quant or not runtime.has("GATHER", "quint8"):
        return None
    if not quant or quant.bits != 8 or quant.scale.shape != (len(table.data), 1) or np.ptp(quant.zero):
        return None
    low = np.iinfo(table.dtype).min
    stored = table.data.view(np.uint8) ^ np.uint8(-low)
    steps = gather(constant(stored, quant=Quant.of(1, quant.zero.max() - low, np.uint8)), indices, 0)
    return mul(convert(steps, None), gather(constant(quant.scale, np.float32), indices, 0))


@lowers("reduce", "mean")
def _reduce(node: Node, _: Runtime) -> Value | None:
    x = node.inputs[0]
    axes = sorted(axis % x.rank for axis in node.attrs["axes"])
    if axes and not _awkward(node):
        return None
    for _key, pairs in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        run = [axis for _, axis in pairs]
        rows = remake(node, [around(x, run[0], run[-1])], axes=(1,))[0]
        x = reshape(rows, (1 if axis in run else size for axis, size in enumerate(x.shape)))
    return x


@lowers("softmax", quantized=True)
def _softmax(node: Node, _: Runtime) -> Value | None:
    x, axis = node.inputs[0], node.attrs["axis"]
    rows = around(x, axis)
    if axis == x.rank - 1 and not _awkward(node):
        return None
    if rows.shape[2] == 1:
        return reshape(remake(node, [reshape(x, rows.shape[:2])], axis=1)[0], x.shape)
    return reshape(swap_last(remake(node, [swap_last(rows)], axis=2)[0]), x.shape)


@lowers("rms_norm")
def _rms_norm(node: Node, runtime: Runtime) -> Value | None:
    x, scale = node.inputs
    if x.rank in (3, 4) or not runtime.has("RMS_NORM", str(x.dtype)):
        return None
    return reshape(remake(node, [reshape(x, (1, -1, x.shape[-1])), scale])[0], x.shape)


@lowers("instance_norm")
def _instance_norm(node: Node, runtime: Runtime) -> Value | None:
    x, *terms = node.inputs
    if not runtime.has("INSTANCE_NORM", str(x.dtype)):
        return None
    last = node.attrs["channels_last"]
    channels = x.shape[-1 if last else 1]
    if node.attrs["groups"] != channels or not last or x.rank == 4:
        return None
    return reshape(remake(node, [reshape(x, (x.shape[0], 1, -1, channels)), *terms])[0], x.shape)


@lowers("resize", quantized=True)
def _resize(node: Node, _: Runtime) -> Value | None:
    x, y, samplings = node.inputs[0], node.output, node.attrs["samplings"]
    axes = [axis for axis, sampling in enumerate(samplings) if sampling]
    if x.quant != y.quant:
        return None
    if len(axes) <= 2 and axes[-1] - axes[0] < 2 and (x.rank != 4 or not set(axes) <= {1, 2}):
        sizes = (*(x.shape[axis] for axis in axes), 1)[:2]
        image = reshape(x, (math.prod(x.shape[: axes[0]]), *sizes, -1))
        pair = (*(samplings[axis] for axis in axes), None)[:2]
        return reshape(remake(node, [image], samplings=(None, *pair, None))[0], y.shape)
    if x.quant and all(samplings[axis].mode == "nearest" for axis in axes):
        for axis in reversed(axes):
            x = resize_axis(x, axis, samplings[axis])
        return x
    return None


@lowers("matmul", quantized=True)
def _dense_rows(node: Node, runtime: Runtime) -> Value | None:
    (x, w, *bias), y = node.inputs, node.output
    most = MAX_RANK if runtime.dense_keeps_axes else 2
    if w.data is None or w.size != math.prod(w.shape[-2:]) or (w.rank == 2 and x.rank <= most):
        return None
    return reshape(remake(node, [reshape(x, (-1, x.shape[-1])), reshape(w, w.shape[-2:]), *bias])[0], y.shape)


@lowers("matmul")
def _batch_matmul(node: Node, _: Runtime) -> Value | None:
    (a, b, *bias), y = node.inputs, node.output
    if bias and (b.data is None or b.rank > 2 or bias[0].data is None):
        return add(matmul(a, b), bias[0])
    if a.data is not None:  # onert takes a constant only on the right
        return swap_last(matmul(swap_last(b), swap_last(a)))
    if (b.data is not None and b.rank == 2) or a.rank == b.rank <= MAX_RANK:
        return None
    *batches, result = _merged([a.shape[:-2], b.shape[:-2]], y.shape[:-2])
    if len(result) > MAX_RANK - 2:
        a, b = (expand(x, (*y.shape[:-2], *x.shape[-2:])) for x in (a, b))
        batches = [(-1,), (-1,)]
    a, b = (reshape(x, (*batch, *x.shape[-2:])) for x, batch in zip((a, b), batches, strict=True))
    return reshape(matmul(a, b), y.shape)


@lowers("pad")
def _pad_by_joining(node: Node, _: Runtime) -> Value:
    x = node.inputs[0]
    for axis, pair in enumerate(node.attrs["pads"]):
        before, after = (
            constant(np.full(_resized(x.shape, axis, n), node.attrs["value"], x.dtype)) for n in pair
        )
        x = concat([part for part in (before, x, after) if part.size], axis)
    return x
