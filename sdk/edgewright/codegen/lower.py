"""From a model's graph to one that kernels can run: channels-last, with its quantization spelled out."""

from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import NoReturn

import numpy as np

from edgewright.codegen import peepholes, products, scales
from edgewright.codegen.groups import group_nodes, runs
from edgewright.codegen.tables import tabulated
from edgewright.codegen.widening import widened
from edgewright.errors import UnsupportedError
from edgewright.ir.elementwise import cast, convert, mul, sub
from edgewright.ir.graph import Graph, Node, Quant, Value, constant
from edgewright.ir.integer import has_table, load, spell_out, store, sums_integers
from edgewright.ir.movement import concat, gather
from edgewright.ir.operator import apply, apply_many, only_moves
from edgewright.ir.reductions import reduce
from edgewright.ir.rewrite import decompose, remake, rewrite, transform
from edgewright.kernels.registry import LOWERINGS
from edgewright.passes import channels_last
from edgewright.passes.dead_integer_channels import remove_dead_integer_channels
from edgewright.simd import INSTRUCTION_SETS
from edgewright.targets.cpu import Cpu

Quants = dict[Value, Quant]  # what the plain integers of a lowered graph stand for


def lower(graph: Graph, cpu: Cpu) -> tuple[Graph, Quants]:
    """A subgraph is lowered when it is written, so no kernel's rule may reach into one before that."""
    isa = INSTRUCTION_SETS[cpu.isa]
    graph = channels_last(decompose(channels_last(graph), runs))
    graph = products.half_products(graph, isa)
    graph = remove_dead_integer_channels(graph, max(isa.lanes, 4))
    if "int8" in isa.multipliers:
        graph = _stored_as(graph, isa.multipliers["int8"].activation)
    graph, quants = _spelled_out(graph, cpu)
    graph = transform(decompose(graph, runs), _float_products)
    graph = _shortened(rewrite(graph, LOWERINGS, deep=False))
    if "round_within" in isa.templates:
        graph = rewrite(graph, [products.round_within], deep=False)
    if not cpu.small:  # its sums would take more of the arena
        graph = transform(graph, partial(widened, isa.lanes))
    graph = transform(graph, partial(_rows_first, graph))
    graph = transform(graph, partial(_growing_concat, {}))
    for node in filterfalse(runs, graph.nodes):
        _refuse(node)
    return graph, {value: quants[value.name] for value in graph.users if _stands_for(value, quants)}


def _shortened(graph: Graph) -> Graph:
    """Integers that go through memory anyway are fenced off, or they would be stored as floats."""
    stored = {group.output for group in group_nodes(graph, {}) if group.output.op == "saturate"}

    def fence(node: Node, inputs: list[Value]) -> list[Value] | None:
        return [apply("convert", *remake(node, inputs))] if node.outputs[0] in stored else None

    graph = rewrite(transform(graph, fence), [*peepholes.RULES, *scales.RULES], deep=False)
    return transform(graph, lambda node, inputs: inputs if node.op == "convert" else None)


def _stands_for(value: Value, quants: dict[str, Quant]) -> bool:
    return value.name in quants and value.dtype == quants[value.name].dtype


def _stored_as(graph: Graph, dtype: np.dtype) -> Graph:
    """Signed and unsigned bytes differ only in their zero point, so take the dot product's kind."""

    def flipped(quant: Quant | None) -> Quant | None:
        if not quant or quant.bits != 8 or quant.dtype == dtype or quant.scale.ndim:
            return quant
        return Quant.of(quant.scale, quant.zero + (128 if dtype.kind == "u" else -128), dtype)

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not node.quantized:
            return None
        if only_moves(node) and (node.op != "concat" or len({value.quant for value in inputs}) == 1):
            return apply_many(node.op, inputs, node.attrs)
        if node.op == "concat" and not node.output.quant:
            # Parts that differed only in sign are now alike, which would make their join an integer.
            return [convert(remake(node, inputs)[0], None)]
        quants = [
            value.quant if None in graph.users[value] else flipped(value.quant) for value in node.outputs
        ]
        return apply_many(node.op, inputs, node.attrs, quants)

    result = transform(graph, visit)
    outputs = {name: convert(value, graph.outputs[name].quant) for name, value in result.outputs.items()}
    return replace(result, outputs=outputs)


