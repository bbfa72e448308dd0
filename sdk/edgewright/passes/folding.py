"""Folds constant scales and shifts, which is all that a batch norm is, into convolutions and products."""

import numpy as np

from edgewright.ir.attention import swap_last
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.linear import matmul
from edgewright.ir.movement import reshape
from edgewright.ir.rewrite import Const, Op, Rule, remake, rule
from edgewright.passes.constants import along, is_real

LAYERS = ("conv", "conv_transpose", "matmul")


def channel_axis(layer: Value) -> int:
    """Where the channels are, in a layer's input and in its output."""
    return -1 if layer.producer.attrs.get("channels_last", True) else 1


def has_weights(layer: Value) -> bool:
    """Whether it is a float layer whose weights and bias are constants."""
    if layer.op not in LAYERS or layer.producer.quantized or not is_real(layer) or not layer.size:
        return False
    return all(term.data is not None and term.size for term in layer.producer.inputs[1:])


def bias_of(layer: Value) -> Array:
    bias = layer.producer.inputs[2:]
    return bias[0].array if bias else np.zeros(layer.shape[-1], layer.dtype)


def with_terms(layer: Value, x: Value, w: Array | Value, bias: Array) -> Value | None:
    """The layer with other terms, unless they overflow."""
    with np.errstate(over="ignore"):
        weights = w if isinstance(w, Value) else constant(w, layer.dtype)
        terms = [weights, constant(bias, layer.dtype)]
    if not all(np.isfinite(term.array).all() for term in terms if term is not w):
        return None
    return remake(layer.producer, [x, *terms])[0]


def _factors(y: Value, c: Value, like: Value, axis: int) -> Array | None:
    factors = along(c, like, axis)
    if factors is None or not np.isfinite(factors).all():
        return None
    if y.op == "div":
        return 1 / factors if factors.all() else None
    return factors


@rule(Op(("mul", "div"), Op(LAYERS, name="layer"), Const("c"), name="y"))
def scale_after_layer(layer: Value, c: Value, y: Value) -> Value | None:
    if not has_weights(layer) or (factors := _factors(y, c, layer, channel_axis(layer))) is None:
        return None
    x, w = layer.producer.inputs[:2]
    by_output = factors if layer.op == "matmul" else factors.reshape(-1, *[1] * (w.rank - 1))
    return with_terms(layer, x, w.array * by_output, bias_of(layer) * factors)


@rule(Op(("add", "sub"), Op(LAYERS, name="layer"), Const("c"), name="y"))
def shift_after_layer(layer: Value, c: Value, y: Value) -> Value | None:
    if not has_weights(layer) or (shifts := along(c, layer, channel_axis(layer))) is None:
        return None
    x, w = layer.producer.inputs[:2]
    return with_terms(layer, x, w, bias_of(layer) + (shifts if y.op == "add" else -shifts))


def _scale_before_layer(x: Value, c: Value, scaled: Value, layer: Value) -> Value | None:
    if not has_weights(layer) or x.shape != scaled.shape:
        return None
    if (factors := _factors(scaled, c, x, channel_axis(layer))) is None:
        return None
    w = layer.producer.inputs[1]
    if layer.op == "matmul":
        return with_terms(layer, x, w.array * factors[:, None], bias_of(layer))
    groups = layer.producer.attrs["groups"]
    by_input = factors.reshape(groups, -1).repeat(w.shape[0] // groups, 0)
    taps = range(1, w.rank - 1) if channel_axis(layer) == -1 else range(2, w.rank)
    return with_terms(layer, x, w.array * np.expand_dims(by_input, tuple(taps)), bias_of(layer))


_SCALED = Op(("mul", "div"), "x", Const("c"), name="scaled")
scale_before_layer: list[Rule] = [
    rule(Op(LAYERS, _SCALED, *terms, name="layer"))(_scale_before_layer) for terms in (["w"], ["w", "bias"])
]


@rule(Op("matmul", Const("w"), "x"))
def weights_on_the_right(w: Value, x: Value) -> Value | None:
    """Only there are they packed for the fast kernel."""
    return swap_last(matmul(swap_last(x), swap_last(w))) if w.rank == 2 and is_real(w) else None


@rule(Op("reshape", Op("matmul", name="layer"), name="y"))
def rows_keep_their_shape(layer: Value, y: Value) -> Value | None:
    """Exporters flatten the leading axes for a Gemm, and restore them after it."""
    x, w, *bias = layer.producer.inputs
    if x.op != "reshape" or w.rank != 2 or y.rank < 2 or y.shape[-1] != layer.shape[-1]:
        return None
    return matmul(reshape(x, (*y.shape[:-1], x.shape[-1])), w, *bias)


RULES = [
    scale_after_layer,
    shift_after_layer,
    *scale_before_layer,
    weights_on_the_right,
    rows_keep_their_shape,
]
