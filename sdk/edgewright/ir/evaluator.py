"""Runs a graph in NumPy. This is the meaning that every pass, kernel and writer is held to."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgewright.ir.graph import Array, Graph, Node, Value, constant
from edgewright.ir.integer import spell_out
from edgewright.ir.operator import compute


def evaluate_node(node: Node, arrays: Sequence[Array]) -> list[Array]:
    if node.quantized:
        return [result.array for result in spell_out(node, [constant(array) for array in arrays])]
    return compute(node, arrays)


def evaluate(
    graph: Graph,
    inputs: Mapping[str, Array],
    watch: Callable[[Value, Array], None] | None = None,
    run_node: Callable[[Node, Sequence[Array]], list[Array]] = evaluate_node,
) -> dict[str, Array]:
    """Quantized tensors go in and come out as their stored integers. `watch` sees each computed value."""
    known = {value: np.asarray(inputs[name], value.dtype) for name, value in graph.inputs.items()}
    uses_left = {value: len(users) for value, users in graph.users.items()}

    def take(value: Value) -> Array:
        if value.data is not None:
            return value.data
        uses_left[value] -= 1
        return known[value] if uses_left[value] else known.pop(value)

    for node in graph.nodes:
        results = run_node(node, [take(value) for value in node.inputs])
        for value, array in zip(node.outputs, results, strict=True):
            known[value] = array
            if watch:
                watch(value, array)
    return {name: take(value) for name, value in graph.outputs.items()}
