"""Gives an exported model, in onnx-ir's form, names that users recognise."""

import ast
from collections import Counter
from typing import Any

import onnx_ir

from edgewright.errors import UnsupportedError


def name_outputs(model: Any, inputs: int, paths: list[Any]) -> None:
    """Names each output for its place in the result."""
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (inputs, len(paths)):
        raise UnsupportedError("the module must take and return tensors, in tuples, lists or dicts")
    taken = {value.name for value in graph.inputs} | set(graph.initializers)
    taken |= {value.name for node in graph.all_nodes() for value in node.outputs}
    inner = {value.name: value for node in graph for value in node.outputs}
    for index, path in enumerate(paths):
        keys = [str(entry).strip(".[]'") for entry in path]
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        if name in inner:
            inner.pop(name).name = _unused(name, taken)
        else:
            name = _unused(name, taken)
        result = graph.outputs[index]
        named = onnx_ir.Value(name=name, shape=result.shape, type=result.type)
        graph.append(onnx_ir.node("Identity", [result], outputs=[named], name=name))
        graph.outputs[index] = named


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_out"
    taken.add(name)
    return name


def name_nodes(model: Any) -> None:
    """Names each node for the submodule that it came from, such as layer1.0.conv1/Conv."""
    counts: Counter[str] = Counter()
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        name = "/".join(filter(None, [*scopes[-2:-1], node.op_type]))
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
        node.metadata_props.clear()  # stack traces, with the user's paths
