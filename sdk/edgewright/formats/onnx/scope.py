"""The walk over ONNX nodes: the main graph, subgraphs and function bodies alike."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from edgewright.errors import EdgeError, InputError, UnsupportedError
from edgewright.formats.onnx import functions
from edgewright.formats.onnx.carrying import Use, carry, needs_carrying
from edgewright.formats.onnx.counted import buffer_of
from edgewright.formats.onnx.halves import Halves
from edgewright.formats.onnx.loading import sparse_to_array, to_array
from edgewright.formats.onnx.registry import TRIPS, Handler, find_handler
from edgewright.formats.onnx.sizes import counts_rows, folded
from edgewright.ir.graph import Value, constant
from edgewright.ir.limits import MAX_NESTING, MAX_NODES, LimitError
from edgewright.ir.operator import as_list, standing_for

Item = Any  # a Value or a Counted; a tuple for a sequence; None for an empty optional or an omitted input


@dataclass
class Reading:
    """What all the scopes of one model share."""

    functions: dict[tuple[str, str, str], onnx.FunctionProto]
    notes: list[str] = field(default_factory=list)
    halves: Halves = field(default_factory=Halves)
    nodes: int = 0


@dataclass
class Scope:
    reading: Reading
    opsets: Mapping[str, int]
    values: ChainMap[str, Item] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of the function that is being inlined
    depth: int = 0

    def read_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Item]) -> list[Item]:
        for tensor in graph.initializer:
            self.values[tensor.name] = weights = constant(to_array(tensor))
            weights.name = tensor.name
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = constant(sparse_to_array(sparse))
        self.values.update(inputs)
        self._read_nodes(graph.node)
        return [self._value(output.name) for output in graph.output]

    def inner(self, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING:
            raise LimitError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)

    def _value(self, name: str) -> Item:
        if name and name not in self.values:
            raise InputError(f"nothing in the model makes the tensor {name!r}")
        return self.values[name] if name else None

    def _read_nodes(self, nodes: Sequence[NodeProto]) -> None:
        for node in _in_order(nodes):
            self.reading.nodes += 1
            if self.reading.nodes > MAX_NODES:
                raise LimitError(f"the model has more than {MAX_NODES:,} nodes, with its loops unrolled")
            if self.depth:
                self._read_node(node)
                continue
            try:
                with standing_for(node_name(node)):
                    self._read_node(node)
            except EdgeError as error:
                error.args = (f"{node.op_type} node {node_name(node)!r}: {error}",)
                raise

    def _read_node(self, node: NodeProto) -> None:
        inputs = [self._value(name) for name in node.input]
        attributes = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = self._attribute(attribute)
            elif attribute.ref_attr_name in self.attributes:
                attributes[attribute.name] = self.attributes[attribute.ref_attr_name]
        results = self._apply(node, inputs, attributes)
        if any(map(counts_rows, inputs)):
            results = list(map(folded, results))
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"output {len(results) + 1} of {node.op_type} is not supported")
        for name, result in zip(node.output, results, strict=False):
            self.values[name] = result
            # Only the main graph's tensors can be asked of the source model's own runtime.
            if isinstance(result, Value) and not result.name and not self.depth:
                result.name = name

    def _apply(self, node: NodeProto, inputs: list[Item], attributes: dict[str, Any]) -> list[Item]:
        opset = self.opsets.get(domain_of(node), 1)
        function = self.reading.functions.get((node.domain, node.op_type, node.overload))
        if handler := find_handler(full_name(node), opset):
            if needs_carrying(node.op_type, inputs):
                use = Use(node.op_type, lambda plain: self._apply(node, plain, attributes), self.call)
                return carry(use, inputs, attributes)
            try:
                call = partial(self._call, handler, node, attributes)
                return self.reading.halves.apply(node.op_type, inputs, call)
            except functions.UseFunctionBody:
                pass
        function = function or functions.standard_body(node, opset, list(map(buffer_of, inputs)), attributes)
        defaults = {attribute.name: self._attribute(attribute) for attribute in function.attribute_proto}
        scope = self.inner(
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))),
            attributes=defaults | attributes,
        )
        scope._read_nodes(function.node)
        return [scope.values.get(name) for name in function.output]

    def _call(self, handler: Handler, node: NodeProto, attributes: dict[str, Any], inputs: list[Item]) -> Any:
        names = handler.signature.parameters
        if unknown := [name for name in attributes if name not in names and not handler.takes_any]:
            raise UnsupportedError(f"the attribute {unknown[0]!r} of {node.op_type} is not supported")
        offered = {
            "opset": self.opsets.get(domain_of(node), 1),
            "outputs": _outputs_wanted(node),
            "call": self.call,
        }
        keywords = attributes | {name: value for name, value in offered.items() if name in names}
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        try:
            return as_list(handler.function(*inputs, **keywords))
        except TRIPS as error:
            raise InputError(
                f"{node.op_type} cannot take the inputs {inputs} with these attributes ({error})"
            ) from error

    def call(self, op: str, *inputs: Item, outputs: int = 1, **attributes: Any) -> Any:
        """Applies an operator of the newest opset; several outputs come as a list."""
        domain, _, op_type = op.rpartition(".")
        names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
        node = NodeProto(op_type=op_type, domain=domain, input=names, output=map(str, range(outputs)))
        scope = self.inner(opsets={"": onnx.defs.onnx_opset_version()})
        results = scope._apply(node, list(inputs), attributes)
        return results[0] if outputs == 1 else results[:outputs]

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TENSOR:
                return to_array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return sparse_to_array(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return Body(attribute.g, self)
        return onnx.helper.get_attribute_value(attribute)


@dataclass(frozen=True)
class Body:
    """A graph attribute. Calling it reads the graph on these inputs, in sight of the scope around it."""

    graph: onnx.GraphProto
    scope: Scope

    def __call__(self, *inputs: Item) -> list[Item]:
        if len(inputs) != len(self.graph.input):
            raise InputError(f"its subgraph takes {len(self.graph.input)} inputs, not {len(inputs)}")
        named = {info.name: value for info, value in zip(self.graph.input, inputs, strict=True)}
        return self.scope.inner(values=self.scope.values.new_child()).read_graph(self.graph, named)

    def captured(self) -> list[Item]:
        """What the graph uses of the scope around it."""
        names = {name for node in nested_nodes(self.graph.node) for name in node.input}
        items = [self.scope.values.get(name) for name in names]
        return [value for item in items for value in (item if isinstance(item, tuple) else [item])]

    def note(self, text: str) -> None:
        self.scope.reading.notes.append(text)


def domain_of(node: NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if node.domain == "ai.onnx" else node.domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def node_name(node: NodeProto) -> str:
    return node.name or next((name for name in node.output if name), node.op_type)


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from nested_nodes(attribute.g.node)


def _outputs_wanted(node: NodeProto) -> int:
    """Unnamed outputs at the end are not wanted; but for Split they still say how many parts there are."""
    named = [index for index, name in enumerate(node.output) if name or node.op_type == "Split"]
    return max(named, default=0) + 1


def _in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The standard wants each node after its inputs, but graph editors often leave them otherwise."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for inner in nested_nodes([node]) for name in inner.input if name in makers}
        for index, node in enumerate(nodes)
    }
    if all(maker < index for index in needs for maker in needs[index]):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError(f"node {node_name(nodes[error.args[1][0]])!r} depends on its own output") from None
