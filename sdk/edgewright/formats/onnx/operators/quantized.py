"""Quantized operators. ONNX's integer tensors are plain, and gain their Quant where they are dequantized.

Each QLinear operator is read as its float operator between DequantizeLinear and QuantizeLinear, and
`passes.qdq.fuse_qdq` then makes integer nodes of all of them alike.
"""

import math
from typing import Any

import numpy as np

from edgewright.formats.onnx.operators.linear import conv, matmul
from edgewright.formats.onnx.registry import MICROSOFT, Call, known, numpy_type, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import DType, Quant, Shape, Value, constant
from edgewright.ir.integer import load
from edgewright.ir.operator import apply_many, require, standing_for
from edgewright.ir.reductions import reduce, softmax

NARROW = {"int4": (np.int8, 4), "uint4": (np.uint8, 4), "int2": (np.int8, 2), "uint2": (np.uint8, 2)}


def _storage(dtype: DType) -> tuple[DType, int]:
    """The type that holds such integers here, and their bits."""
    supported(dtype.name in NARROW or dtype.kind in "iu", f"quantization to {dtype}")
    held, bits = NARROW.get(dtype.name, (dtype, 8 * dtype.itemsize))
    return np.dtype(held), bits


def _plain(x: Value) -> Value:
    return constant(x.array, _storage(x.dtype)[0]) if x.dtype.name in NARROW else x


def _aligned(term: Value, shape: Shape, axis: int, block: int, repeat: bool) -> Value:
    """A scale or zero point with the tensor's rank. Blocks are repeated if asked, or if the last is short."""
    if term.size == 1:
        return m.reshape(term, ())
    require(-len(shape) <= axis < len(shape), f"axis {axis} is outside a tensor of shape {list(shape)}")
    axis %= len(shape)
    if not block:
        require(term.size == shape[axis], f"{term.size} scales for an axis of {shape[axis]}")
        return m.reshape(term, [size if i == axis else 1 for i, size in enumerate(shape)])
    blocks = tuple(math.ceil(size / block) if i == axis else size for i, size in enumerate(shape))
    require(term.shape == blocks, f"scales of {list(term.shape)} for blocks of {list(blocks)}")
    return (
        m.gather(term, constant(np.arange(shape[axis]) // block), axis)
        if repeat or shape[axis] % block
        else term
    )


@onnx_op("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    dtype, bits = _storage(
        zero.dtype if zero else numpy_type(output_dtype) if output_dtype else np.dtype("u1")
    )
    low, high = Quant.of(1, 0, dtype, bits).limits
    working = numpy_type(precision) if precision else scale.dtype
    steps = e.div(e.cast(x, working), e.cast(_aligned(scale, x.shape, axis, block_size, True), working))
    steps = e.cast(steps, np.float32)
    offset = _aligned(_plain(zero), x.shape, axis, block_size, True) if zero else constant(0, dtype)
    if offset.data is not None and offset.size == 1:
        return e.saturate(steps, int(offset.data), low, high, dtype)
    return e.cast(e.clip(e.add(e.rint(steps), e.cast(offset, np.float32)), low, high), dtype)


@onnx_op("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype, bits = _storage(x.dtype)
    x, real = _plain(x), numpy_type(output_dtype) if output_dtype else scale.dtype
    zero = _plain(zero) if zero else constant(0, dtype)
    fixed = scale.data is not None and zero.data is not None and real == np.float32
    if fixed and (x.data is not None or (scale.size == 1 and dtype.itemsize <= 2)):
        scales, zeros = (_aligned(term, x.shape, axis, block_size, False).array for term in (scale, zero))
        if np.isfinite(scales).all() and (scales > 0).all():
            return e.convert(_with_quant(x, Quant.of(scales, zeros, dtype, bits)), None)
    scale, zero = (_aligned(term, x.shape, axis, block_size, True) for term in (scale, zero))
    steps = e.cast(e.sub(e.cast(x, np.int32), e.cast(zero, np.int32)), np.float32)
    return e.cast(e.mul(steps, e.cast(scale, np.float32)), real)


def _with_quant(x: Value, quant: Quant) -> Value:
    """The same integers as a quantized value: from the floats that they were rounded from, if possible."""
    if x.data is not None:
        return constant(x.data, quant=quant)
    node = x.node
    if node and node.op == "saturate" and node.inputs[0].op == "div":
        (source, scale), attrs = node.inputs[0].producer.inputs, node.attrs
        if scale.data is not None and np.array_equal(scale.data, quant.scale) and attrs["zero"] == quant.zero:
            bits = (attrs["high"] - attrs["low"]).bit_length()
            return _rounded(source, Quant.of(quant.scale, quant.zero, quant.dtype, bits), node.sources)
    if node and (node.op in ("reshape", "transpose", "slice", "clip") or node.attrs.get("kind") == "max"):
        attrs = node.attrs
        if node.op == "clip":
            attrs = {end: float((attrs[end] - quant.zero) * quant.scale) for end in attrs}
        inner = _with_quant(node.inputs[0], quant)
        with standing_for(*node.sources):
            return apply_many(node.op, [inner], attrs, [inner.quant])[0]
    return e.convert(load(x, quant), quant)


def _rounded(source: Value, quant: Quant, sources: tuple[str, ...]) -> Value:
    if source.op == "clip" and quant.dtype == np.int16 and not quant.zero:
        # A clip to a power of two is how a 16-bit input is kept from overflowing its product's sum.
        steps = [
            round(end / float(quant.scale)) for end in source.producer.attrs.values() if math.isfinite(end)
        ]
        for bits in range(9, 16):
            if (narrow := Quant.of(quant.scale, 0, np.int16, bits)).limits == tuple(steps):
                source, quant = source.producer.inputs[0], narrow
    with standing_for(*sources):
        return e.convert(source, quant)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Value]:
    low, high = (m.reshape(reduce(x, kind, range(x.rank)), ()) for kind in ("min", "max"))
    low, high = e.minimum(low, 0), e.maximum(high, 0)
    scale = e.where(e.equal(low, high), 1, e.div(e.sub(high, low), constant(255, np.float32)))
    zero = e.saturate(e.div(e.neg(low), scale), 0, 0, 255, np.uint8)
    return [quantize(x, scale, zero), scale, zero]


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    if zero is None or (zero.data is not None and not zero.data.any()):
        return x
    zero = zero if zero.rank > 1 else _aligned(zero, x.shape, axis, 0, True)
    return e.sub(e.cast(x, np.int16), e.cast(zero, np.int16))


@onnx_op("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@onnx_op("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = (),
    group: int = 1,
    kernel_shape: Any = (),
    pads: Any = (),
    strides: Any = (),
) -> Value:
    window = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "pads": pads}
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), group=group, strides=strides, **window)


