"""Quantized operators in TOSA, which has no scales: each becomes integer arithmetic, RESCALE and TABLE."""

import math

import numpy as np
from numpy.typing import ArrayLike

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.products import is_integer_product
from edgewright.formats.tosa.layers import batched, convolved, filters, is_plain_conv
from edgewright.formats.tosa.program import PROPAGATE_NAN, SINGLE_ROUND, Program, Tensor
from edgewright.formats.tosa.spellings import Read, clamp, ranked, reduced, spells
from edgewright.ir.evaluator import evaluate_node
from edgewright.ir.graph import Array, Node, Quant, Value
from edgewright.ir.integer import integer_bias, sum_scale
from edgewright.ir.operator import OPERATORS

_KINDS = ("qint8", "qint16")


def _quant(value: Value) -> Quant:
    assert value.quant
    return value.quant


def _scale(value: Value) -> float:
    return float(_quant(value).scale)


def _zero(value: Value) -> int:
    return int(_quant(value).zero)


def _all_integer(node: Node) -> bool:
    """Whether each tensor has one scale, and a type that RESCALE takes."""
    return all(
        kind(x) in _KINDS and not _quant(x).scale.ndim and (x.dtype == np.int8 or not _zero(x))
        for x in (*node.inputs, node.output)
    )


def rescale(p: Program, x: Tensor, factors: ArrayLike, type: str, zeros: tuple[int, int] = (0, 0)) -> Tensor:
    """(x - zeros[0]) * factors + zeros[1], rounded and saturated. There is one factor, or one a channel."""
    bits = 15 if x.type == "int48" else 31
    fractions, exponents = np.frexp(np.ravel(factors).astype(np.float64))
    shifts = np.minimum(bits - exponents, 62)
    multipliers = np.minimum(np.rint(np.ldexp(fractions, exponents + shifts)), 2**bits - 1)
    terms = [p.constant(multipliers, f"int{bits + 1}"), p.constant(shifts, "int8")]
    points = [p.constant([zero], each) for zero, each in zip(zeros, (x.type, type), strict=True)]
    attributes = (bits == 31, SINGLE_ROUND, shifts.size > 1, False, False)
    return p.add("RESCALE", [x, *terms, *points], x.shape, type, *attributes)


def _stored(p: Program, steps: Tensor, step: ArrayLike, y: Value) -> Tensor:
    """y, from integers that count in units of `step`."""
    return rescale(p, steps, np.asarray(step, np.float64) / _scale(y), y.dtype.name, (0, _zero(y)))


@spells("convert", when=lambda node: kind(node.inputs[0]) == "float32" and kind(node.output) in _KINDS)
def _quantize(p: Program, node: Node, read: Read) -> Tensor:
    x, y = read(node.inputs[0]), node.output
    low, high = (limit - _zero(y) for limit in _quant(y).limits)
    steps = p.cast(clamp(p, p.each("MUL", x, p.scalar(float(1 / _quant(y).scale), x)), low, high), "int32")
    return rescale(p, steps, 1, y.dtype.name, (0, _zero(y)))


@spells("convert", when=lambda node: kind(node.inputs[0]) in _KINDS and not node.output.quant)
def _dequantize(p: Program, node: Node, read: Read) -> Tensor:
    x = node.inputs[0]
    steps = p.cast(read(x), "float32")
    centred = p.each("SUB", steps, p.scalar(_zero(x), steps)) if _zero(x) else steps
    return p.each("MUL", centred, p.scalar(_scale(x), steps))


def _modest(node: Node) -> bool:
    """RESCALE's result must fit 32 bits before it saturates."""
    scales = [_scale(x) for x in node.inputs]
    return (math.prod(scales) if node.op in ("mul", "matmul") else max(scales)) / _scale(node.output) < 2**10


@spells("convert", when=lambda node: _all_integer(node) and _modest(node))
def _requantize(p: Program, node: Node, read: Read) -> Tensor:
    x, y = node.inputs[0], node.output
    return rescale(p, read(x), _scale(x) / _scale(y), y.dtype.name, (_zero(x), _zero(y)))


@spells("clip", when=lambda node: _all_integer(node) and node.inputs[0].quant == node.output.quant)
def _clip(p: Program, node: Node, read: Read) -> Tensor:
    y = node.output
    low, high = _result(node, np.array(_quant(y).limits, y.dtype)).tolist()
    return clamp(p, read(node.inputs[0]), low, high)


def _is_conv(node: Node) -> bool:
    if not is_integer_product(node) or kind(node.inputs[0]) not in _KINDS or not is_plain_conv(node):
        return False
    w, wide = node.inputs[1], node.output.dtype == np.int16
    if w.dtype != np.int8 or np.ptp(_quant(w).zero):
        return False
    largest_sum = int(np.abs(integer_bias(node)).max()) + w.size // w.shape[0] * 255 * 127
    factor = float(sum_scale(node).max()) / _scale(node.output)
    return largest_sum < 1 << (46 if wide else 31) and (factor < 0.5 or largest_sum * factor < 1 << 29)


@spells("conv", when=_is_conv)
def _conv(p: Program, node: Node, read: Read) -> Tensor:
    (x, w, _), y = node.inputs, node.output
    zero, wide = int(_quant(w).zero.flat[0]), x.dtype == np.int16
    weights = filters(p, node, w.array, "int4" if _quant(w).bits <= 4 and not zero and not wide else "int8")
    bias = p.constant(integer_bias(node), "int48" if wide else "int32")
    return _stored(p, convolved(p, node, read(x), weights, bias, (_zero(x), zero)), sum_scale(node), y)


