"""Reads an ONNX model into a Graph."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx
from numpy.typing import ArrayLike

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.functions import function_schema
from edgewright.formats.onnx.inputs import read_inputs
from edgewright.formats.onnx.loading import load_onnx
from edgewright.formats.onnx.registry import find_handler
from edgewright.formats.onnx.scope import (
    Reading,
    Scope,
    domain_of,
    full_name,
    nested_nodes,
    node_name,
    opsets_of,
)
from edgewright.ir.graph import Graph
from edgewright.passes.qdq import fuse_qdq

OLDEST_OPSET = 7


def read_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """`shapes` pins inputs' open dimensions. An input in `fixed` becomes that constant, and is no input."""
    model = source if isinstance(source, onnx.ModelProto) else load_onnx(source)
    reading = Reading({(f.domain, f.name, f.overload): f for f in model.functions})
    _check_operators(model, reading)
    inputs, reading.notes = read_inputs(model.graph, shapes or {}, fixed or {})
    results = Scope(reading, opsets_of(model.opset_import)).read_graph(model.graph, inputs)
    outputs = {info.name: result for info, result in zip(model.graph.output, results, strict=True)}
    inputs = {name: value for name, value in inputs.items() if value.data is None}
    return fuse_qdq(Graph(inputs, outputs, notes=tuple(dict.fromkeys(reading.notes))))


def _check_operators(model: onnx.ModelProto, reading: Reading) -> None:
    """Names every unsupported operator at once, so that nobody has to find them one at a time."""
    opsets, newest = opsets_of(model.opset_import), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opsets.get("", newest) <= newest:
        raise UnsupportedError(
            f"the model uses opset {opsets['']}; export or convert it to one from {OLDEST_OPSET} to {newest}"
        )
    missing = defaultdict(list)
    pending, seen = [(model.graph.node, opsets)], set()
    while pending:
        nodes, versions = pending.pop()
        for node in nested_nodes(nodes):
            key, opset = (node.domain, node.op_type, node.overload), versions.get(domain_of(node), 1)
            if key in seen or find_handler(full_name(node), opset):
                continue
            if function := reading.functions.get(key):
                seen.add(key)
                pending.append((function.node, versions | opsets_of(function.opset_import)))
            elif not function_schema(node.domain, node.op_type, opset):
                missing[full_name(node)].append(node_name(node))
    if missing:
        lines = [
            f"  {op} at node {nodes[0]!r}" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
            for op, nodes in missing.items()
        ]
        advice = "Replace them in the source model, or cut the model before them (onnx.utils.extract_model)."
        raise UnsupportedError(
            "\n".join(["the model uses operators that are not supported:", *lines, advice])
        )
