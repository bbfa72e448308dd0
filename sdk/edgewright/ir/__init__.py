"""The graph, its operators, their NumPy meaning, and the pattern rewriter."""

# Importing a module of operators registers them.
from edgewright.ir import activations, elementwise, linear, movement, reductions
from edgewright.ir.evaluator import evaluate
from edgewright.ir.graph import Array, Graph, Node, Quant, Shape, Value, constant, placeholder

__all__ = [
    "Array",
    "Graph",
    "Node",
    "Quant",
    "Shape",
    "Value",
    "activations",
    "constant",
    "elementwise",
    "evaluate",
    "linear",
    "movement",
    "placeholder",
    "reductions",
]
