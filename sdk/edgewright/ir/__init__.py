"""The graph, its operators, their NumPy meaning, and the pattern rewriter."""

# Importing a module of operators registers them.
from edgewright.ir import (
    activations,
    attention,
    conv_transpose,
    elementwise,
    linear,
    movement,
    norms,
    recurrent,
    reductions,
    resize,
)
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
    "attention",
    "constant",
    "conv_transpose",
    "elementwise",
    "evaluate",
    "linear",
    "movement",
    "norms",
    "placeholder",
    "recurrent",
    "reductions",
    "resize",
]
