"""The composites' kernels on every instruction set, over odd shapes, against the evaluator."""

import numpy as np
import pytest

from edgewright.codegen.lower import lower
from edgewright.ir import Graph, constant
from edgewright.ir.attention import attention, rotary, swap_last
from edgewright.ir.elementwise import add, clip, mul
from edgewright.ir.linear import matmul
from edgewright.ir.movement import reshape, sliced, transpose
from edgewright.ir.norms import instance_norm, layer_norm, rms_norm
from edgewright.ir.recurrent import gru, lstm
from edgewright.ir.reductions import softmax
from edgewright.ir.resize import Sampling, resize
from edgewright.targets.cpu import Cpu
from graphs.checks import operators
from kernels.harness import Cases


def tensor(cases, *shape):
    return cases.input(cases.normal(*shape))


def finish(cases, y, label):
    """With a tail that broadcasts along some axes, half of the time."""
    if cases.pick(True, False):
        y = clip(add(y, tensor(cases, *(cases.pick(1, size) for size in y.shape))), -1)
    cases.output(y, f"{label} {y.shape}")


def softmaxes(cases):
    for shape, axis in [
        ((1,), 0),
        ((3, 2), 1),
        ((2, 3, 83), 2),
        ((70000,), 0),
        ((2, 5, 3, 13), 1),
        ((1100, 3), 0),
    ]:
        logits = cases.normal(*shape) * 5 + 200
        logits.flat[1::7] = -np.inf
        finish(cases, softmax(cases.input(logits), axis), "softmax")
    cases.output(
        softmax(cases.input(np.float32([[1, np.nan, 2], [-np.inf] * 3, [0, 1, 2]])), 1), "not a number"
    )


def norms(cases):
    for shape in [(1,), (3, 7), (2, 90, 147)]:
        x, scale = cases.input(cases.normal(*shape) + 10), constant(cases.normal(shape[-1]))
        finish(cases, layer_norm(x, scale, tensor(cases, shape[-1]), 1e-5), "layer norm")
        finish(cases, rms_norm(x, scale, 1e-5), "rms norm")
    for shape, groups in [((2, 5, 3), 3), ((1, 40, 30, 6), 2), ((1, 9, 8, 300), 75)]:
        x, terms = (
            cases.input(cases.normal(*shape) + 5),
            [constant(cases.normal(shape[-1])) for _ in range(2)],
        )
        finish(cases, instance_norm(x, *terms, 1e-5, groups, True), "group norm")
    planes = instance_norm(tensor(cases, 2, 6, 9, 11), tensor(cases, 6), tensor(cases, 6), 1e-5, 2)
    finish(cases, planes, "group norm of planes")


def products(cases):
    for left, right in [
        ((1, 1), (1, 1)),
        ((3, 37), (37, 70)),
        ((5, 75), (75, 1)),
        ((2, 1, 29, 18), (3, 18, 41)),
    ]:
        a, turned = tensor(cases, *left), tensor(cases, *right[:-2], right[-1], right[-2])
        finish(cases, matmul(a, tensor(cases, *right), tensor(cases, right[-1])), "product")
        finish(cases, matmul(a, swap_last(turned)), "product by a transpose")


