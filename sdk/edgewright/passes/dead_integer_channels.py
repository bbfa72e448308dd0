"""Removes the dead channels of a quantized model, and changes none of its bits.

Each channel's least and greatest integer is bounded from the weights alone. Where the two are equal, the next
dense layer takes that constant into its bias, and the layers that made it leave it out.
"""

from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import Array, Graph, Node, Quant, Value, constant
from edgewright.ir.integer import HUGE_BIAS, integer_bias, spell_out, sum_scale, sums_integers
from edgewright.ir.rewrite import remake, transform


@dataclass
class _Layer:
    """A channels-last integer convolution that is dense or depthwise, and what is left of it."""

    node: Node
    weights: Array  # less their zero point, summed over the taps: [outputs, inputs]
    used: Array  # whether any tap is not zero
    bias: Array
    reach: Array  # the least and the greatest input of each channel, less the zero point
    outputs: Array
    inputs: Array

    @property
    def depthwise(self) -> bool:
        return self.node.attrs["groups"] > 1


def _takes(node: Node) -> bool:
    if node.op != "conv" or not node.attrs["channels_last"] or node.inputs[1].data is None:
        return False
    x, w, y = node.inputs[0], node.inputs[1], node.output
    shaped = node.attrs["groups"] == 1 or node.attrs["groups"] == x.shape[-1] == y.shape[-1]
    return shaped and w.size > 0 and not (y.quant and y.quant.scale.ndim) and sums_integers(node)


def _measure(node: Node, bounds: dict[Value, Array]) -> _Layer:
    """Also adds its output to `bounds`."""
    x, w = node.inputs[:2]
    assert x.quant
    assert w.quant
    reach = bounds.get(x, np.repeat([x.quant.limits], x.shape[-1], 0).T).astype(np.int64) - x.quant.zero
    if node.attrs["window"].padded:
        reach = np.stack([np.minimum(reach[0], 0), np.maximum(reach[1], 0)])
    taps = (w.array - w.quant.spread(w.shape)[1]).reshape(w.shape[0], -1, w.shape[-1])
    rising, falling = np.maximum(taps, 0).sum(1), np.minimum(taps, 0).sum(1)
    ends = reach[:, :, None] if node.attrs["groups"] > 1 else reach[:, None]
    sums = (rising * ends + falling * ends[::-1]).sum(-1)
    if node.output.quant:
        # Scaling and rounding keep the order, so the node's own arithmetic takes bounds to bounds.
        stored = [x, constant(w.array)]
        (ends,) = (
            y.array for y in spell_out(node, stored, lambda *given: constant(sums + given[-1], np.float32))
        )
        bounds[node.output] = np.sort(ends.reshape(2, -1), axis=0)
    every = (np.arange(w.shape[0]), np.arange(w.shape[-1]))
    return _Layer(node, rising + falling, rising != falling, integer_bias(node), reach, *every)


def _prune(last: _Layer, makers: list[_Layer], multiple: int) -> None:
    low, high = last.reach
    live = (low != high) & last.used[last.outputs].any(0)
    count = max(-(-int(live.sum()) // multiple), 1) * multiple
    kept, dropped = map(np.sort, np.split(np.argsort(~live, kind="stable"), [count]))
    bias = last.bias + last.weights[:, dropped] @ low[dropped]
    # A huge bias is added in float, where moving a term into it would change the rounding.
    exact = (bias == last.bias) | (np.maximum(abs(bias), abs(last.bias)) < HUGE_BIAS)
    if exact[last.outputs].all():
        last.inputs, last.bias = kept, bias
        for maker in makers:
            maker.outputs = kept


def _constants(layer: _Layer) -> list[Value]:
    w, rows = layer.node.inputs[1], layer.outputs
    assert w.quant
    scale, zero = (
        np.broadcast_to(part, (w.shape[0], *[1] * (w.rank - 1))) for part in w.quant.spread(w.shape)
    )
    quant = Quant.of(scale[rows], zero[rows], w.dtype, w.quant.bits)
    # A huge bias does not fit an int32, so it is counted in a type that holds it.
    bias = constant(layer.bias[rows], quant=Quant.of(sum_scale(layer.node)[rows], dtype=np.int64))
    return [constant(w.array[rows][..., layer.inputs], quant=quant), bias]


def remove_dead_integer_channels(graph: Graph, multiple: int) -> Graph:
    """Channels are kept in multiples of `multiple`."""
    bounds: dict[Value, Array] = {}
    layers = {node.output: _measure(node, bounds) for node in graph.nodes if _takes(node)}
    # Backwards, so that an output that is itself dead keeps none of its inputs alive.
    for last in reversed(layers.values()):
        makers, x = [], last.node.inputs[0]
        while not last.depthwise and x in layers and len(graph.users[x]) == 1:
            makers.append(layers[x])
            if not layers[x].depthwise:
                _prune(last, makers, multiple)
                break
            x = layers[x].node.inputs[0]

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        layer = layers.get(node.outputs[0])
        if not layer or (len(layer.outputs), len(layer.inputs)) == layer.weights.shape:
            return None
        groups = len(layer.outputs) if layer.depthwise else 1
        return remake(node, [inputs[0], *_constants(layer)], groups=groups)

    return transform(graph, visit)
