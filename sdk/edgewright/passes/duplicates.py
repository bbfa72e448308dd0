"""Computes each repeated expression once."""

from collections.abc import Hashable

from edgewright.ir.graph import Graph, Node, Value
from edgewright.ir.rewrite import remake, subgraphs, transform

SMALL = 4096  # constants up to this many bytes are compared by content; larger ones by identity


def _identity(value: Value) -> Hashable:
    if value.data is None or value.nbytes > SMALL:
        return value
    return value.shape, value.dtype, value.quant, value.data.tobytes()


def merge_duplicates(graph: Graph) -> Graph:
    seen: dict[Hashable, list[Value]] = {}

    def visit(node: Node, inputs: list[Value]) -> list[Value]:
        quants = tuple(output.quant for output in node.outputs)
        key = node.op, tuple(map(_identity, inputs)), tuple(sorted(node.attrs.items())), quants
        if key not in seen:
            bodies = {name: merge_duplicates(body) for name, body in subgraphs(node).items()}
            seen[key] = remake(node, inputs, **bodies)
        return seen[key]

    return transform(graph, visit)
