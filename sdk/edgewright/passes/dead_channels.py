"""Removes the channels that training left dead.

Between two layers, each channel's range is bounded from the weights alone, with no sample data. A channel is
dead if, over its whole range, it cannot move any output of the second layer by a rounding step of that
output's bias. Its constant part goes into the bias.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import Array, Graph, Node, Value, constant
from edgewright.ir.movement import reshape
from edgewright.ir.operator import OPERATORS
from edgewright.ir.rewrite import remake, transform
from edgewright.passes.folding import bias_of, channel_axis, has_weights

LARGEST = 2.0**64  # bounds an activation that nothing else does: beyond it, even a square overflows
ROUNDING = 2.0**-25
LANES = 16  # channels are kept in multiples of this, since part of a vector costs as much as all of it
SLOPES = {"silu": 1.1, "gelu": 1.2, "hard_swish": 1.5, "sigmoid": 0.25, "tanh": 1}  # each one's steepest
Range = tuple[Array, Array]


@dataclass
class _Terms:
    """A layer's weights as [outputs, taps, inputs], and its bias."""

    weights: Array
    bias: Array

    @staticmethod
    def of(node: Node) -> "_Terms":
        w = node.inputs[1].array
        w = w.T if node.op == "matmul" else np.moveaxis(w, channel_axis(node.output), -1)
        return _Terms(w.reshape(len(w), -1, w.shape[-1]), bias_of(node.output))

    def constants(self, node: Node) -> list[Value]:
        if node.op == "matmul":
            w = self.weights[:, 0].T
        else:
            w = self.weights.reshape(len(self.bias), *node.attrs["window"].taps, -1)
            w = np.moveaxis(w, -1, channel_axis(node.output))
        return [constant(np.ascontiguousarray(term), node.output.dtype) for term in (w, self.bias)]

    def keep_outputs(self, kept: Array, live: Array) -> None:
        """Dead channels that only fill a vector become zeros."""
        self.weights = np.where(live[kept, None, None], self.weights[kept], 0)
        self.bias = np.where(live[kept], self.bias[kept], 0)

    def range(self, low: Array | float, high: Array | float) -> Range:
        rising = np.maximum(self.weights, 0).sum((1, 2), np.float64)
        falling = np.minimum(self.weights, 0).sum((1, 2), np.float64)
        return self.bias + rising * low + falling * high, self.bias + rising * high + falling * low


def _is_dense(x: Value) -> bool:
    if x.op == "matmul":
        return has_weights(x) and x.producer.inputs[1].rank == 2
    return x.op == "conv" and has_weights(x) and x.producer.attrs["groups"] == 1


def _padded(node: Node, bounds: Range) -> Range:
    if "window" in node.attrs and node.attrs["window"].padded:
        return np.minimum(bounds[0], 0), np.maximum(bounds[1], 0)
    return bounds


def _axis_before(node: Node, axis: int) -> int | None:
    """Where the input's channels are, if the node keeps the channels on `axis` of its output apart."""
    x, y = node.inputs[0], node.output
    if node.op in ("clip", *SLOPES) or (node.op == "mean" and axis not in node.attrs["axes"]):
        return axis
    if node.op == "reshape":
        places = (i for i in range(x.rank) if math.prod(x.shape[:i]) == math.prod(y.shape[:axis]))
        return next((i for i in places if x.shape[i] == y.shape[axis]), None)
    if node.op == "conv":
        apart = has_weights(y) and node.attrs["groups"] == x.shape[axis] == y.shape[axis]
    else:
        apart = node.op == "average_pool" or (node.op == "pool" and node.attrs["kind"] == "max")
    return axis if apart and axis == channel_axis(y) % y.rank else None


class _Pruning:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.terms: dict[Node, _Terms] = {}  # of the layers that change
        self.shapes: dict[Node, list[int]] = {}  # of the reshapes that change

    def terms_of(self, node: Node) -> _Terms:
        return self.terms.get(node) or _Terms.of(node)

    def chain(self, last: Node) -> list[tuple[Node, int]]:
        """The layer before `last` and the nodes between them, each with its output's channel axis."""
        x, chain = last.inputs[0], []
        axis: int | None = channel_axis(last.output) % x.rank
        while axis is not None and x.node and not x.node.quantized and len(self.graph.users[x]) == 1:
            if len(x.node.outputs) > 1 or not x.node.inputs:
                break
            chain.append((x.node, axis))
            if _is_dense(x):
                return chain[::-1] if axis == channel_axis(x) % x.rank else []
            axis = _axis_before(x.node, axis)
            x = x.node.inputs[0]
        return []

    def range_after(self, first: Node, between: list[Node]) -> Range:
        source = first.inputs[0]
        clipped = source.producer.attrs if source.op == "clip" else {}
        low, high = max(clipped.get("low", -LARGEST), -LARGEST), min(clipped.get("high", LARGEST), LARGEST)
        bounds = self.terms_of(first).range(min(low, 0), max(high, 0))
        for node in between:
            bottom, top = bounds = _padded(node, bounds)
            if node.op == "conv":
                bounds = self.terms_of(node).range(bottom, top)
            elif node.op == "clip":
                low, high = node.attrs["low"], node.attrs["high"]
                bounds = bottom.clip(low, high), top.clip(low, high)
            elif node.op in SLOPES:
                middle = OPERATORS[node.op].compute((bottom + top) / 2, **node.attrs)
                middle, radius = np.ravel(middle), (top - bottom) / 2 * SLOPES[node.op]
                bounds = middle - radius, middle + radius
        return bounds

    def prune(self, last: Node) -> None:
        if not (chain := self.chain(last)):
            return
        first, *between = (node for node, _ in chain)
        terms, (low, high) = self.terms_of(last), _padded(last, self.range_after(first, between))
        effects = np.abs(terms.weights).sum(1) * (high - low)
        live = ~(effects <= np.abs(terms.bias)[:, None] * ROUNDING / len(low)).all(0)
        count = max(-(-int(live.sum()) // LANES), 1) * LANES
        if count >= len(live):
            return
        kept = np.sort(np.argsort(~live, kind="stable")[:count])
        bias = terms.bias + terms.weights[..., ~live].sum(1, np.float64) @ ((low + high) / 2)[~live]
        self.terms[last] = _Terms(np.where(live[kept], terms.weights[..., kept], 0), bias)
        for node, axis in chain:
            if node.op in ("conv", "matmul"):
                self.terms[node] = self.terms_of(node)
                self.terms[node].keep_outputs(kept, live)
            elif node.op == "reshape":
                self.shapes[node] = [count if i == axis else size for i, size in enumerate(node.output.shape)]

    def visit(self, node: Node, inputs: list[Value]) -> list[Value] | None:
        if node in self.shapes:
            return [reshape(inputs[0], self.shapes[node])]
        if node not in self.terms:
            return None
        terms = self.terms[node]
        attrs = {"groups": len(terms.bias)} if node.attrs.get("groups", 1) > 1 else {}
        return remake(node, [inputs[0], *terms.constants(node)], **attrs)


def remove_dead_channels(graph: Graph) -> Graph:
    pruning = _Pruning(graph)
    # Backwards, so that an output that is itself dead keeps none of its inputs alive.
    with np.errstate(all="ignore"):
        for node in reversed(graph.nodes):
            if _is_dense(node.outputs[0]):
                pruning.prune(node)
    return transform(graph, pruning.visit)
