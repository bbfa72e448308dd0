"""Matrix products and convolution."""

import math
from collections.abc import Sequence

import numpy as np

from edgewright.formats.onnx.functions import UseFunctionBody
from edgewright.formats.onnx.operators.shapes import stack
from edgewright.formats.onnx.registry import onnx_op, real_type
from edgewright.ir import linear
from edgewright.ir import movement as m
from edgewright.ir.conv_transpose import conv_transpose, swap_filter
from edgewright.ir.elementwise import add, mul
from edgewright.ir.graph import Shape, Value
from edgewright.ir.limits import MAX_TENSOR_BYTES, MAX_UNROLLED_STEPS, MAX_WINDOW, LimitError, check_tensor
from edgewright.ir.linear import Window
from edgewright.ir.operator import require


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
