"""Activations that stay whole for the targets that have them. Make one with `apply("sigmoid", x)`."""

import math

from edgewright.ir.elementwise import add, clip, div, erf, exp, less, mul, neg, tanh, where
from edgewright.ir.graph import Value
from edgewright.ir.operator import apply, composite


@composite("sigmoid", "elementwise")
def _sigmoid(x: Value) -> Value:
    return div(1, add(exp(neg(x)), 1))


@composite("silu", "elementwise")
def _silu(x: Value) -> Value:
    return mul(x, apply("sigmoid", x))


@composite("hard_sigmoid", "elementwise")
def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return clip(add(mul(x, alpha), beta), 0, 1)


@composite("hard_swish", "elementwise")
def _hard_swish(x: Value) -> Value:
    return mul(x, apply("hard_sigmoid", x, alpha=1 / 6, beta=0.5))


@composite("prelu", "elementwise")
def _prelu(x: Value, slope: Value) -> Value:
    """With a constant scalar slope, this is leaky ReLU."""
    return where(less(x, 0), mul(x, slope), x)


@composite("gelu", "elementwise")
def _gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        root = math.sqrt(2 / math.pi)
        step = tanh(mul(x, add(mul(mul(x, x), 0.044715 * root), root)))
    else:
        step = erf(mul(x, math.sqrt(0.5)))
    return mul(mul(x, 0.5), add(step, 1))
