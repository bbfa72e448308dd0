"""Moves the scales of neighbouring integer layers into a float layer's weights, where they cost nothing."""

import math
from dataclasses import replace

import numpy as np

from edgewright.ir.elementwise import clip
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.operator import apply
from edgewright.ir.rewrite import Const, Op, rule

SCALED = Op("mul", Op("cast", Op("dense"), name="sums"), Const("scale"))
FILTERED = Op(("depthwise", "dense"), "x", name="y")


def _by_channel(scale: Value, like: Value) -> Array | None:
    """If it is positive, and varies only along the last axis."""
    fits = (
        scale.rank <= like.rank
        and scale.size == math.prod(scale.shape[-1:])
        and scale.size in (1, like.shape[-1])
    )
    sane = bool(((scale.array > 1e-20) & (scale.array < 1e20)).all())
    return np.broadcast_to(scale.array.ravel(), like.shape[-1]) if fits and sane else None


def _rounds_freely(y: Value) -> bool:
    filter = y.producer.attrs["filter"]
    return filter.weights.dtype == np.float32 and not filter.exact


def _scaled_inputs(y: Value, x: Value, scales: Array) -> Value:
    filter = y.producer.attrs["filter"]
    return apply("depthwise", x, filter=replace(filter, weights=filter.weights * scales[:, None, None, None]))


@rule(Op("depthwise", SCALED, name="y"))
def scale_into_next(sums: Value, scale: Value, y: Value) -> Value | None:
    scales = _by_channel(scale, sums)
    return _scaled_inputs(y, sums, scales) if scales is not None and _rounds_freely(y) else None


@rule(Op("depthwise", Op("clip", SCALED, name="clipped"), name="y"))
def scale_through_relu(sums: Value, scale: Value, clipped: Value, y: Value) -> Value | None:
    scales, ends = _by_channel(scale, sums), clipped.producer.attrs
    if scales is None or ends["low"] != 0 or ends["high"] < 0 or not _rounds_freely(y):
        return None
    x = clip(sums, 0)
    if ends["high"] != math.inf:
        x = apply("cap", x, constant(ends["high"] / scales, np.float32))
    return _scaled_inputs(y, x, scales)


@rule(Op("mul", FILTERED, Const("scale")))
def scale_into_last(x: Value, y: Value, scale: Value) -> Value | None:
    scales, filter = _by_channel(scale, y), y.producer.attrs["filter"]
    if scales is None or not _rounds_freely(y):
        return None
    scaled = replace(filter, weights=filter.weights * scales[:, None, None, None], bias=filter.bias * scales)
    return apply(y.producer.op, x, filter=scaled)


RULES = (scale_into_next, scale_through_relu, scale_into_last)
