"""One form for elementwise arithmetic, so that the later rules need know only that one."""

import math

import numpy as np

from edgewright.ir.elementwise import broadcast, clip, div, mul, sqrt, where
from edgewright.ir.graph import Value
from edgewright.ir.operator import OPERATORS
from edgewright.ir.reductions import mean
from edgewright.ir.rewrite import Const, Op, remake, rule
from edgewright.passes.constants import is_real, scalar

ELEMENTWISE = [name for name, operator in OPERATORS.items() if operator.kind == "elementwise"]


@rule(Op(("add", "sub", "mul", "div"), "x", Const("c"), name="y"))
def neutral_operand(x: Value, c: Value, y: Value) -> Value | None:
    neutral = 1 if y.op in ("mul", "div") else 0
    return x if x.shape == y.shape and np.all(c.array == neutral) else None


@rule(Op("power", "x", Const("c"), name="y"))
def small_power(x: Value, c: Value, y: Value) -> Value | None:
    if x.shape != y.shape or not is_real(x):
        return None
    match scalar(c):
        case 1:
            return x
        case 2:
            return mul(x, x)
        case 3:
            return mul(mul(x, x), x)
        case 4:
            square = mul(x, x)
            return mul(square, square)
        case 0.5:
            return sqrt(x)
        case -0.5:
            return div(1, sqrt(x))
        case -1:
            return div(1, x)
    return None


@rule(Op(("maximum", "minimum"), "x", Const("c"), name="y"))
def bound_as_clip(x: Value, c: Value, y: Value) -> Value | None:
    bound = scalar(c)
    if bound is None or not math.isfinite(bound) or x.shape != y.shape or not is_real(x):
        return None
    return clip(x, low=bound) if y.op == "maximum" else clip(x, high=bound)


@rule(Op("clip", Op("clip", "x", name="inner"), name="outer"))
def clip_of_clip(x: Value, inner: Value, outer: Value) -> Value | None:
    first, second = inner.producer.attrs, outer.producer.attrs
    low, high = max(first["low"], second["low"]), min(first["high"], second["high"])
    return clip(x, low, high) if low <= high else None


@rule(Op("where", Op("bit_not", "condition", shared=True), "a", "b"))
def negated_condition(condition: Value, a: Value, b: Value) -> Value:
    return where(condition, b, a)


@rule(Op("where", Const("condition"), "a", "b", name="y"))
def known_condition(condition: Value, a: Value, b: Value, y: Value) -> Value | None:
    chosen = a if condition.array.all() else None if condition.array.any() else b
    return chosen if chosen and chosen.shape == y.shape else None


@rule(Op(ELEMENTWISE, name="y"))
def needless_expand(y: Value) -> Value | None:
    """The operator broadcasts by itself."""
    inputs = list(y.producer.inputs)
    for i, value in enumerate(inputs):
        if value.op == "expand" and not value.producer.quantized:
            trial = [*inputs[:i], value.producer.inputs[0], *inputs[i + 1 :]]
            if broadcast(*(each.shape for each in trial)) == y.shape:
                return remake(y.producer, trial)[0]
    return None


@rule(Op("div", Op("reduce", "x", name="total"), Const("count"), name="y"))
def sum_over_count(x: Value, total: Value, count: Value, y: Value) -> Value | None:
    attrs = total.producer.attrs
    fits = attrs["kind"] == "sum" and total.shape == y.shape and y.size and is_real(x)
    return mean(x, attrs["axes"]) if fits and scalar(count) == x.size // y.size else None


@rule(Op(("reduce", "mean"), "x", name="y"))
def reduction_of_one(x: Value, y: Value) -> Value | None:
    return x if x.shape == y.shape else None


RULES = [
    neutral_operand,
    small_power,
    bound_as_clip,
    clip_of_clip,
    negated_condition,
    known_condition,
    needless_expand,
    sum_over_count,
    reduction_of_one,
]
