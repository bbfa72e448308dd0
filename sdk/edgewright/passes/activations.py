"""Recognises activations and softmax where an exporter spelled them out."""

import math

from edgewright.ir.elementwise import mul
from edgewright.ir.graph import Value
from edgewright.ir.operator import apply
from edgewright.ir.reductions import softmax
from edgewright.ir.rewrite import Const, Op, rule
from edgewright.passes.constants import affine_forms, is_polynomial, is_real, multiples, near, scalar

_ROOT = math.sqrt(2 / math.pi)


def _gated(x: Value, gate: Value, scale: float, shift: float) -> tuple[Value, float] | None:
    """x * (gate * scale + shift), as an activation of x and a factor."""
    if gate.node is None or gate.node.quantized:
        return None
    inner, attrs = gate.node.inputs[0], gate.node.attrs
    if near(shift, scale):
        if gate.op == "erf" and is_polynomial(inner, x, 0, math.sqrt(0.5)):
            return apply("gelu", x, approximate=False), 2 * scale
        if gate.op == "tanh" and is_polynomial(inner, x, 0, _ROOT, 0, 0.044715 * _ROOT):
            return apply("gelu", x, approximate=True), 2 * scale
    if shift != 0:
        return None
    if gate.op == "sigmoid" and inner is x:
        return apply("silu", x), scale
    if gate.op == "hard_sigmoid" and inner is x and near(attrs["alpha"], 1 / 6) and attrs["beta"] == 0.5:
        return apply("hard_swish", x), scale
    if gate.op == "clip" and attrs["low"] == 0:
        height = attrs["high"]
        if 0 < height < math.inf and is_polynomial(inner, x, height / 2, height / 6):
            return apply("hard_swish", x), scale * height
    return None


def _times(x: Value, factor: float) -> Value:
    return x if math.isclose(factor, 1, rel_tol=1e-6) else mul(x, factor)


@rule(Op("mul", "a", "b", name="y"))
def gated_activation(a: Value, b: Value, y: Value) -> Value | None:
    """GELU, SiLU and hard swish, wherever their constant factors stand."""
    if not is_real(y) or a.shape != b.shape:
        return None
    for x, outer in multiples(a):
        for form in affine_forms(b):
            if found := _gated(x, *form):
                return _times(found[0], found[1] * outer)
    return None


@rule(Op(("mul", "div"), Op("mul", Op(("gelu", "hard_swish"), name="x"), Const("a")), Const("b"), name="y"))
def last_factor_of_activation(x: Value, a: Value, b: Value, y: Value) -> Value | None:
    first, second = scalar(a), scalar(b)
    if not first or not second or x.shape != y.shape:
        return None
    return _times(x, first * second if y.op == "mul" else first / second)


@rule(Op(("mul", "div"), Op("clip", "inner", name="ramp"), Const("c"), name="y"))
def spelled_hard_sigmoid(inner: Value, ramp: Value, y: Value) -> Value | None:
    factor = next((scale for base, scale in multiples(y) if base is ramp), None)
    attrs = ramp.producer.attrs
    if not is_real(y) or not factor or attrs["low"] != 0 or not near(attrs["high"] * factor, 1):
        return None
    x, scale, shift = list(affine_forms(inner, depth=1))[-1]
    if not near(shift * factor, 0.5):
        return None
    return apply("hard_sigmoid", x, alpha=scale * factor, beta=0.5)


@rule(Op("div", Const("one"), Op("add", Op("exp", Op("neg", "x")), Const("also_one")), name="y"))
def spelled_sigmoid(x: Value, one: Value, also_one: Value, y: Value) -> Value | None:
    return apply("sigmoid", x) if scalar(one) == scalar(also_one) == 1 and x.shape == y.shape else None


@rule(Op("div", Op("exp", "x", name="powers"), Op("reduce", "powers", name="total")))
def spelled_softmax(x: Value, total: Value) -> Value | None:
    axes = total.producer.attrs["axes"]
    if total.producer.attrs["kind"] != "sum" or len(axes) != 1:
        return None
    if x.op == "sub" and not x.producer.quantized:
        logits, top = x.producer.inputs
        if top.op == "reduce" and top.producer.attrs["axes"] == axes and top.producer.inputs == (logits,):
            x = logits
    return softmax(x, axes[0])


RULES = [gated_activation, last_factor_of_activation, spelled_hard_sigmoid, spelled_sigmoid, spelled_softmax]
