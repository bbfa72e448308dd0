"""Recognises normalisations where an exporter spelled them out, and gathers their scales and biases."""

import numpy as np

from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.movement import transpose
from edgewright.ir.norms import instance_norm, layer_norm, rms_norm
from edgewright.ir.rewrite import Const, Op, remake, rule
from edgewright.passes.constants import along, is_real, scalar
from edgewright.passes.folding import channel_axis

NORMS = ("layer_norm", "rms_norm", "instance_norm")


def _uncentred(x: Value, axes: Shape) -> Value | None:
    """y, where x is y less its mean."""
    if x.op != "sub" or x.producer.quantized:
        return None
    y, centre = x.producer.inputs
    found = centre.op == "mean" and centre.producer.inputs == (y,) and centre.producer.attrs["axes"] == axes
    return y if found else None


def _normalised(x: Value, power: Value, epsilon: Value, y: Value) -> Value | None:
    axes, small = power.producer.attrs["axes"], scalar(epsilon)
    if small is None or not is_real(x) or x.shape != y.shape or not axes or not x.size:
        return None
    source = _uncentred(x, axes)
    if source and len(axes) > 1 and axes == tuple(range(2, x.rank)):
        return instance_norm(source, None, None, small)
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    if source:
        unit = layer_norm(transpose(source, order), None, None, small, -len(axes))
    else:
        unit = rms_norm(transpose(x, order), None, small, -len(axes))
    return transpose(unit, np.argsort(order))


_DEVIATION = Op("sqrt", Op("add", Op("mean", Op("mul", "x", "x"), name="power"), Const("epsilon")))
divided_by_deviation = rule(Op("div", "x", _DEVIATION, name="y"))(_normalised)


@rule(Op("mul", "x", Op("div", Const("one"), _DEVIATION), name="y"))
def times_inverse_deviation(x: Value, one: Value, power: Value, epsilon: Value, y: Value) -> Value | None:
    return _normalised(x, power, epsilon, y) if scalar(one) == 1 else None


@rule(
    Op(
        "reshape",
        Op("instance_norm", Op("reshape", "x"), Const("scale"), Const("bias"), name="norm"),
        name="y",
    )
)
def spelled_group_norm(x: Value, scale: Value, bias: Value, norm: Value, y: Value) -> Value | None:
    """torch exports a group norm as an instance norm of [batch, groups, the rest]."""
    attrs, groups = norm.producer.attrs, norm.shape[1]
    if x.shape != y.shape or x.rank < 3 or attrs["channels_last"] or attrs["groups"] != groups:
        return None
    if x.shape[0] != norm.shape[0] or x.shape[1] % groups:
        return None
    scale, bias = (constant(term.array.repeat(x.shape[1] // groups)) for term in (scale, bias))
    return instance_norm(x, scale, bias, attrs["epsilon"], groups)


@rule(Op(("mul", "add"), Op(NORMS, name="norm"), Const("c"), name="y"))
def term_after_norm(norm: Value, c: Value, y: Value) -> Value | None:
    x, *terms = norm.producer.inputs
    numbers = along(c, norm, channel_axis(norm))
    if numbers is None or not np.isfinite(numbers).all() or any(term.data is None for term in terms):
        return None
    if not is_real(y) or (y.op == "add" and norm.op == "rms_norm"):
        return None
    if y.op == "mul":
        terms = [constant(term.array * numbers, y.dtype) for term in terms]
    else:
        terms[1] = constant(terms[1].array + numbers, y.dtype)
    return remake(norm.producer, [x, *terms])[0]


TERMS = [term_after_norm]
RULES = [divided_by_deviation, times_inverse_deviation, spelled_group_norm, *TERMS]
