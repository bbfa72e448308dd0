"""Cross-layer equalisation: evens out a tensor's channels through the weights on both sides of it.

The float model computes what it did, and gains no operator, so this serves targets that store every tensor.
"""

import math
from collections.abc import Sequence

import numpy as np

from edgewright.ir import Array, Graph, Node, Value, constant
from edgewright.ir.rewrite import remake, transform
from edgewright.quantize import ranges
from edgewright.quantize.layers import Layer
from edgewright.quantize.parameters import Parameters


def equalized(parameters: Parameters, layers: Sequence[Layer]) -> Graph | None:
    """None if the model has no two products with only a ReLU between them."""
    graph, spreads = parameters.graph, parameters.statistics.spreads
    products = {layer.node: layer for layer in layers if layer.is_product}
    factors: dict[Value, Array] = {}
    for layer in products.values():
        value, users = layer.output, graph.users[layer.output]
        bounds = set(layer.clip.attrs.values()) if layer.clip else set()
        if not bounds <= {0, math.inf, -math.inf} or not all(user in products for user in users):
            continue
        if spreads[value].axis == layer.channel_axis:
            readers = parameters.readers[value]
            # A depthwise filter has a scale for each channel, so it takes any factor for nothing.
            strength = 1 if all(each.layer.kind == "depthwise" for each in readers) else 0.5
            found = ranges.reach(spreads[value].ends, 0.5) ** strength / ranges.weight_reach(readers) ** (
                1 - strength
            )
            factors[value] = (found / np.median(found)).astype(np.float32)

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        layer = products.get(node)
        if layer is None:
            return None
        matrix, bias = layer.matrix(), inputs[2:]
        if node.inputs[0] in factors:
            matrix = matrix * layer.by_column(factors[node.inputs[0]])
        if layer.output in factors:
            matrix = matrix / factors[layer.output].reshape(len(matrix), -1, 1)
            bias = [constant(value.array / factors[layer.output]) for value in bias]
        return remake(node, [inputs[0], constant(layer.unmatrix(matrix)), *bias])

    if not factors:
        return None
    result = transform(graph, visit)
    # These no longer equal the source model's tensors, so verification must not compare them.
    changed = {value.name for value in factors} | {
        p.node.output.name for p in products.values() if p.output in factors
    }
    for node in result.nodes:
        for value in node.outputs:
            if value.name in changed:
                value.name = ""
    return result
