"""What `simplify` finds, and what it must leave."""

import math

import numpy as np
import pytest

from edgewright.ir import constant, placeholder
from edgewright.ir.attention import swap_last
from edgewright.ir.elementwise import (
    add,
    bit_not,
    clip,
    div,
    equal,
    erf,
    exp,
    floor,
    maximum,
    minimum,
    mul,
    neg,
    power,
    sqrt,
    sub,
    tanh,
    where,
)
from edgewright.ir.linear import Window, average_pool, conv, macs, matmul
from edgewright.ir.movement import concat, expand, gather, pad, reshape, sliced, transpose
from edgewright.ir.norms import instance_norm
from edgewright.ir.operator import apply
from edgewright.ir.reductions import mean, reduce, softmax
from edgewright.ir.resize import Sampling, resize
from edgewright.passes import simplify
from graphs.checks import assert_same, graph_of, normal, operators, weights

SAME = Window.of([3, 3], pads=[(1, 1), (1, 1)])
POINT = Window.of([1, 1])
ROOT = math.sqrt(2 / math.pi)


def simplified(*results):
    source = graph_of(*results)
    graph = simplify(source)
    assert_same(graph, source)
    return graph


def layer(x, window=SAME, groups=1, outputs=4):
    return conv(x, weights(outputs, x.shape[1] // groups, *window.taps), weights(outputs), window, groups)


def spelled_norm(x, axes):
    centred = sub(x, mean(x, axes))
    return div(centred, sqrt(add(mean(power(sub(x, mean(x, axes)), 2), axes), 1e-5)))


def spelled_softmax(x):
    powers = exp(sub(x, reduce(x, "max", [1])))
    return div(powers, reduce(powers, "sum", [1]))


def group_norm(x):
    unit = instance_norm(reshape(x, [2, 2, -1]), None, None, 1e-5)
    return add(mul(reshape(unit, x.shape), weights(4, 1, 1)), weights(4, 1, 1, seed=2))


FOUND = {
    "batch norm": (lambda x: add(div(sub(layer(x), weights(4, 1, 1)), weights(4, 1, 1, seed=2)), 1), "conv"),
    "scale before groups": (lambda x: layer(mul(x, weights(4, 1, 1)), groups=2), "conv"),
    "bias": (lambda x: mul(add(weights(3), matmul(x, weights(6, 3))), 0.5), "matmul"),
    "flattened rows": (lambda x: reshape(matmul(reshape(x, [-1, 6]), weights(6, 3)), [2, 4, 5, 3]), "matmul"),
    "low rank undone": (lambda x: matmul(matmul(x, weights(6, 9), weights(9)), weights(9, 3)), "matmul"),
    "pointwise after conv": (lambda x: layer(layer(x, outputs=8), POINT), "conv"),
    "pad": (lambda x: layer(pad(x, [(0, 0), (0, 0), (0, 1), (2, 1)])), "conv"),
    "global pool": (lambda x: average_pool(x, Window.of([5, 6])), "mean"),
    "relu6": (lambda x: minimum(maximum(0, x), 6), "clip"),
    "square": (lambda x: power(x, 2), "mul"),
    "silu": (lambda x: mul(div(1, add(1, exp(neg(x)))), x), "silu"),
    "hard swish": (lambda x: div(mul(x, clip(add(x, 3), 0, 6)), 6), "hard_swish"),
    "hard swish, gate first": (lambda x: mul(mul(clip(add(x, 3), 0, 6), 1 / 6), x), "hard_swish"),
    "gelu": (lambda x: mul(mul(x, add(erf(div(x, 2**0.5)), 1)), 0.5), "gelu"),
    "gelu, half first": (lambda x: mul(mul(0.5, x), add(1, erf(mul(x, 0.70710678)))), "gelu"),
    "tanh gelu": (
        lambda x: mul(mul(x, 0.5), add(1, tanh(mul(ROOT, add(x, mul(0.044715, power(x, 3))))))),
        "gelu",
    ),
    "softmax": (spelled_softmax, "softmax"),
    "layer norm": (lambda x: add(mul(spelled_norm(x, [-1]), weights(6)), weights(6, seed=2)), "layer_norm"),
    "instance norm": (lambda x: mul(spelled_norm(x, [2, 3]), weights(4, 1, 1)), "instance_norm"),
    "group norm": (group_norm, "instance_norm"),
    "rms norm": (lambda x: mul(weights(6), mul(x, power(add(mean(mul(x, x), [3]), 1e-6), -0.5))), "rms_norm"),
    "transposes": (lambda x: transpose(transpose(x, [0, 2, 3, 1]), [1, 0, 2, 3]), "transpose"),
    "slices": (lambda x: sliced(sliced(x, {3: slice(None, None, -1)}), {3: slice(1, None, 2)}), "slice"),
    "even gather": (lambda x: gather(x, constant([-1, 3, 1]), 3), "slice"),
    "slice of a join": (lambda x: sliced(concat([tanh(x), x], 1), {1: slice(5, 7)}), "slice"),
    "expand": (lambda x: add(x, expand(placeholder([6]), x.shape)), "add"),
}


@pytest.mark.parametrize("case", FOUND)
def test_becomes_one_operator(case):
    make, op = FOUND[case]
    assert operators(simplified(make(placeholder([2, 4, 5, 6])))) == {op: 1}


LEFT = {
    "a scale by column after a conv": lambda x: mul(layer(x), weights(4)),
    "a shift before padding": lambda x: layer(add(x, 1)),
    "padding with ones": lambda x: layer(pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], 1)),
    "an infinite scale": lambda x: mul(layer(x), np.inf),
    "a bottleneck": lambda x: layer(layer(x, POINT, outputs=1), POINT),
    "nearly gelu": lambda x: mul(x, add(erf(mul(x, 0.7)), 1)),
    "clips that do not overlap": lambda x: clip(clip(x, 0, 1), 2, 3),
    "a division before a floor": lambda x: floor(div(mul(x, 49), 49)),
    "a padded whole-image pool": lambda x: average_pool(x, Window.of([4, 4], pads=[(1, 0), (0, 0)])),
}


