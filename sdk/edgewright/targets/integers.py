"""The integer models that a target can run, as the quantizer reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

PRODUCTS = frozenset({"conv", "depthwise", "matmul"})


@dataclass(frozen=True)
class IntegerRules:
    """A target whose integer operators read and write quantized tensors only.

    Operators go by their IR names, but for "depthwise" (a conv with one input channel a group), "max_pool",
    "sum_pool" and "batch_matmul" (a matmul whose second operand is not a constant matrix).
    """

    activations: str = "int8"  # "int8" and "uint8" have a zero point; "int16" is symmetric
    weights: str = "int8"  # "uint8" has a zero point; "int8" and "int16" are symmetric
    per_channel: frozenset[str] = PRODUCTS  # the others get one scale for all their weights
    operators: frozenset[str] | None = None  # those that take integers, None for all; the rest stay float
    same_scale: frozenset[str] = frozenset({"max_pool"})  # output and inputs share one quantization
    fixed: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # an output's scale and zero point
    wide: str | None = "float32"  # what a layer that hurts may become: "float32", "int16" or nothing


# Every tensor is an integer, so every board gives the same bits.
ALL_INTEGER = IntegerRules(wide="int16")
