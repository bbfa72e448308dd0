"""The names in circle's schema, and how its padding relates to ours."""

from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from edgewright.ir.graph import Shape
from edgewright.ir.linear import Window
from edgewright.ir.movement import Pads
from edgewright.ir.resize import Sampling

IDENTIFIERS = {"circle": b"CIR0", "tflite": b"TFL3"}
SAME, VALID = 0, 1
# The clips that an operator can apply to its own result, by their number.
ACTIVATIONS = {1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}


def enum(name: str) -> dict[str, int]:
    members = vars(getattr(getattr(circle, name), name))
    return {member: number for member, number in members.items() if not member.startswith("_")}


def table(name: str, /, **fields: Any) -> Any:
    """One of the schema's tables, as a plain object."""
    result = getattr(getattr(circle, name), f"{name}T")()
    for field, value in fields.items():
        assert hasattr(result, field), f"{name} has no {field}"
        setattr(result, field, value)
    return result


OPERATOR_CODES = enum("BuiltinOperator")
OPTION_CODES = enum("BuiltinOptions")
TYPE_CODES = enum("TensorType")
DTYPES = {
    TYPE_CODES[name.upper()]: np.dtype(name)
    for name in "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()  # noqa: SIM905
}


def same_pads(space: Shape, window: Window) -> Pads:
    """SAME gives one output for each stride that starts in the image, and pads the end first."""
    axes = zip(space, window.strides, window.spans, strict=True)
    totals = (max((-(-size // stride) - 1) * stride + span - size, 0) for size, stride, span in axes)
    return tuple((total // 2, total - total // 2) for total in totals)


def sampling(source: int, size: int, linear: bool, corners: bool, centres: bool) -> Sampling:
    """What a resize with these options does along one axis."""
    if linear:
        coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
        return Sampling(source, size, "linear", coordinates)
    if corners:
        return Sampling(source, size, "nearest", "align_corners", "round_prefer_ceil")
    return Sampling(source, size, "nearest", "tf_half_pixel_for_nn" if centres else "asymmetric", "floor")
