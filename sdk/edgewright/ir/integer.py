"""The one integer arithmetic: what a node with quantized inputs or outputs means, in plain operators.

- A convolution or matrix product of two quantized tensors sums in int32, with its bias, and then takes one
  float32 multiply. If its output is quantized, that multiply includes the output's scale.
- An operator that only moves elements moves the integers.
- Pools, sums and means work on the integers, which is exact in any order, and are scaled afterwards.
- Softmax looks its powers up as integers, and sums those.
- Any other operator reads real numbers, works in float32, and multiplies by the reciprocal of its output's
  scale.

Rounding is to the nearest even integer, and saturates. The evaluator and the C generator both start from
here, and no step may be contracted or reordered, so that every board gives the same bits for each
node that is `reproducible`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from edgewright.ir.elementwise import add, cast, clip, div, mul, rint, saturate, sub
from edgewright.ir.graph import Array, Graph, Node, Quant, Value, constant
from edgewright.ir.movement import gather
from edgewright.ir.operator import OPERATORS, apply, apply_many, only_moves
from edgewright.ir.reductions import reduce

Sums = Callable[[Node, Value, Value, Array], Value]
EXACT = 2**24  # float32 holds every integer up to here
HUGE_BIAS = 2**30  # from here on, a bias is added after the sum, as a float
# IEEE 754 fixes the bits of these, and of what the composites among them decompose to.
ROUNDED_ONCE = {"convert", "cast", "add", "sub", "mul", "div", "neg", "absolute", "sqrt", "floor"}
ROUNDED_ONCE |= {"ceil", "rint", "clip", "maximum", "minimum", "where", "equal", "less", "less_equal"}
ROUNDED_ONCE |= {"hard_sigmoid", "hard_swish", "prelu"}


def reproducible(node: Node) -> bool:
    """Whether every board gives the evaluator's bits for it. Float sums and transcendentals do not."""
    if not any(value.quant or value.dtype.kind == "f" for value in node.inputs + node.outputs):
        return not any(isinstance(attr, Graph) for attr in node.attrs.values())
    if node.op in ROUNDED_ONCE or OPERATORS[node.op].kind == "movement":
        return True
    if node.op == "top" or (node.op in ("pool", "reduce") and node.attrs["kind"] in ("max", "min")):
        return True
    return sums_integers(node) or _sums_steps(node) or _integer_softmax(node) or has_table(node)


def _whole_tensor(value: Value) -> bool:
    return value.quant is not None and value.quant.scale.ndim == 0 and value.dtype.itemsize <= 2


def has_table(node: Node) -> bool:
    """Whether it is a transcendental function from few enough integers to list its results."""
    unary = len(node.inputs) == 1 and OPERATORS[node.op].kind == "elementwise" and node.op not in ROUNDED_ONCE
    return unary and _whole_tensor(node.inputs[0]) and _whole_tensor(node.output)


def _sums_steps(node: Node) -> bool:
    if node.op in ("mean", "reduce"):
        return (
            _whole_tensor(node.inputs[0])
            and node.attrs.get("kind", "sum") == "sum"
            and node.inputs[0].size > 0
        )
    if node.op not in ("pool", "average_pool") or not _whole_tensor(node.inputs[0]):
        return False
    return math.prod(node.attrs["window"].taps) << (8 * node.inputs[0].dtype.itemsize) <= EXACT


def _integer_softmax(node: Node) -> bool:
    return node.op == "softmax" and _whole_tensor(node.inputs[0]) and node.output.quant is not None


def sums_integers(node: Node) -> bool:
    """Whether the node is a product whose sum fits an int32, and whose scales can all come after it."""
    if node.op not in ("conv", "matmul"):
        return False
    x, w, *bias = node.inputs
    if not x.quant or not w.quant or x.quant.scale.ndim or any(value.data is None for value in bias):
        return False
    per_channel = w.quant.scale.ndim == 0 or w.quant.scale.size == w.quant.scale.shape[_channel_axis(node)]
    return per_channel and w.quant.bits <= 8 and _fits_int16(x.quant) and _sum_fits(node, x.quant, w.quant)


