"""Moves a quantized model's rounding out to its caller, for a target with no floats."""

from dataclasses import replace

from edgewright.ir.elementwise import convert
from edgewright.ir.graph import Graph, Node, Quant, Value, placeholder
from edgewright.ir.operator import apply
from edgewright.ir.rewrite import transform

_VIEWS = ("reshape", "transpose", "slice")


def integer_edges(graph: Graph) -> Graph:
    """An input that is only ever quantized comes in so, and a dequantized output goes out as it was."""
    inputs, swapped = dict(graph.inputs), {}
    for name, x in graph.inputs.items():
        quants = _roundings(graph, x)
        if not x.quant and len(quants) == 1 and (quant := quants.pop()) and not quant.scale.ndim:
            inputs[name] = swapped[x] = placeholder(x.shape, name=x.name, quant=quant)

    def visit(node: Node, given: list[Value]) -> list[Value] | None:
        x = swapped.get(given[0], given[0]) if given else None
        if not x or not x.quant or node.inputs[0].quant:
            return None
        return [x] if node.op == "convert" else [apply(node.op, x, **node.attrs)]

    outputs = {name: _before_floats(y) for name, y in transform(graph, visit).outputs.items()}
    # The caller hands a state back as it is, so it must go out in the integers that it comes in.
    outputs |= {out: convert(outputs[out], inputs[name].quant) for name, out in graph.states.items()}
    return replace(graph, inputs=inputs, outputs=outputs)


def _roundings(graph: Graph, x: Value) -> set[Quant | None]:
    """How each use of x quantizes it. None stands for a use of its real numbers."""
    found: set[Quant | None] = set()
    for user in graph.users[x]:
        if user and user.op in _VIEWS and not user.quantized:
            found |= _roundings(graph, user.output)
        else:
            found.add(user.output.quant if user and user.op == "convert" else None)
    return found


def _before_floats(y: Value) -> Value:
    if y.quant or y.op not in ("convert", *_VIEWS):
        return y
    node = y.producer
    x = _before_floats(node.inputs[0])
    return y if not x.quant else x if node.op == "convert" else apply(node.op, x, **node.attrs)


def describe_edges(graph: Graph) -> list[str]:
    """What a caller must know of the quantized ones."""
    return [
        f"{role} {name!r} is {x.dtype}, with scale {x.quant.scale:.9g}, zero point {x.quant.zero}."
        for role, values in (("Input", graph.inputs), ("Output", graph.outputs))
        for name, x in values.items()
        if x.quant and not x.quant.scale.ndim
    ]
