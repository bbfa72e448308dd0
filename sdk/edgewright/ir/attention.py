"""Scaled dot-product attention, and rotary position embeddings."""

import math

import numpy as np

from edgewright.ir.elementwise import add, mul, sub, where
from edgewright.ir.graph import Value, constant
from edgewright.ir.linear import matmul
from edgewright.ir.movement import concat, expand, reshape, sliced, transpose
from edgewright.ir.operator import apply, composite, require
from edgewright.ir.reductions import softmax

SWAMPING = -1e20  # adding this to a score leaves nothing of the score, just as replacing the score does


def swap_last(x: Value) -> Value:
    """Transposes each matrix."""
    return transpose(x, (*range(x.rank - 2), -1, -2))


def _repeat_heads(x: Value, heads: int) -> Value:
    batch, own, length, depth = x.shape
    require(own > 0 and heads % own == 0, f"{heads} query heads cannot share {own} key or value heads")
    if own in (1, heads):
        return x
    repeated = expand(reshape(x, (batch, own, 1, length, depth)), (batch, own, heads // own, length, depth))
    return reshape(repeated, (batch, heads, length, depth))


@composite("attention")
def _attention(q: Value, k: Value, v: Value, mask: Value | None = None, *, scale: float) -> Value:
    require(q.rank == k.rank == v.rank == 4, "attention takes tensors of [batch, heads, length, depth]")
    scores = mul(matmul(q, swap_last(_repeat_heads(k, q.shape[1]))), scale)
    weights = softmax(add(scores, mask) if mask else scores, -1)
    require(weights.shape == scores.shape, f"the mask does not fit scores of {list(scores.shape)}")
    return matmul(weights, _repeat_heads(v, q.shape[1]))


def attention(q: Value, k: Value, v: Value, mask: Value | None = None, scale: float | None = None) -> Value:
    """softmax(q @ k.T * scale + mask) @ v, on [batch, heads, length, depth].

    Runs of query heads may share a head of k and v. A boolean mask is true where a key counts; the node's
    mask is always the one to add. A causal mask is a constant, and a cache is a concat before the node.
    """
    if mask and mask.dtype == bool:
        mask = where(mask, constant(0, q.dtype), -np.inf)
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
    return apply("attention", q, k, v, *([mask] if mask else []), scale=scale)


@composite("rotary")
def _rotary(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    half = x.shape[-1] // 2
    require(x.shape[-1] % 2 == 0, f"a rotary embedding turns pairs, and the depth is {x.shape[-1]}")
    parts = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    real, imaginary = (sliced(x, {-1: part}) for part in parts)
    turned = [sub(mul(real, cos), mul(imaginary, sin)), add(mul(imaginary, cos), mul(real, sin))]
    if interleaved:
        turned = [reshape(part, (*part.shape, 1)) for part in turned]
    return reshape(concat(turned, -1), x.shape)


def rotary(x: Value, cos: Value, sin: Value, interleaved: bool = False) -> Value:
    """Turns pairs of the last axis: its two halves, or neighbours. cos and sin broadcast to one half."""
    return apply("rotary", x, cos, sin, interleaved=bool(interleaved))
