"""Matrix products, convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold
from operator import and_

import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.functions import UseFunctionBody
from edgewright.formats.onnx.operators.indexing import flat_index
from edgewright.formats.onnx.operators.shapes import stack
from edgewright.formats.onnx.registry import onnx_op, real_type
from edgewright.ir import linear
from edgewright.ir import movement as m
from edgewright.ir.conv_transpose import conv_transpose, swap_filter
from edgewright.ir.elementwise import absolute, add, mul, power, sqrt
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.limits import MAX_TENSOR_BYTES, MAX_UNROLLED_STEPS, MAX_WINDOW, LimitError, check_tensor
from edgewright.ir.linear import Window
from edgewright.ir.operator import require
from edgewright.ir.reductions import mean, reduce


@onnx_op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    left = m.reshape(a, (1, a.size)) if a.rank == 1 else a
    right = m.reshape(b, (b.size, 1)) if b.rank == 1 else b
    product = linear.matmul(left, right)
    return m.reshape(product, product.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))


@onnx_op("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if real_type(a).kind != "f" and (alpha, beta) != (1, 1):
        raise UseFunctionBody
    a = m.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = m.transpose(b, (1, 0)) if transB else b
    c = None if c is None or beta == 0 else c if beta == 1 else mul(c, beta)
    if alpha == 1 and a.rank > 1 and c and c.shape in (b.shape[-1:], (1, b.shape[-1])):
        return linear.matmul(a, b, m.reshape(c, b.shape[-1:]))
    product = matmul(a, b) if alpha == 1 else mul(matmul(a, b), alpha)
    return add(product, c) if c else product


def window_of(
    space: Shape,
    taps: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """ONNX's attributes as a Window over an image of this size."""
    if max(*taps, *strides, *dilations, *pads, 0) > MAX_WINDOW:
        raise LimitError(f"its window has a size, stride or padding of more than {MAX_WINDOW:,}")
    window = Window.of(taps, strides, dilations)
    require(auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"bad auto_pad {auto_pad!r}")
    pairs = list(zip(pads[: len(taps)], pads[len(taps) :], strict=True)) if auto_pad != "VALID" else []
    if auto_pad.startswith("SAME"):
        axes = zip(space, window.strides, window.spans, strict=True)
        totals = [max((size - 1) // stride * stride + span - size, 0) for size, stride, span in axes]
        pairs = [(total // 2, total - total // 2) for total in totals]
        pairs = pairs if auto_pad == "SAME_UPPER" else [(more, less) for less, more in pairs]
    window = Window.of(taps, strides, dilations, pairs)
    check_tensor(
        tuple(size + sum(pads) for size, pads in zip(space, window.pads, strict=True)), np.dtype(np.float32)
    )
    return window


@onnx_op("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape or w.shape[2:], strides, dilations, pads, auto_pad)
    if len(window.taps) == 3 and w.data is not None and x.nbytes * window.taps[0] < MAX_TENSOR_BYTES:
        return _conv_by_slices(x, w, bias, window, group)
    return linear.conv(x, w, bias, window, group)


def _conv_by_slices(x: Value, w: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """3-D on the 2-D kernels: each output slice is an image, and the slices that it reads are channels."""
    taps, stride, dilation = window.taps[0], window.strides[0], window.dilations[0]
    depth = window.positions(x.shape[2:])[0]
    padded = m.pad(x, [(0, 0), (0, 0), window.pads[0], (0, 0), (0, 0)])
    seen = [
        m.sliced(padded, {2: slice(t * dilation, t * dilation + (depth - 1) * stride + 1, stride)})
        for t in range(taps)
    ]
    images = m.reshape(m.move_axis(stack(seen, 2), 3, 1), (x.shape[0] * depth, -1, *x.shape[3:]))
    plane = Window(window.taps[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
    result = linear.conv(images, m.reshape(w, (w.shape[0], -1, *w.shape[3:])), bias, plane, groups)
    return m.move_axis(m.reshape(result, (x.shape[0], depth, *result.shape[1:])), 1, 2)


def rounded_up(window: Window, space: Shape) -> Window:
    """`ceil_mode`: pads the end for one more window, unless that would start beyond the image."""
    pads = []
    for size, (before, after), span, stride in zip(
        space, window.pads, window.spans, window.strides, strict=True
    ):
        last = -((span - size - before - after) // stride)
        if last * stride >= size + before:
            last -= 1
        pads.append((before, max(last * stride + span - size - before, 0)))
    return Window.of(window.taps, window.strides, window.dilations, pads)


@onnx_op("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    outputs: int,
) -> list[Value]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = rounded_up(window, x.shape[2:]) if ceil_mode else window
    best = linear.pool(x, "max", window)
    return [best, _places_of(best, x, window, storage_order)] if outputs > 1 else [best]


def _places_of(best: Value, x: Value, window: Window, columns_first: int) -> Value:
    """The first place in each window that holds its maximum, counted through the whole of x."""
    space = x.shape[2:]

    def place(n: Term, channel: Term, *i: Term) -> Term:
        out, tap = i[: len(space)], i[len(space) :]
        axes = zip(out, window.strides, tap, window.dilations, window.pads, strict=True)
        source = [o * stride + t * dilation - before for o, stride, t, dilation, (before, _) in axes]
        element = at(x, n, channel, *source)
        found = element.equals(at(best, n, channel, *out)) | ~element.equals(element)
        found = fold(and_, map(Term.within, source, space), found)
        return found.choose(flat_index(x.shape, [n, channel, *source]), x.size)

    places = index_map(best.shape, place, window.taps, "min")
    if columns_first:
        reordered = (
            np.arange(x.size).reshape(*x.shape[:2], *space[::-1]).transpose(0, 1, *range(-1, 1 - x.rank, -1))
        )
        return m.gather(constant(reordered.ravel()), places, 0)
    return places


@onnx_op("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    given = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = rounded_up(given, x.shape[2:]) if ceil_mode else given
    if count_include_pad and not pads and auto_pad == "NOTSET" and np.any(window.pads):
        raise UnsupportedError(
            "with count_include_pad and ceil_mode but no pads, ONNX's reference and onnxruntime divide the "
            "last window differently; give the node pads of zero to divide as onnxruntime and torch do"
        )
    counted = tuple((a, min(b, most)) for (a, b), (_, most) in zip(given.pads, window.pads, strict=True))
    return linear.average_pool(x, window, counted if count_include_pad else ())


@onnx_op("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return mean(x, range(2, x.rank))


@onnx_op("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduce(x, "max", range(2, x.rank))


def lp_norm(x: Value, p: float, summed: Callable[[Value], Value]) -> Value:
    if p == 1:
        return summed(absolute(x))
    return sqrt(summed(mul(x, x))) if p == 2 else power(summed(power(absolute(x), p)), 1 / p)


@onnx_op("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    given = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = rounded_up(given, x.shape[2:]) if ceil_mode else given
    return lp_norm(x, p, lambda powers: linear.pool(powers, "sum", window))


@onnx_op("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return lp_norm(x, p, lambda powers: reduce(powers, "sum", range(2, x.rank)))


@onnx_op("ConvTranspose")
def conv_transpose_(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    space = x.shape[2:]
    window = window_of(space, kernel_shape or w.shape[2:], strides, dilations, pads)
    if math.prod(window.strides) > MAX_UNROLLED_STEPS:
        raise LimitError(f"its strides multiply to more than {MAX_UNROLLED_STEPS}")
    extra = np.array(output_padding or [0] * len(space))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(space) :] or np.multiply(space, window.strides)
        surplus = np.subtract(space, 1) * window.strides + window.spans + extra - wanted
        extra, cut = extra + np.maximum(-surplus, 0), np.maximum(surplus, 0)
        before = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
        window = Window.of(
            window.taps, window.strides, window.dilations, list(zip(before, cut - before, strict=True))
        )
    return conv_transpose(x, swap_filter(w, group), bias, window, group, extra=extra.tolist())
