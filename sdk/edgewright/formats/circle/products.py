"""The weights and the bias of an integer convolution or dense layer, as each runtime stores them."""

import numpy as np

from edgewright.ir.graph import Node, Quant, Value, constant
from edgewright.ir.integer import integer_bias, sum_scale
from edgewright.targets.runtimes import Runtime


def is_integer_product(node: Node) -> bool:
    """Whether it reads and writes one quantized type, with constant weights scaled by output channel."""
    (x, w, *bias), y = node.inputs, node.output
    if not (x.quant and w.quant and y.quant) or x.dtype != y.dtype or w.dtype.itemsize > x.dtype.itemsize:
        return False
    if any(value.data is None for value in (w, *bias)) or (node.op == "matmul" and w.rank != 2):
        return False
    scale, axis = w.quant.scale, 0 if node.op == "conv" else -1
    return scale.ndim == 0 or scale.size == scale.shape[axis] == w.shape[axis]


def integer_operands(node: Node, runtime: Runtime) -> tuple[Value, Value] | None:
    """The same real numbers in the types that the kernel takes, or None if no kernel is right."""
    if not is_integer_product(node):
        return None
    x, w, y = node.inputs[0], node.inputs[1], node.output
    assert w.quant
    assert y.quant
    bias, steps, wide = integer_bias(node), sum_scale(node), x.dtype == np.int16
    largest_sum = int(np.abs(bias).max()) + w.size // bias.size * 255 * 127
    if largest_sum >= 1 << (46 if wide else 31) or (steps / y.quant.scale).max() >= 1:
        return None
    scale, zero, stored = w.quant.scale, w.quant.zero, w.array
    by_channel = bool(np.ptp(scale) or np.ptp(zero))
    if not by_channel:
        scale, zero = scale.max(), zero.max()
    if node.op == "matmul" and by_channel and not runtime.per_channel_dense:
        return None
    dtype = np.dtype(np.int8) if wide and not runtime.int16_weights else x.dtype
    if dtype == np.uint8:
        if by_channel and not runtime.per_channel_uint8:
            return None
        if w.dtype == np.int8:
            stored, zero = stored.view(np.uint8) ^ 0x80, zero + 128
    else:
        if zero.any() or w.dtype != dtype:
            stored, zero = stored.astype(np.int32) - zero, np.zeros_like(zero)
        if stored.min() < np.iinfo(dtype).min or stored.max() > np.iinfo(dtype).max:
            return None
        if node.op == "conv":  # the signed kernels read a scale for each channel
            scale, by_channel = np.broadcast_to(scale, (w.shape[0], 1, 1, 1)), True
    bias_quant = Quant.of(steps if by_channel else steps[0], 0, np.int64 if wide else np.int32)
    return constant(stored, quant=Quant.of(scale, zero, dtype)), constant(bias, quant=bias_quant)
