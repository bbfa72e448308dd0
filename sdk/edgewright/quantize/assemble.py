"""Builds the quantized graph, or a stretch of it, from a precision for each layer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from edgewright.ir import Array, Graph, Node, Quant, Value, constant
from edgewright.ir.elementwise import convert, mul
from edgewright.ir.integer import store
from edgewright.ir.operator import apply_many, standing_for
from edgewright.ir.rewrite import remake
from edgewright.passes.qdq import saturation_clips
from edgewright.quantize import ranges, weights
from edgewright.quantize.layers import Layer, Precision, is_real, just_copies, kind_of
from edgewright.quantize.ranges import Method
from edgewright.quantize.statistics import Moments, Statistics
from edgewright.quantize.target import Target

LARGEST_SUM = 1 << 30  # of the products, and of the bias, so that together they fit an int32

Plan = Mapping[Layer, Precision]  # a layer that is left out is float


@dataclass(frozen=True)
class Recipe:
    ranges: Method = "min/max"
    smoothing: bool = False
    gptq: bool = False
    bias_correction: bool = False
    exceptions: tuple[tuple[Value, Method, bool], ...] = ()  # tensors with ranges and smoothing of their own

    def at(self, value: Value) -> tuple[Method, bool]:
        own = ((method, smoothing) for each, method, smoothing in reversed(self.exceptions) if each is value)
        return next(own, (self.ranges, self.smoothing))

    @property
    def methods(self) -> tuple[str, ...]:
        kinds = dict.fromkeys([self.ranges, *(method for _, method, _ in self.exceptions)])
        smoothing = self.smoothing or any(smoothed for _, _, smoothed in self.exceptions)
        used = {"SmoothQuant": smoothing, "bias correction": self.bias_correction, "GPTQ": self.gptq}
        return (*(f"{kind} ranges" for kind in kinds), *(name for name in used if used[name]))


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
            low, high = (
                ranges.WIDE_HEADROOM * end for end in self._range(value, "min/max", recipe.at(value)[1])
            )
        else:
            low, high = self._range(value, *recipe.at(value))
        if precision == "int16":
            return ranges.symmetric(max(-low, high), bits)
        return ranges.affine(low, high)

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
        rounding = (recipe.gptq, recipe.gptq and recipe.bias_correction)
        w, shift = self._rounded(layer, precision == "int4 weights", smoothed, rounding, None)
        bias = node.inputs[2].array if len(node.inputs) > 2 else np.zeros(len(shift), np.float32)
        assert w.quant
        if x and (np.abs(bias) > 0.9 * LARGEST_SUM * x.scale * w.quant.scale.ravel()).any():
            w, shift = self._rounded(layer, False, smoothed, rounding, float(x.scale))
        return w, (bias + shift if recipe.bias_correction else bias).astype(np.float32)

    def table(self, layer: Layer) -> Value:
        return self._rounded(layer, False, False, (False, False), None)[0]

    def _round(
        self, layer: Layer, int4: bool, smoothed: bool, rounding: tuple[bool, bool], step: float | None
    ) -> tuple[Value, Array]:
        """The weights, and what their rounding takes from each output's mean.

        Given the input's `step`, tiny weights get a grid on which their bias fits the sum.
        """
        matrix, (gptq, centred) = layer.matrix(), rounding
        by_channel = self._factors(layer.node.inputs[0]) if smoothed else None
        factors = None if by_channel is None else layer.by_column(by_channel)
        matrix = matrix if factors is None else matrix * factors
        least: Array | float = 0
        if step:
            least = np.abs(layer.node.inputs[2].array).reshape(len(matrix), -1, 1) / (
                0.8 * LARGEST_SUM * step
            )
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


def safe_bits(layer: Layer, w: Value) -> int:
    """The widest input whose products with these weights cannot overflow."""
    sizes = np.abs(w.array)
    worst = int((sizes.sum(0) if layer.node.op == "matmul" else sizes.reshape(len(sizes), -1).sum(1)).max())
    return min(16, ((LARGEST_SUM - 1) // max(worst, 1)).bit_length())


class Assembly:
    """One quantized graph in the making. `feed` gives the new values that stand for the old inputs."""

    def __init__(
        self, parameters: Parameters, recipe: Recipe, plan: Plan, feed: Mapping[Value, Value]
    ) -> None:
        self.parameters, self.recipe, self.target = parameters, recipe, parameters.target
        self.plan = {layer: precision for layer, precision in plan.items() if precision != "float32"}
        self.layers = {layer.node: layer for layer in self.plan}
        self.new = dict(feed)
        self._views: dict[tuple[Value, Quant | None], Value] = {}

    def add(self, nodes: Iterable[Node]) -> Assembly:
        for node in nodes:
            if node.outputs[0] in self.new:  # a clip that its layer took
                continue
            layer = self.layers.get(node)
            with standing_for(*node.sources, *(layer.clip.sources if layer and layer.clip else ())):
                outputs = self._layer(layer, self.plan[layer]) if layer else self._other(node)
            for old, output in zip(((layer and layer.clip) or node).outputs, outputs, strict=True):
                if output.node and not output.name:
                    output.name, output.axes = old.name, old.axes
                self.new[old] = output
        return self

    def view(self, value: Value, quant: Quant | None, factors: Array | None = None) -> Value:
        """An old value, stored as asked."""
        if value.data is not None:
            return constant(store(value, quant).array, quant=quant) if quant else value
        if (value, quant) not in self._views:
            x = self.new[value]
            with standing_for(*(x.node.sources if x.node else ())):
                self._views[value, quant] = convert(x if factors is None else mul(x, 1 / factors), quant)
        return self._views[value, quant]

    def _other(self, node: Node) -> list[Value]:
        moves = self.target.every_tensor and just_copies(node)
        if moves and node.attrs.get("value", 0) == 0:
            return apply_many(node.op, [self.new.get(value, value) for value in node.inputs], node.attrs)
        return remake(node, [self.view(value, None) for value in node.inputs])

    def _layer(self, layer: Layer, precision: Precision) -> list[Value]:
        node = layer.node
        if layer.kind == "table":
            inputs = [self.parameters.table(layer), self.view(node.inputs[1], None)]
            return apply_many(node.op, inputs, node.attrs)
        inputs = self._operands(layer, precision) if layer.is_product else self._inputs(layer, precision)
        if not self.target.every_tensor:
            return apply_many(node.op, inputs, node.attrs)
        if layer.kind in ("max_pool", "concat") or (layer.kind == "average_pool" and self.target.rules):
            quants = [inputs[0].quant]
        else:
            quants = [self._result(layer, value, precision) for value in (layer.clip or node).outputs]
        outputs = apply_many(node.op, inputs, node.attrs, quants)
        if layer.clip and quants[0] and not saturation_clips(quants[0], **layer.clip.attrs):
            return apply_many("clip", outputs, layer.clip.attrs, quants)
        return outputs

    def _read(self, value: Value, precision: Precision, bits: int = 16) -> Quant:
        """How a layer of this precision reads the value: as it is stored, if that will do."""
        stored = self.new[value].quant if value.data is None else None
        if stored and (8 < stored.bits <= bits if precision == "int16" else stored.bits == 8):
            return stored
        return self.parameters.activation(value, precision, self.recipe, bits)

    def _inputs(self, layer: Layer, precision: Precision) -> list[Value]:
        node, shared = layer.node, None
        if node.op == "concat":
            shared = self.parameters.activation(layer.output, precision, self.recipe)
        quants = [
            (shared or self._read(value, precision)) if is_real(value) else None for value in node.inputs
        ]
        return [self.view(value, quant) for value, quant in zip(node.inputs, quants, strict=True)]

    def _operands(self, layer: Layer, precision: Precision) -> list[Value]:
        x, parameters = layer.node.inputs[0], self.parameters
        quant = self._read(x, precision) if precision in ("int8", "int16") else None
        w, bias = parameters.product(layer, precision, self.recipe, quant)
        if precision == "int16":
            quant = self._read(x, precision, safe_bits(layer, w))
        factors = parameters.factors(x, self.recipe) if quant else None
        if factors is not None and layer.channel_axis == 1:
            factors = factors.reshape(-1, *[1] * (x.rank - 2))
        operands = [self.view(x, quant, factors), w]
        return [*operands, constant(bias)] if len(layer.node.inputs) > 2 or bias.any() else operands

    def _result(self, layer: Layer, value: Value, precision: Precision) -> Quant:
        readers = list(self._readers(value))
        wanted = {self.plan.get(reader) for reader in readers if reader}
        if "int16" in wanted and not self.target.rules:
            precision = "int16"
        if self.target.rules and (fixed := self.target.rules.fixed.get(layer.kind)):
            return Quant.of(*fixed)
        # What is only joined to other tensors is written in their common scale at once.
        if len(readers) == 1 and readers[0] and readers[0].kind == "concat" and not layer.clip:
            value = readers[0].output
        return self.parameters.activation(value, precision, self.recipe)

    def _readers(self, value: Value) -> Iterator[Layer | None]:
        for user in self.parameters.graph.users[value]:
            if user and just_copies(user):
                yield from self._readers(user.output)
            else:
                yield self.layers.get(user) if user else None


def assemble(parameters: Parameters, recipe: Recipe, plan: Plan) -> Graph:
    graph = parameters.graph
    assembly = Assembly(parameters, recipe, plan, {value: value for value in graph.inputs.values()})
    assembly.add(graph.nodes)
    return replace(graph, outputs={name: assembly.view(value, None) for name, value in graph.outputs.items()})


def float_nodes(graph: Graph) -> list[Node]:
    """The nodes that compute on floats, or make them. An all-integer model only converts and copies them."""
    computing = (
        node for node in graph.nodes if node.op not in ("convert", "concat") and not just_copies(node)
    )
    return [
        node
        for node in computing
        if kind_of(node) != "table"
        and any(value.dtype.kind == "f" and value.data is None for value in (*node.inputs, *node.outputs))
    ]
