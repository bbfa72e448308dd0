"""Recognises attention, shared heads and rotary embeddings where an exporter spelled them out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgewright.ir.attention import SWAMPING, attention, rotary, swap_last
from edgewright.ir.elementwise import add, bit_not, equal, mul, where
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.movement import expand, reshape, sliced
from edgewright.ir.reductions import reduce
from edgewright.ir.rewrite import Const, Op, remake, rule
from edgewright.passes.constants import is_real, multiples, scalar


@dataclass(frozen=True)
class _Mask:
    """Added to scores of this shape; or put in their place, where they are `hidden`."""

    term: Value
    shape: Shape
    hidden: Value | None = None


@dataclass(frozen=True)
class _Scores:
    """product * scale, and then each mask in turn."""

    product: Value
    scale: float = 1
    masks: tuple[_Mask, ...] = ()


def _scores(value: Value, depth: int = 6) -> _Scores | None:
    if not depth or value.node is None or value.node.quantized:
        return None
    inputs = value.node.inputs
    if value.op == "matmul":
        return _Scores(value) if len(inputs) == 2 else None
    if value.op == "reshape":
        return _scores(inputs[0], depth - 1) if inputs[0].shape[-2:] == value.shape[-2:] else None
    base, factor = multiples(value)[-1]
    if base is not value:
        inner = _scores(base, depth - 1)
        return replace(inner, scale=inner.scale * factor) if inner and not inner.masks else None
    if value.op not in ("add", "where"):
        return None
    for own, other in (inputs[-2:], inputs[:-3:-1]):
        if own.shape != value.shape or not (inner := _scores(own, depth - 1)):
            continue
        hidden = None
        if value.op == "where":
            if not (scalar(other) or 0) <= SWAMPING:
                return None
            hidden = bit_not(inputs[0]) if own is inputs[1] else inputs[0]
        return replace(inner, masks=(*inner.masks, _Mask(other, value.shape, hidden)))
    return None


def _with_heads(x: Value, scores: Shape, leading: Shape) -> Value:
    """x, which broadcasts against the leading axes of `scores`, with these two leading axes instead."""
    matrix = (1, 1, *x.shape)[-2:]
    if x.size == math.prod(matrix):
        return reshape(x, (1, 1, *matrix))
    if scores[:-2] == leading:
        return reshape(x, (1, *x.shape)[-4:])
    return reshape(expand(x, (*scores[:-2], *matrix)), (*leading, *matrix))


def _attended(logits: Value, weights: Value, v: Value, y: Value) -> Value | None:
    scores = _scores(logits)
    if not scores or not is_real(y) or not logits.size or weights.producer.attrs["axis"] != logits.rank - 1:
        return None
    (q, q_scale), (keys, k_scale) = (multiples(operand)[-1] for operand in scores.product.producer.inputs)
    outer = scores.product.shape[:-2]
    if (
        q.shape[:-2] != outer
        or logits.shape[:-2] != y.shape[:-2]
        or (keys.data is not None and keys.rank == 2)
    ):
        return None
    leading = (math.prod(outer[:-1]), math.prod(outer[-1:]))
    k = _with_heads(swap_last(keys), scores.product.shape, leading)
    mask = None
    for each in scores.masks:
        term = _with_heads(each.term, each.shape, leading)
        if each.hidden:
            # It replaces the earlier masks too: two fills would add up to minus infinity.
            mask = where(_with_heads(each.hidden, each.shape, leading), term, mask or 0)
        else:
            mask = add(mask, term) if mask else term
    q, v = reshape(q, (*leading, *q.shape[-2:])), _with_heads(v, y.shape, leading)
    return reshape(attention(q, k, v, mask, scores.scale * q_scale * k_scale), y.shape)


_WEIGHTS = Op("softmax", "logits", name="weights")
spelled_attention = rule(Op("matmul", _WEIGHTS, "v", name="y"))(_attended)


@rule(Op("matmul", Op("where", Op("equal", "weights", "weights"), _WEIGHTS, Const("zero")), "v", name="y"))
def guarded_attention(logits: Value, weights: Value, zero: Value, v: Value, y: Value) -> Value | None:
    """torch replaces the NaNs of a query whose every key is masked."""
    if scalar(zero) != 0 or not (result := _attended(logits, weights, v, y)):
        return None
    heads = result if result.op == "attention" else result.producer.inputs[0]
    for mask in heads.producer.inputs[3:]:
        heads = where(equal(reduce(mask, "max", [-1]), -np.inf), constant(0, y.dtype), heads)
    return reshape(heads, y.shape)


def _unrepeated(x: Value) -> Value:
    """The heads of which x holds each several times in a row; or else x."""
    if x.op != "reshape" or (repeated := x.producer.inputs[0]).op != "expand" or repeated.producer.quantized:
        return x
    source = repeated.producer.inputs[0]
    batch, _, length, depth = x.shape
    if repeated.rank != 5 or source.shape != (batch, repeated.shape[1], 1, length, depth):
        return x
    if (repeated.shape[0], *repeated.shape[3:]) != (batch, length, depth):
        return x
    return reshape(source, (batch, -1, length, depth))


@rule(Op("attention", name="y"))
def shared_heads(y: Value) -> Value | None:
    q, k, v, *mask = y.producer.inputs
    return remake(y.producer, [q, _unrepeated(k), _unrepeated(v), *mask])[0]


@rule(Op("attention", "q", "k", "v", Const("mask"), name="y"))
def empty_mask(q: Value, k: Value, v: Value, mask: Value, y: Value) -> Value | None:
    return None if mask.array.any() else remake(y.producer, [q, k, v])[0]


def _repeated_half(x: Value) -> Value | None:
    """h, where x is h joined to itself along the last axis."""
    half = x.shape[-1] // 2
    if x.quant or (x.node and x.node.quantized):
        return None
    if x.data is not None:
        return (
            sliced(x, {-1: slice(half)}) if np.array_equal(x.data[..., :half], x.data[..., half:]) else None
        )
    if x.node is None or x.op not in ("concat", "reshape", "gather", "sin", "cos", "cast", "mul"):
        return None
    first, *rest = x.node.inputs
    if x.op == "concat":
        return first if rest == [first] and x.node.attrs["axis"] == x.rank - 1 else None
    if first.shape[-1:] != x.shape[-1:] or not (inner := _repeated_half(first)):
        return None
    if x.op == "reshape":
        return reshape(inner, (*x.shape[:-1], half))
    by_row = x.op == "gather" and x.node.attrs["axis"] < first.rank - 1
    if by_row or x.op in ("sin", "cos", "cast"):
        return remake(x.node, [inner, *rest])[0]
    return mul(inner, rest[0]) if x.op == "mul" and rest[0].size == 1 else None


@rule(
    Op(
        "add",
        Op("mul", "x", "cos"),
        Op(
            "mul",
            Op(
                "concat",
                Op("neg", Op("slice", "x", name="upper")),
                Op("slice", "x", name="lower"),
                name="turned",
            ),
            "sin",
        ),
        name="y",
    )
)
def spelled_rotary(
    x: Value, cos: Value, sin: Value, lower: Value, upper: Value, turned: Value, y: Value
) -> Value | None:
    depth, whole = x.shape[-1], tuple(map(range, x.shape[:-1]))
    halves = [(*whole, range(depth // 2)), (*whole, range(depth // 2, depth))]
    if [part.producer.attrs["ranges"] for part in (lower, upper)] != halves or depth % 2:
        return None
    if not x.shape == turned.shape == y.shape or not cos.shape[-1:] == sin.shape[-1:] == (depth,):
        return None
    half_cos, half_sin = _repeated_half(cos), _repeated_half(sin)
    return rotary(x, half_cos, half_sin) if half_cos and half_sin else None


RULES = [spelled_attention, guarded_attention, shared_heads, empty_mask, spelled_rotary]
