"""The graph, its operators, their NumPy meaning, and the pattern rewriter."""

# Importing a module of operators registers them.
from edgewright.ir import (
    activations,
    attention,
    control,
    conv_transpose,
    elementwise,
    formula,
    linear,
    movement,
    norms,
    ordering,
    recurrent,
    reductions,
    resize,
    suppression,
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
    "control",
    "conv_transpose",
    "elementwise",
    "evaluate",
    "formula",
    "linear",
    "movement",
    "norms",
    "ordering",
    "placeholder",
    "recurrent",
    "reductions",
    "resize",
    "suppression",
]
