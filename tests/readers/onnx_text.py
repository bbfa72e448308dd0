"""Small models in ONNX's text form, run on the compiled C and on an independent runtime."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from edgewright.api.backend import open_graph
from edgewright.formats.onnx.counted import trimmed
from edgewright.formats.onnx.reader import read_onnx
from edgewright.ir import Graph
from edgewright.ort import open_session

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def parse(text, opset=21):
    imports = f'["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}>\n{text}")


class Example:
    """Nodes, with the arrays that they read. Those named in capitals are weights; `y...` are outputs."""

    def __init__(self, nodes, opset=21, reference=False, functions="", **arrays):
        self.model = parse(f"example () => () {{ {nodes} }} {functions}", opset)
        self.inputs = {name: np.asarray(x) for name, x in arrays.items() if not name.isupper()}
        self.reference, graph = reference, self.model.graph
        for name, x in arrays.items():
            tensor = onnx.numpy_helper.from_array(np.asarray(x), name)
            if name.isupper():
                graph.initializer.append(tensor)
            else:
                graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        names = [name for node in graph.node for name in node.output if name.startswith("y")]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)

    def expected(self):
        if self.reference:
            return ReferenceEvaluator(self.model).run(None, self.inputs)
        return open_session(self.model.SerializeToString(), 1, optimize=False).run(None, self.inputs)


def run_together(graphs, feeds, threads=1):
    """Each graph's outputs, from one compile."""
    inputs, outputs, arrays = {}, {}, {}
    for index, (graph, feed) in enumerate(zip(graphs, feeds, strict=True)):
        inputs |= {f"{index}/{name}": value for name, value in graph.inputs.items()}
        outputs |= {f"{index}/{name}": value for name, value in graph.outputs.items()}
        arrays |= {f"{index}/{name}": feed[name] for name in graph.inputs}
    with open_graph(Graph(inputs, outputs), arrays, threads) as session:
        results = session.run(arrays)
    return [
        list(trimmed(graph, {name: results[f"{index}/{name}"] for name in graph.outputs}).values())
        for index, graph in enumerate(graphs)
    ]


def check(examples, tolerance=1e-5):
    graphs = [read_onnx(example.model) for example in examples.values()]
    results = run_together(graphs, [example.inputs for example in examples.values()], threads=2)
    failures = []
    for (name, example), outputs in zip(examples.items(), results, strict=True):
        try:
            for ours, theirs in zip(outputs, example.expected(), strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.dtype}{ours.shape}"
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if ours.dtype.kind == "f" else 0
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
        except Exception as error:
            failures.append(f"{name}: {' '.join(str(error).split())[:400]}")
    assert not failures, "\n".join(failures)
