"""The scales and rounded weights that a recipe gives each tensor and layer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from edgewright.ir import Array, Graph, Quant, Value
from edgewright.quantize import ranges, weights
from edgewright.quantize.layers import Layer, Precision
from edgewright.quantize.ranges import Method
from edgewright.quantize.statistics import Moments, Statistics
from edgewright.quantize.target import Target

LARGEST_SUM = 1 << 30  # of the products, and of the bias, so that together they fit an int32


@dataclass(frozen=True)
class Recipe:
    ranges: Method = "min/max"
    smoothing: bool = False
    gptq: bool = False
    bias_correction: bool = False
    one_scale: bool = False  # for all of a layer's weights
    headroom: float = 4  # 16 bits mostly have steps to spare for values that calibration did not see
    exceptions: tuple[tuple[Value, Method, bool], ...] = ()  # tensors with ranges and smoothing of their own

    def at(self, value: Value) -> tuple[Method, bool]:
        own = ((method, smoothing) for each, method, smoothing in reversed(self.exceptions) if each is value)
        return next(own, (self.ranges, self.smoothing))

    @property
    def methods(self) -> tuple[str, ...]:
        kinds = dict.fromkeys([self.ranges, *(method for _, method, _ in self.exceptions)])
        smoothing = self.smoothing or any(smoothed for _, _, smoothed in self.exceptions)
        used = {"SmoothQuant": smoothing, "bias correction": self.bias_correction, "GPTQ": self.gptq}
        used["one scale for each layer's weights"] = self.one_scale
        return (*(f"{kind} ranges" for kind in kinds), *(name for name in used if used[name]))


class Rounding(NamedTuple):
    """The part of a recipe that the stored weights depend on."""

    gptq: bool = False
    centred: bool = False
    one_scale: bool = False


class Parameters:
    """Scales and rounded weights. Each is worked out once, however many plans use it."""

    def __init__(self, graph: Graph, statistics: Statistics, target: Target) -> None:
        self.graph, self.statistics, self.target = graph, statistics, target
        self.readers: dict[Value, list[Moments]] = {}
        for layer, moments in statistics.moments.items():
            self.readers.setdefault(layer.node.inputs[0], []).append(moments)
        self._factors, self._range = cache(self._find_factors), cache(self._find_range)
        self._rounded = cache(self._round)

    def factors(self, value: Value, recipe: Recipe) -> Array | None:
        return self._factors(value) if recipe.at(value)[1] else None

    def _find_factors(self, value: Value) -> Array | None:
        return ranges.smoothing(self.statistics.spreads[value], self.readers[value])

    def activation(self, value: Value, precision: Precision, recipe: Recipe, bits: int = 16) -> Quant:
        """The quantization of the value, once it is divided by its factors."""
        if value.data is not None:
            low, high = float(value.data.min()), float(value.data.max())
        elif precision == "int16":
            low, high = (recipe.headroom * end for end in self._range(value, "min/max", recipe.at(value)[1]))
        elif room := self.room(value):
            low, high = (room * end for end in self._range(value, "min/max", recipe.at(value)[1]))
        else:
            low, high = self._range(value, *recipe.at(value))
        if precision == "int16":
            return ranges.symmetric(max(-low, high), bits)
        return ranges.affine(low, high)

    def room(self, value: Value) -> float | None:
        """A range with room is not tuned: the few held-out samples would reward clipping rare inputs.

        Where every tensor is an integer, a layer may have no wider form to make up for the coarser steps.
        """
        return None if self.target.every_tensor else self.statistics.spreads[value].room

    def _find_range(self, value: Value, method: Method, smoothed: bool) -> tuple[float, float]:
        spread = self.statistics.spreads[value]
        weighed = spread.axis is not None and method == "least error" and not self.target.every_tensor
        importance = ranges.importance(self.readers[value]) if weighed else None
        return ranges.choose_range(spread, method, self._factors(value) if smoothed else None, importance)

    def product(
        self, layer: Layer, precision: Precision, recipe: Recipe, x: Quant | None
    ) -> tuple[Value, Array]:
        """The stored weights and the real bias, for an input that is quantized as `x`."""
        node = layer.node
        smoothed = x is not None and self.factors(node.inputs[0], recipe) is not None
        rounding = Rounding(recipe.gptq, recipe.gptq and recipe.bias_correction, recipe.one_scale)
        w, shift = self._rounded(layer, precision == "int4 weights", smoothed, rounding, None)
        bias = node.inputs[2].array if len(node.inputs) > 2 else np.zeros(len(shift), np.float32)
        assert w.quant
        if x and (np.abs(bias) > 0.9 * LARGEST_SUM * x.scale * w.quant.scale.ravel()).any():
            w, shift = self._rounded(layer, False, smoothed, rounding, float(x.scale))
        return w, (bias + shift if recipe.bias_correction else bias).astype(np.float32)

    def table(self, layer: Layer) -> Value:
        return self._rounded(layer, False, False, Rounding(), None)[0]

    def _round(
        self, layer: Layer, int4: bool, smoothed: bool, rounding: Rounding, step: float | None
    ) -> tuple[Value, Array]:
        """The weights, and what their rounding takes from each output's mean.

        Given the input's `step`, tiny weights get a grid on which their bias fits the sum.
        """
        matrix, (gptq, centred, one_scale) = layer.matrix(), rounding
        by_channel = self._factors(layer.node.inputs[0]) if smoothed else None
        factors = None if by_channel is None else layer.by_column(by_channel)
        matrix = matrix if factors is None else matrix * factors
        least: Array | float = 0
        if step:
            least = np.abs(layer.node.inputs[2].array).reshape(len(matrix), -1, 1) / (
                0.8 * LARGEST_SUM * step
            )
        if one_scale:
            least = np.maximum(np.max(least), np.abs(matrix).max() / 127)
        grid = weights.int4_grid(matrix) if int4 else weights.int8_grid(matrix, least)
        moments = self.statistics.moments.get(layer)
        if not moments:
            return grid.value(layer, weights.nearest(matrix, grid)), np.zeros(0)
        stored = (
            weights.compensated(matrix, grid, moments, factors, centred)
            if gptq
            else weights.nearest(matrix, grid)
        )
        mean = moments.mean[:, None] / (1 if factors is None else factors)
        shift = (matrix - stored * grid.steps(matrix)) @ mean.swapaxes(1, 2).astype(np.float32)
        return grid.value(layer, stored), shift.ravel()


def remainder(layer: Layer, w: Value) -> Value:
    """What rounding took from the layer's weights, as int8 weights for a second product."""
    assert w.quant
    rest = layer.matrix() - layer.matrix(w.quant.real(w.array))
    grid = weights.int8_grid(rest)
    return grid.value(layer, weights.nearest(rest, grid))


def safe_bits(layer: Layer, w: Value) -> int:
    """The widest input whose products with these weights cannot overflow."""
    sizes = np.abs(w.array)
    worst = int((sizes.sum(0) if layer.node.op == "matmul" else sizes.reshape(len(sizes), -1).sum(1)).max())
    return min(16, ((LARGEST_SUM - 1) // max(worst, 1)).bit_length())
