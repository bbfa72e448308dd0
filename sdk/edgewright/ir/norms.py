"""Normalisations whose statistics come from the input. A batch norm is only a multiply and an add."""

import numpy as np

from edgewright.ir.elementwise import add, div, mul, sqrt, sub
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.linear import image_parts, image_shape
from edgewright.ir.movement import axis_of, expand, reshape
from edgewright.ir.operator import apply, composite, require
from edgewright.ir.reductions import mean


def _unit_power(x: Value, axes: Shape, epsilon: float) -> Value:
    return div(x, sqrt(add(mean(mul(x, x), axes), epsilon)))


def _standardized(x: Value, axes: Shape, epsilon: float) -> Value:
    return _unit_power(sub(x, mean(x, axes)), axes, epsilon)


def _filled(x: Value, number: float, size: int) -> Value:
    return constant(np.full(size, number), np.float32 if x.quant else x.dtype)


def _over_last_axis(op: str, x: Value, terms: dict[int, Value | None], epsilon: float, axis: int) -> Value:
    """The node sees rows, with one element of each term a column. `terms` are keyed by their default."""
    axis = axis_of(x, axis)
    row = x.shape[axis:]
    rows = reshape(x, (*x.shape[:axis], int(np.prod(row))))
    width = rows.shape[-1]
    if any(term and any(size != 1 for size in term.shape[: -len(row)]) for term in terms.values()):
        # Terms that change from row to row stay outside.
        result = _over_last_axis(op, x, dict.fromkeys(terms), epsilon, axis)
        for default, term in terms.items():
            result = (mul if default else add)(result, term) if term else result
        return result
    columns = [
        reshape(expand(reshape(term, term.shape[-len(row) :]), row), [width])
        if term
        else _filled(x, default, width)
        for default, term in terms.items()
    ]
    return reshape(apply(op, rows, *columns, epsilon=float(epsilon)), x.shape)


@composite("layer_norm")
def _layer_norm(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    return add(mul(_standardized(x, (-1,), epsilon), scale), bias)


def layer_norm(x: Value, scale: Value | None, bias: Value | None, epsilon: float, axis: int = -1) -> Value:
    """Normalises over the axes from `axis` on. The node does so over its last, and has both terms."""
    return _over_last_axis("layer_norm", x, {1: scale, 0: bias}, epsilon, axis)


@composite("rms_norm")
def _rms_norm(x: Value, scale: Value, epsilon: float) -> Value:
    return mul(_unit_power(x, (-1,), epsilon), scale)


def rms_norm(x: Value, scale: Value | None, epsilon: float, axis: int = -1) -> Value:
    """Divides by the root mean square over the axes from `axis` on. The node does so over its last."""
    return _over_last_axis("rms_norm", x, {1: scale}, epsilon, axis)


@composite("instance_norm")
def _instance_norm(
    x: Value, scale: Value, bias: Value, epsilon: float, groups: int, channels_last: bool
) -> Value:
    batch, space, channels = image_parts(x.shape, channels_last)
    require(groups > 0 and channels % groups == 0, f"{channels} channels do not make {groups} groups")
    require(scale.shape == bias.shape == (channels,), "the scale and the bias need one element a channel")
    pixels = int(np.prod(space))
    if channels_last:
        unit = _standardized(reshape(x, (batch, pixels, groups, channels // groups)), (1, 3), epsilon)
    else:
        unit = _standardized(reshape(x, (batch, groups, channels // groups * pixels)), (2,), epsilon)
    by_channel = image_shape(1, (1,) * len(space), channels, channels_last)
    return add(mul(reshape(unit, x.shape), reshape(scale, by_channel)), reshape(bias, by_channel))


def instance_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    epsilon: float,
    groups: int | None = None,
    channels_last: bool = False,
) -> Value:
    """Normalises each channel of each image; or each of `groups` runs of channels, which is a group norm."""
    channels = image_parts(x.shape, channels_last)[2]
    terms = scale or _filled(x, 1, channels), bias or _filled(x, 0, channels)
    groups = channels if groups is None else int(groups)
    return apply(
        "instance_norm", x, *terms, epsilon=float(epsilon), groups=groups, channels_last=channels_last
    )
