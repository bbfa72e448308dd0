"""Unusual graphs, each of which once gave a wrong result or no result."""

import numpy as np
import pytest

from edgewright.codegen import generate
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir.attention import attention
from edgewright.ir.control import branch, loop
from edgewright.ir.conv_transpose import conv_transpose, swap_filter
from edgewright.ir.elementwise import add, clip, convert, neg
from edgewright.ir.linear import Window, conv, matmul
from edgewright.ir.movement import concat, expand, reshape, sliced, transpose
from edgewright.ir.norms import instance_norm
from edgewright.ir.operator import apply
from edgewright.ir.reductions import reduce, softmax
from edgewright.ir.resize import Sampling, resize
from edgewright.passes import simplify
from edgewright.passes.edges import integer_edges
from edgewright.passes.qdq import fuse_qdq
from edgewright.targets.cpu import Cpu
from kernels.harness import Cases, some_isas


@some_isas("c", "avx2", "neon")
def test_results_that_interleave_in_a_concatenation(isa):
    cases = Cases(0)
    x = cases.input(cases.normal(5, 6, 9, 1))
    for y in (
        reduce(x, "sum", [1]),
        softmax(x, 1),
        resize(x, {1: Sampling(6, 12)}),
        instance_norm(x, None, None, 1e-3),
        transpose(x, (0, 2, 1, 3)),
    ):
        cases.output(concat([neg(y), cases.input(cases.normal(*y.shape))], -1), y.op)
    cases.check(isa)


def test_a_subgraph_gets_the_kernels_that_a_graph_does():
    cases, window = Cases(0), Window.of((1, 3), pads=[(0, 0), (1, 1)])
    w, mix = constant(cases.normal(16, 16, 1, 3) / 7), constant(cases.normal(12, 12) / 3)

    def step(_, x):
        return [constant(True), matmul(clip(conv(x, w, None, window), 0), mix)]

    cases.output(loop(step, [cases.input(cases.normal(1, 16, 12, 12))], 3)[1])
    assert "conv */" in generate(Graph(cases.inputs, cases.outputs), Cpu("c")).source
    cases.check("c", 2)


@some_isas("avx512-vnni", "neon-dot")
def test_a_real_join_of_signed_and_unsigned_bytes_stays_real(isa):
    cases = Cases(0)
    x = cases.input(cases.normal(5, 4))
    joined = concat([convert(x, Quant.of(0.1)), convert(x, Quant.of(0.1, 128, np.uint8))], 1)
    w = constant(cases.rng.integers(-3, 4, (8, 3)), quant=Quant.of(0.5))
    cases.output(matmul(joined, w, constant(cases.normal(3))))
    cases.check(isa)


def test_a_concatenation_that_grows_a_thousand_times():
    x = y = placeholder((1, 4))
    for _ in range(1200):
        y = concat([y, x], 0)
    assert generate(Graph({"x": x}, {"y": add(y, y)}), Cpu("c")).arena_bytes < 3 * y.nbytes


def test_heads_that_are_tiled_are_not_taken_for_repeated_ones():
    cases = Cases(0)
    q, pair = cases.input(cases.normal(1, 4, 3, 5)), cases.input(cases.normal(1, 2, 1, 3, 5))
    tiled = reshape(expand(pair, (2, 2, 1, 3, 5)), q.shape)
    graph = Graph(cases.inputs, {"y": attention(q, tiled, tiled)})
    got, want = (evaluate(each, cases.arrays)["y"] for each in (simplify(graph), graph))
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_clip_between_quantizations_by_channel():
    cases, quant = Cases(0), Quant.of([[0.1, 0.2, 0.3]], [[-128, 0, 5]])
    x = cases.input(cases.normal(20, 3))
    graph = Graph(cases.inputs, {"y": convert(clip(convert(convert(x, quant), None), 0), quant)})
    got, want = (evaluate(each, cases.arrays)["y"] for each in (fuse_qdq(graph), graph))
    np.testing.assert_array_equal(got, want)


