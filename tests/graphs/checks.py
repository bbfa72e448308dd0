"""What the tests of graphs share."""

from collections import Counter

import numpy as np
import onnx

from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import Graph, constant, evaluate
from edgewright.ir.graph import ancestors
from edgewright.ort import open_session

TOLERANCE = 1e-4  # of the largest value


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def weights(*shape, seed=1):
    return constant(normal(*shape, seed=seed))


def graph_of(*results):
    """The graph of these results, with an input for each placeholder that they use."""
    sources = [x for node in ancestors(results) for x in node.inputs if x.node is None and x.data is None]
    inputs = {f"x{i}": x for i, x in enumerate(dict.fromkeys(sources))}
    return Graph(inputs, {f"y{i}": y for i, y in enumerate(results)})


def inputs_for(graph):
    arrays = {}
    for seed, (name, x) in enumerate(graph.inputs.items()):
        spread = 1 if x.dtype.kind == "f" else 40
        arrays[name] = np.array(normal(*x.shape, seed=seed) * spread).astype(np.float64)
        arrays[name] = arrays[name] > 0 if x.dtype == bool else arrays[name]
        arrays[name] = np.asarray(np.abs(arrays[name]) if x.dtype.kind == "u" else arrays[name], x.dtype)
    return arrays


def operators(graph):
    return Counter(node.op for node in graph.nodes)


def assert_close(got, wanted, label=""):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, label)
    else:
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, 0, TOLERANCE * largest, err_msg=label)


def assert_all_close(got, wanted):
    assert list(got) == list(wanted)
    for name in wanted:
        assert_close(np.asarray(got[name]), np.asarray(wanted[name]), name)


def assert_same(new, old, inputs=None):
    """The graphs give the same results, and each name in the new one tells the truth."""
    inputs = inputs or inputs_for(old)
    named = {}

    def remember(value, array):
        named[value.name] = array.transpose(np.argsort(value.axes)) if value.axes else array

    def compare(value, array):
        if value.name and value.name in named and np.abs(named[value.name]).max(initial=0) > 0.01:
            source = named[value.name]
            wanted = source.transpose(value.axes) if value.axes else source
            assert_close(array.squeeze(), wanted.squeeze(), value.name)

    wanted = evaluate(old, inputs, remember)
    assert_all_close(evaluate(new, inputs, compare), wanted)


def run_onnx(model, inputs):
    session = open_session(model.SerializeToString(), 1, optimize=False)
    return dict(zip((output.name for output in model.graph.output), session.run(None, inputs), strict=True))


def run_as_onnx(graph, inputs):
    model = write_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    return run_onnx(model, inputs)
