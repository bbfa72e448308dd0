"""Attention and rotary embeddings, kept whole wherever a node asks for nothing unusual."""

import numpy as np

from edgewright.formats.onnx.functions import UseFunctionBody
from edgewright.formats.onnx.operators.indexing import positions
from edgewright.formats.onnx.operators.shapes import unsqueeze
from edgewright.formats.onnx.registry import like, onnx_op, real_type
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.attention import attention, rotary
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value
from edgewright.ir.reductions import reduce


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, length, heads * depth] to [batch, heads, length, depth], unless it is that already."""
    return x if x.rank == 4 else m.transpose(m.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    return m.reshape(m.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


def masked(x: Value, mask: Value | None, allowed: Term) -> Value:
    """An additive mask for the attention of x, which also hides what is not `allowed`."""
    return allowed.choose(mask or like(x, 0), -np.inf).value


@onnx_op("Attention")
def attention_(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    outputs: int,
) -> list[Value]:
    if outputs > 3 or softcap or real_type(v) != real_type(q):
        raise UseFunctionBody
    queries, keys, values = (
        split_heads(q, q_num_heads),
        split_heads(k, kv_num_heads),
        split_heads(v, kv_num_heads),
    )
    offset: Term | int = past_keys.shape[2] if past_keys else 0
    if past_keys and past_values:
        keys, values = m.concat([past_keys, keys], 2), m.concat([past_values, values], 2)
    if mask:
        mask = masked(q, None, Term(mask)) if mask.dtype == bool else e.cast(mask, real_type(q))
        missing = keys.shape[2] - mask.shape[-1]
        # A short mask hides the keys after it, but one of a single column broadcasts.
        if mask.shape[-1] > 1:
            mask = m.pad(mask, [(0, 0)] * (mask.rank - 1) + [(0, missing)], -np.inf)
    key = Term(positions(keys.shape[2]))
    if lengths:
        ends = Term(m.reshape(lengths, (-1, 1, 1, 1)))
        mask, offset = masked(q, mask, key < ends), offset if past_keys else ends - queries.shape[2]
    query = Term(positions(queries.shape[2], 1)) + offset
    if is_causal or right_window_size >= 0:
        mask = masked(q, mask, key <= query + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        mask = masked(q, mask, key >= query - left_window_size)
    result = attend(queries, keys, values, mask, scale)
    return [result if q.rank == 4 else join_heads(result), keys, values]


def attend(q: Value, k: Value, v: Value, mask: Value | None, scale: float | None) -> Value:
    """A query that may see no key gives zeros."""
    if mask is None:
        return attention(q, k, v, None, scale)
    blind = e.equal(reduce(mask, "max", [-1]), -np.inf)
    if blind.data is not None and not blind.data.any():
        return attention(q, k, v, mask, scale)
    return e.where(blind, 0, attention(q, k, v, e.where(blind, 0, mask), scale))


def rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turns as much of each head of [batch, heads, length, depth] as cos and sin, by token, cover."""
    width = 2 * cos.shape[-1]
    turned = rotary(
        m.sliced(x, {-1: slice(width)}), unsqueeze(cos, [1]), unsqueeze(sin, [1]), bool(interleaved)
    )
    return turned if width == x.shape[-1] else m.concat([turned, m.sliced(x, {-1: slice(width, None)})], -1)


@onnx_op("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    half = {-1: slice((rotary_embedding_dim or heads.shape[-1]) // 2)}
    cos, sin = (m.sliced(m.gather(table, places, 0) if places else table, half) for table in (cos, sin))
    result = rotated(heads, cos, sin, interleaved)
    return result if x.rank == 4 else join_heads(result)
