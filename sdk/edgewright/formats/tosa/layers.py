"""Products, pools and the operators that only move elements, in TOSA."""

import math

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.tosa.program import PROPAGATE_NAN, TYPE_CODES, Program, Tensor
from edgewright.formats.tosa.spellings import FLOAT, STORED, Read, moving, on, spells
from edgewright.ir.graph import Array, Node, Shape, constant
from edgewright.ir.integer import store
from edgewright.ir.linear import Window


@spells("matmul", when=on(*FLOAT))
def _matmul(p: Program, node: Node, read: Read) -> Tensor:
    product = batched(p, node, read, (0, 0), "float32")
    if len(node.inputs) == 2:
        return product
    return p.each(
        "ADD",
        product,
        p.reshape(read(node.inputs[2]), (1,) * (node.output.rank - 1) + node.output.shape[-1:]),
    )


def batched(p: Program, node: Node, read: Read, zeros: tuple[int, int], type: str) -> Tensor:
    """MATMUL takes [N, rows, depth] and [N, depth, columns]."""
    (a, b), y = node.inputs[:2], node.output
    if b.size == math.prod(b.shape[-2:]):
        operands = [
            p.reshape(read(a), (1, a.size // a.shape[-1], a.shape[-1])),
            p.reshape(read(b), (1, *b.shape[-2:])),
        ]
    else:
        whole = [_tiled(p, read(x), (*y.shape[:-2], *x.shape[-2:])) for x in (a, b)]
        operands = [p.reshape(x, (math.prod(y.shape[:-2]), *x.shape[-2:])) for x in whole]
    points = [p.constant([zero], x.type) for zero, x in zip(zeros, operands, strict=True)]
    return p.reshape(
        p.add("MATMUL", [*operands, *points], (*operands[0].shape[:2], y.shape[-1]), type), y.shape
    )


def fitted(p: Program, x: Tensor, window: Window, result: Shape) -> tuple[Tensor, list[int]]:
    """TOSA wants the last window to end exactly at the edge: the image cut to that, and its padding."""
    pads, sizes = [], []
    axes = zip(x.shape[1:3], window.pads, window.spans, window.strides, result[1:3], strict=True)
    for size, (before, _), span, stride, count in axes:
        reach = (count - 1) * stride + span - before
        pads += [before, max(reach - size, 0)]
        sizes.append(min(size, reach))
    return p.slice(x, [0] * 4, (x.shape[0], *sizes, x.shape[3])), pads


def is_plain_conv(node: Node) -> bool:
    (x, w, _), window = node.inputs, node.attrs["window"]
    sees_image = all(before < span for (before, _), span in zip(window.pads, window.spans, strict=True))
    return (
        x.rank == 4
        and sees_image
        and (node.attrs["groups"] == 1 or (w.shape[-1] == 1 and w.data is not None))
    )


def convolved(p: Program, node: Node, x: Tensor, w: Tensor, bias: Tensor, zeros: tuple[int, int]) -> Tensor:
    """`w` is laid out by `filters`. The sums have the type of the bias."""
    window, y = node.attrs["window"], node.output
    x, pads = fitted(p, x, window, y.shape)
    points = [p.constant([zero], each.type) for zero, each in zip(zeros, (x, w), strict=True)]
    name = "CONV2D" if node.attrs["groups"] == 1 else "DEPTHWISE_CONV2D"
    attributes = (pads, window.strides, window.dilations, False, TYPE_CODES[bias.type])
    return p.add(name, [x, w, bias, *points], y.shape, bias.type, *attributes)


def filters(p: Program, node: Node, stored: Array, type: str) -> Tensor:
    """A depthwise filter is [height, width, channels, multiplier]."""
    if (groups := node.attrs["groups"]) > 1:
        stored = stored.reshape(groups, -1, *stored.shape[1:3]).transpose(2, 3, 0, 1)
    return p.constant(stored, type)


@spells("conv", when=lambda node: on(*FLOAT)(node) and is_plain_conv(node))
def _conv(p: Program, node: Node, read: Read) -> Tensor:
    x, w, bias = node.inputs
    weights = read(w) if w.data is None else filters(p, node, w.data, "float32")
    return convolved(p, node, read(x), weights, read(bias), (0, 0))


def _is_plain_pool(node: Node) -> bool:
    x, window = node.inputs[0], node.attrs["window"]
    plain = node.attrs.get("kind") != "sum" and not any(map(any, node.attrs.get("counted", ())))
    typed = kind(x) in ("float32", "qint8", "qint16") and x.quant == node.output.quant
    return x.rank == 4 and window.spans == window.taps and window.pads_within_taps and plain and typed


@spells("pool", "average_pool", when=_is_plain_pool)
def _pool(p: Program, node: Node, read: Read) -> Tensor:
    window, y = node.attrs["window"], node.output
    x, pads = fitted(p, read(node.inputs[0]), window, y.shape)
    if node.op == "pool":
        return p.add("MAX_POOL2D", [x], y.shape, x.type, window.taps, window.strides, pads, PROPAGATE_NAN)
    zero, sums = (
        p.constant([y.quant.zero if y.quant else 0], x.type),
        TYPE_CODES["int32" if y.quant else x.type],
    )
    return p.add("AVG_POOL2D", [x, zero, zero], y.shape, x.type, window.taps, window.strides, pads, sums)


@spells("reshape", when=moving(*STORED, "bool"))
def _reshape(p: Program, node: Node, read: Read) -> Tensor:
    return p.reshape(read(node.inputs[0]), node.output.shape)


@spells("transpose", when=moving(*STORED, "bool"))
def _transpose(p: Program, node: Node, read: Read) -> Tensor:
    x = read(node.inputs[0])
    return p.add("TRANSPOSE", [x], node.output.shape, x.type, node.attrs["axes"])


def _tiled(p: Program, x: Tensor, shape: Shape) -> Tensor:
    x = p.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    times = [size // own for size, own in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else p.add("TILE", [x, p.sizes(times)], shape, x.type)


@spells("expand", when=moving(*STORED, "bool"))
def _expand(p: Program, node: Node, read: Read) -> Tensor:
    return _tiled(p, read(node.inputs[0]), node.output.shape)


@spells("concat", when=moving(*STORED, "bool"))
def _concat(p: Program, node: Node, read: Read) -> Tensor:
    type, axis = node.output.dtype.name, node.attrs["axis"]
    # Arm's validator takes no int16 here in version 1.0.
    parts = [p.cast(read(x), "int32" if type == "int16" else type) for x in node.inputs]
    while len(parts) > 1:  # the 8K level takes lists of 64
        joined, parts = parts[:64], parts[64:]
        shape = (*joined[0].shape[:axis], sum(x.shape[axis] for x in joined), *joined[0].shape[axis + 1 :])
        parts.insert(0, p.add("CONCAT", joined, shape, joined[0].type, axis))
    return p.cast(parts[0], type)


@spells("pad", when=moving(*STORED, "bool"))
def _pad(p: Program, node: Node, read: Read) -> Tensor:
    x, y, fill = read(node.inputs[0]), node.output, node.attrs["value"]
    if y.quant:
        fill = store(constant(fill, np.float32), y.quant).array
    amounts = p.sizes([size for pair in node.attrs["pads"] for size in pair])
    return p.add("PAD", [x, amounts, p.constant([fill], x.type)], y.shape, x.type)


def _gathered(p: Program, x: Tensor, indices: Tensor, axis: int, shape: Shape) -> Tensor:
    """GATHER takes [N, K, C] by indices of [N, W]."""
    outer, inner, count = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]), math.prod(indices.shape)
    rows = p.reshape(x, (outer, x.shape[axis], inner))
    each = _tiled(p, p.reshape(indices, (1, count)), (outer, count))
    return p.reshape(p.add("GATHER", [rows, each], (outer, count, inner), x.type), shape)


@spells("gather", when=lambda node: moving(*STORED)(node) and kind(node.inputs[1]) == "int32")
def _gather(p: Program, node: Node, read: Read) -> Tensor:
    x, indices = map(read, node.inputs)
    return _gathered(p, x, indices, node.attrs["axis"], node.output.shape)


def _is_run(part: range) -> bool:
    return part.step == 1 or len(part) == 1


@spells("slice", when=lambda node: moving(*STORED, *["bool"] * all(map(_is_run, node.attrs["ranges"])))(node))
def _slice(p: Program, node: Node, read: Read) -> Tensor:
    x, ranges = read(node.inputs[0]), node.attrs["ranges"]
    runs = [part if _is_run(part) else range(size) for part, size in zip(ranges, x.shape, strict=True)]
    x = p.slice(x, [run.start for run in runs], tuple(map(len, runs)))
    for axis, part in enumerate(ranges):
        if not _is_run(part):
            x = _gathered(
                p, x, p.constant(part, "int32"), axis, (*x.shape[:axis], len(part), *x.shape[axis + 1 :])
            )
    return x
