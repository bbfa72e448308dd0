"""The units that get a precision each, and the precisions that each may have."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgewright.ir import Array, Graph, Node, Value
from edgewright.ir.linear import image_parts, macs
from edgewright.ir.operator import OPERATORS
from edgewright.ir.rewrite import subgraphs
from edgewright.quantize.target import Target

# "int8" and "int16" name what a layer reads. With int4 or int8 "weights", it computes in float.
# "int16 weights" reads int16, and makes two products of int8 weights.
Precision = Literal["int4 weights", "int8", "int16", "int8 weights", "int16 weights", "float16", "float32"]

GROUP = 32  # int4 weights that share a scale
SMALLEST_TABLE = 4096
LONGEST_SUM = (1 << 30) // (127 * 255)  # of 8-bit products, so that it fits an int32 beside its bias
PRODUCTS = ("conv", "depthwise", "matmul")


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    kind: str  # see `kind_of`
    clip: Node | None = None  # an activation that the output's range will stand for

    @property
    def output(self) -> Value:
        return (self.clip or self.node).outputs[0]

    @property
    def name(self) -> str:
        return next(iter(self.node.sources), "") or self.output.name or self.kind

    @property
    def is_product(self) -> bool:
        return self.kind in PRODUCTS

    @property
    def weights(self) -> Value | None:
        if self.kind == "table":
            return self.node.inputs[0]
        return self.node.inputs[1] if self.is_product else None

    @property
    def channel_axis(self) -> int:
        """Of a product's input and output."""
        return -1 if self.node.op == "matmul" or self.node.attrs["channels_last"] else 1

    def matrix(self, other: Array | None = None) -> Array:
        """The weights as [group, output, input], where a filter's inputs run by channel and then by tap."""
        assert self.weights
        w = self.weights.array if other is None else other
        if self.node.op != "conv":
            return (w.T if self.node.op == "matmul" else w)[None]
        w = np.moveaxis(w, -1, 1) if self.node.attrs["channels_last"] else w
        return w.reshape(self.node.attrs["groups"], -1, math.prod(w.shape[1:]))

    def unmatrix(self, matrix: Array) -> Array:
        """The inverse of `matrix`. Scales, which have fewer columns, come out as Quant wants them."""
        assert self.weights
        rows = matrix.reshape(-1, matrix.shape[-1])
        if self.node.op != "conv":
            return rows.T if self.node.op == "matmul" else rows
        if rows.shape[1] == 1:
            return rows.reshape(-1, *[1] * (self.weights.rank - 1))
        last = self.node.attrs["channels_last"]
        outputs, taps, inputs = image_parts(self.weights.shape, last)
        filters = rows.reshape(outputs, inputs, *taps)
        return np.moveaxis(filters, 1, -1) if last else filters

    def by_column(self, by_channel: Array) -> Array:
        """A number for each input channel, spread to broadcast against `matrix`."""
        taps = math.prod(self.node.attrs["window"].taps) if self.node.op == "conv" else 1
        return by_channel.repeat(taps).reshape(self.node.attrs.get("groups", 1), 1, -1)

    def by_channel(self, by_column: Array) -> Array:
        """[group, input] as [channel, tap]."""
        return by_column.reshape(self.node.inputs[0].shape[self.channel_axis], -1)


def kind_of(node: Node) -> str:
    """The operator, told apart by what its weights are. Only PRODUCTS and a "table" have constant ones."""
    if node.op in ("conv", "matmul"):
        x, w, *bias = node.inputs
        if x.data is not None or any(value.data is None for value in (w, *bias)):
            return "batch_matmul" if node.op == "matmul" else "computed_conv"
        if node.op == "matmul":
            return "matmul" if w.rank == 2 else "batch_matmul"
        inputs = image_parts(w.shape, node.attrs["channels_last"])[2]
        return "depthwise" if inputs == 1 and node.attrs["groups"] > 1 else "conv"
    if node.op == "gather" and node.inputs[0].data is not None:
        table = node.inputs[0]
        if table.rank == 2 and node.attrs["axis"] == 0 and table.size >= SMALLEST_TABLE:
            return "table"
    return f"{node.attrs['kind']}_pool" if node.op == "pool" else node.op


