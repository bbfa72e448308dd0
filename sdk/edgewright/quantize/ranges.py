"""The range of a quantized activation, and the per-channel factors that even it out (SmoothQuant).

A few dozen samples do not show a tensor's extremes, least of all by channel. So each way of setting a range
is tried on the extremes of half the samples, and judged on the histogram of them all.
"""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from edgewright.ir import Array, Quant
from edgewright.quantize.statistics import Moments, Spread

Method = Literal["min/max", "percentile", "least error"]

PERCENTILE = 99.999
FRACTIONS = 2 ** (np.arange(4, -17, -1) / 5)  # of the extremes, as candidates for the range's ends
STRENGTHS = (0.35, 0.65, 1.0)
ROOMS = (0.2, 1, 4)  # added to each channel's size, in medians: a quiet channel may yet wake
WORTH_A_MULTIPLY = 0.8  # the share of the error that smoothing may leave


def affine(low: float, high: float) -> Quant:
    """8 bits over a range that holds zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 if high - low > 1e-30 else 1.0
    return Quant.of(scale, round(-low / scale) - 128)


def symmetric(largest: float, bits: int = 16) -> Quant:
    return Quant.of(largest / ((1 << bits - 1) - 1) if largest > 1e-30 else 1.0, 0, np.int16, bits)


def extremes(ends: Array, factors: Array) -> tuple[float, float]:
    return float((ends[0] / factors).min()), float((ends[1] / factors).max())


def choose_range(
    spread: Spread, method: Method, factors: Array | None, importance: Array | None
) -> tuple[float, float]:
    """The range of tensor / factors. `importance` weighs each channel's squared error."""
    ones = np.ones(len(spread.counts))
    factors = ones if factors is None else factors
    low, high = extremes(spread.ends, factors)
    if method == "min/max" or low == high:
        return low, high
    if method == "percentile":
        values = (spread.centres / factors[:, None]).ravel()
        shares, allowed = spread.shares.ravel() / len(ones), 1 - PERCENTILE / 100
        inner = FRACTIONS[FRACTIONS < 1]
        low = max([low, *(end for end in low * inner if shares[values < end].sum() <= allowed)])
        return low, min([high, *(end for end in high * inner if shares[values > end].sum() <= allowed)])
    ends = [(half, factors) for half in spread.halves]
    errors = _errors(spread, ends, ones if importance is None else importance)
    i, j = np.unravel_index(np.argmin(errors), errors.shape)
    return low * FRACTIONS[i], high * FRACTIONS[j]


def _errors(spread: Spread, trials: Sequence[tuple[Array, Array]], importance: Array) -> Array:
    """The mean squared error for each fraction of the low end and of the high end, over (ends, factors)."""
    total = np.zeros((len(FRACTIONS),) * 2)
    for ends, factors in trials:
        low, high = extremes(ends, factors)
        lows, highs = low * FRACTIONS, high * FRACTIONS
        values = (spread.centres / factors[:, None]).ravel()
        weights = (spread.shares * (importance * factors**2)[:, None]).ravel()
        total += _clipping(-values, weights, -lows)[:, None] + _clipping(values, weights, highs)
        total += weights.sum() * ((highs - lows[:, None]) / 255) ** 2 / 12
    return total / len(trials)


def _clipping(values: Array, weights: Array, ends: Array) -> Array:
    outer = (values > ends.min()) & (weights > 0)
    return np.maximum(values[outer] - ends[:, None], 0) ** 2 @ weights[outer]


def importance(readers: Sequence[Moments]) -> Array:
    """How much of each input channel's squared error reaches the outputs of the products that read it."""
    return np.sum(
        [each.layer.by_channel(np.square(each.layer.matrix()).sum(1)).sum(1) for each in readers], 0
    )


def reach(ends: Array, room: float) -> Array:
    sizes = np.abs(ends).max(0)
    return sizes + (room * np.median(sizes[sizes > 0]) if sizes.any() else 1)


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
    if len(spread.counts) == 1:
        return None
    weights, gains = weight_reach(readers), importance(readers)
    matrices = [np.abs(each.layer.matrix()) for each in readers]
    variances = [each.layer.by_channel(each.squares - each.mean**2).sum(1) for each in readers]

    def factors_for(ends: Array, strength: float, room: float) -> Array:
        found = reach(ends, room) ** strength / weights ** min(strength, 1 - strength)
        return found / np.median(found)

    def error(choice: tuple[float, float]) -> float:
        """The expected squared error at the products' outputs, from rounding the inputs and the weights."""
        total = _errors(spread, [(half, factors_for(half, *choice)) for half in spread.halves], gains).min()
        factors = factors_for(spread.ends, *choice).astype(np.float32)
        for each, matrix, variance in zip(readers, matrices, variances, strict=True):
            steps = (matrix * each.layer.by_column(factors)).max(2).astype(np.float64) / 127
            total += np.square(steps).sum(1) @ (variance / factors**2).reshape(len(steps), -1).sum(1) / 12
        return float(total)

    errors = {choice: error(choice) for choice in itertools.product(STRENGTHS, ROOMS)}
    best = min(errors, key=lambda choice: errors[choice])
    if errors[best] >= WORTH_A_MULTIPLY * error((0, 1)):
        return None
    return factors_for(spread.ends, *best).astype(np.float32)
