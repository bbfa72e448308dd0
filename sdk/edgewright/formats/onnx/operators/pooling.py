"""Pooling."""

from collections.abc import Callable, Sequence
from functools import reduce as fold
from operator import and_

import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.operators.indexing import flat_index
from edgewright.formats.onnx.operators.linear import window_of
from edgewright.formats.onnx.registry import onnx_op
from edgewright.ir import linear
from edgewright.ir import movement as m
from edgewright.ir.elementwise import absolute, mul, power, sqrt
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.linear import Window
from edgewright.ir.reductions import mean, reduce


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
    if count_include_pad and not pads and auto_pad == "NOTSET" and window.padded:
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
