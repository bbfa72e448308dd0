"""The work of a build grows in proportion to the model. Calls are counted, since times are not repeatable."""

import cProfile
import pstats
import tracemalloc

import pytest

from edgewright.codegen import generate
from edgewright.ir import placeholder
from edgewright.ir.attention import swap_last
from edgewright.ir.elementwise import add, div, erf, mul, sqrt, sub, tanh
from edgewright.ir.linear import Window, conv, matmul
from edgewright.ir.movement import reshape, transpose
from edgewright.ir.reductions import mean, softmax
from edgewright.passes import simplify
from edgewright.targets.cpu import Cpu
from graphs.checks import graph_of, weights


def encoder(layers):
    """As an old exporter spells it."""

    def dense(x):
        return add(matmul(x, weights(32, 32)), weights(32))

    def norm(x):
        centred = sub(x, mean(x, [-1]))
        return mul(div(centred, sqrt(add(mean(mul(centred, centred), [-1]), 1e-5))), weights(32))

    x = placeholder([1, 4, 32])
    for _ in range(layers):
        q, k, v = (transpose(reshape(dense(x), [1, 4, 2, 16]), [0, 2, 1, 3]) for _ in range(3))
        heads = matmul(softmax(div(matmul(q, swap_last(k)), 4), -1), v)
        x = norm(add(x, dense(reshape(transpose(heads, [0, 2, 1, 3]), x.shape))))
        wide = dense(x)
        x = norm(add(x, dense(mul(mul(wide, add(erf(div(wide, 2**0.5)), 1)), 0.5))))
    return x


def chains(layers):
    """Runs of operators that rules take one at a time."""
    x = conv(placeholder([1, 2, 9]), weights(4, 2, 3), None, Window.of([3]))
    for _ in range(3 * layers):
        x = add(mul(x, 0.9), 0.1)
    x = reshape(x, [1, 28])
    for _ in range(3 * layers):
        x = tanh(add(x, weights(28)))
    for _ in range(3 * layers):
        x = transpose(reshape(x, [2, 2, 7]), [2, 1, 0])
    return x


def cost(y):
    tracemalloc.start()
    with cProfile.Profile() as profile:
        generate(simplify(graph_of(y)), Cpu("c"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return pstats.Stats(profile).total_calls, peak


@pytest.mark.slow
@pytest.mark.parametrize("model", [encoder, chains])
def test_ten_times_the_layers(model):
    cost(model(1))  # fills the caches
    for small, large in zip(cost(model(2)), cost(model(20)), strict=True):
        assert large < 12 * small
