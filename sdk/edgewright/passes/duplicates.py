"""Computes each repeated expression once."""

from collections.abc import Hashable

from edgewright.ir.formula import Formula
from edgewright.ir.graph import Graph, Node, Value
from edgewright.ir.rewrite import remake, subgraphs, transform

SMALL = 4096  # constants up to this many bytes are compared by content; larger ones by identity


def _identity(value: Value) -> Hashable:
    if value.data is None or value.nbytes > SMALL:
        return value
    return value.shape, value.dtype, value.quant, value.data.tobytes()


def _attributes(node: Node) -> Hashable:
    return tuple((name, _text(x) if isinstance(x, Formula) else x) for name, x in sorted(node.attrs.items()))


def _text(formula: Formula) -> Hashable:
    """The same for two formulas that were traced from one function."""
    values = [*formula.body.inputs.values(), *(node.output for node in formula.body.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    steps = [(node.op, _attributes(node), node.inputs) for node in formula.body.nodes]
    steps.append(("", None, (formula.result,)))
    named = ((op, attrs, *(numbers.get(x, _identity(x)) for x in inputs)) for op, attrs, inputs in steps)
    return formula.shape, formula.over, formula.kind, *named


def merge_duplicates(graph: Graph) -> Graph:
    seen: dict[Hashable, list[Value]] = {}

    def visit(node: Node, inputs: list[Value]) -> list[Value]:
        quants = tuple(output.quant for output in node.outputs)
        key = node.op, tuple(map(_identity, inputs)), _attributes(node), quants
        if key not in seen:
            bodies = {name: merge_duplicates(body) for name, body in subgraphs(node).items()}
            seen[key] = remake(node, inputs, **bodies)
        return seen[key]

    return transform(graph, visit)
