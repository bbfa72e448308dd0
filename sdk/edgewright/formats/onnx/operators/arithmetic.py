"""Element by element: arithmetic, logic, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from edgewright.formats.onnx.registry import is_plain, like, numpy_type, onnx_op, real_type, supported
from edgewright.ir import elementwise as e
from edgewright.ir.graph import Value
from edgewright.ir.operator import apply

_DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": e.absolute,
    "Add": e.add,
    "And": e.bit_and,
    "BitwiseAnd": e.bit_and,
    "BitwiseNot": e.bit_not,
    "BitwiseOr": e.bit_or,
    "BitwiseXor": e.bit_xor,
    "Ceil": e.ceil,
    "Cos": e.cos,
    "Div": e.div,
    "Equal": e.equal,
    "Erf": e.erf,
    "Exp": e.exp,
    "Floor": e.floor,
    "Greater": lambda a, b: e.less(b, a),
    "GreaterOrEqual": lambda a, b: e.less_equal(b, a),
    "HardSwish": lambda x: apply("hard_swish", x),
    "Less": e.less,
    "LessOrEqual": e.less_equal,
    "Log": e.log,
    "Max": lambda *xs: reduce(e.maximum, xs),
    "Mean": lambda *xs: e.div(reduce(e.add, xs), len(xs)),
    "Min": lambda *xs: reduce(e.minimum, xs),
    "Mul": e.mul,
    "Neg": e.neg,
    "Not": e.bit_not,
    "Or": e.bit_or,
    "PRelu": lambda x, slope: apply("prelu", x, slope),
    "Reciprocal": lambda x: e.div(1, x),
    "Relu": lambda x: e.clip(x, 0),
    "Round": e.rint,
    "Sigmoid": lambda x: apply("sigmoid", x),
    "Sin": e.sin,
    "Sqrt": e.sqrt,
    "Sub": e.sub,
    "Sum": lambda *xs: reduce(e.add, xs),
    "Tanh": e.tanh,
    "Where": e.where,
    "Xor": e.bit_xor,
}
for _name, _function in _DIRECT.items():
    onnx_op(_name)(_function)


@onnx_op("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = numpy_type(to)
    supported(is_plain(dtype), f"a cast to {dtype}")
    return x if dtype == real_type(x) else e.cast(x, dtype)


@onnx_op("CastLike")
def cast_like(x: Value, other: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    supported(is_plain(other.dtype), f"a cast to {other.dtype}")
    return x if real_type(other) == real_type(x) else e.cast(x, real_type(other))


@onnx_op("Pow")
def power(x: Value, exponent: Value) -> Value:
    if exponent.data is not None and exponent.size == 1 and exponent.rank <= x.rank and exponent.data == 2:
        return e.mul(x, x)
    dtype = real_type(x)
    if dtype.kind != "f" and real_type(exponent).kind == "f":
        return e.cast(e.power(e.cast(x, np.float64), e.cast(exponent, np.float64)), dtype)
    return e.power(x, e.cast(exponent, dtype))


@onnx_op("Clip")
def old_clip(x: Value, *, min: float = -math.inf, max: float = math.inf) -> Value:
    return e.clip(x, min, max)


@onnx_op("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if all(bound is None or bound.data is not None for bound in (low, high)):
        return e.clip(x, low.array.item() if low else -math.inf, high.array.item() if high else math.inf)
    x = e.maximum(x, low) if low else x
    return e.minimum(x, high) if high else x


@onnx_op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return apply("prelu", x, like(x, alpha))


@onnx_op("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return apply("hard_sigmoid", x, alpha=alpha, beta=beta)


@onnx_op("Gelu", "com.microsoft.Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return apply("gelu", x, approximate=approximate == "tanh")
