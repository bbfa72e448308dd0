"""Shortens spelled-out integer arithmetic. Every rule here keeps every bit."""

import numpy as np

from edgewright.ir.elementwise import clip, mul, rint, saturate
from edgewright.ir.graph import Value
from edgewright.ir.rewrite import Const, Op, rule
from edgewright.kernels.epilogue import uniform

STORED = Op("saturate", "x", name="stored")


def _steps(x: Value, stored: Value) -> Value:
    zero, low, high = (stored.producer.attrs[name] for name in ("zero", "low", "high"))
    return rint(clip(x, low - zero, high - zero))


@rule(Op("sub", Op("cast", STORED, name="real"), Const("zero")))
def stay_in_float(x: Value, stored: Value, real: Value, zero: Value) -> Value | None:
    """An integer that is read straight back as a float need not be converted at all."""
    same = uniform(zero) and zero.size == 1 and zero.array.item() == stored.producer.attrs["zero"]
    return _steps(x, stored) if same and real.dtype == np.float32 and zero.rank <= x.rank else None


@rule(Op("cast", STORED, name="real"))
def stay_in_float_without_zero(x: Value, stored: Value, real: Value) -> Value | None:
    return _steps(x, stored) if real.dtype == np.float32 and not stored.producer.attrs["zero"] else None


@rule(Op("saturate", Op("cast", STORED), name="result"))
def saturate_once(x: Value, stored: Value, result: Value) -> Value | None:
    first, second = stored.producer.attrs, result.producer.attrs
    low, high = (
        np.clip(first[end] + second["zero"], second["low"], second["high"]) for end in ("low", "high")
    )
    return saturate(x, first["zero"] + second["zero"], int(low), int(high), result.dtype)


@rule(Op("saturate", Op("rint", "x"), name="result"))
def round_once(x: Value, result: Value) -> Value:
    return saturate(x, **result.producer.attrs)


@rule(Op("mul", Op("clip", "x", name="clipped"), Const("factor")))
def clip_last(x: Value, clipped: Value, factor: Value) -> Value | None:
    """Moves an activation next to the rounding, which clips anyway."""
    with np.errstate(all="ignore"):
        low, high = (np.float32(clipped.producer.attrs[end]) * factor.array for end in ("low", "high"))
    alike = factor.dtype == np.float32 and factor.size and low.min() == low.max() and high.min() == high.max()
    if not alike or not ((factor.array > 0) & np.isfinite(factor.array)).all():
        return None
    return clip(mul(x, factor), float(low.min()), float(high.min()))


@rule(Op("clip", Op("clip", "x", name="inner"), name="outer"))
def clip_once(x: Value, inner: Value, outer: Value) -> Value:
    first, second = inner.producer.attrs, outer.producer.attrs
    return clip(
        x, *(min(max(end, second["low"]), second["high"]) for end in _ends(first["low"], first["high"]))
    )


@rule(Op("saturate", Op("clip", "x", name="clipped"), name="result"))
def saturation_clips(x: Value, clipped: Value, result: Value) -> Value:
    first, second = clipped.producer.attrs, result.producer.attrs
    ends = np.rint(np.array(_ends(first["low"], first["high"]), np.float32)) + np.float64(second["zero"])
    low, high = np.clip(ends, second["low"], second["high"])
    return saturate(x, second["zero"], int(low), int(high), result.dtype)


def _ends(low: float, high: float) -> list[float]:
    """The least and the greatest result of a clip, whose bounds may cross."""
    return [min(low, high), high]


RULES = (
    stay_in_float,
    stay_in_float_without_zero,
    saturate_once,
    round_once,
    clip_last,
    clip_once,
    saturation_clips,
)
