"""Operators that work element by element. Inputs broadcast as in NumPy, and types never change unasked."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from edgewright.ir.graph import Array, DType, Quant, Shape, Value, constant
from edgewright.ir.operator import ShapeError, Type, apply, core, require

Operand = Value | Array | float


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast") from None


def _same_type(*inputs: Value, **_: Any) -> Type:
    types = {str(value.dtype) for value in inputs}
    require(len(types) == 1, f"inputs of different types: {', '.join(sorted(types))}")
    return broadcast(*(value.shape for value in inputs)), inputs[0].dtype


def _truth(*inputs: Value) -> Type:
    return _same_type(*inputs)[0], np.dtype(bool)


def _values(*operands: Operand) -> list[Value]:
    """Numbers and arrays become constants of the other operand's type."""
    like = next((operand for operand in operands if isinstance(operand, Value)), None)
    dtype = np.dtype(np.float32) if like is None or like.quant else like.dtype
    return [operand if isinstance(operand, Value) else constant(operand, dtype) for operand in operands]


def _define(name: str, meaning: Callable[..., Any], infer: Any = _same_type) -> Callable[..., Value]:
    core(name, infer, "elementwise")(meaning)
    return lambda *operands: apply(name, *_values(*operands))


def _divide(a: Array, b: Array) -> Array:
    # Integers round toward zero, as in C. Dividing one by zero gives zero.
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.power(a, b)
    # A negative power of an integer rounds toward zero, like a division.
    return np.where(b < 0, np.where(np.abs(a) == 1, np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0)))


add = _define("add", np.add)
sub = _define("sub", np.subtract)
mul = _define("mul", np.multiply)
div = _define("div", _divide)
fmod = _define("fmod", np.fmod)
power = _define("power", _power)
maximum = _define("maximum", np.maximum)
minimum = _define("minimum", np.minimum)
neg = _define("neg", np.negative)
absolute = _define("absolute", np.abs)
sqrt = _define("sqrt", np.sqrt)
exp = _define("exp", np.exp)
log = _define("log", np.log)
tanh = _define("tanh", np.tanh)
erf = _define("erf", np.vectorize(math.erf, otypes=[np.float64]))
sin = _define("sin", np.sin)
cos = _define("cos", np.cos)
tan = _define("tan", np.tan)
asin = _define("asin", np.arcsin)
acos = _define("acos", np.arccos)
atan = _define("atan", np.arctan)
sinh = _define("sinh", np.sinh)
cosh = _define("cosh", np.cosh)
asinh = _define("asinh", np.arcsinh)
acosh = _define("acosh", np.arccosh)
atanh = _define("atanh", np.arctanh)
expm1 = _define("expm1", np.expm1)
log1p = _define("log1p", np.log1p)
floor = _define("floor", np.floor)
ceil = _define("ceil", np.ceil)
rint = _define("rint", np.rint)  # halves go to the even neighbour
equal = _define("equal", np.equal, _truth)
less = _define("less", np.less, _truth)
less_equal = _define("less_equal", np.less_equal, _truth)
# On booleans these four are the logical operators.
bit_and = _define("bit_and", np.bitwise_and)
bit_or = _define("bit_or", np.bitwise_or)
bit_xor = _define("bit_xor", np.bitwise_xor)
bit_not = _define("bit_not", np.invert)
shift_left = _define("shift_left", np.left_shift)
shift_right = _define("shift_right", np.right_shift)


def _where_type(condition: Value, a: Value, b: Value) -> Type:
    require(condition.dtype == bool, f"the condition is {condition.dtype}, not bool")
    shape, dtype = _same_type(a, b)
    return broadcast(condition.shape, shape), dtype


core("where", _where_type, "elementwise")(np.where)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return apply("where", condition, *_values(a, b))


@core("cast", lambda x, dtype: (x.shape, dtype), "elementwise")
def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        # C and NumPy leave this open: past 64 bits, and for NaN, the result is 0. Narrower types wrap.
        wide, top = x.astype(np.float64), 2.0**64 if dtype == np.uint64 else 2.0**63
        wide = np.where((wide >= -(2.0**63)) & (wide < top), wide, 0)
        return np.where(wide < 0, wide.astype(np.int64).astype(dtype), wide.astype(np.uint64).astype(dtype))
    return x.astype(dtype)


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype and not x.quant else apply("cast", x, dtype=np.dtype(dtype))


def _bitcast_type(x: Value, dtype: DType) -> Type:
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in size")
    return x.shape, dtype


@core("bitcast", _bitcast_type, "elementwise")
def _bitcast(x: Array, dtype: DType) -> Array:
    return x != 0 if dtype.kind == "b" else x.view(dtype)


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else apply("bitcast", x, dtype=np.dtype(dtype))


@core("clip", _same_type, "elementwise")
def _clip(x: Array, low: float, high: float) -> Array:
    x = x if low == -math.inf else np.maximum(x, x.dtype.type(low))
    return x if high == math.inf else np.minimum(x, x.dtype.type(high))


def clip(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    """ReLU is clip(x, 0), and ReLU6 is clip(x, 0, 6)."""
    return apply("clip", x, low=low, high=high)


core("convert", _same_type, "elementwise")(np.asarray)


def convert(x: Value, quant: Quant | None) -> Value:
    """The same real numbers, stored another way: quantizes, requantizes or, with None, dequantizes."""
    return x if x.quant == quant else apply("convert", x, quant=quant)


@core("saturate", lambda x, dtype, **_: (x.shape, dtype), "elementwise")
def _saturate(x: Array, zero: int, low: int, high: int, dtype: DType) -> Array:
    return np.clip(np.rint(x).astype(np.float64) + zero, low, high).astype(dtype)


def saturate(x: Value, zero: int, low: int, high: int, dtype: DTypeLike) -> Value:
    """Floats to plain integers: rounds halves to even, adds `zero`, and clips."""
    return apply("saturate", x, zero=zero, low=low, high=high, dtype=np.dtype(dtype))
