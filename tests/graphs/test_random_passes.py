"""The passes and the ONNX writer, on random graphs."""

import pytest

from edgewright.ir import evaluate
from edgewright.passes import channels_first, channels_last, simplify
from graphs.checks import assert_all_close, assert_same, run_as_onnx
from graphs.generator import random_graph


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_passes_keep_results_and_names(first):
    for seed in range(first, first + 25):
        print("seed", seed)
        source, inputs = random_graph(seed)
        turned = channels_last(simplify(source))
        for graph in (simplify(source), turned, channels_last(source), channels_first(turned)):
            assert_same(graph, source, inputs)
        for node in turned.nodes:
            assert node.sources
            if node.op in ("conv", "pool", "average_pool", "conv_transpose"):
                assert (node.attrs["channels_last"], node.output.rank) == (True, 4)


@pytest.mark.parametrize("first", range(1000, 1200, 25))
def test_onnxruntime_agrees_with_the_evaluator(first):
    for seed in range(first, first + 25):
        print("seed", seed)
        graph, inputs = random_graph(seed)
        assert_all_close(run_as_onnx(graph, inputs), evaluate(graph, inputs))
