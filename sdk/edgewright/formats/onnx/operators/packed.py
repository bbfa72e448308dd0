"""Weights of a few bits, in blocks with a scale each, as onnxruntime's quantizer writes language models."""

import math

import numpy as np

from edgewright.formats.onnx.operators.linear import matmul
from edgewright.formats.onnx.operators.quantized import aligned, dequantize
from edgewright.formats.onnx.registry import MICROSOFT, known, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import Array, Quant, Value, constant


def _signed(packed: Array, bits: int) -> Array:
    """The numbers in the bytes of the last axis, lowest bits first, less the middle of their range."""
    parts = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return (parts.astype(np.int16) - (1 << bits - 1)).astype(np.int8).reshape(*packed.shape[:-1], -1)


@onnx_op(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    supported(bits in (2, 4, 8) and not groups and (not zeros or zeros.dtype == np.uint8), "this form of it")
    blocks = math.ceil(K / block_size)

    def unpacked(packed: Value, count: int) -> Array:
        """As [count, N]."""
        return _signed(known(packed, "weights").reshape(N, -1), bits)[:, :count].T

    zero = unpacked(zeros, blocks) if zeros else np.zeros((blocks, N))
    steps = constant(known(scales, "scales").reshape(N, blocks).T, np.float32)
    scale, zero = (
        aligned(term, (K, N), 0, block_size, False).array for term in (steps, constant(zero, np.int8))
    )
    w = constant(unpacked(b, K), quant=Quant.of(scale, zero, np.int8, bits))
    y = e.cast(matmul(e.cast(a, np.float32), e.convert(w, None)), a.dtype)
    return e.add(y, bias) if bias else y


@onnx_op(MICROSOFT + "GatherBlockQuantized")
def gather_blocks(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are taken are dequantized."""
    supported(table.rank == 2 and (gather_axis % 2, quantize_axis % 2) == (0, 1), "this form of it")

    def unpacked(x: Value) -> Array:
        return _signed(known(x, "table"), bits) if x.dtype == np.uint8 else known(x, "table").astype(np.int8)

    rows, row_scales = (m.gather(term, indices, 0) for term in (constant(unpacked(table)), scales))
    row_zeros = zeros and m.gather(constant(unpacked(zeros)[:, : scales.shape[1]]), indices, 0)
    return dequantize(rows, row_scales, row_zeros, axis=-1, block_size=block_size)
