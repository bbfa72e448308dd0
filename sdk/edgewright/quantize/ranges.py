"""The range of a quantized activation, and the per-channel factors that even it out (SmoothQuant)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgewright.ir import Array, Quant
from edgewright.quantize.statistics import Moments, Spread

Method = Literal["min/max", "percentile", "least error"]

PERCENTILE = 99.999
FRACTIONS = np.geomspace(1, 0.1, 20)  # of the extremes, as candidates for the range's ends
STRENGTHS = (0.35, 0.5, 0.65, 0.8, 1.0)
WORTH_A_MULTIPLY = 0.8  # the share of the error that smoothing may leave
WIDE_HEADROOM = 2.0  # 16 bits have steps to spare, so they also cover values that calibration did not see


def affine(low: float, high: float) -> Quant:
    """8 bits over a range that holds zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 if high - low > 1e-30 else 1.0
    return Quant.of(scale, round(-low / scale) - 128)


def symmetric(largest: float, bits: int = 16) -> Quant:
    return Quant.of(largest / ((1 << bits - 1) - 1) if largest > 1e-30 else 1.0, 0, np.int16, bits)


def extremes(spread: Spread, factors: Array | None) -> tuple[float, float]:
    divisor = 1 if factors is None else factors
    return float((spread.low / divisor).min()), float((spread.high / divisor).max())


def choose_range(
    spread: Spread, method: Method, factors: Array | None, importance: Array | None
) -> tuple[float, float]:
    """The range of tensor / factors. `importance` weighs each channel's squared error."""
    low, high = extremes(spread, factors)
    if method == "min/max" or low == high:
        return low, high
    ones = np.ones(len(spread.low))
    factors = ones if factors is None else factors
    values = (spread.centres / factors[:, None]).ravel()
    lows, highs = low * FRACTIONS, high * FRACTIONS
    if method == "percentile":
        shares, allowed = spread.shares.ravel() / len(ones), 1 - PERCENTILE / 100
        low = max(end for end in lows if end == low or shares[values < end].sum() <= allowed)
        return low, min(end for end in highs if end == high or shares[values > end].sum() <= allowed)
    weights = (spread.shares * ((ones if importance is None else importance) * factors**2)[:, None]).ravel()
    below = _clipping(-values, weights, -lows)
    above = _clipping(values, weights, highs)
    rounding = weights.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    i, j = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return float(lows[i]), float(highs[j])


def _clipping(values: Array, weights: Array, ends: Array) -> Array:
    outer = (values > ends.min()) & (weights > 0)
    return np.maximum(values[outer] - ends[:, None], 0) ** 2 @ weights[outer]


def importance(readers: Sequence[Moments]) -> Array:
    """How much of each input channel's squared error reaches the outputs of the products that read it."""
    return np.sum(
        [each.layer.by_channel(np.square(each.layer.matrix()).sum(1)).sum(1) for each in readers], 0
    )


def reach(spread: Spread) -> Array:
    """Each channel's largest size. One that calibration found quiet may yet wake, so it gets some room."""
    sizes = np.maximum(spread.high, -spread.low)
    return sizes + (0.25 * np.median(sizes[sizes > 0]) if sizes.any() else 1)


def weight_reach(readers: Sequence[Moments]) -> Array:
    """Each input channel's largest weight, relative to the largest of its output."""
    columns = []
    for each in readers:
        sizes = np.abs(each.layer.matrix())
        relative = sizes / np.maximum(sizes.max(2, keepdims=True), 1e-30)
        columns.append(each.layer.by_channel(relative.max(1)).max(1))
    return np.maximum(np.max(columns, 0), 1e-2)


def smoothing(spread: Spread, readers: Sequence[Moments]) -> Array | None:
    """Factors to divide the channels by, and to multiply their weights by; None if they would gain little."""
    if len(spread.low) == 1:
        return None
    sizes, weights = reach(spread), weight_reach(readers)
    gains = importance(readers) * spread.shares.sum(1)
    matrices = [np.abs(each.layer.matrix()) for each in readers]
    powers = [each.layer.by_channel(each.squares).sum(1) for each in readers]

    def error(factors: Array) -> float:
        """The expected squared error at the products' outputs, from rounding the inputs and the weights."""
        low, high = extremes(spread, factors)
        total = (high - low) ** 2 * (gains @ factors**2)
        for each, matrix, power in zip(readers, matrices, powers, strict=True):
            spans = 2 * (matrix * each.layer.by_column(factors.astype(np.float32))).max(2).astype(np.float64)
            total += np.square(spans).sum(1) @ (power / factors**2).reshape(len(spans), -1).sum(1)
        return float(total)

    best = min((sizes**strength / weights ** (1 - strength) for strength in STRENGTHS), key=error)
    if error(best) >= WORTH_A_MULTIPLY * error(np.ones(len(sizes))):
        return None
    return (best / np.median(best)).astype(np.float32)
