"""Each QLinear operator is read as its float operator between DequantizeLinear and QuantizeLinear.

`passes.qdq.fuse_qdq` then makes integer nodes of all of them alike.
"""

from typing import Any

import numpy as np

from edgewright.formats.onnx.operators.linear import conv, matmul
from edgewright.formats.onnx.operators.quantized import centred, dequantize, quantize
from edgewright.formats.onnx.operators.shapes import flatten
from edgewright.formats.onnx.registry import MICROSOFT, Call, onnx_op
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import Value, constant
from edgewright.ir.reductions import softmax


def _real(x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    """A QLinear operator's input. Its scale may already have the input's rank."""
    if scale.rank > 1 and scale.size > 1:
        return e.mul(e.cast(centred(x, zero, axis), np.float32), e.cast(scale, np.float32))
    return dequantize(x, e.cast(scale, np.float32), zero, axis=axis)


def _stored(real: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(real, e.cast(scale, np.float32), zero or constant(0, like.dtype))


@onnx_op("QLinearMatMul")
def qlinear_matmul(*inputs: Any) -> Value:
    product = matmul(_real(*inputs[0:3], axis=-2), _real(*inputs[3:6]))  # type: ignore[misc]
    return _stored(product, inputs[6], inputs[7], inputs[0])


@onnx_op("QLinearConv")
def qlinear_conv(*inputs: Any, **window: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *biases = inputs
    bias = _real(biases[0], e.mul(x_scale, w_scale), None) if biases else None
    y = conv(_real(x, x_scale, x_zero), _real(w, w_scale, w_zero, 0), bias, **window)
    return _stored(y, y_scale, y_zero, x)


@onnx_op(MICROSOFT + "QGemm")
def qgemm(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0, call: Call) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = inputs + (None,) * (9 - len(inputs))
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
def qlinear_softmax(*inputs: Any, axis: int = -1, **attrs: int) -> Value:
    """Its attribute `opset` is that of the Softmax, which before 13 took all the axes from `axis` on."""
    if attrs["opset"] < 13:
        return _unary(lambda x: m.reshape(softmax(flatten(x, axis=axis), -1), x.shape), inputs)
    return _unary(lambda x: softmax(x, axis), inputs)


@onnx_op(MICROSOFT + "QLinearGlobalAveragePool")
def qlinear_global_average_pool(*inputs: Any, channels_last: int = 0, call: Call) -> Value:
    return _unary(lambda x: call("GlobalAveragePool", x), inputs, channels_last)


@onnx_op(MICROSOFT + "QLinearAveragePool")
def qlinear_average_pool(*inputs: Any, channels_last: int = 0, call: Call, **attrs: Any) -> Value:
    return _unary(lambda x: call("AveragePool", x, **attrs), inputs, channels_last)


@onnx_op(MICROSOFT + "QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _stored(m.concat(parts, axis), scale, zero, inputs[0])


@onnx_op(MICROSOFT + "QLinearWhere")
def qlinear_where(condition: Value, *inputs: Any) -> Value:
    return _stored(
        e.where(condition, _real(*inputs[0:3]), _real(*inputs[3:6])), inputs[6], inputs[7], inputs[0]
    )
