"""Rules for convolutions and pools that follow from their windows."""

from dataclasses import replace
from typing import Any

from edgewright.ir.graph import Graph, Node, Value, constant
from edgewright.ir.linear import Window, image_parts
from edgewright.ir.movement import reshape, sliced
from edgewright.ir.operator import OPERATORS, apply
from edgewright.ir.rewrite import Op, remake, rule, subgraphs, transform
from edgewright.passes.movement import moves_freely


def _spatial_axes(y: Value) -> range:
    return range(1, y.rank - 1) if y.producer.attrs["channels_last"] else range(2, y.rank)


@rule(Op("conv", Op("pad", "x", name="padded", shared=True), "w", "bias", name="y"), quantized=True)
def pad_into_conv(x: Value, padded: Value, w: Value, bias: Value, y: Value) -> Value | None:
    pads, window, axes = padded.producer.attrs["pads"], y.producer.attrs["window"], _spatial_axes(y)
    if padded.producer.attrs["value"] != 0 or not moves_freely(padded) or not x.size:
        return None
    if any(any(pair) for axis, pair in enumerate(pads) if axis not in axes):
        return None
    total = tuple(
        (a + pads[axis][0], b + pads[axis][1]) for axis, (a, b) in zip(axes, window.pads, strict=True)
    )
    return remake(y.producer, [x, w, bias], window=replace(window, pads=total))[0]


@rule(Op("conv", "x", "w", "bias", name="y"))
def taps_that_see_only_padding(x: Value, w: Value, bias: Value, y: Value) -> Value | None:
    """On an image smaller than its filter, the outer taps never meet a pixel."""
    window, crops, pads = y.producer.attrs["window"], {}, []
    for i, axis in enumerate(_spatial_axes(y)):
        (before, after), step, taps = window.pads[i], window.dilations[i], window.taps[i]
        travel = (y.shape[axis] - 1) * window.strides[i]
        first = max(0, -((travel - before) // step))
        last = min(taps - 1, (before + x.shape[axis] - 1) // step)
        pads.append((before - first * step, after - (taps - 1 - last) * step))
        if first > last or min(pads[-1]) < 0:
            first, last, pads[-1] = 0, taps - 1, (before, after)
        crops[axis] = slice(first, last + 1)
    if w.data is None or (cropped := sliced(w, crops)) is w:
        return None
    smaller = Window.of([cropped.shape[axis] for axis in crops], window.strides, window.dilations, pads)
    return remake(y.producer, [x, constant(cropped.array.copy()), bias], window=smaller)[0]


@rule(Op("average_pool", "x", name="y"))
def whole_image_average(x: Value, y: Value) -> Value | None:
    window = y.producer.attrs["window"]
    space = image_parts(x.shape, y.producer.attrs["channels_last"])[1]
    if window.taps != space or window.padded:
        return None
    return apply("mean", x, axes=tuple(_spatial_axes(y)))


RULES = [pad_into_conv, taps_that_see_only_padding, whole_image_average]


def _one_row(x: Value) -> Value:
    if x.size == 1 and x.rank < 3:
        return x
    sizes = (1, 1, *x.shape)[-3:]
    return reshape(x, (sizes[0], 1, *sizes[1:]))


def _one_row_window(attrs: dict[str, Any]) -> dict[str, Any]:
    old = attrs["window"]
    window = Window((1, *old.taps), (1, *old.strides), (1, *old.dilations), ((0, 0), *old.pads))
    lists = {
        name: (none, *attrs[name]) for name, none in (("counted", (0, 0)), ("extra", 0)) if name in attrs
    }
    return {"window": window, **lists}


def sequences_as_images(graph: Graph) -> Graph:
    """A channels-last sequence is an image of one row, and stays one through elementwise operators."""
    images: dict[Value, Value] = {}

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if bodies := subgraphs(node):
            return remake(node, inputs, **{name: sequences_as_images(body) for name, body in bodies.items()})
        y = node.outputs[0]
        if y.rank != 3 or (y.quant and y.quant.scale.ndim):
            return None
        if "window" in node.attrs:
            operands = [x if x.rank == 1 else images.get(x) or _one_row(x) for x in inputs]
            (image,) = remake(node, operands, **_one_row_window(node.attrs))
        elif OPERATORS[node.op].kind == "elementwise" and any(x in images for x in inputs):
            (image,) = remake(node, [images.get(x) or _one_row(x) for x in inputs])
        else:
            return None
        if y.axes:
            # The axes are still the sequence's: the image has the same elements in the same order.
            image.name, image.axes = y.name, y.axes
        sequence = reshape(image, y.shape)
        images[sequence] = image
        return [sequence]

    return transform(graph, visit)
