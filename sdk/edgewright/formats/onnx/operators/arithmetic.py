"""Element by element: arithmetic, logic, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from edgewright.formats.onnx.registry import is_plain, like, numpy_type, onnx_op, real_type, supported
from edgewright.ir import elementwise as e
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value
from edgewright.ir.operator import apply

_DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": e.absolute,
    "Acos": e.acos,
    "Acosh": e.acosh,
    "Add": e.add,
    "And": e.bit_and,
    "Asin": e.asin,
    "Asinh": e.asinh,
    "Atan": e.atan,
    "Atanh": e.atanh,
    "BitwiseAnd": e.bit_and,
    "BitwiseNot": e.bit_not,
    "BitwiseOr": e.bit_or,
    "BitwiseXor": e.bit_xor,
    "Ceil": e.ceil,
    "Cos": e.cos,
    "Cosh": e.cosh,
    "Div": e.div,
    "Equal": e.equal,
    "Erf": e.erf,
    "Exp": e.exp,
    "Expm1": e.expm1,
    "Floor": e.floor,
    "Greater": lambda a, b: e.less(b, a),
    "GreaterOrEqual": lambda a, b: e.less_equal(b, a),
    "HardSwish": lambda x: apply("hard_swish", x),
    "IsNaN": lambda x: e.bit_not(e.equal(x, x)),
    "Less": e.less,
    "LessOrEqual": e.less_equal,
    "Log1p": e.log1p,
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
    "Sinh": e.sinh,
    "Softsign": lambda x: e.div(x, e.add(e.absolute(x), 1)),
    "Sqrt": e.sqrt,
    "Sub": e.sub,
    "Sum": lambda *xs: reduce(e.add, xs),
    "Tan": e.tan,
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


@onnx_op("BitCast")
def bitcast(x: Value, *, to: int) -> Value:
    supported(is_plain(numpy_type(to)), f"a cast to {numpy_type(to)}")
    return e.bitcast(x, numpy_type(to))


@onnx_op("BitShift")
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    return {"LEFT": e.shift_left, "RIGHT": e.shift_right}[direction](x, amount)


@onnx_op("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    rest, divisor = Term(e.fmod(a, b)), Term(b)
    if fmod or real_type(a).kind == "u":
        return rest.value
    # The result takes the divisor's sign, even when it is zero.
    same_sign = (rest < 0).equals(divisor < 0)
    zero = (divisor < 0).choose(like(a, -0.0), 0)
    return rest.equals(0).choose(zero, same_sign.choose(rest, rest + divisor)).value


@onnx_op("Sign")
def sign(x: Value) -> Value:
    capped = e.where(e.less(0, x), 1, x)
    return capped if real_type(x).kind == "u" else e.where(e.less(x, 0), -1, capped)


@onnx_op("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    below, above = Term(x).equals(-np.inf), Term(x).equals(np.inf)
    return ((below & bool(detect_negative)) | (above & bool(detect_positive))).value


@onnx_op("Elu")
def elu(x: Value, *, alpha: float = 1) -> Value:
    return e.where(e.less(x, 0), e.mul(e.sub(e.exp(x), 1), alpha), x)


@onnx_op("Selu")
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return e.mul(elu(x, alpha=alpha), gamma)


@onnx_op("Softplus")
def softplus(x: Value) -> Value:
    # ONNX's own body overflows from 89 on.
    return e.add(e.clip(x, 0), e.log1p(e.exp(e.neg(e.absolute(x)))))


@onnx_op("Mish")
def mish(x: Value) -> Value:
    # tanh(softplus(x)) with one exponential. From 20 on, the ratio is 1 in any precision.
    power_ = Term(e.exp(e.minimum(x, 20)))
    grown = power_ * (power_ + 2)
    return (grown / (grown + 2) * x).value


@onnx_op("Swish")
def swish(x: Value, *, alpha: float = 1) -> Value:
    return apply("silu", x) if alpha == 1 else e.mul(x, apply("sigmoid", e.mul(x, alpha)))
