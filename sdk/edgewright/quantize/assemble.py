"""Builds the quantized graph, or a stretch of it, from a precision for each layer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from edgewright.ir import Array, Graph, Node, Quant, Value, constant
from edgewright.ir.elementwise import convert, mul
from edgewright.ir.integer import store
from edgewright.ir.operator import apply_many, standing_for
from edgewright.ir.rewrite import remake
from edgewright.passes.qdq import saturation_clips
from edgewright.quantize.half import in_half
from edgewright.quantize.layers import Layer, Precision, is_real, just_copies, kind_of
from edgewright.quantize.parameters import Parameters, Recipe, remainder, safe_bits

Plan = Mapping[Layer, Precision]  # a layer that is left out is float


class Assembly:
    """One quantized graph in the making. `feed` gives the new values that stand for the old inputs."""

    def __init__(
        self, parameters: Parameters, recipe: Recipe, plan: Plan, feed: Mapping[Value, Value]
    ) -> None:
        self.parameters, self.recipe, self.target = parameters, recipe, parameters.target
        self.twice = {layer for layer in plan if plan[layer] == "int16 weights"}
        self.plan: dict[Layer, Precision] = {
            layer: "int16" if layer in self.twice else plan[layer]
            for layer in plan
            if plan[layer] != "float32"
        }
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
        if precision == "float16":
            return [in_half(node, self.view(node.inputs[0], None))]
        if layer.kind == "table":
            inputs = [self.parameters.table(layer), self.view(node.inputs[1], None)]
            return apply_many(node.op, inputs, node.attrs)
        inputs = self._operands(layer, precision) if layer.is_product else self._inputs(layer, precision)
        if not self.target.every_tensor:
            return apply_many(node.op, inputs, node.attrs)
        if layer.kind in ("max_pool", "concat") or (layer.kind == "average_pool" and self.target.rules):
            quants = [inputs[0].quant]
        else:
            results = (layer.clip or node).outputs
            quants = [self._result(layer, value, precision) if is_real(value) else None for value in results]
        outputs = apply_many(node.op, inputs, node.attrs, quants)
        if layer in self.twice:
            outputs = apply_many(
                "add", [*outputs, self._second_pass(layer, inputs[1], quants[0])], {}, quants
            )
        if layer.clip and quants[0] and not saturation_clips(quants[0], **layer.clip.attrs):
            return apply_many("clip", outputs, layer.clip.attrs, quants)
        return outputs

    def _second_pass(self, layer: Layer, w: Value, quant: Quant | None) -> Value:
        """Two products of int8 weights are as exact as one of int16 weights, whose sum would overflow."""
        node, rest = layer.node, remainder(layer, w)
        x = self.view(node.inputs[0], self._read(node.inputs[0], "int16", safe_bits(layer, rest)))
        bias = [constant(np.zeros_like(value.array)) for value in node.inputs[2:]]
        assert quant
        finer = Quant.of(quant.scale / 8, 0, np.int16)  # what is left is about a 250th of the whole
        return apply_many(node.op, [x, rest, *bias], node.attrs, [finer])[0]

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
        w, bias = parameters.product(
            layer, precision, Recipe() if layer in self.twice else self.recipe, quant
        )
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
