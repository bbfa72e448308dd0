"""A float convolution that the packed kernels cannot take, as with a computed filter, becomes a product."""

import itertools
import math

import numpy as np

from edgewright.ir import movement as m
from edgewright.ir.elementwise import add
from edgewright.ir.graph import Value
from edgewright.ir.linear import Window, matmul
from edgewright.ir.rewrite import Op, rule
from edgewright.kernels.registry import lowering

MAX_PATCH_BYTES = 2**28
MAX_TAPS = 256  # each is a copy of its own in the C


@lowering
@rule(Op("conv", "x", "w", "bias", name="y"))
def convolution_as_product(x: Value, w: Value, bias: Value, y: Value) -> Value | None:
    attrs = y.producer.attrs
    window: Window = attrs["window"]
    groups, last = attrs["groups"], attrs["channels_last"]
    outputs, depth = w.shape[0], w.size // max(w.shape[0], 1)
    if y.dtype != np.float32 or not y.size or outputs < 4 * groups or math.prod(window.taps) > MAX_TAPS:
        return None
    if y.nbytes // outputs * groups * depth > MAX_PATCH_BYTES:
        return None
    x, w = (value if last else m.move_axis(value, 1, -1) for value in (x, w))
    sizes = window.positions(x.shape[1:-1])
    padded = m.pad(x, [(0, 0), *window.pads, (0, 0)])
    views = []
    for tap in itertools.product(*map(range, window.taps)):
        axes = enumerate(zip(tap, window.dilations, window.strides, sizes, strict=True), 1)
        view = m.sliced(
            padded, {axis: slice(t * d, t * d + (n - 1) * s + 1, s) for axis, (t, d, s, n) in axes}
        )
        views.append(m.reshape(view, (*view.shape[:-1], groups, -1)))
    patches = m.transpose(m.reshape(m.concat(views, -1), (-1, groups, depth)), (1, 0, 2))
    sums = matmul(patches, m.transpose(m.reshape(w, (groups, -1, depth)), (0, 2, 1)))
    result = add(m.reshape(m.transpose(sums, (1, 0, 2)), (x.shape[0], *sizes, outputs)), bias)
    return result if last else m.move_axis(result, -1, 1)
