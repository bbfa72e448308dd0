"""The attention and rotary embeddings that onnxruntime's optimisers write into transformers."""

import numpy as np

from edgewright.formats.onnx.operators.attention import join_heads, masked, rotated, split_heads
from edgewright.formats.onnx.operators.indexing import positions, tensor_scatter
from edgewright.formats.onnx.operators.linear import matmul
from edgewright.formats.onnx.operators.microsoft import Maybe, plus
from edgewright.formats.onnx.operators.shapes import split_, stack
from edgewright.formats.onnx.registry import MICROSOFT, like, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.attention import attention
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value, constant


def _attend(
    q: Value, k: Value, v: Value, padding: Maybe, bias: Maybe, causal: int, hidden: float, scale: float
) -> Value:
    """`padding` is each sequence's length (and then its start), or is nonzero for the keys that count."""
    batch, _, queries, _ = q.shape
    key, mask = Term(positions(k.shape[2])), bias
    if padding:
        supported(
            padding.rank in (2, 3) or padding.shape in [(batch,), (2 * batch,)],
            f"a mask of {list(padding.shape)}",
        )
        if padding.rank == 1:
            ends = m.reshape(e.cast(padding, np.int64), (-1, batch, 1, 1, 1))
            counts = key < m.gather(ends, constant(0), 0)
            counts = counts & (key >= m.gather(ends, constant(1), 0)) if ends.shape[0] == 2 else counts
        else:
            counts = Term(m.reshape(padding, (batch, 1, -1, padding.shape[-1]))) > 0
        mask = plus(counts.choose(like(q, 0), hidden).value, bias)
    if causal:
        mask = masked(q, mask, key <= Term(positions(queries, 1)) + (k.shape[2] - queries))
    return join_heads(attention(q, k, v, mask, scale or None))


@onnx_op(MICROSOFT + "Attention")
def packed_attention(
    x: Value,
    weights: Value,
    bias: Maybe = None,
    padding: Maybe = None,
    past: Maybe = None,
    scores_bias: Maybe = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[Value]:
    supported(not do_rotary and not past_present_share_buffer, "do_rotary or past_present_share_buffer")
    projected = split_(plus(matmul(x, weights), bias), qkv_hidden_sizes, axis=-1, outputs=3)
    q, k, v = (split_heads(part, num_heads) for part in projected)
    if past:
        k, v = (m.concat([m.gather(past, constant(i), 0), new], 2) for i, new in enumerate((k, v)))
    result = _attend(q, k, v, padding, scores_bias, unidirectional, mask_filter_value, scale)
    return [result, stack([k, v], 0)] if outputs > 1 else [result]


@onnx_op(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Maybe = None,
    v: Maybe = None,
    bias: Maybe = None,
    padding: Maybe = None,
    scores_bias: Maybe = None,
    past_keys: Maybe = None,
    past_values: Maybe = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    parts = [part for part in (q, k, v) if part]
    if parts[-1].rank == 5:
        packed = parts.pop()
        parts += [
            m.reshape(part, (*packed.shape[:2], -1))
            for part in split_(packed, axis=3, outputs=packed.shape[3])
        ]
    if bias:
        width = parts[0].shape[-1]
        biases = split_(bias, [width, width, bias.size - 2 * width])
        # Keys and values that come split into heads have their bias already.
        parts = [
            e.add(part, term) if part.rank == 3 else part for part, term in zip(parts, biases, strict=True)
        ]
    q, k, v = (split_heads(part, num_heads) for part in parts)
    # Nothing says which keys such queries follow, and onnxruntime's own answer is not causal.
    supported(not unidirectional or q.shape[2] in (1, k.shape[2]), "unidirectional with unequal lengths")
    if past_keys and past_values:
        k, v = m.concat([past_keys, k], 2), m.concat([past_values, v], 2)
    return [_attend(q, k, v, padding, scores_bias, unidirectional, mask_filter_value, scale), k, v]


@onnx_op(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Value:
    supported(not is_packed_batching and scale == 1, "packed batching or a scale")
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if places.size == 1:
        places = e.add(m.reshape(places, (1, 1)), positions(heads.shape[2]))
    half = {-1: slice((rotary_embedding_dim or heads.shape[-1]) // 2)}
    cos, sin = (m.sliced(m.gather(table, places, 0), half) for table in (cos, sin))
    result = rotated(heads, cos, sin, interleaved)
    return result if x.rank == 4 else join_heads(result)


@onnx_op(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    q: Value,
    k: Maybe,
    v: Maybe,
    past_keys: Maybe,
    past_values: Maybe,
    last: Value,
    total: Value,
    cos: Maybe = None,
    sin: Maybe = None,
    places: Maybe = None,
    scores_bias: Maybe = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0,
    softcap: float = 0,
    smooth_softmax: int = 0,
) -> list[Value]:
    """The present cache is as long as the past one and the new tokens, unless `total` is a constant."""
    supported(not softcap and smooth_softmax <= 0, "softcap or smooth_softmax")
    if k and v:
        q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_(split_heads(q, sum(counts)), counts, axis=1)
    batch, _, new, _ = q.shape
    held = past_keys.shape[2] if past_keys else 0
    room = held + new if total.data is None else max(held, total.data.item())
    ends = Term(m.reshape(e.cast(last, np.int64), (batch, 1))) + 1
    # A prompt starts at 0, and its padding comes after it.
    starts = Term(m.reshape(total, ())).equals(new).choose(0, ends - new)
    query = starts + positions(new)
    if do_rotary and cos and sin:
        tables = [m.gather(table, places or query.value, 0) for table in (cos, sin)]
        q, k = (rotated(x, tables[0], tables[1], rotary_interleaved) for x in (q, k))

    def cached(past: Maybe, x: Value) -> Value:
        old = past or m.sliced(x, {2: slice(0)})
        kept = (Term(positions(held, 1)) < m.reshape(starts.value, (batch, 1, 1, 1))).choose(old, 0)
        longer = m.pad(kept.value, [(0, 0), (0, 0), (0, room - held), (0, 0)])
        return tensor_scatter(longer, x, m.reshape(starts.value, [batch]))

    k, v = cached(past_keys, k), cached(past_values, v)
    key, query = Term(positions(room)), Term(m.reshape(query.value, (batch, 1, new, 1)))
    allowed = (key <= query) & (key > query - local_window_size) if local_window_size > 0 else key <= query
    return [join_heads(attention(q, k, v, masked(q, scores_bias, allowed), scale or None)), k, v]
