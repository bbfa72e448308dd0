"""Brings dynamically quantized products, whose input's zero point is computed, to the integer kernels.

Those take a fixed zero point, so the product gets 128, and what that leaves out is added afterwards:

    sum((x - zero) * w) = sum((x - 128) * w) + (128 - zero) * sum(w)
"""

from dataclasses import replace

import numpy as np

from edgewright.ir.elementwise import add, cast, convert, mul, sub
from edgewright.ir.graph import Quant, Value, constant
from edgewright.ir.linear import conv, matmul
from edgewright.ir.movement import pad
from edgewright.ir.rewrite import Op, rule

_CENTRED = Op("sub", Op("cast", "x", shared=True), Op("cast", "zero", shared=True), shared=True)


def _steps(x: Value) -> Value:
    """Bytes as floats: those that they were cast from, if they were whole and in range already."""
    if x.op == "cast" and (clipped := x.producer.inputs[0]).op == "clip" and clipped.dtype == np.float32:
        limits, total = np.iinfo(x.dtype), clipped.producer.inputs[0]
        whole = total.op == "add" and total.producer.inputs[0].op == "rint"
        whole = (
            whole and (zero := total.producer.inputs[1]).op == "cast" and _is_byte(zero.producer.inputs[0])
        )
        if whole and clipped.producer.attrs == {"low": limits.min, "high": limits.max}:
            return clipped
    return cast(x, np.float32)


def _is_byte(x: Value) -> bool:
    return x.dtype in (np.int8, np.uint8) and not x.quant


def _weights(w: Value, axes: tuple[int, ...]) -> Value | None:
    """As int8 with a scale of 1. Each channel, which spans these axes, gets a zero point to fit."""
    low, high = w.array.min(axes, keepdims=True), w.array.max(axes, keepdims=True)
    if (high.astype(int) - low).max() > 255:
        return None
    zero = np.clip(0, -128 - low.astype(int), 127 - high.astype(int))
    return constant(w.array + zero, quant=Quant.of(1, zero if zero.any() else 0))


def _product(x: Value, zero: Value, sums: Value, y: Value) -> Value | None:
    node, w = sums.producer, sums.producer.inputs[1]
    if (
        y.dtype != np.float32
        or sums.dtype != np.int32
        or not _is_byte(x)
        or zero.dtype != x.dtype
        or not w.size
    ):
        return None
    if x.shape != node.inputs[0].shape or any(b.data is None or b.data.any() for b in node.inputs[2:]):
        return None
    steps, offset, middle = _steps(x), cast(zero, np.float32), 128 * (x.dtype == np.uint8)
    if node.op == "matmul" and (w.data is None or w.rank > 2):
        return matmul(sub(steps, offset), cast(w, np.float32))
    axes = (0,) if node.op == "matmul" else tuple(range(1, w.rank))
    by_row = zero.size == 1 or (node.op == "matmul" and zero.shape[-1] == 1)
    if w.data is None or not by_row or node.attrs.get("channels_last") or not (weights := _weights(w, axes)):
        return None
    totals, stored = w.array.sum(axes), Quant.of(1, middle, x.dtype)
    if node.op == "matmul":
        product = matmul(convert(sub(steps, middle), stored), weights)
    else:
        window = node.attrs["window"]
        if window.padded:
            steps = add(pad(sub(steps, offset), [(0, 0), (0, 0), *window.pads]), offset)
        window, totals = (
            replace(window, pads=((0, 0),) * len(window.pads)),
            totals.reshape(-1, *[1] * (x.rank - 2)),
        )
        product = conv(convert(sub(steps, middle), stored), weights, None, window, node.attrs["groups"])
    return add(product, mul(sub(middle, offset), totals))


RULES = [
    rule(Op("cast", Op(op, _CENTRED, *terms, name="sums"), name="y"))(_product)
    for op, terms in (("matmul", ["w"]), ("conv", ["w", "bias"]))
]
