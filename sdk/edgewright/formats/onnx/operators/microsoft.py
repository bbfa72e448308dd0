"""The fused layers, activations and norms that onnxruntime's optimisers write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.formats.onnx.operators.arithmetic import swish
from edgewright.formats.onnx.operators.indexing import positions
from edgewright.formats.onnx.operators.linear import conv, gemm, matmul
from edgewright.formats.onnx.operators.shapes import split_
from edgewright.formats.onnx.registry import MICROSOFT, Call, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.attention import swap_last
from edgewright.ir.graph import Value, constant
from edgewright.ir.norms import layer_norm, rms_norm
from edgewright.ir.operator import apply
from edgewright.ir.reductions import reduce

Maybe = Value | None


def plus(x: Value, *terms: Maybe) -> Value:
    for term in terms:
        x = e.add(x, term) if term else x
    return x


onnx_op(MICROSOFT + "BiasGelu")(lambda x, bias: apply("gelu", e.add(x, bias), approximate=False))
onnx_op(MICROSOFT + "FastGelu")(lambda x, bias=None: apply("gelu", plus(x, bias), approximate=True))
onnx_op(MICROSOFT + "BiasAdd")(lambda x, bias, skip: plus(x, bias, skip))


@onnx_op(MICROSOFT + "QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@onnx_op(MICROSOFT + "BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    kept, gate = split_(e.add(x, bias), axis=-1, outputs=2)
    return e.mul(kept, apply("gelu", gate, approximate=False))


@onnx_op(MICROSOFT + "FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, batch: int, swap: int) -> Value:
        x = m.move_axis(x, 0, -2) if batch else x
        return swap_last(x) if swap and x.rank > 1 else x

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else e.mul(product, alpha)


def _activated(x: Value, name: str, terms: Sequence[float], call: Call) -> Value:
    if name == "Clip":
        return e.clip(x, *terms)
    names = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"]}.get(name, [])
    supported(names or name in ("", "Relu", "Sigmoid", "Tanh", "HardSwish"), f"the activation {name!r}")
    return call(name, x, **dict(zip(names, terms, strict=False))) if name else x


@onnx_op(MICROSOFT + "FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Maybe = None,
    residual: Maybe = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    call: Call,
    **window: Any,
) -> Value:
    return _activated(plus(conv(x, w, bias, **window), residual), activation, activation_params, call)


@onnx_op(MICROSOFT + "FusedGemm")
def fused_gemm(
    *inputs: Value,
    activation: str = "",
    activation_alpha: float = 0,
    activation_beta: float = 0,
    call: Call,
    **terms: Any,
) -> Value:
    return _activated(gemm(*inputs, **terms), activation, (activation_alpha, activation_beta), call)


@onnx_op(MICROSOFT + "SkipLayerNormalization")
def skip_layer_norm(
    x: Value, skip: Value, scale: Value, shift: Maybe = None, bias: Maybe = None, *, epsilon: float = 1e-12
) -> list[Maybe]:
    total = plus(x, bias, skip)
    return [layer_norm(total, scale, shift, epsilon), None, None, total]


@onnx_op(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Maybe = None, *, epsilon: float = 1e-12
) -> list[Maybe]:
    total = plus(x, bias, skip)
    return [rms_norm(total, scale, epsilon), None, None, total]


@onnx_op(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_norm(
    tokens: Value,
    segments: Maybe,
    words: Value,
    places: Value,
    kinds: Maybe,
    scale: Value,
    shift: Value,
    mask: Maybe = None,
    place_ids: Maybe = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    placed = m.gather(places, place_ids or positions(tokens.shape[1]), 0)
    total = plus(m.gather(words, tokens, 0), placed, segments and kinds and m.gather(kinds, segments, 0))
    seen = e.cast(e.equal(mask, 1), np.int32) if mask else m.expand(constant(0, np.int32), tokens.shape)
    return [layer_norm(total, scale, shift, epsilon), m.reshape(reduce(seen, "sum", [1]), [-1]), total]