def _is_matmul(node: Node) -> bool:
    """Of two activations. One with constant weights becomes a convolution, which has a scale a channel."""
    plain = len(node.inputs) == 2 and not is_integer_product(node) and _all_integer(node)
    return plain and node.inputs[0].dtype == node.inputs[1].dtype and _modest(node)


@spells("matmul", when=_is_matmul)
def _matmul(p: Program, node: Node, read: Read) -> Tensor:
    a, b = node.inputs
    sums = batched(p, node, read, (_zero(a), _zero(b)), "int48" if a.dtype == np.int16 else "int32")
    return _stored(p, sums, _scale(a) * _scale(b), node.output)


@spells("add", "sub", "maximum", "minimum", "mul", when=lambda node: _all_integer(node) and _modest(node))
def _arithmetic(p: Program, node: Node, read: Read) -> Tensor:
    scales = [_scale(x) for x in node.inputs]
    # A sum takes both at one scale, with as many bits to spare as int32 leaves.
    step = max(scales) / 2 ** (19 if all(x.dtype == np.int8 for x in node.inputs) else 14)
    operands = [
        rescale(p, tensor, 1 if node.op == "mul" else _scale(x) / step, "int32", (_zero(x), 0))
        for tensor, x in zip(ranked(p, node, read), node.inputs, strict=True)
    ]
    result = p.each(
        node.op.upper(), *operands, attributes=[PROPAGATE_NAN] * (node.op in ("maximum", "minimum"))
    )
    return _stored(p, result, math.prod(scales) if node.op == "mul" else step, node.output)


def _result(node: Node, stored: Array) -> Array:
    """What a function of one tensor gives for these integers."""
    probe = [Value(stored.shape, x.dtype, x.quant) if x.data is None else x for x in node.inputs]
    arrays = [stored if x.data is None else x.data.reshape(()) for x in node.inputs]
    output = Value(stored.shape, node.output.dtype, node.output.quant)
    return evaluate_node(Node(node.op, tuple(probe), node.attrs, (), (output,)), arrays)[0]


def _only_input(node: Node) -> Value | None:
    """The one tensor that an elementwise node reads, if the rest are single numbers."""
    tensors = {x for x in node.inputs if x.data is None or x.size > 1}
    x = tensors.pop() if len(tensors) == 1 else None
    same = x and x.data is None and (x.shape, kind(x)) == (node.output.shape, kind(node.output))
    return x if same else None


def _table(node: Node) -> Array | None:
    """All 256 results for int8. For int16, 513 of them, if lines between those stay within a step."""
    x = _only_input(node)
    if not x or kind(x) not in _KINDS:
        return None
    limits = np.iinfo(x.dtype)
    results = _result(node, np.arange(limits.min, limits.max + 1).astype(x.dtype))
    if x.dtype == np.int8:
        return results
    exact = results.astype(np.int64)
    knots = np.append(
        exact[::128], np.clip(np.rint(exact[-128] + (exact[-1] - exact[-128]) * 128 / 127), -32768, 32767)
    )
    lines = np.floor(np.interp(np.arange(exact.size), np.arange(513) * 128, knots) + 0.5)
    return knots if np.abs(lines - exact).max() <= 1 else None


def _look_up(p: Program, node: Node, read: Read) -> Tensor:
    x = read(_only_input(node) or node.inputs[0])
    table = p.constant(_table(node), x.type)
    if x.type == "int8":
        return p.add("TABLE", [x, table], x.shape, "int8")
    return rescale(p, p.add("TABLE", [x, table], x.shape, "int32"), 1 / 128, "int16")


spells(
    *(op for op, operator in OPERATORS.items() if operator.kind == "elementwise"),
    when=lambda node: _table(node) is not None,
)(_look_up)


def _is_softmax(node: Node) -> bool:
    x = node.inputs[0]
    return (
        _all_integer(node) and x.dtype == node.output.dtype == np.int8 and x.shape[node.attrs["axis"]] <= 4096
    )


@spells("softmax", when=_is_softmax)
def _softmax(p: Program, node: Node, read: Read) -> Tensor:
    """The powers come from int8 tables, seven bits each, since wider tables are an extension."""
    x, axis = node.inputs[0], node.attrs["axis"]
    bits = min(20, 30 - math.ceil(math.log2(x.shape[axis])))  # so that their sum fits
    powers = np.rint(np.exp(np.arange(-255, 1) * _scale(x)) * 2**bits).astype(np.int32)
    wide = p.cast(read(x), "int32")

    def by(name: str, tensor: Tensor, number: int) -> Tensor:
        return p.each(name, tensor, p.scalar(number, wide))

    index = p.cast(by("ADD", p.each("SUB", wide, reduced(p, "MAX", wide, axis)), 127), "int8")
    high, middle, low = (
        p.cast(p.add("TABLE", [index, p.constant(powers >> shift & 127, "int8")], x.shape, "int8"), "int32")
        for shift in (14, 7, 0)
    )
    power = p.each("ADD", by("MUL", p.each("ADD", by("MUL", high, 128), middle), 128), low)
    total = by("INTDIV", reduced(p, "SUM", power, axis), 2 ** (bits - 15))
    return _stored(p, p.each("INTDIV", by("MUL", power, 2 ** (30 - bits)), total), 2**-15, node.output)
