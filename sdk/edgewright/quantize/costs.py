"""An estimate of what each precision of each layer costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgewright.ir import Graph, Node
from edgewright.ir.linear import macs
from edgewright.quantize.assemble import Plan
from edgewright.quantize.layers import GROUP, Layer, Precision, kind_of
from edgewright.quantize.target import Target

ELEMENT_COST, DEPTHWISE_COST = 3.0, 2.5  # in float multiply-adds of a dense product
BYTE_COST = 2.0  # what a byte of weights is worth, in multiply-adds


@dataclass(frozen=True)
class Costs:
    graph: Graph
    target: Target
    ladders: Mapping[Layer, Sequence[Precision]]

    def time(self, plan: Plan) -> float:
        precisions = {layer.node: precision for layer, precision in plan.items()}
        return sum(node_time(node, precisions.get(node, "float32"), self.target) for node in self.graph.nodes)

    def of(self, layer: Layer, precision: Precision) -> float:
        if self.target.precision == "int4":
            return _weight_bytes(layer, precision)
        # Asking for integers means wanting them, so a wider layer never counts as the cheaper.
        steps = self.ladders[layer][: self.ladders[layer].index(precision) + 1]
        time = max(node_time(layer.node, step, self.target) for step in steps)
        return time * (1 + 0.1 * len(steps)) + BYTE_COST * _weight_bytes(layer, precision)

    def total(self, plan: Plan) -> float:
        if self.target.precision == "int4":
            return sum(self.of(*step) for step in plan.items())
        return self.time(plan)


def node_time(node: Node, precision: Precision, target: Target) -> float:
    """An estimate, in float multiply-adds."""
    if precision == "int16 weights":
        return 2 * node_time(node, "int16", target)
    kind, elements = kind_of(node), sum(value.size for value in node.outputs)
    if node.op == "attention":
        return 2.0 * node.inputs[0].size * node.inputs[1].shape[-2]
    if not macs(node):
        return 0 if node.op == "reshape" else ELEMENT_COST * elements
    narrow = precision in ("int8", "int16", "float16")
    rounding = ELEMENT_COST * (node.inputs[0].size + elements) if narrow else 0
    if kind == "depthwise":
        return DEPTHWISE_COST * macs(node) + rounding
    speed = target.speed(precision) if narrow else 1
    return macs(node) / speed + rounding


def _weight_bytes(layer: Layer, precision: Precision) -> float:
    each = {"int4 weights": 0.5 + 4 / GROUP, "int16 weights": 2, "float16": 2, "float32": 4}.get(precision, 1)
    return each * layer.weights.size if layer.weights else 0
