"""The integer models that a runtime can run, as the quantizer reads them."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class IntegerRules:
    """A runtime whose integer operators read and write one quantized type.

    Operators go by their IR names, but for "depthwise" (a conv with one input channel a group), "max_pool",
    "sum_pool", "table" (a gather of a constant's rows) and "batch_matmul" (a matmul whose second operand
    is not a constant matrix).
    """

    activations: str  # "int8" has a zero point; "int16" is symmetric
    operators: frozenset[str]  # those that take integers; the rest stay float
    fixed: Mapping[str, tuple[float, int]]  # the scale and zero point that an operator's output must have
