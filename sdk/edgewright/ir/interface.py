"""What the caller of a graph sees of it."""

from edgewright.ir.graph import Graph, Value


def caller_tensors(graph: Graph) -> tuple[dict[str, Value], dict[str, Value]]:
    """The inputs and outputs that a caller passes, in order. The others live in the state."""
    inputs = {name: value for name, value in graph.inputs.items() if name not in graph.states}
    outputs = {name: value for name, value in graph.outputs.items() if name not in graph.states.values()}
    return inputs, outputs
