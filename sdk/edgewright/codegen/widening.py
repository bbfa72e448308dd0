"""Fills the vectors of a convolution that has few outputs, such as the last layer of a mask or an image.

Channels-last, so many adjacent pixels of a few channels are the same memory as one pixel of them all. That
pixel's filter is the narrow one at each offset, with zeros around it.
"""

from dataclasses import replace

import numpy as np

from edgewright.ir.graph import Node, Value
from edgewright.ir.movement import reshape, sliced
from edgewright.ir.operator import apply
from edgewright.kernels.operators import Filter
from edgewright.kernels.winograd import suits

WORTH = 0.65  # of the multiplies may be left, since the layers after it are then no longer fused to it


def widened(lanes: int, node: Node, inputs: list[Value]) -> list[Value] | None:
    filter: Filter | None = node.attrs["filter"] if node.op == "dense" else None
    if not filter or not (window := filter.window):
        return None
    if filter.groups > 1 or window.dilations[1] > 1 or filter.scales is not None:
        return None
    (batch, height, width, outputs), stride = node.output.shape, window.strides[1]

    def multiplies(pixels: int) -> int:
        return (window.taps[1] + (pixels - 1) * stride) * -(-width // pixels) * -(-pixels * outputs // lanes)

    pixels = min(range(1, lanes + 1), key=multiplies)
    if multiplies(pixels) > WORTH * multiplies(1) or suits(node):
        return None
    gaps = [[(0, 0), (0, 0), (at * stride, (pixels - 1 - at) * stride), (0, 0)] for at in range(pixels)]
    weights = np.concatenate([np.pad(filter.weights, gap) for gap in gaps])
    down, (left, right) = window.pads
    wide = replace(
        window,
        taps=weights.shape[1:3],
        strides=(window.strides[0], pixels * stride),
        pads=(down, (left, right + -width % pixels * stride)),
    )
    filter = replace(filter, weights=weights, bias=np.tile(filter.bias, pixels), window=wide)
    sums = reshape(apply("dense", inputs[0], filter=filter), (batch, height, -1, outputs))
    return [sliced(sums, {2: slice(width)})]