@pytest.mark.parametrize("case", LEFT)
def test_stays(case):
    y = LEFT[case](placeholder([4, 4, 4, 4]))
    assert operators(simplified(y)) == operators(graph_of(y))


def test_a_layer_with_two_users_is_not_computed_twice():
    y = layer(placeholder([1, 4, 5, 5]))
    assert operators(simplified(mul(y, 2), y)) == {"conv": 1, "mul": 1}


def test_repeated_expressions_are_computed_once():
    x = placeholder([5])
    assert operators(simplified(tanh(add(x, 1)), tanh(add(x, 1)), add(x, 2))) == {"add": 2, "tanh": 1}


def test_taps_that_see_only_padding_go():
    (node,) = simplified(layer(placeholder([1, 4, 1, 2]), Window.of([3, 3], [1, 2], pads=SAME.pads))).nodes
    assert node.attrs["window"].taps == (1, 2)


def repeated(x):
    return reshape(expand(reshape(x, [2, 2, 1, 7, 8]), [2, 2, 2, 7, 8]), [2, 4, 7, 8])


def rotated(x):
    cos, sin = (constant(np.tile(normal(5, 4, seed=seed), 2)) for seed in (0, 1))
    halves = sliced(x, {-1: slice(4)}), sliced(x, {-1: slice(4, None)})
    return add(mul(x, cos), mul(concat([neg(halves[1]), halves[0]], -1), sin))


def test_attention_with_rotary_shared_heads_and_a_cache():
    q = rotated(placeholder([2, 4, 5, 8]))
    k, v = (concat([placeholder([2, 2, 2, 8]), placeholder([2, 2, 5, 8])], 2) for _ in range(2))
    scores = mul(matmul(mul(q, 0.5), mul(swap_last(repeated(k)), 0.5)), 1.3)
    masked = add(where(constant(np.tri(5, 7, 2, bool)), scores, -3e38), placeholder([2, 1, 1, 7]))
    graph = simplified(matmul(softmax(masked, -1), repeated(v)))
    assert operators(graph) == {"rotary": 1, "concat": 2, "add": 1, "attention": 1}
    assert graph.nodes[-1].inputs[1].shape == (2, 2, 7, 8)


