"""Merges and reorders linear layers, where that leaves less work."""

import itertools
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from edgewright.ir.elementwise import add
from edgewright.ir.graph import Graph, Node, Value, constant
from edgewright.ir.linear import Window, macs
from edgewright.ir.movement import concat, sliced
from edgewright.ir.operator import standing_for
from edgewright.ir.rewrite import Op, remake, rule, transform
from edgewright.passes.dead_channels import LANES
from edgewright.passes.folding import bias_of, channel_axis, has_weights, with_terms


def _matrix(layer: Value) -> np.ndarray | None:
    """[outputs, inputs], for a layer that only mixes the channels of each position."""
    node = layer.producer
    w = node.inputs[1].array.astype(np.float64)
    if node.op == "matmul":
        return w.T if w.ndim == 2 else None
    pointwise = node.attrs["groups"] == 1 and node.attrs["window"] == Window.of([1] * (w.ndim - 2))
    return w.reshape(len(w), -1) if pointwise else None


@rule(Op(("conv", "matmul"), Op(("conv", "matmul"), name="first"), "w", "bias", name="second"))
def _two_linear_layers(first: Value, second: Value) -> Value | None:
    if first.op != second.op or not has_weights(first) or not has_weights(second):
        return None
    x, w = first.producer.inputs[:2]
    if first.producer.attrs.get("groups", 1) > 1 or channel_axis(first) != channel_axis(second):
        return None
    middle, outputs = first.shape[channel_axis(first)], second.shape[channel_axis(second)]
    if macs(first.producer) * outputs > (macs(first.producer) + macs(second.producer)) * middle:
        return None
    if (mix := _matrix(second)) is None:
        return None
    weights = w.array @ mix.T if first.op == "matmul" else np.tensordot(mix, w.array, 1)
    return with_terms(first, x, weights, mix @ bias_of(first) + bias_of(second))


def _enlarges_pixels(x: Value, channels: int) -> bool:
    """Whether x is an enlarged image, each of whose pixels is a weighted mean of the small one's."""
    if x.op != "resize" or x.producer.quantized or x.size <= x.producer.inputs[0].size:
        return False
    samplings = x.producer.attrs["samplings"]
    return not samplings[channels] and all(np.allclose(each.table[1].sum(1), 1) for each in samplings if each)


@rule(Op("conv", Op("resize", "x", name="large"), "w", "bias", name="y"))
def pointwise_before_resize(x: Value, large: Value, w: Value, bias: Value, y: Value) -> Value | None:
    if not has_weights(y) or not _enlarges_pixels(large, channel_axis(y)) or _matrix(y) is None:
        return None
    return remake(large.producer, remake(y.producer, [x, w, bias]))[0]


@rule(Op("conv", Op("concat", name="joined"), "w", "bias", name="y"))
def pointwise_by_part(joined: Value, w: Value, bias: Value, y: Value) -> Value | None:
    """Lets each enlarged level of a feature pyramid meet its share of the weights while it is small."""
    parts, axis = joined.producer.inputs, channel_axis(y) % y.rank
    if not has_weights(y) or joined.producer.attrs["axis"] != axis or _matrix(y) is None:
        return None
    if not any(_enlarges_pixels(part, axis) and part.shape[axis] >= 2 * LANES for part in parts):
        return None
    total, start = None, 0
    for part in parts:
        share = constant(sliced(w, {axis: slice(start, start + part.shape[axis])}).array.copy())
        (term,) = remake(y.producer, [part, share, constant(np.zeros_like(bias.array)) if total else bias])
        total, start = add(total, term) if total else term, start + part.shape[axis]
    return total


RULES = [
    pointwise_before_resize,
    pointwise_by_part,
    _two_linear_layers,
    rule(Op("matmul", Op("matmul", name="first"), "w", name="second"))(_two_linear_layers.replace),
]


def _is_narrow(node: Node) -> bool:
    y = node.outputs[0]
    return node.op == "conv" and has_weights(y) and node.attrs["channels_last"] and y.shape[-1] < LANES


def _depthwise_user(graph: Graph, node: Node) -> Node | None:
    user, *others = graph.users[node.output]
    if others or user is None or not _is_narrow(user):
        return None
    return user if user.attrs["groups"] == user.output.shape[-1] == node.output.shape[-1] else None


def _joined(nodes: list[Node], x: Value, groups: int) -> Value:
    terms = [concat([node.inputs[i] for node in nodes], 0) for i in (1, 2)]
    with standing_for(*(source for node in nodes for source in node.sources)):
        return remake(nodes[0], [x, *terms], groups=groups)[0]


def merge_siblings(graph: Graph) -> Graph:
    """Narrow channels-last convolutions of one image, such as a detector's heads, fill vectors together."""
    families: dict[Hashable, list[list[Node]]] = defaultdict(list)
    for node in graph.nodes:
        if _is_narrow(node) and node.attrs["groups"] == 1:
            chain = [node, *filter(None, [_depthwise_user(graph, node)])]
            families[node.inputs[0], *(each.attrs["window"] for each in chain)].append(chain)
    family_of = {chains[0][0]: chains for chains in families.values() if len(chains) > 1}
    parts: dict[Node, Value] = {}

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if chains := family_of.get(node):
            x = inputs[0]
            for depth, layer in enumerate(zip(*chains, strict=True)):
                x = _joined(list(layer), x, x.shape[-1] if depth else 1)
                ends = itertools.accumulate(each.output.shape[-1] for each in layer)
                for each, end in zip(layer, ends, strict=True):
                    with standing_for(*each.sources):
                        parts[each] = sliced(x, {-1: slice(end - each.output.shape[-1], end)})
        return [parts[node]] if node in parts else None

    return transform(graph, visit)