def test_products_of_nothing():
    cases, quant = Cases(0), Quant.of(0.1)
    x = cases.input(np.ones((2, 3), np.int8), quant)
    cases.output(matmul(x, constant(np.zeros((3, 0)), quant=quant)))
    y = matmul(cases.input(cases.normal(2, 0)), constant(cases.normal(0, 40)), constant(cases.normal(40)))
    cases.output(matmul(clip(y, 0), constant(cases.normal(40, 3))))
    cases.outputs = simplify(Graph(cases.inputs, cases.outputs)).outputs
    cases.check("c")


def test_attention_with_one_number_for_a_mask():
    cases = Cases(0)
    q = cases.input(cases.normal(1, 2, 3, 5))
    cases.output(attention(q, q, q, cases.input(np.array(0.5, np.float32))))
    cases.check("c")


def test_an_input_that_is_turned_and_quantized_by_channel_stays_real():
    x = placeholder((3, 3))
    y = convert(transpose(x, (1, 0)), Quant.of([[0.1, 0.2, 0.3]]))
    assert integer_edges(Graph({"x": x}, {"y": y})).inputs["x"] is x


@pytest.mark.slow
def test_transposed_convolutions_of_long_strides():
    import torch

    cases, wanted = Cases(0), []
    for groups, taps, strides, pads, extra in (
        (1, (64, 64), (32, 32), (16, 16), (0, 0)),
        (4, (64, 64), (32, 32), (16, 16), (0, 0)),
        (2, (5, 23), (9, 10), (1, 12), (3, 9)),
    ):
        x, w, bias = cases.normal(2, 4, 3, 4), cases.normal(4, 3, *taps), cases.normal(3 * groups)
        window = Window.of(taps, strides, pads=[(each, each) for each in pads])
        filters = swap_filter(constant(w), groups)
        cases.output(conv_transpose(cases.input(x), filters, constant(bias), window, groups, extra=extra))
        wanted.append(torch.conv_transpose2d(*map(torch.tensor, (x, w, bias)), strides, pads, extra, groups))
    assert generate(Graph(cases.inputs, cases.outputs), Cpu("c")).source.count("\n") < 5000
    for (_, got, evaluated), want in zip(cases.results("c"), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)
        np.testing.assert_allclose(evaluated, want, atol=1e-4)


def test_a_state_leaves_in_the_integers_that_it_enters_in():
    state = placeholder((4,), name="h")
    doubled = apply("add", *[convert(state, Quant.of(0.1))] * 2, quant=Quant.of(0.2, 5))
    graph = integer_edges(Graph({"h": state}, {"next": convert(doubled, None)}, states={"h": "next"}))
    assert graph.outputs["next"].quant == graph.inputs["h"].quant
    assert evaluate(graph, {"h": np.int8([1, 2, -3, 40])})["next"].tolist() == [2, 4, -6, 80]


@some_isas("avx512", "avx2", "neon-dot")
def test_branches_of_different_sizes_share_one_packing(isa):
    cases = Cases(0)
    filters = [constant(cases.normal(*shape) / 20) for shape in ((80, 3, 3, 48), (208, 1, 1, 80))]
    image = cases.input(cases.normal(1, 17, 23, 48))

    def side(height, width):
        x = sliced(image, {1: slice(height), 2: slice(width)})
        for w in filters:
            pads = [(w.shape[1] // 2,) * 2] * 2
            x = clip(
                conv(x, w, constant(cases.normal(len(w.array))), Window.of(w.shape[1:3], pads=pads), 1, True),
                0,
            )
        return [reduce(x, "max", [1, 2])]

    for flag in (True, False):
        cases.output(*branch(cases.input(np.array(flag)), lambda: side(2, 2), lambda: side(17, 23)))
    cases.check(isa, threads=2)
    stored = len(generate(Graph(cases.inputs, cases.outputs), Cpu(isa), 2).weights)
    assert stored < 1.05 * (4 * filters[0].nbytes + filters[1].nbytes)  # Winograd's are four times the size
