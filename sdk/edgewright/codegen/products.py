"""Lowers convolutions and matrix products with constant weights to the forms that the kernels take."""

from dataclasses import replace

import numpy as np

from edgewright.ir.elementwise import add, cast, mul, saturate, sub
from edgewright.ir.graph import Array, Graph, Node, Value
from edgewright.ir.integer import EXACT, exact_sums
from edgewright.ir.operator import apply
from edgewright.ir.rewrite import Op, rule, transform
from edgewright.kernels.operators import TO_PIXELS, Filter, from_integers
from edgewright.kernels.stage import POINT
from edgewright.simd.isa import InstructionSet

NARROW_FROM = 16 << 10  # fewer weights than this are widened at build time: their size does not matter


def takes(node: Node) -> bool:
    if node.op not in ("conv", "matmul") or any(value.data is None for value in node.inputs[1:]):
        return False
    x, w = node.inputs[:2]
    if node.op == "conv":
        return x.rank == 4 and node.attrs["channels_last"] and x.size > 0
    return w.rank == 2 and x.size > 0


def _canonical(node: Node, weights: Array) -> Array:
    """As [outputs, height, width, inputs]."""
    return weights if node.op == "conv" else weights.T[:, None, None]


def _filter(node: Node, weights: Array, bias: Array) -> Filter:
    window, groups = node.attrs.get("window"), node.attrs.get("groups", 1)
    return Filter(
        _canonical(node, weights), bias, None if window == POINT and groups == 1 else window, groups
    )


def _is_depthwise(filter: Filter) -> bool:
    return filter.groups > 1 and filter.weights.shape[::3] == (filter.groups, 1)


def _planar(x: Value, filter: Filter) -> tuple[Value, Filter]:
    """A first layer reads a few planes where they lie, which saves transposing the largest image."""
    if x.op != "transpose" or x.producer.attrs["axes"] != TO_PIXELS or x.shape[3] > 4:
        return x, filter
    if (
        filter.window is None
        or filter.groups > 1
        or filter.window.dilations[1] > 1
        or filter.scales is not None
    ):
        return x, filter
    return x.producer.inputs[0], replace(filter, planar=True)


