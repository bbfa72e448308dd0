"""ONNX's own node tests, sorted by what they need."""

import re
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from edgewright.formats.onnx.registry import is_plain, numpy_type
from edgewright.formats.onnx.scope import nested_nodes

RANDOM = re.compile("Random.*|Bernoulli|Multinomial")


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: list
    rtol: float
    atol: float

    @property
    def kind(self):
        """ "plain", "control" (plain tensors in and out of a subgraph or a sequence), or "other"."""
        graph = self.model.graph
        ends = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
        nodes = list(nested_nodes(graph.node))
        if not all(code and is_plain(numpy_type(code)) for code in ends):
            return "other"
        if "training_dropout" in self.name or any(
            RANDOM.fullmatch(n.op_type) or "training" in n.domain for n in nodes
        ):
            return "other"
        return (
            "control"
            if any(re.fullmatch("If|Loop|Scan|Sequence.*|Optional.*", n.op_type) for n in nodes)
            else "plain"
        )

    def mismatch(self, outputs):
        """What is wrong with these outputs, or "". The tolerances are the suite's own."""
        try:
            for ours, theirs in zip(outputs, self.outputs, strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.dtype}{ours.shape}"
                if theirs.dtype.kind == "f":
                    np.testing.assert_allclose(ours, theirs, self.rtol, self.atol)
                else:
                    np.testing.assert_array_equal(ours, theirs)
        except AssertionError as error:
            return " ".join(str(error).split())[:400]
        return ""


def _array(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic | int | float) else item


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        ((inputs, outputs),) = test.data_sets
        named = {info.name: _array(x) for info, x in zip(test.model.graph.input, inputs, strict=True)}
        cases.append(Case(test.name, test.model, named, list(map(_array, outputs)), test.rtol, test.atol))
    return cases
