"""Restates convolutions and pools as circle has them: 2-D, in one group, and with SAME or VALID padding."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from edgewright.formats.circle.builtins import is_plain_transposed, kind, sliding
from edgewright.formats.circle.lower_shapes import around
from edgewright.formats.circle.lowering import lowers
from edgewright.formats.circle.products import is_integer_product
from edgewright.ir.elementwise import add, maximum, mul
from edgewright.ir.graph import Node, Quant, Value, constant
from edgewright.ir.linear import Window, average_pool, conv
from edgewright.ir.movement import concat, pad, reshape, sliced, transpose
from edgewright.ir.operator import apply
from edgewright.ir.reductions import identity
from edgewright.ir.rewrite import remake
from edgewright.targets.runtimes import Runtime


def _unpadded(window: Window) -> Window:
    return replace(window, pads=((0, 0),) * len(window.taps))


def _padded(x: Value, window: Window, fill: float = 0) -> Value:
    return pad(x, ((0, 0), *window.pads, (0, 0)), fill)


def _rearranged(w: Value, move: Callable[[Value], Value], rows: slice = slice(None)) -> Value:
    """Some of a filter's outputs, with its other axes moved about. Each output keeps its scale."""
    if not w.quant or not w.quant.scale.ndim:
        return move(sliced(w, {0: rows}))
    stored = move(constant(w.array[rows])).array
    along = (-1, *[1] * (stored.ndim - 1))
    scale, zero = (part[rows].reshape(along) for part in (w.quant.scale, w.quant.zero))
    return constant(stored, quant=Quant.of(scale, zero, w.dtype, w.quant.bits))


def _taps(x: Value, axis: int, window: Window, index: int, count: int) -> list[Value]:
    """What each tap along one axis sees of a padded tensor."""
    step, stride = window.dilations[index], window.strides[index]
    starts = range(0, window.taps[index] * step, step)
    return [sliced(x, {axis: slice(start, start + (count - 1) * stride + 1, stride)}) for start in starts]


@lowers("conv", quantized=True)
def _conv(node: Node, runtime: Runtime) -> Value | None:
    (x, w, bias), y, window, groups = node.inputs, node.output, node.attrs["window"], node.attrs["groups"]
    if node.quantized and not (is_integer_product(node) and runtime.has("CONV_2D", kind(x))):
        return None
    if bias.data is None:
        return add(conv(x, w, None, window, groups, channels_last=True), bias)
    if x.rank > 4:
        return _fewer_axes(node)
    if not sliding(x.shape, window, y.shape):
        return remake(node, [_padded(x, window), w, bias], window=_unpadded(window))[0]
    if groups == 1 or (w.data is not None and (w.shape[-1] == 1 or runtime.grouped_conv)):
        return None
    parts, depth, outputs = [], w.shape[-1], w.shape[0] // groups
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        image = sliced(x, {-1: slice(group * depth, (group + 1) * depth)})
        terms = [_rearranged(term, lambda same: same, rows) for term in (w, bias)]
        parts += remake(node, [image, *terms], groups=1)
    return concat(parts, -1)


