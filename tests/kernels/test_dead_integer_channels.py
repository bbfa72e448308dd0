"""Dead channels leave a quantized model, and its bits stay."""

import numpy as np
import pytest

from edgewright.ir import Graph, Quant, constant, evaluate
from edgewright.ir.linear import Window, macs
from edgewright.ir.operator import apply
from edgewright.passes.dead_integer_channels import remove_dead_integer_channels
from kernels.harness import Cases


def layer(cases, x, taps, groups, padded):
    """Half of its channels have tiny weights, as weight decay leaves them, and so are only their bias."""
    shape = (24, taps, taps, x.shape[3] // groups)
    scale = cases.rng.choice([0.02 / np.prod(shape[1:]) ** 0.5, 1e-12 if groups > 1 else 1e-7], (24, 1, 1, 1))
    w = constant(cases.rng.integers(-127, 128, shape), quant=Quant.of(scale))
    window = Window.of((taps, taps), pads=[(taps // 2 * padded,) * 2] * 2)
    quant = Quant.of(0.02, cases.pick(-128, -60, 5))
    bias = constant(cases.normal(24) / 2)
    return apply("conv", x, w, bias, quant=quant, window=window, groups=groups, channels_last=True)


@pytest.mark.parametrize("seed", range(6))
def test_fewer_products_give_the_same_bits(seed):
    cases = Cases(seed)
    x = cases.input(cases.rng.integers(-128, 128, (2, 11, 11, 5)).astype(np.int8), Quant.of(0.02, 3))
    for taps, groups in [(3, 1), (3, 24), (1, 1), (3, 1), (1, 1), (3, 24), (1, 1)]:
        x = layer(cases, x, taps, groups, padded=cases.pick(True, False))
    cases.output(x)
    graph = Graph(cases.inputs, cases.outputs)
    pruned = remove_dead_integer_channels(graph, 4)
    assert sum(map(macs, pruned.nodes)) < 0.8 * sum(map(macs, graph.nodes))
    np.testing.assert_equal(evaluate(pruned, cases.arrays), evaluate(graph, cases.arrays))
    assert len(np.unique(cases.expected(x))) > 24
    cases.check("c", tolerance=0)