def _sum_fits(node: Node, x: Quant, weights: Quant) -> bool:
    """For any input. A product whose int32 sum could overflow is made in float."""
    w = node.inputs[1]
    reach_x, reach_w = (int(np.abs(np.subtract.outer(q.limits, q.zero)).max()) for q in (x, weights))
    total = reach_w * (w.shape[-2] if node.op == "matmul" else math.prod(w.shape[1:]))
    if reach_x * total < HUGE_BIAS:
        return True
    if w.data is not None:
        sizes = np.abs(w.data - weights.spread(w.shape)[1])
        total = int((sizes.sum(-2) if node.op == "matmul" else sizes.reshape(len(sizes), -1).sum(1)).max())
    bias = np.abs(integer_bias(node))
    return reach_x * total + int(bias[bias < HUGE_BIAS].max(initial=0)) < 2**31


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
    if _sums_steps(node) or _integer_softmax(node):
        (x,), quant = stored, node.inputs[0].quant
        assert quant
        exact = {"softmax": _softmax, "mean": _summed, "reduce": _summed}.get(node.op, _pooled)
        return [store(exact(node, x, quant), node.output.quant)]
    real = [load(plain, value.quant) for plain, value in zip(stored, node.inputs, strict=True)]
    results = real if node.op == "convert" else apply_many(node.op, real, node.attrs)
    return [store(result, output.quant) for result, output in zip(results, node.outputs, strict=True)]


def load(stored: Value, quant: Quant | None) -> Value:
    """Real numbers from stored integers."""
    if quant is None:
        return stored
    return mul(_steps(stored, quant), quant.spread(stored.shape)[0])


def _steps(stored: Value, quant: Quant) -> Value:
    zero, steps = quant.spread(stored.shape)[1], cast(stored, np.float32)
    return sub(steps, zero) if zero.any() else steps


def _pooled(node: Node, x: Value, quant: Quant) -> Value:
    return mul(apply(node.op, _steps(x, quant), **node.attrs), quant.scale)


def _summed(node: Node, x: Value, quant: Quant) -> Value:
    count = x.size // node.output.size
    wide = np.float32 if count << (8 * x.dtype.itemsize) <= EXACT else np.int64
    total = reduce(cast(x, wide), "sum", node.attrs["axes"])
    total = cast(sub(total, count * int(quant.zero)) if quant.zero else total, np.float32)
    return mul(total, quant.scale / np.float32(count if node.op == "mean" else 1))


def _softmax(node: Node, x: Value, quant: Quant) -> Value:
    axis, steps = node.attrs["axis"], cast(x, np.float32)
    # 2^20 stands for the largest power. Rows too long for an int32 sum take an int64.
    wide = np.int32 if x.shape[axis] < 1 << 11 else np.int64
    table = np.rint(np.exp(np.arange(1 << (8 * x.dtype.itemsize)) * -float(quant.scale)) * 2**20).astype(wide)
    table = table[: np.count_nonzero(table) + 1]
    below = clip(sub(reduce(steps, "max", [axis]), steps), high=len(table) - 1)
    powers = gather(constant(table), cast(below, np.int32), 0)
    return div(cast(powers, np.float32), cast(reduce(powers, "sum", [axis]), np.float32))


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
    huge = np.abs(bias) >= HUGE_BIAS
    sums = summed(node, x, _centred(w, node.inputs[1].quant), np.where(huge, 0, bias).astype(np.int32))
    last = node.op == "matmul" or node.attrs["channels_last"]
    channels = (-1,) if last else (-1, *[1] * (sums.rank - 2))
    if huge.any():
        sums = add(sums, np.where(huge, bias, 0).reshape(channels))
    quant = node.output.quant
    if quant is None:
        return mul(sums, scale.reshape(channels))
    return _rounded(mul(sums, scale.reshape(channels) / quant.spread(sums.shape)[0]), quant)
