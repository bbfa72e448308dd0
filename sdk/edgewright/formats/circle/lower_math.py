"""Spells out the arithmetic that a runtime lacks, in the arithmetic that it has."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.lowering import lowers
from edgewright.ir import elementwise as e
from edgewright.ir.graph import Node, Value
from edgewright.ir.movement import reshape
from edgewright.ir.operator import apply
from edgewright.ir.rewrite import Const, Op, rule
from edgewright.targets.runtimes import Runtime


def _polynomial(x: Value, *coefficients: float) -> Value:
    """Highest power first."""
    first, *middle, last = coefficients
    return e.add(reduce(lambda total, term: e.mul(e.add(total, term), x), middle, e.mul(x, first)), last)


def with_sign(size: Value, x: Value) -> Value:
    return e.where(e.less(x, 0), e.neg(size), size)


def _erf(x: Value) -> Value:
    # Abramowitz and Stegun 7.1.26, within 1.5e-7. Near zero, the series keeps the small digits too.
    size, square = e.absolute(x), e.mul(x, x)
    t = e.div(1, e.add(e.mul(size, 0.3275911), 1))
    tail = e.mul(_polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592), t)
    far = with_sign(e.sub(1, e.mul(tail, e.exp(e.neg(square)))), x)
    near = e.mul(_polynomial(square, -1 / 42, 1 / 10, -1 / 3, 1), e.mul(x, 2 / math.sqrt(math.pi)))
    return e.where(e.less(size, 0.25), near, far)


def _atan(x: Value) -> Value:
    # Above one it is a right angle less that of the reciprocal. Halving the angle then shortens the series.
    size = e.absolute(x)
    small = e.minimum(size, e.div(1, size))
    half = e.div(small, e.add(e.sqrt(e.add(e.mul(small, small), 1)), 1))
    series = _polynomial(e.mul(half, half), *((-1) ** n * 2 / (2 * n + 1) for n in reversed(range(8))))
    angle = e.mul(half, series)
    return with_sign(e.where(e.less(1, size), e.sub(math.pi / 2, angle), angle), x)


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
    return with_sign(e.where(e.less(size, 1e9), usual, e.add(e.log(size), math.log(2))), x)


def clip_by_bounds(x: Value, low: float, high: float) -> Value:
    x = x if low == -math.inf else e.maximum(x, low)
    return x if high == math.inf else e.minimum(x, high)


def _saturate(x: Value, zero: int, low: int, high: int, dtype: np.dtype[np.generic]) -> Value:
    return e.cast(e.clip(e.add(e.rint(x), zero), low, high), dtype)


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
    "clip": clip_by_bounds,
    "erf": _erf,
    "fmod": lambda a, b: with_sign(e.fmod(e.absolute(a), e.absolute(b)), a),
    "prelu": lambda x, slope: e.add(e.clip(x, 0), e.mul(e.minimum(x, 0), slope)),
    "hard_swish": lambda x: e.mul(e.clip(e.add(x, 3), 0, 6), e.mul(x, 1 / 6)),
    "saturate": _saturate,
}


@lowers(*_ON_FLOATS)
def _formula(node: Node, _: Runtime) -> Value | None:
    return _ON_FLOATS[node.op](*node.inputs, **node.attrs) if kind(node.inputs[0]) == "float32" else None


@lowers("reduce")
def _least(node: Node, _: Runtime) -> Value | None:
    x = node.inputs[0]
    if x.dtype != np.float32 or node.attrs["kind"] != "min":
        return None
    return e.neg(apply("reduce", e.neg(x), kind="max", axes=node.attrs["axes"]))


@rule(Op("equal", Op(("add", "reduce", "reshape"), name="x", shared=True), Const("limit"), name="y"))
def masked_out(x: Value, limit: Value, y: Value) -> Value | None:
    """luci's sums and maxima stop at the lowest finite number, so a test for -inf moves before them."""
    if (
        limit.size != 1
        or limit.array.item() != -math.inf
        or (x.op == "reduce" and x.producer.attrs["kind"] != "max")
    ):
        return None
    tests = [e.equal(operand, -math.inf) for operand in x.producer.inputs]
    if x.op == "reduce":
        return reshape(apply("reduce", *tests, kind="min", axes=x.producer.attrs["axes"]), y.shape)
    return reshape(reduce(e.bit_or, tests), y.shape)
