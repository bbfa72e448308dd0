"""Between quantized nodes and ONNX's QDQ form, whose only quantized nodes are `convert`s."""

import math
from dataclasses import replace

import numpy as np

from edgewright.ir.elementwise import cast, convert, mul
from edgewright.ir.graph import Graph, Node, Quant, Value, constant
from edgewright.ir.integer import integer_bias, sum_scale, sums_integers
from edgewright.ir.movement import gather
from edgewright.ir.operator import OPERATORS, apply_many
from edgewright.ir.rewrite import remake, subgraphs, transform
from edgewright.passes.duplicates import merge_duplicates

INT32_MAX = 2**31 - 1


def saturation_clips(quant: Quant, low: float, high: float) -> bool:
    """Whether saturating to the quantization's range already does what this clip would."""
    least, most = ((end - quant.zero) * quant.scale.astype(np.float64) for end in quant.limits)
    return bool(np.all((least > low - quant.scale / 2) & (most < high + quant.scale / 2)))


def fuse_qdq(graph: Graph) -> Graph:
    """Products read the integers that were dequantized for them. So does any node between two `convert`s."""
    if not any(node.op == "convert" for node in graph.nodes):
        return graph
    graph = merge_duplicates(graph)

    def written_as(value: Value) -> Quant | None:
        """The quantization that the value gets next, if nothing else reads it."""
        user, *others = graph.users[value] or [None]
        if others or not user or value.dtype != np.float32:
            return None
        if user.op == "clip":
            return written_as(user.output)
        return user.output.quant if user.op == "convert" else None

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op == "convert":
            source = _stored(inputs[0])
            return [source] if node.output.quant and source.quant == node.output.quant else None
        stored = list(map(_stored, inputs))
        if stored == inputs:
            return None
        quant = written_as(node.outputs[0]) if len(node.outputs) == 1 and not subgraphs(node) else None
        if node.op in ("conv", "matmul"):
            return [_product(node, inputs, quant)]
        if OPERATORS[node.op].kind == "movement" and stored[0].quant and stored[0].data is not None:
            moved = apply_many(node.op, stored, node.attrs)[0]
            if node.op == "gather" or (node.op != "pad" and moved.data is not None):
                return [convert(moved, None)]
        if stored[0].quant and stored[0].data is None and not quant and _stays_on_grid(node, stored[0].quant):
            quant = stored[0].quant
        whole = all(value.quant or value.data is not None or value.dtype.kind != "f" for value in stored)
        if not quant or not whole or node.op == "cast" or all(value.data is not None for value in stored):
            return remake(node, list(map(_folded, inputs)))
        if node.op == "clip" and stored[0].quant == quant and saturation_clips(quant, **node.attrs):
            return [inputs[0]]
        return [convert(apply_many(node.op, stored, node.attrs, [quant])[0], None)]

    return transform(graph, visit)


def _stays_on_grid(node: Node, quant: Quant) -> bool:
    """Whether the node only picks among its input's values and zero, and so needs no rounding after it."""
    if quant.scale.ndim:
        return False
    if node.op == "clip":
        return all(end in (0, -math.inf, math.inf) for end in node.attrs.values())
    return node.op in ("reshape", "transpose", "slice") or (node.op == "pool" and node.attrs["kind"] == "max")


def _stored(value: Value) -> Value:
    return value.producer.inputs[0] if value.op == "convert" and not value.quant else value


def _folded(value: Value) -> Value:
    source = _stored(value)
    return constant(source.quant.real(source.data)) if source.quant and source.data is not None else value


def _product(node: Node, inputs: list[Value], quant: Quant | None) -> Value:
    stored = list(map(_stored, inputs))
    candidate = apply_many(node.op, stored, node.attrs, [quant])[0]
    if candidate.node and sums_integers(candidate.node):
        return convert(candidate, None)
    x, w, *bias = map(_folded, inputs)
    return apply_many(node.op, [x, stored[1] if stored[1].data is not None else w, *bias], node.attrs)[0]


def split_qdq(graph: Graph) -> Graph:
    """The inverse of `fuse_qdq`. Each `convert` that is left has a float on one side.

    Inner int8 tensors become the same numbers in uint8, which is what onnxruntime's x86 kernels take.
    """

    def stored_as(value: Value) -> Quant | None:
        quant = value.quant
        if not quant or quant.dtype != np.int8 or quant.bits != 8 or None in graph.users[value]:
            return quant
        return Quant.of(quant.scale, quant.zero + 128, np.uint8)

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not node.quantized:
            return None
        if node.op == "gather" and (rows := _gathered_rows(node, inputs)):
            return [convert(rows, stored_as(node.output))]
        if sums_integers(node) and len(inputs) > 2 and np.abs(steps := integer_bias(node)).max() <= INT32_MAX:
            scales = sum_scale(node) if inputs[1].quant and inputs[1].quant.scale.ndim else sum_scale(node)[0]
            inputs = [*inputs[:2], constant(steps, quant=Quant.of(scales, 0, np.int32))]
        reals = [convert(value, None) for value in inputs]
        results = reals if node.op == "convert" else apply_many(node.op, reals, node.attrs)
        return [convert(result, stored_as(old)) for result, old in zip(results, node.outputs, strict=True)]

    return transform(graph, visit) if any(node.quantized for node in graph.nodes) else graph


def _gathered_rows(node: Node, inputs: list[Value]) -> Value | None:
    """Dequantizes only the rows that are taken from a table, not the whole table at every run."""
    (table, indices), quant = inputs, inputs[0].quant
    if table.data is None or not quant or quant.zero.any() or node.attrs["axis"]:
        return None
    if quant.scale.size not in (1, table.shape[0]) or quant.scale.shape[1:] not in ((), (1,)):
        return None
    rows = cast(gather(replace(table, quant=None), indices, 0), np.float32)
    return mul(rows, gather(constant(quant.scale), indices, 0) if quant.scale.ndim else quant.scale)
