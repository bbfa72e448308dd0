"""Where `channels_last` leaves transposes, and that quantized graphs keep their bits."""

import numpy as np
import pytest

from edgewright.ir import Quant, constant, placeholder
from edgewright.ir.elementwise import add, clip, convert, mul, sub
from edgewright.ir.linear import Window, conv, matmul, pool
from edgewright.ir.movement import concat, pad, reshape, sliced, transpose
from edgewright.ir.norms import layer_norm
from edgewright.ir.operator import apply
from edgewright.ir.reductions import mean
from edgewright.ir.resize import Sampling, resize
from edgewright.passes import channels_last, simplify
from graphs.checks import assert_same, graph_of, normal, operators, weights


def layer(x, outputs=16, groups=1):
    window = Window.of([3] * (x.rank - 2), pads=[(1, 1)] * (x.rank - 2))
    return conv(x, weights(outputs, x.shape[1] // groups, *window.taps), weights(outputs), window, groups)


def turned(*results):
    source = graph_of(*results)
    for i, node in enumerate(source.nodes):
        node.output.name = f"t{i}"
    graph = channels_last(source)
    assert_same(graph, source)
    return graph


def test_a_classifier_has_one_transpose_right_before_its_first_convolution():
    x = sub(placeholder([1, 3, 8, 8]), weights(3, 1, 1))
    x = clip(layer(x), 0)
    x = add(x, mul(layer(x), apply("sigmoid", layer(mean(x, [2, 3])))))
    x = concat(
        [x, resize(pool(x, "max", Window.of([2, 2], [2, 2])), dict.fromkeys([2, 3], Sampling(4, 8)))], 1
    )
    x = layer(pad(sliced(x, {1: slice(3, 20)}), [(0, 0), (1, 0), (0, 0), (0, 2)]))
    graph = turned(matmul(reshape(x, [1, -1]), weights(x.size, 5)))
    assert [node.op for node in graph.nodes[:3]] == ["sub", "transpose", "conv"]
    assert operators(graph)["transpose"] == 1
    assert (graph.nodes[2].output.name, graph.nodes[2].output.axes) == ("t1", (0, 2, 3, 1))


def test_a_model_that_was_channels_last_all_along_has_none():
    x = clip(layer(transpose(placeholder([2, 6, 5, 3]), [0, 3, 1, 2])), 0)
    x = transpose(layer_norm(transpose(x, [0, 2, 3, 1]), None, None, 1e-5), [0, 3, 1, 2])
    tokens = transpose(reshape(layer(mul(x, weights(16, 1, 1))), [2, 16, 30]), [0, 2, 1])
    assert operators(turned(tokens)) == {"conv": 2, "clip": 1, "layer_norm": 1, "reshape": 1}


@pytest.mark.parametrize(
    ("split", "order", "joined"),
    [
        ([1, 2, 8, 5, 6], [0, 2, 1, 3, 4], [1, 16, 5, 6]),
        ([1, 4, 2, 2, 5, 6], [0, 1, 4, 2, 5, 3], [1, 4, 10, 12]),
    ],
)
def test_a_shuffle_is_one_transpose(split, order, joined):
    x = reshape(transpose(reshape(layer(placeholder([1, 1, 5, 6])), split), order), joined)
    assert operators(turned(layer(x, 1)))["transpose"] == 1


def test_sequences_stay_images_from_layer_to_layer():
    x = clip(layer(placeholder([1, 1, 20])), 0)
    graph = turned(layer(add(x, mul(layer(x), weights(16, 1))), 1))
    assert [node.op for node in graph.nodes] == [
        "reshape",
        "conv",
        "clip",
        "conv",
        "mul",
        "add",
        "conv",
        "reshape",
    ]
    assert (graph.nodes[2].output.name, graph.nodes[2].output.axes) == ("t1", (0, 2, 1))


def test_narrow_heads_share_their_convolutions():
    x = placeholder([1, 8, 5, 5])
    assert operators(turned(*(layer(layer(x, n), n, n) for n in (1, 4, 10))))["conv"] == 2


def quantized_weights(shape, axis):
    scales = np.linspace(0.001, 0.003, shape[axis]).reshape(
        [-1 if i == axis else 1 for i in range(len(shape))]
    )
    return constant((normal(*shape) * 30).clip(-127, 127), quant=Quant.of(scales))


@pytest.mark.parametrize("space", [(9,), (5, 6)])
def test_a_quantized_graph_keeps_its_bits(space):
    quant, window = Quant.of(0.05, 3), Window.of([3] * len(space))
    x = pad(convert(placeholder([2, 3, *space]), quant), [(0, 0), (0, 0), *[(1, 1)] * len(space)])
    w = quantized_weights((8, 3, *window.taps), 0)
    x = apply("conv", x, w, weights(8), window=window, groups=1, channels_last=False, quant=Quant.of(0.02))
    offsets = quantized_weights((8, *[1] * len(space)), 0)
    x = reshape(apply("add", x, offsets, quant=quant), [2, -1])
    source = graph_of(apply("matmul", x, quantized_weights((x.shape[1], 7), 1), quant=quant))
    graph = channels_last(simplify(source))
    assert_same(graph, source)
    assert (operators(graph)["transpose"], operators(graph)["pad"]) == (1, 0)
    assert all(node.output.quant for node in graph.nodes)