def test_attention_on_merged_heads():
    q, k, v = (placeholder([6, 5, 8]) for _ in range(3))
    scores = add(reshape(matmul(q, swap_last(k)), [2, 3, 5, 5]), placeholder([2, 1, 5, 5]))
    found = operators(simplified(matmul(softmax(reshape(scores, [6, 5, 5]), -1), v)))
    assert (found["attention"], found["matmul"]) == (1, 0)


def test_a_guarded_query_with_no_keys_still_gives_zeros():
    q, k, v = (placeholder([1, 2, 5, 8]) for _ in range(3))
    mask = np.where(np.tri(5, 5, -1), 0, -np.inf)
    shares = softmax(add(matmul(q, swap_last(k)), mask), -1)
    graph = simplified(matmul(where(bit_not(equal(shares, shares)), 0, shares), v))
    assert operators(graph) == {"attention": 1, "where": 1}


def test_a_mild_fill_is_not_a_mask():
    q, k, v = (placeholder([1, 2, 5, 8]) for _ in range(3))
    scores = where(constant(np.tri(5, dtype=bool)), matmul(q, swap_last(k)), -1)
    assert "attention" not in operators(simplified(matmul(softmax(scores, -1), v)))


def separable_block(first, second, activation=lambda x: clip(x, 0)):
    wide = activation(conv(placeholder([1, 8, 6, 6]), constant(first), weights(48), POINT))
    return conv(activation(layer(wide, SAME, 48, 48)), constant(second), weights(8), POINT)


def widths(graph):
    return [node.output.shape[1] for node in graph.nodes if macs(node)]


@pytest.mark.parametrize("activation", [lambda x: clip(x, 0), lambda x: apply("hard_swish", x)])
def test_dead_channels_go(activation):
    first, second = normal(48, 8, 1, 1), normal(8, 48, 1, 1)
    dead = np.arange(48) % 4 != 1
    first[dead] *= 1e-30
    second[:, dead] *= 1e-30
    assert widths(simplified(separable_block(first, second, activation))) == [16, 16, 8]


def test_small_weights_that_the_next_layer_magnifies_stay():
    first, second = normal(48, 8, 1, 1) * 1e-20, normal(8, 48, 1, 1) * 1e20
    assert widths(simplified(separable_block(first, second))) == [48, 48, 8]


@pytest.mark.parametrize(("window", "width"), [(POINT, 16), (SAME, 48)])
def test_a_constant_channel_joins_the_next_bias_unless_padding_shows_it(window, width):
    first = normal(48, 8, 1, 1) * (np.arange(48) < 10).reshape(-1, 1, 1, 1)
    wide = conv(placeholder([1, 8, 6, 6]), constant(first), constant(np.abs(normal(48))), POINT)
    assert widths(simplified(layer(clip(wide, 0), window))) == [width, 4]


def test_dead_channels_go_through_a_pooled_head():
    first = normal(48, 8, 1, 1) * (np.arange(48) > 40).reshape(-1, 1, 1, 1)
    wide = clip(conv(placeholder([2, 8, 6, 6]), constant(first), weights(48), POINT), 0)
    assert widths(simplified(matmul(reshape(mean(wide, [2, 3]), [2, 48]), weights(48, 3), weights(3)))) == [
        16,
        3,
    ]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pyramid_meets_its_pointwise_layer_before_it_is_enlarged(mode):
    large = resize(placeholder([2, 32, 2, 2]), dict.fromkeys([2, 3], Sampling(2, 8, mode)))
    graph = simplified(layer(concat([large, placeholder([2, 3, 8, 8])], 1), POINT))
    assert sum(map(macs, graph.nodes)) == 2 * 4 * (32 * 2 * 2 + 3 * 8 * 8)
