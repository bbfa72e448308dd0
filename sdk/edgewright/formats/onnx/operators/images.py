"""Operators that resample images."""

import numpy as np

from edgewright.formats.onnx.registry import known, onnx_op, supported
from edgewright.ir import movement as m
from edgewright.ir.graph import Value, constant


@onnx_op("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None,
    scales: Value,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = 0,
) -> Value:
    supported(
        (mode, coordinate_transformation_mode, nearest_mode) == ("nearest", "asymmetric", "floor"),
        "this mode",
    )
    for axis, scale in enumerate(known(scales, "scales")):
        if scale != 1:
            x = m.gather(x, constant(np.arange(int(x.shape[axis] * scale)) / scale, np.int64), axis)
    return x