def attention_layer(cases, batch, heads, shared, queries, keys, depth, mask):
    def split(x, first, count):
        x = sliced(x, {2: slice(first * depth, (first + count) * depth)})
        return transpose(reshape(x, [batch, -1, count, depth]), [0, 2, 1, 3])

    q, memory = (
        split(tensor(cases, batch, queries, heads * depth), 0, heads),
        tensor(cases, batch, keys, 2 * shared * depth),
    )
    q = rotary(q, *(constant(cases.normal(queries, depth // 2) / 2) for _ in range(2)))
    y = attention(q, split(memory, 0, shared), split(memory, shared, shared), mask)
    return reshape(transpose(y, [0, 2, 1, 3]), [batch, queries, -1])


def attentions(cases):
    causal = constant(np.tri(7, 19, 12, bool))
    finish(cases, attention_layer(cases, 2, 4, 2, 7, 19, 6, causal), "causal")
    finish(cases, attention_layer(cases, 1, 3, 3, 1, 70, 40, tensor(cases, 1, 1, 1, 70)), "one query")
    finish(cases, attention_layer(cases, 1, 2, 1, 201, 33, 18, None), "one head of keys")
    q, k, v = (swap_last(tensor(cases, 1, 2, depth, 21)) for depth in (5, 5, 9))
    finish(cases, attention(q, k, v, tensor(cases, 2, 21, 1)), "channels first")
    q, k, v = (tensor(cases, batch, heads, 3, 4) for batch, heads in [(1, 6), (2, 2), (2, 3)])
    finish(cases, attention(q, k, v), "unlike heads and batches")
    window = np.tri(150, 140, 0, bool) & ~np.tri(150, 140, -70, bool)
    finish(cases, attention_layer(cases, 1, 1, 1, 150, 140, 4, constant(window)), "sliding window")
    finish(cases, attention_layer(cases, 1, 2, 2, 3, 500, 4, tensor(cases, 500)), "blocks of keys")
    for hidden in (-np.inf, np.finfo(np.float32).min):
        mask = constant(np.where(np.tri(3, 200, -1), 0, hidden), np.float32)
        finish(cases, attention_layer(cases, 1, 1, 1, 3, 200, 2, mask), "a query with no keys")


def recurrences(cases):
    for steps, batch, units, reverse in [(1, 1, 3, False), (5, 2, 21, True)]:
        state = tensor(cases, batch, units)
        gates, weights = tensor(cases, steps, batch, 4 * units), constant(cases.normal(units, 4 * units) / 4)
        for y in lstm(gates, weights, state, mul(state, 2), reverse):
            cases.output(y, "lstm")
        gates, weights = tensor(cases, steps, batch, 3 * units), cases.normal(units, 3 * units) / 4
        bias = constant(cases.normal(3 * units))
        cases.output(gru(gates, constant(weights), bias, state, True, reverse), "gru")
        cases.output(gru(gates, cases.input(weights), bias, state, False, reverse), "gru, reset first")


def resizes(cases):
    finish(cases, resize(tensor(cases, 2, 3, 19), {1: Sampling(3, 6), 2: Sampling(19, 38)}), "doubled planes")
    for mode, channels in [("nearest", 70), ("linear", 19), ("cubic", 1)]:
        samplings = [Sampling(5, 12, mode), Sampling(7, 4, mode, "align_corners")]
        finish(cases, resize(tensor(cases, 2, 5, 7, channels), dict(enumerate(samplings, 1))), mode)
        finish(cases, resize(tensor(cases, 3, 5, 7), dict(enumerate(samplings, 1))), f"{mode} planes")
        large = resize(tensor(cases, 1, 5, 7, channels), dict(enumerate(samplings, 1)))
        finish(cases, transpose(large, [0, 3, 1, 2]), f"{mode} to planes")


def transposes(cases):
    for shape, axes in [((4, 5), (1, 0)), ((2, 37, 9, 11), (0, 2, 3, 1)), ((18, 3, 50, 21), (3, 1, 0, 2))]:
        finish(cases, transpose(tensor(cases, *shape), axes), "transpose")


@pytest.mark.slow
@pytest.mark.parametrize(("isa", "threads"), [("c", 1), ("neon-dot", 4), ("avx2", 3), ("avx512", 2)])
@pytest.mark.parametrize(
    "families",
    [(softmaxes, norms, resizes, transposes), (products, attentions, recurrences)],
    ids=["rows", "products"],
)
def test_kernels(isa, threads, families):
    cases = Cases(len(isa))
    for family in families:
        family(cases)
    cases.check(isa, threads)


def test_attention_copies_no_head():
    cases = Cases(0)
    y = attention_layer(cases, 2, 4, 2, 7, 19, 6, None)
    lowered, _ = lower(Graph(cases.inputs, {"y": y}), Cpu("neon"))
    assert operators(lowered) == {"strided_rotary": 1, "strided_attention": 1, "reshape": 1}