def _real(x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    """A QLinear operator's input. Its scale may already have the input's rank."""
    if scale.rank > 1 and scale.size > 1:
        return e.mul(e.cast(_centred(x, zero, axis), np.float32), e.cast(scale, np.float32))
    return dequantize(x, e.cast(scale, np.float32), zero, axis=axis)


def _padded(inputs: tuple[Any, ...], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


def _stored(real: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(real, e.cast(scale, np.float32), zero or constant(0, like.dtype))


@onnx_op("QLinearMatMul")
def qlinear_matmul(*inputs: Any) -> Value:
    product = matmul(_real(*inputs[0:3], axis=-2), _real(*inputs[3:6]))  # type: ignore[misc]
    return _stored(product, inputs[6], inputs[7], inputs[0])


@onnx_op("QLinearConv")
def qlinear_conv(
    *inputs: Any,
    auto_pad: str = "NOTSET",
    dilations: Any = (),
    group: int = 1,
    kernel_shape: Any = (),
    pads: Any = (),
    strides: Any = (),
) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *biases = inputs
    bias = _real(biases[0], e.mul(x_scale, w_scale), None) if biases else None
    window = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "pads": pads}
    y = conv(
        _real(x, x_scale, x_zero), _real(w, w_scale, w_zero, 0), bias, group=group, strides=strides, **window
    )
    return _stored(y, y_scale, y_zero, x)


@onnx_op(MICROSOFT + "QGemm")
def qgemm(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0, call: Call) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = _padded(inputs, 9)
    bias = _real(c, e.mul(e.mul(a_scale, b_scale), alpha), None) if c else None
    operands = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 0 if transB else 1), bias
    y = call("Gemm", *operands, alpha=float(alpha), transA=transA, transB=transB)
    return _stored(y, y_scale, y_zero, a) if y_scale else y


def _binary(op: str) -> None:
    @onnx_op(f"{MICROSOFT}QLinear{op}")
    def qlinear(*inputs: Any, call: Call) -> Value:
        y = call(op, _real(*inputs[0:3]), _real(*inputs[3:6]))
        return _stored(y, inputs[6], (*inputs, None)[7], inputs[0])


_binary("Add")
_binary("Mul")


def _unary(function: Any, inputs: tuple[Any, ...], channels_last: int = 0) -> Value:
    x = _real(*inputs[:3])
    y = function(m.transpose(x, (0, -1, *range(1, x.rank - 1))) if channels_last else x)
    y = m.transpose(y, (0, *range(2, y.rank), 1)) if channels_last else y
    return _stored(y, inputs[3], (*inputs, None)[4], inputs[0])


@onnx_op(MICROSOFT + "QLinearSigmoid")
def qlinear_sigmoid(*inputs: Any, call: Call) -> Value:
    return _unary(lambda x: call("Sigmoid", x), inputs)


@onnx_op(MICROSOFT + "QLinearLeakyRelu")
def qlinear_leaky_relu(*inputs: Any, alpha: float = 0.01, call: Call) -> Value:
    return _unary(lambda x: call("LeakyRelu", x, alpha=alpha), inputs)


@onnx_op(MICROSOFT + "QLinearSoftmax")
def qlinear_softmax(*inputs: Any, axis: int = -1, **_: Any) -> Value:
    return _unary(lambda x: softmax(x, axis), inputs)


@onnx_op(MICROSOFT + "QLinearGlobalAveragePool")
def qlinear_global_average_pool(*inputs: Any, channels_last: int = 0, call: Call) -> Value:
    return _unary(lambda x: call("GlobalAveragePool", x), inputs, channels_last)


@onnx_op(MICROSOFT + "QLinearAveragePool")
def qlinear_average_pool(
    *inputs: Any,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Any = (),
    strides: Any = (),
    call: Call,
) -> Value:
    attrs = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    attrs |= {"kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    return _unary(lambda x: call("AveragePool", x, **attrs), inputs, channels_last)


@onnx_op(MICROSOFT + "QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _stored(m.concat(parts, axis), scale, zero, inputs[0])


@onnx_op(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(*inputs: Any) -> Value:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = _padded(inputs, 7)
    y = e.mul(e.cast(matmul_integer(a, b, a_zero, b_zero), a_scale.dtype), e.mul(a_scale, b_scale))
    return e.add(y, bias) if bias else y


@onnx_op(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(a: Value, b: Value, b_scale: Value, *rest: Any) -> Value:
    stored, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, *rest)


@onnx_op(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    *rest: Any,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    zeros, groups, bias = _padded(rest, 3)
    supported(bits in (2, 4, 8) and not groups and (not zeros or zeros.dtype == np.uint8), "this form of it")
    blocks, middle = math.ceil(K / block_size), 1 << bits - 1

    def unpacked(packed: Value, count: int) -> Value:
        """As [count, N], and signed."""
        parts = known(packed, "weights").reshape(N, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return constant(
            (parts & 2 * middle - 1).reshape(N, -1)[:, :count].T.astype(np.int16) - middle, np.int8
        )

    zero = unpacked(zeros, blocks).array if zeros else np.zeros((blocks, N))
    steps = constant(known(scales, "scales").reshape(N, blocks).T, np.float32)
    scale, zero = (
        _aligned(term, (K, N), 0, block_size, False).array for term in (steps, constant(zero, np.int8))
    )
    w = constant(unpacked(b, K).array, quant=Quant.of(scale, zero, np.int8, bits))
    y = e.cast(matmul(e.cast(a, np.float32), e.convert(w, None)), a.dtype)
    return e.add(y, bias) if bias else y
