"""Collects the nodes and initializers of one ONNX graph, and keeps their names apart."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from edgewright.errors import UnsupportedError
from edgewright.ir.graph import Array, Graph, Node, Value
from edgewright.ir.operator import as_list

Operand = Value | Array | str  # a string is the name of a tensor that is already written
Spelling = Callable[..., str | list[str]]  # (emitter, node, *inputs, **attributes) -> its outputs' names


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(numbers: Any) -> Array:
    return np.array(numbers, np.int64)


def declared(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(value.dtype), value.shape)


class Emitter:
    def __init__(self, spellings: Mapping[str, Spelling], taken: Counter[str] | None = None) -> None:
        self.spellings = spellings
        self.taken = Counter() if taken is None else taken  # shared with subgraphs, which see outer names
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names: dict[Value, str] = {}
        self.source = ""

    def inner(self) -> "Emitter":
        return Emitter(self.spellings, self.taken)

    def fresh(self, wish: str) -> str:
        name = wish
        while self.taken[name]:
            name = f"{wish}_{self.taken[wish]}"
            self.taken[wish] += 1
        self.taken[name] += 1
        return name

    def name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, Value):
            self.initializers.append(numpy_helper.from_array(operand, self.fresh("constant")))
            return self.initializers[-1].name
        if operand not in self.names:
            self.names[operand] = self.name(operand.array)
        return self.names[operand]

    def emit(self, op: str, *inputs: Operand, **attrs: Any) -> str:
        return self.emit_many(op, inputs, 1, **attrs)[0]

    def emit_many(self, op: str, inputs: Sequence[Operand], count: int, **attrs: Any) -> list[str]:
        names, outputs = list(map(self.name, inputs)), [self.fresh(f"{op}_output") for _ in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, self.fresh(self.source or op), **attrs))
        return outputs

    def cast(self, x: Operand, dtype: DTypeLike) -> str:
        if isinstance(x, Value) and x.dtype == dtype:
            return self.name(x)
        return self.emit("Cast", x, to=element_type(dtype))

    def reshape(self, x: Operand, shape: Sequence[int]) -> str:
        return self.emit("Reshape", x, integers(shape), **({"allowzero": 1} if 0 in shape else {}))

    def inline(self, graph: Graph, inputs: Sequence[str], wishes: Mapping[Value, str] = {}) -> list[str]:
        """Writes the graph's nodes on these inputs, and gives the names of its outputs."""
        self.names.update(zip(graph.inputs.values(), inputs, strict=True))
        for node in graph.nodes:
            self._write(node, wishes)
        return [self.name(value) for value in graph.outputs.values()]

    def _write(self, node: Node, wishes: Mapping[Value, str]) -> None:
        if node.op not in self.spellings:
            raise UnsupportedError(f"ONNX has no operator for {node.op} ({', '.join(node.sources)}).")
        self.source, first = next(iter(node.sources), ""), len(self.nodes)
        results = as_list(self.spellings[node.op](self, node, *node.inputs, **node.attrs))
        for value, name in zip(node.outputs, results, strict=True):
            last = self.nodes[-1].output if len(self.nodes) > first else []
            if name in last and (value in wishes or (value.name and value.axes is None)):
                last[list(last).index(name)] = name = wishes.get(value) or self.fresh(value.name)
            self.names[value] = name

    def graph(self, graph: Graph) -> onnx.GraphProto:
        self.taken.update([*graph.inputs, *graph.outputs])
        wishes = {value: name for name, value in graph.outputs.items()}
        self.inline(graph, list(graph.inputs), wishes)
        for name, value in graph.outputs.items():
            if self.name(value) != name:
                self.nodes.append(helper.make_node("Identity", [self.name(value)], [name]))
        inputs = [declared(*entry) for entry in graph.inputs.items()]
        return self.finish(inputs, [declared(*entry) for entry in graph.outputs.items()])

    def finish(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Leaves out the nodes that a later one took into itself."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        initializers = [tensor for tensor in self.initializers if tensor.name in needed]
        return helper.make_graph(nodes[::-1], self.fresh("graph"), inputs, outputs, initializers)


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each))]
