"""Products in float16. Everything between them stays float32, so only their own sums could overflow."""

import math
from collections.abc import Sequence

import numpy as np

from edgewright.ir import Node, Value, constant
from edgewright.ir.elementwise import cast, mul, sub
from edgewright.ir.linear import macs
from edgewright.ir.operator import apply
from edgewright.quantize.layers import Layer
from edgewright.quantize.statistics import Spread

LARGEST = 65504 / 8  # leaves room for inputs beyond those that calibration saw
SMALLEST = 2.0**-7  # of a tensor's largest value; below it, ordinary values would be subnormal


def fits_half(layer: Layer, spread: Spread) -> bool:
    """Whether the product's inputs, weights and every partial sum lie well inside float16's range."""
    node, weights = layer.node, np.abs(layer.matrix())
    inputs = np.broadcast_to(np.abs(spread.ends).max(0), node.inputs[0].shape[layer.channel_axis])
    sums = (weights * layer.by_column(inputs)).sum(2).ravel()
    sums += np.abs(node.inputs[2].array) if len(node.inputs) > 2 else 0
    return all(SMALLEST <= part.max() <= LARGEST for part in (inputs, weights, sums))


def in_half(node: Node, x: Value) -> Value:
    terms = (constant(value.array, np.float16) for value in node.inputs[1:])
    return cast(apply(node.op, cast(x, np.float16), *terms, **node.attrs), np.float32)


def is_half_product(node: Node) -> bool:
    narrowed = node.inputs and node.inputs[0].op == "cast" and node.inputs[0].dtype == np.float16
    return bool(narrowed and macs(node) and all(value.data is not None for value in node.inputs[1:]))


def simulated_half(node: Node, inputs: Sequence[Value]) -> Value:
    """The product in float32, with as many bits dropped as its long float16 sum is expected to lose."""
    terms = (constant(value.array, np.float32) for value in inputs[1:])
    exact = apply(node.op, cast(inputs[0].producer.inputs[0], np.float32), *terms, **node.attrs)
    kept = max(2, math.floor(11 - math.log2(macs(node) / node.output.size) / 2))
    spread = mul(exact, 2.0 ** (24 - kept) + 1)  # Veltkamp's split
    return sub(spread, sub(spread, exact))
