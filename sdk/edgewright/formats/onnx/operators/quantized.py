"""Quantizing, and integer products. ONNX's integers gain their Quant where they are dequantized."""

import math
from typing import Any

import numpy as np

from edgewright.formats.onnx.operators.linear import conv, matmul
from edgewright.formats.onnx.registry import MICROSOFT, numpy_type, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import DType, Quant, Shape, Value, constant
from edgewright.ir.integer import load
from edgewright.ir.operator import apply_many, require, standing_for
from edgewright.ir.reductions import reduce

NARROW = {"int4": (np.int8, 4), "uint4": (np.uint8, 4), "int2": (np.int8, 2), "uint2": (np.uint8, 2)}


def _storage(dtype: DType) -> tuple[DType, int]:
    """The type that holds such integers here, and their bits."""
    supported(dtype.name in NARROW or dtype.kind in "iu", f"quantization to {dtype}")
    held, bits = NARROW.get(dtype.name, (dtype, 8 * dtype.itemsize))
    return np.dtype(held), bits


def _plain(x: Value) -> Value:
    return constant(x.array, _storage(x.dtype)[0]) if x.dtype.name in NARROW else x


def aligned(term: Value, shape: Shape, axis: int, block: int, repeat: bool) -> Value:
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
    steps = e.div(e.cast(x, working), e.cast(aligned(scale, x.shape, axis, block_size, True), working))
    steps = e.cast(steps, np.float32)
    offset = aligned(_plain(zero), x.shape, axis, block_size, True) if zero else constant(0, dtype)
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
        scales, zeros = (aligned(term, x.shape, axis, block_size, False).array for term in (scale, zero))
        if np.isfinite(scales).all() and (scales > 0).all():
            return e.convert(_with_quant(x, Quant.of(scales, zeros, dtype, bits)), None)
    scale, zero = (aligned(term, x.shape, axis, block_size, True) for term in (scale, zero))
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


def centred(x: Value, zero: Value | None, axis: int) -> Value:
    if zero is None or (zero.data is not None and not zero.data.any()):
        return x
    zero = zero if zero.rank > 1 else aligned(zero, x.shape, axis, 0, True)
    return e.sub(e.cast(x, np.int16), e.cast(zero, np.int16))


@onnx_op("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return matmul(centred(a, a_zero, -2), centred(b, b_zero, -1))


@onnx_op("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **window: Any
) -> Value:
    return conv(centred(x, x_zero, 1), centred(w, w_zero, 0), **window)


@onnx_op(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = e.mul(e.cast(matmul_integer(a, b, a_zero, b_zero), a_scale.dtype), e.mul(a_scale, b_scale))
    return e.add(y, bias) if bias else y


@onnx_op(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(a: Value, b: Value, b_scale: Value, *rest: Any) -> Value:
    stored, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, *rest)
