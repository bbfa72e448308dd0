"""Functions such as sigmoid, between two quantized tensors, with the evaluator's bits on every board."""

import numpy as np

from edgewright.ir.graph import Node, Value, constant
from edgewright.ir.integer import load, spell_out
from edgewright.ir.movement import gather
from edgewright.ir.operator import apply
from edgewright.kernels.vector_ops import FLOAT_OPS
from edgewright.targets.cpu import Cpu

# Twice what vector code may be off by: as a share of the result, and of 1.
RELATIVE_ERROR, ABSOLUTE_ERROR = 2e-6, 4e-7


def tabulated(node: Node, stored: Value, cpu: Cpu) -> Value:
    """Vector code where no input lands near a rounding boundary, since that fuses. Otherwise a table."""
    source, target = node.inputs[0].quant, node.output.quant
    assert source
    assert target
    # In the order of their bits, so that a negative integer indexes from the end.
    every = constant(np.arange(1 << (8 * stored.dtype.itemsize)).astype(stored.dtype))
    real = apply(node.op, load(every, source), **node.attrs).array.astype(np.float64)
    steps = np.clip(real / target.scale, *(end - target.zero for end in target.limits))
    margin = np.abs(np.abs(steps - np.rint(steps)) - 0.5)
    safe = margin > np.abs(steps) * RELATIVE_ERROR + ABSOLUTE_ERROR / target.scale
    if node.op in FLOAT_OPS and safe.all() and not cpu.small:
        return spell_out(node, [stored])[0]
    return gather(spell_out(node, [every])[0], stored, 0)
