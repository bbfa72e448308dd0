"""Operators that exist only between lowering and the kernels. Their weights are attributes, to be packed."""

from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.linear import Window, conv
from edgewright.ir.operator import Type, core

TO_PIXELS = (0, 2, 3, 1)


@dataclass(frozen=True, eq=False)
class Filter:
    """A convolution's constants. Without a `window`, it is a matrix product along the last axis."""

    weights: Array  # [outputs, height, width, inputs / groups]
    bias: Array  # of the type of the sums: float32 or int32
    window: Window | None = None
    groups: int = 1
    zero: int = 0  # subtracted from the input
    planar: bool = False  # the input is [N, C, H, W], though the output is channels-last
    scales: Array | None = None  # [outputs, blocks of inputs]: widen integer weights for float sums
    bits: int = 0  # of weights that have scales
    exact: bool = False  # float weights that hold integers, whose sums must not be rounded


def _filter_type(x: Value, filter: Filter) -> Type:
    if filter.window is None:
        return (*x.shape[:-1], len(filter.bias)), filter.bias.dtype
    space = filter.window.positions(x.shape[2:] if filter.planar else x.shape[1:3])
    return (x.shape[0], *space, len(filter.bias)), filter.bias.dtype


@core("dense", _filter_type)
@core("depthwise", _filter_type)
def _filtered(x: Array, filter: Filter) -> Array:
    shape, dtype = _filter_type(constant(x), filter)
    image = (
        x.transpose(TO_PIXELS) if filter.planar else x if filter.window else x.reshape(1, 1, -1, x.shape[-1])
    )
    weights = filter.weights.astype(dtype)
    if filter.scales is not None:
        weights = (
            weights * filter.scales.repeat(weights.shape[-1] // filter.scales.shape[1], 1)[:, None, None]
        )
    inputs, bias = constant(image.astype(dtype) - filter.zero), constant(filter.bias)
    sums = conv(inputs, constant(weights), bias, filter.window or Window.of((1, 1)), filter.groups, True)
    return np.reshape(sums.array, shape)


def from_integers(x: Value) -> bool:
    """Whether it is integers, or their sums, that constants have scaled and shifted. It then has no NaN."""
    while x.op in ("add", "sub", "mul", "clip", "rint", "round_within"):
        x, *others = x.producer.inputs
        if not all(other.data is not None and np.isfinite(other.data).all() for other in others):
            return False
    if x.op == "cast":
        return x.producer.inputs[0].dtype.kind in "iu"
    return x.op == "depthwise" and x.producer.attrs["filter"].exact


# The least of `x` and a constant that is never a NaN: one instruction, where `minimum` takes three.
core("cap", lambda x, most: (x.shape, x.dtype), "elementwise")(np.minimum)

# A cast that exists only where there is a "float16" multiplier, which alone reads its result.
core("to_half", lambda x: (x.shape, np.dtype(np.float16)), "elementwise")(lambda x: x.astype(np.float16))

# Clips to whole numbers and rounds, for an `x` that holds no NaN, where an instruction set has a short way.
core("round_within", lambda x, low, high: (x.shape, x.dtype), "elementwise")(
    lambda x, low, high: np.rint(np.clip(x, low, high))
)