def is_real(value: Value) -> bool:
    """Whether it can be quantized."""
    finite = value.data is None or (value.dtype == np.float32 and np.isfinite(value.data).all())
    return bool(value.dtype == np.float32 and value.size > 0 and finite)


def just_copies(node: Node) -> bool:
    """Whether the node's output can keep the quantization of its one computed input."""
    return OPERATORS[node.op].kind == "movement" and node.op != "concat" and node.inputs[0].data is None


def find_layers(graph: Graph, target: Target) -> list[Layer]:
    """Unless every tensor is to be quantized, only what gains from integers: dense products, and tables."""
    layers, taken = [], _tail(graph)
    for node in graph.nodes:
        kind = kind_of(node)
        # An all-integer model also compares and ranks integers, and keeps a mask of infinities as it is.
        plain = is_real(node.outputs[0]) and all(is_real(v) for v in node.inputs if v.dtype == np.float32)
        if node in taken or not (plain or (target.all_integer and kind not in (*PRODUCTS, "table"))):
            continue
        if target.precision == "fp16":
            if kind in ("conv", "matmul") and macs(node) and not _suits_winograd(node):
                layers.append(Layer(node, kind))
        elif not target.every_tensor:
            if kind in ("conv", "matmul", "table") and node.inputs[0].size:
                layers.append(Layer(node, kind))
        elif _takes_integers(node, kind, target):
            user, *others = graph.users[node.outputs[0]] or [None]
            fuses = kind in (*PRODUCTS, "add", "sub", "mul") and not others and user and user.op == "clip"
            layers.append(Layer(node, kind, user if fuses else None))
            taken |= {user} if fuses and user else set()
    return layers


def _takes_integers(node: Node, kind: str, target: Target) -> bool:
    if just_copies(node) or subgraphs(node) or not any(map(is_real, node.inputs)):
        return False
    if node.op == "cast" or _too_long(node):
        return False
    return target.takes(kind)


def _suits_winograd(node: Node) -> bool:
    """Such a convolution is faster in float32, with fewer multiplies."""
    window = node.attrs.get("window")
    return bool(window and window.taps == (3, 3) and window.strides == window.dilations == (1, 1))


def _too_long(node: Node) -> bool:
    return macs(node) > LONGEST_SUM * node.outputs[0].size


def _tail(graph: Graph) -> set[Node]:
    """The nodes that only arrange the outputs. They stay float, so that unlike values never share a scale."""
    tail: set[Node] = set()
    for node in reversed(graph.nodes):
        arranges = node.op == "concat" or just_copies(node)
        if arranges and all(user is None or user in tail for user in graph.users[node.output]):
            tail.add(node)
    return tail


def ladder(layer: Layer, target: Target) -> list[Precision]:
    """The precisions that the layer may have, narrowest first."""
    if target.precision == "fp16":
        return ["float16", "float32"]
    if layer.kind == "table" or _too_long(layer.node):
        return ["int8 weights", "float32"]
    steps: list[Precision] = [] if target.precision == "int16" else ["int8"]
    if target.all_integer:
        if target.rules:
            return steps or ["int16"]
        return [*steps, "int16", "int16 weights"] if layer.is_product else [*steps, "int16"]
    if target.every_tensor:
        return [steps[0] if steps else "int16", "float32"]
    if target.precision == "int4" and layer.kind == "matmul" and layer.node.inputs[0].shape[-1] % GROUP == 0:
        steps.insert(0, "int4 weights")
    return [*steps, "int16" if not steps or target.speed("int16") > 1 else "int8 weights", "float32"]
