"""Spells out the arithmetic that a runtime lacks, in the arithmetic that it has."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.lower_control import JOINS
from edgewright.formats.circle.lowering import lowers
from edgewright.ir import elementwise as e
from edgewright.ir.graph import Node, Value, constant
from edgewright.ir.movement import concat, reshape, sliced
from edgewright.ir.operator import OPERATORS, apply
from edgewright.targets.runtimes import Runtime


def _polynomial(x: Value, *coefficients: float) -> Value:
    """Highest power first."""
    first, *middle, last = coefficients
    return e.add(reduce(lambda total, term: e.mul(e.add(total, term), x), middle, e.mul(x, first)), last)


def _with_sign(size: Value, x: Value) -> Value:
    return e.where(e.less(x, 0), e.neg(size), size)


def _erf(x: Value) -> Value:
    # Abramowitz and Stegun 7.1.26, within 1.5e-7. Near zero, the series keeps the small digits too.
    size, square = e.absolute(x), e.mul(x, x)
    t = e.div(1, e.add(e.mul(size, 0.3275911), 1))
    tail = e.mul(_polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592), t)
    far = _with_sign(e.sub(1, e.mul(tail, e.exp(e.neg(square)))), x)
    near = e.mul(_polynomial(square, -1 / 42, 1 / 10, -1 / 3, 1), e.mul(x, 2 / math.sqrt(math.pi)))
    return e.where(e.less(size, 0.25), near, far)


def _atan(x: Value) -> Value:
    # Above one it is a right angle less that of the reciprocal. Halving the angle then shortens the series.
    size = e.absolute(x)
    small = e.minimum(size, e.div(1, size))
    half = e.div(small, e.add(e.sqrt(e.add(e.mul(small, small), 1)), 1))
    series = _polynomial(e.mul(half, half), *((-1) ** n * 2 / (2 * n + 1) for n in reversed(range(8))))
    angle = e.mul(half, series)
    return _with_sign(e.where(e.less(1, size), e.sub(math.pi / 2, angle), angle), x)


def _cosine_of(sine: Value) -> Value:
    return e.sqrt(e.mul(e.sub(1, sine), e.add(sine, 1)))


def _log1p(x: Value) -> Value:
    near = e.mul(_polynomial(x, 1 / 5, -1 / 4, 1 / 3, -1 / 2, 1), x)
    return e.where(e.less(e.absolute(x), 0.05), near, e.log(e.add(x, 1)))


def _expm1(x: Value) -> Value:
    near = e.mul(_polynomial(x, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1), x)
    return e.where(e.less(e.absolute(x), 0.1), near, e.sub(e.exp(x), 1))


def _asinh(x: Value) -> Value:
    size, square = e.absolute(x), e.mul(x, x)
    usual = e.log1p(e.add(size, e.div(square, e.add(e.sqrt(e.add(square, 1)), 1))))
    return _with_sign(e.where(e.less(size, 1e9), usual, e.add(e.log(size), math.log(2))), x)


def _truncated(x: Value) -> Value:
    return _with_sign(e.floor(e.absolute(x)), x)


def _clip(x: Value, low: float, high: float) -> Value:
    x = x if low == -math.inf else e.maximum(x, low)
    return x if high == math.inf else e.minimum(x, high)


def _saturate(x: Value, zero: int, low: int, high: int, dtype: np.dtype[np.generic]) -> Value:
    return e.cast(e.clip(e.add(e.rint(x), zero), low, high), dtype)


def _choose(condition: Value, a: Value, b: Value) -> Value:
    """Exact in integers, even where the difference wraps."""
    return e.add(b, e.mul(e.cast(condition, a.dtype), e.sub(a, b)))


_ON_FLOATS: dict[str, Callable[..., Value]] = {
    "acos": lambda x: e.mul(e.atan(e.sqrt(e.div(e.sub(1, x), e.add(x, 1)))), 2),
    "acosh": lambda x: e.mul(e.asinh(e.sqrt(e.mul(e.sub(x, 1), 0.5))), 2),
    "asin": lambda x: e.atan(e.div(x, _cosine_of(x))),
    "asinh": _asinh,
    "atan": _atan,
    "atanh": lambda x: e.mul(e.sub(e.log1p(x), e.log1p(e.neg(x))), 0.5),
    "cosh": lambda x: e.mul(e.add(e.exp(x), e.exp(e.neg(x))), 0.5),
    "expm1": _expm1,
    "log1p": _log1p,
    "sinh": lambda x: e.mul(e.sub(e.expm1(x), e.expm1(e.neg(x))), 0.5),
    "tan": lambda x: e.div(e.sin(x), e.cos(x)),
    "ceil": lambda x: e.neg(e.floor(e.neg(x))),
    "clip": _clip,
    "erf": _erf,
    "fmod": lambda a, b: e.sub(a, e.mul(_truncated(e.div(a, b)), b)),
    "prelu": lambda x, slope: e.add(e.clip(x, 0), e.mul(e.minimum(x, 0), slope)),
    "hard_swish": lambda x: e.mul(e.clip(e.add(x, 3), 0, 6), e.mul(x, 1 / 6)),
    "saturate": _saturate,
}
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    "absolute": lambda x: e.maximum(x, e.neg(x)),
    "clip": _clip,
    "expand": lambda x, shape: e.add(x, constant(np.zeros(shape, x.dtype))),
    "fmod": lambda a, b: e.sub(a, e.mul(e.div(a, b), b)),
    "maximum": lambda a, b: e.where(e.less(a, b), b, a),
    "minimum": lambda a, b: e.where(e.less(a, b), a, b),
    "neg": lambda x: e.sub(0, x),
    "where": _choose,
}


@lowers(*_ON_FLOATS.keys() | _ON_INTEGERS.keys())
def _formula(node: Node, _: Runtime) -> Value | None:
    formulas = {"float32": _ON_FLOATS, "int32": _ON_INTEGERS, "int64": _ON_INTEGERS}
    formula = formulas.get(kind(node.inputs[-1]), {}).get(node.op)
    return formula(*node.inputs, **node.attrs) if formula else None


@lowers("bit_xor")
def _differs(node: Node, _: Runtime) -> Value | None:
    return e.bit_not(e.equal(*node.inputs)) if node.output.dtype == bool else None


@lowers("reduce")
def _reduce(node: Node, _: Runtime) -> Value | None:
    x, how = node.inputs[0], node.attrs["kind"]
    if x.dtype == np.float32 and how == "min":
        return e.neg(apply("reduce", e.neg(x), kind="max", axes=node.attrs["axes"]))
    if kind(x) not in ("int32", "int64"):
        return None
    for axis in node.attrs["axes"]:
        while half := x.shape[axis] // 2:  # fold the axis in two, again and again
            first, second, odd = (
                sliced(x, {axis: slice(n * half, None if n == 2 else (n + 1) * half)}) for n in range(3)
            )
            x = concat([JOINS[how](first, second), *([odd] if odd.size else [])], axis)
    return x


def in_wider_type(node: Node, runtime: Runtime) -> Value | None:
    """Runs a node in a type that holds every value of its own."""
    if len(node.outputs) > 1:
        return None
    moves = (
        OPERATORS[node.op].kind == "movement"
        or node.op == "where"
        or node.attrs.get("kind") in ("max", "min")
    )
    carried = (
        node.inputs[1:] if node.op == "where" else node.inputs[:1] if node.op == "gather" else node.inputs
    )
    dtype = carried[0].dtype
    if node.op in ("cast", "bitcast", "reshape") or dtype.kind not in "biu" or dtype.itemsize > 4:
        return None
    if dtype.itemsize < 4:
        sums = node.op in ("conv", "matmul")
        wider = np.float32 if moves or dtype.kind == "b" else None if sums else np.int32
    else:
        wider = np.int64 if node.op == "transpose" and runtime.has("TRANSPOSE", "int64") else None
    if wider is None:
        return None
    inputs = [e.cast(x, wider) if x in carried else x for x in node.inputs]
    return e.cast(apply(node.op, *inputs, **node.attrs), node.output.dtype)


@lowers("transpose", "gather")
def _few_integers(node: Node, _: Runtime) -> Value | None:
    """Where no kernel moves wide integers, a short list of them is put together from slices."""
    x, y = node.inputs[0], node.output
    if (
        kind(x) not in ("int32", "int64")
        or y.size > 256
        or any(other.data is None for other in node.inputs[1:])
    ):
        return None
    numbered = constant(np.arange(x.size).reshape(x.shape))
    places = apply(node.op, numbered, *node.inputs[1:], **node.attrs).array.ravel()
    flat = reshape(x, [-1])
    return reshape(
        concat([sliced(flat, {0: slice(place, place + 1)}) for place in places.tolist()], 0), y.shape
    )
