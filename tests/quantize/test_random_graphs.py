"""On random graphs, the search's float simulation tells the truth about the integer model, and its file."""

import numpy as np
import pytest

import edgewright as ew
from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import evaluate
from edgewright.measure.compare import compare
from graphs.generator import random_graph
from quantize.nets import quantize

MODES = [{}, {"all_integer": True}, {"runtime": "tflite"}, {"runtime": "onnxruntime"}, {"precision": "int16"}]


@pytest.mark.slow
@pytest.mark.parametrize("first", [40, 90])
def test_what_is_accepted_passes_verification(first):
    accepted = 0
    for seed in range(first, first + 10):
        print("seed", seed)
        graph, inputs = random_graph(seed)
        rng = np.random.default_rng(seed)
        data = [{name: rng.permuted(array) for name, array in inputs.items()} for _ in range(24)]
        try:
            result = quantize(ew.load(graph), data, **MODES[seed % len(MODES)])
        except ew.EdgeError as refusal:
            assert "no float32 convolution" in str(refusal) or "cannot meet the budget" in str(refusal)
            continue
        accepted += 1
        expected = [evaluate(graph, sample) for sample in data[:16]]
        for each in (result, ew.load(write_onnx(result.graph))):
            compare(result.criteria, expected, [evaluate(each.graph, x) for x in data[:16]]).require()
    assert accepted >= 5
