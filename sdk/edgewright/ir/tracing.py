"""Subgraphs from Python functions, and back."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from edgewright.ir.elementwise import convert
from edgewright.ir.graph import Graph, Value, ancestors, placeholder
from edgewright.ir.operator import apply_many, standing_for

_traces = itertools.count()


def trace(
    function: Callable[..., Sequence[Value]], parameters: Sequence[Value], tables: bool = False
) -> tuple[Graph, list[Value]]:
    """The function as a closed graph, and the values that it took from outside.

    The graph's inputs are the `parameters`, and then one for each of those values, as real numbers.
    Constants stay inside, except that with `tables` only scalars do.
    """
    # The source name marks the nodes that the function makes, so the graph outside is never walked.
    mark = f"trace {next(_traces)}"
    with standing_for(mark):
        results = [convert(result, None) for result in function(*parameters)]
    inside = {value: value for value in parameters}
    captured = []

    def copy_of(value: Value) -> Value:
        if value not in inside and (value.data is None or (tables and value.rank)):
            captured.append(value)
            inside[value] = placeholder(value.shape, np.float32 if value.quant else value.dtype)
        return inside.get(value, value)

    for node in ancestors(results, lambda node: mark in node.sources):
        inputs = [copy_of(value) for value in node.inputs]
        outputs = apply_many(node.op, inputs, node.attrs, [value.quant for value in node.outputs])
        inside.update(zip(node.outputs, outputs, strict=True))
    ends = [copy_of(result) for result in results]
    graph = subgraph([inside[value] for value in (*parameters, *captured)], ends)
    return graph, [convert(value, None) for value in captured]


def subgraph(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    return Graph(
        {f"in{index}": value for index, value in enumerate(inputs)},
        {f"out{index}": value for index, value in enumerate(outputs)},
    )


def inline(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The graph's outputs, made anew from these inputs."""
    new = dict(zip(graph.inputs.values(), inputs, strict=True))
    for node in graph.nodes:
        arguments = [new.get(value, value) for value in node.inputs]
        outputs = apply_many(node.op, arguments, node.attrs, [value.quant for value in node.outputs])
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(value, value) for value in graph.outputs.values()]
