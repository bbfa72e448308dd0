"""The one integer arithmetic: what a node with quantized inputs or outputs means, in plain operators.

- A convolution or matrix product of two quantized tensors sums in int32, with its bias, and then takes one
  float32 multiply. If its output is quantized, that multiply includes the output's scale.
- An operator that only moves elements moves the integers.
- Any other operator reads real numbers, works in float32, and multiplies by the reciprocal of its output's
  scale.

Rounding is to the nearest even integer, and saturates. The evaluator and the C generator both start from
here, and no step may be contracted or reordered, so that every board gives the same bits.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edgewright.ir.elementwise import add, cast, clip, mul, rint, saturate, sub
from edgewright.ir.graph import Array, Node, Quant, Value, constant
from edgewright.ir.operator import apply, apply_many, only_moves

Sums = Callable[[Node, Value, Value, Array], Value]


def sums_integers(node: Node) -> bool:
    """Whether the node is a product whose scales can all be applied after its sum."""
    if node.op not in ("conv", "matmul"):
        return False
    x, w, *bias = node.inputs
    if not x.quant or not w.quant or x.quant.scale.ndim or any(value.data is None for value in bias):
        return False
    per_channel = w.quant.scale.ndim == 0 or w.quant.scale.size == w.quant.scale.shape[_channel_axis(node)]
    return per_channel and x.quant.bits <= 16 and w.quant.bits <= 8 and _fits_int16(x.quant)


def _fits_int16(quant: Quant) -> bool:
    return quant.bits <= 8 or (quant.dtype == np.int16 and not quant.zero.any())


def _channel_axis(node: Node) -> int:
    return 0 if node.op == "conv" else -1


def sum_scale(node: Node) -> Array:
    """The real value of one step of the int32 sum, by output channel."""
    x, w = node.inputs[:2]
    assert x.quant
    assert w.quant
    scale, _ = w.quant.spread(w.shape)
    return np.broadcast_to(x.quant.scale * scale.ravel(), w.shape[_channel_axis(node)])


def integer_bias(node: Node) -> Array:
    """The bias in steps of `sum_scale`, however the node stores it."""
    scale = sum_scale(node).astype(np.float64)
    if len(node.inputs) < 3:
        return np.zeros(scale.shape, np.int64)
    bias = node.inputs[2]
    real = bias.array.astype(np.float64)
    if bias.quant:
        real = (real - bias.quant.zero) * bias.quant.scale
    return np.rint(real / scale).astype(np.int64)


def exact_sums(node: Node, x: Value, weights: Value, bias: Array) -> Value:
    """The int32 sums, as float32. The weights have had their zero point taken off; `x` has not."""
    x = _centred(x, node.inputs[0].quant)
    return cast(apply(node.op, x, weights, constant(bias), **node.attrs), np.float32)


def spell_out(node: Node, stored: Sequence[Value], sums: Sums = exact_sums) -> list[Value]:
    """The node's stored outputs from its `stored` inputs, none of which carries quantization."""
    if only_moves(node):
        attrs = dict(node.attrs)
        if node.op == "pad":
            attrs["value"] = int(store(constant(attrs["value"], np.float32), node.output.quant).array)
        return apply_many(node.op, stored, attrs)
    if sums_integers(node):
        return [_product(node, stored[0], stored[1], sums)]
    real = [load(plain, value.quant) for plain, value in zip(stored, node.inputs, strict=True)]
    results = real if node.op == "convert" else apply_many(node.op, real, node.attrs)
    return [store(result, output.quant) for result, output in zip(results, node.outputs, strict=True)]


def load(stored: Value, quant: Quant | None) -> Value:
    """Real numbers from stored integers."""
    if quant is None:
        return stored
    scale, zero = quant.spread(stored.shape)
    steps = cast(stored, np.float32)
    return mul(sub(steps, zero) if zero.any() else steps, scale)


def store(real: Value, quant: Quant | None) -> Value:
    """Stored integers from real numbers."""
    if quant is None:
        return real
    return _rounded(mul(cast(real, np.float32), 1 / quant.spread(real.shape)[0]), quant)


def _rounded(steps: Value, quant: Quant) -> Value:
    zero = quant.spread(steps.shape)[1]
    if np.ptp(zero):
        return cast(clip(add(rint(steps), zero), *quant.limits), quant.dtype)
    return saturate(steps, int(zero.flat[0]), *quant.limits, quant.dtype)


def _centred(stored: Value, quant: Quant | None) -> Value:
    assert quant
    zero = quant.spread(stored.shape)[1]
    return sub(cast(stored, np.int16), zero) if zero.any() else stored


def _product(node: Node, x: Value, w: Value, summed: Sums) -> Value:
    bias, scale = integer_bias(node), sum_scale(node)
    # A bias that could overflow the sum is added after it, as a float.
    huge = np.abs(bias) >= 1 << 30
    sums = summed(node, x, _centred(w, node.inputs[1].quant), np.where(huge, 0, bias).astype(np.int32))
    last = node.op == "matmul" or node.attrs["channels_last"]
    channels = (-1,) if last else (-1, *[1] * (sums.rank - 2))
    if huge.any():
        sums = add(sums, np.where(huge, bias, 0).reshape(channels))
    quant = node.output.quant
    if quant is None:
        return mul(sums, scale.reshape(channels))
    return _rounded(mul(sums, scale.reshape(channels) / quant.spread(sums.shape)[0]), quant)