def _fewer_axes(node: Node) -> Value:
    """The taps along the first axis become more channels, and its positions more images."""
    (x, w, bias), y, window, groups = node.inputs, node.output, node.attrs["window"], node.attrs["groups"]
    padded = pad(x, [(0, 0), window.pads[0], *[(0, 0)] * (x.rank - 2)])
    views = [reshape(view, (-1, groups, w.shape[-1])) for view in _taps(padded, 1, window, 0, y.shape[1])]
    images = reshape(concat(views, 2), (y.shape[0] * y.shape[1], *x.shape[2:-1], -1))

    def move(filters: Value) -> Value:
        return reshape(
            transpose(filters, (0, *range(2, w.rank - 1), 1, -1)), (w.shape[0], *window.taps[1:], -1)
        )

    rest = Window(window.taps[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
    return reshape(remake(node, [images, _rearranged(w, move), bias], window=rest)[0], y.shape)


@lowers("matmul", quantized=True)
def _dense_as_conv(node: Node, runtime: Runtime) -> Value | None:
    """Where FULLY_CONNECTED is missing or ignores all scales but the first, CONV_2D is right."""
    x, w, *bias = node.inputs
    if not is_integer_product(node) or not runtime.has("CONV_2D", kind(x)):
        return None
    filters = reshape(transpose(w, (1, 0)), (w.shape[1], 1, 1, w.shape[0]))
    terms = bias or [constant(np.zeros(w.shape[1], np.float32))]
    image, attrs = reshape(x, (1, 1, -1, w.shape[0])), {"window": Window.of((1, 1)), "channels_last": True}
    return reshape(
        apply("conv", image, filters, *terms, quant=node.output.quant, groups=1, **attrs), node.output.shape
    )


@lowers("conv_transpose")
def _cropped_afterwards(node: Node, runtime: Runtime) -> Value | None:
    window, extra, y = node.attrs["window"], node.attrs["extra"], node.output
    if not is_plain_transposed(node) or not runtime.has("TRANSPOSE_CONV", kind(y)):
        return None
    if not window.padded or any(more > after for more, (_, after) in zip(extra, window.pads, strict=True)):
        return None
    whole = remake(node, node.inputs, window=_unpadded(window), extra=(0, 0))[0]
    return sliced(
        whole, {i + 1: slice(before, before + y.shape[i + 1]) for i, (before, _) in enumerate(window.pads)}
    )


@lowers("pool", quantized=True)
def _pool(node: Node, runtime: Runtime) -> Value | None:
    x, y, window, how = node.inputs[0], node.output, node.attrs["window"], node.attrs["kind"]
    if node.quantized and (how == "sum" or x.quant != y.quant):
        return None
    if not (how == "max" and x.rank != 4) and window.padded:
        fill = 0 if how == "sum" else float(np.finfo(np.float32).min) if x.quant else identity(how, x.dtype)
        return remake(node, [_padded(x, window, fill)], window=_unpadded(window))[0]
    if x.rank != 4:  # a maximum or a sum can be taken one axis at a time
        for index, axis in enumerate(range(1, x.rank - 1)):
            rows = around(x, axis)
            taps, strides, dilations = (
                (part[index], 1) for part in (window.taps, window.strides, window.dilations)
            )
            line = Window(taps, strides, dilations, (window.pads[index], (0, 0)))
            pooled = remake(node, [reshape(rows, (*rows.shape[:2], 1, -1))], window=line)[0]
            x = reshape(pooled, (*y.shape[: axis + 1], *x.shape[axis + 1 :]))
        return x
    if node.quantized:
        return None
    if how == "sum" and window.spans == window.taps and runtime.has("AVERAGE_POOL_2D", kind(x)):
        return mul(average_pool(x, window, channels_last=True), math.prod(window.taps))
    for index in range(2):
        x = reduce(add if how == "sum" else maximum, _taps(x, index + 1, window, index, y.shape[index + 1]))
    return x


@lowers("average_pool", quantized=True)
def _average_pool(node: Node, runtime: Runtime) -> Value | None:
    x, y, window = node.inputs[0], node.output, node.attrs["window"]
    if x.rank != 4:
        return None
    if window.pads == node.attrs["counted"] and window.padded:
        return remake(node, [_padded(x, window)], window=_unpadded(window), counted=((0, 0), (0, 0)))[0]
    return None if window.padded else _as_depthwise(x, window, y, runtime)


@lowers("mean", quantized=True)
def _mean(node: Node, runtime: Runtime) -> Value | None:
    x, y = node.inputs[0], node.output
    axes = sorted(axis % x.rank for axis in node.attrs["axes"])
    if not x.quant or not axes or axes != list(range(axes[0], axes[-1] + 1)):
        return None
    if x.rank != 4 or axes != [1, 2]:
        rows = around(x, axes[0], axes[-1])
        x = reshape(rows, (rows.shape[0], 1, *rows.shape[1:]))
    window = Window.of(x.shape[1:3])
    if x.quant == y.quant and runtime.has("AVERAGE_POOL_2D", kind(x)):
        attrs = {"window": window, "counted": ((0, 0), (0, 0)), "channels_last": True}
        return reshape(apply("average_pool", x, quant=y.quant, **attrs), y.shape)
    result = _as_depthwise(x, window, y, runtime)
    return result and reshape(result, y.shape)


def _as_depthwise(x: Value, window: Window, y: Value, runtime: Runtime) -> Value | None:
    """An integer pool keeps its input's scale, but a filter of ones may write any other."""
    if not x.quant or kind(x) != kind(y) or not runtime.has("DEPTHWISE_CONV_2D", kind(x)):
        return None
    channels = x.shape[-1]
    ones = constant(np.ones((channels, *window.taps, 1)), quant=Quant.of(1 / math.prod(window.taps)))
    bias = constant(np.zeros(channels, np.float32))
    return apply("conv", x, ones, bias, quant=y.quant, window=window, groups=channels, channels_last=True)