def _narrow(node: Node, w: Value, filter: Filter) -> Filter:
    """Keeps quantized weights as integers, if their scales suit a kernel."""
    if not w.quant or w.size < NARROW_FROM or _is_depthwise(filter):
        return filter
    weights = _canonical(node, w.array.astype(np.int32) - w.quant.spread(w.shape)[1])
    scales = _canonical(node, w.quant.scale.reshape(w.quant.scale.shape or (1,) * w.rank))
    bits = next((n for n in (4, 8) if -(1 << (n - 1)) <= weights.min() and weights.max() < 1 << (n - 1)), 0)
    if not bits or (filter.window and scales[0].size > 1):
        return filter
    scales = scales[:, 0, 0].repeat(len(weights) // len(scales), 0)
    return replace(filter, weights=weights.astype(np.int8), scales=scales, bits=bits)


def float_product(node: Node, x: Value) -> Value:
    """Of a float32 `x` with the node's constants, which may be quantized."""
    w, *bias = node.inputs[1:]
    real = [value.quant.real(value.array) if value.quant else value.array for value in (w, *bias)]
    filter = _filter(node, real[0], real[1] if bias else np.zeros(w.shape[1], np.float32))
    x, filter = _planar(x, _narrow(node, w, filter))
    return apply("depthwise" if _is_depthwise(filter) else "dense", x, filter=filter)


def half_products(graph: Graph, isa: InstructionSet) -> Graph:
    """Lowers float16 products between casts. If depthwise, or with no such multiplier, in float32."""
    halves: dict[Value, Value] = {}

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "cast" or node.output.dtype != np.float32 or inputs[0].dtype != np.float16:
            return None
        product = inputs[0].node
        if not product or not takes(product) or not (real := _before_cast(product.inputs[0])):
            return None
        w, *bias = (value.array.astype(np.float32) for value in product.inputs[1:])
        x, filter = _planar(real, _filter(product, w, bias[0] if bias else np.zeros(w.shape[1], np.float32)))
        if "float16" in isa.multipliers and not _is_depthwise(filter):
            x = halves.setdefault(x, apply("to_half", x))
            filter = replace(filter, weights=filter.weights.astype(np.float16))
        return [apply("depthwise" if _is_depthwise(filter) else "dense", x, filter=filter)]

    return transform(graph, visit)


def _before_cast(x: Value) -> Value | None:
    """The float32 that was narrowed to `x`."""
    if x.op in ("transpose", "reshape"):
        real = _before_cast(x.producer.inputs[0])
        return real and apply(x.op, real, **x.producer.attrs)
    return x.producer.inputs[0] if x.op == "cast" and x.producer.inputs[0].dtype == np.float32 else None


def integer_sums(isa: InstructionSet, node: Node, x: Value, weights: Value, bias: Array) -> Value:
    """`integer.exact_sums`, by whichever exact way is fastest here."""
    quant = node.inputs[0].quant
    if not takes(node) or not quant:
        return exact_sums(node, x, weights, bias)
    zero, filter = int(quant.zero), _filter(node, weights.array, bias)
    if _is_depthwise(filter):
        reach = max(abs(limit - zero) for limit in quant.limits)
        largest = _largest_sums(filter, reach)
        if largest.max() < EXACT:
            return _sums_in_float(x, zero, filter, inside=bool((largest + np.abs(bias)).max() < EXACT))
        # 16-bit inputs take the weights in two halves. Each sum is exact, so adding them rounds only once.
        high, low = (
            replace(filter, weights=weights, bias=biases)
            for weights, biases in zip(
                divmod(filter.weights.astype(np.int32), 16), divmod(bias, 16), strict=True
            )
        )
        if all((_largest_sums(half, reach) + np.abs(half.bias)).max() < EXACT for half in (high, low)):
            return add(mul(_sums_in_float(x, zero, high, True), 16), _sums_in_float(x, zero, low, True))
    small = filter.weights.min() >= -128 and filter.weights.max() < 128
    x, filter = _planar(x, replace(filter, weights=filter.weights.astype(np.int8 if small else np.int16)))
    narrow = isa.multipliers.get("int8")
    if narrow and small and x.dtype.itemsize == 1 and filter.weights.min() >= narrow.least_weight:
        wanted = narrow.activation
        shift = int(np.iinfo(wanted).min - np.iinfo(x.dtype).min)
        x, filter = _shifted(x, shift, wanted), replace(filter, zero=zero + shift)
    else:
        x = _shifted(x, -zero, np.dtype(np.int16))
    return cast(apply("dense", x, filter=filter), np.float32)


def _largest_sums(filter: Filter, reach: int) -> Array:
    return reach * np.abs(filter.weights.astype(np.int64)).sum((1, 2, 3))


def _sums_in_float(x: Value, zero: int, filter: Filter, inside: bool) -> Value:
    """A depthwise sum is short enough to be exact in float32, which needs no widening or shuffling."""
    steps = cast(x, np.float32)
    bias = filter.bias.astype(np.float32) * inside
    floats = replace(filter, weights=filter.weights.astype(np.float32), bias=bias, exact=True)
    sums = apply("depthwise", sub(steps, zero) if zero else steps, filter=floats)
    if inside:
        return sums
    # Both parts are exact, so the last addition rounds as converting the whole sum would.
    low = filter.bias % 256
    return add(add(sums, low), filter.bias - low)


@rule(Op("rint", Op("clip", "steps", name="clipped")))
def round_within(steps: Value, clipped: Value) -> Value | None:
    """The integer unit may clip what is never NaN."""
    low, high = (float(clipped.producer.attrs[end]) for end in ("low", "high"))
    bounded = -(2**16) <= low <= high <= 2**16 and low.is_integer() and high.is_integer()
    if not bounded or not from_integers(steps):
        return None
    return apply("round_within", steps, low=int(low), high=int(high))


def _shifted(x: Value, by: int, dtype: np.dtype) -> Value:
    if x.dtype == dtype and not by:
        return x
    return saturate(cast(x, np.float32), by, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