def _spelled_out(graph: Graph, cpu: Cpu) -> tuple[Graph, dict[str, Quant]]:
    plain_inputs = {value: replace(value, quant=None) for value in graph.inputs.values() if value.quant}

    def plain(value: Value) -> Value:
        return (
            constant(value.data) if value.quant and value.data is not None else plain_inputs.get(value, value)
        )

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not node.quantized:
            return _float_products(node, inputs)
        if not any(value.size for value in node.outputs):
            return [constant(np.empty(value.shape, value.dtype)) for value in node.outputs]
        stored, first = [plain(value) for value in inputs], node.inputs[0]
        if stored[0].data is not None:
            if node.op == "gather" and first.quant and not only_moves(node):
                return [
                    store(_gathered(stored[0], first.quant, stored[1], node.attrs["axis"]), node.output.quant)
                ]
            return spell_out(node, stored)
        if has_table(node):
            return [tabulated(node, stored[0], cpu)]
        if products.takes(node) and not sums_integers(node):
            return [store(products.float_product(node, load(stored[0], first.quant)), node.output.quant)]
        return spell_out(node, stored, partial(products.integer_sums, INSTRUCTION_SETS[cpu.isa]))

    result = transform(graph, visit)
    inputs, outputs = (
        {name: plain(value) for name, value in ends.items()} for ends in (graph.inputs, result.outputs)
    )
    quants = {value.name: value.quant for value in graph.users if value.quant and value.name}
    return replace(result, inputs=inputs, outputs=outputs), quants


def _gathered(table: Value, quant: Quant, indices: Value, axis: int) -> Value:
    """Real rows of a quantized table, which stays small."""
    scale, zero = (constant(part, np.float32) for part in quant.spread(table.shape))

    def rows(part: Value) -> Value:
        if part.rank == 0:
            return part
        return gather(
            part, indices if part.shape[axis] > 1 else constant(np.zeros((1,) * indices.rank, int)), axis
        )

    steps = cast(gather(table, indices, axis), np.float32)
    return mul(sub(steps, rows(zero)) if zero.array.any() else steps, rows(scale))


def _float_products(node: Node, inputs: list[Value]) -> list[Value] | None:
    if products.takes(node) and node.output.dtype == np.float32 and inputs[0].data is None:
        return [products.float_product(node, inputs[0])]
    return None


def _rows_first(graph: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
    """Squeeze-excite sums an image that is needed again. The maker of a row sums it while it is at hand."""
    if node.op != "reduce" or node.attrs["axes"] != (1, 2) or node.inputs[0].rank != 4:
        return None
    if len(graph.users[node.inputs[0]]) == 1 or min(node.inputs[0].shape[1:3]) == 1:
        return None
    return [reduce(reduce(inputs[0], node.attrs["kind"], [2]), node.attrs["kind"], [1])]


def _growing_concat(made: dict[object, Value], node: Node, inputs: list[Value]) -> list[Value] | None:
    """A concatenation that only adds to an earlier one holds that one, and so copies nothing."""
    if node.op != "concat":
        return None
    axis = node.attrs["axis"]
    earlier = made.get((axis, *inputs[:-1]))
    made[axis, *inputs] = concat([earlier, inputs[-1]], axis) if earlier else remake(node, inputs)[0]
    return [made[axis, *inputs]]


def _refuse(node: Node) -> NoReturn:
    types = ", ".join(f"{value.dtype}{list(value.shape)}" for value in node.inputs)
    where = ", ".join(map(repr, node.sources))
    raise UnsupportedError(
        f"the native runtime has no kernel for {node.op} of {types}, in {where}. Try --runtime onnxruntime."
    )
