"""The one way to store results: through the elementwise nodes that follow, while still in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgewright.ir.graph import Node, Shape, Value
from edgewright.kernels.frame import Frame
from edgewright.kernels.vector_ops import vector_op, whole_numbers
from edgewright.kernels.view import VIEW_OPS, View, coalesced
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer, c_type


@dataclass(eq=False)
class Group:
    """Nodes that run as one kernel: perhaps an `anchor`, and a `tail` of elementwise nodes and views.

    Only the last node's outputs reach memory. With no nodes at all, it copies `output`.
    """

    output: Value
    anchor: Node | None = None
    tail: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return [self.anchor, *self.tail] if self.anchor else self.tail

    @property
    def operands(self) -> list[Value]:
        """What the tail reads from memory: other groups' results, constants, and its own views."""
        arithmetic = [node for node in self.tail if node.op not in VIEW_OPS]
        own = {value for node in [*arithmetic, self.anchor] if node for value in node.outputs}
        needed = [*(value for node in arithmetic for value in node.inputs), self.output]
        return [value for value in dict.fromkeys(needed) if value not in own]


def uniform(value: Value) -> bool:
    """Whether it is a constant with one number throughout."""
    data = value.data
    return (
        data is not None
        and value.dtype == np.float32
        and data.size > 0
        and bool((data == data.flat[0]).all())
    )


@dataclass(frozen=True)
class Output:
    """A group's tail, with views of its operands and of its target. All have one shape."""

    frame: Frame
    group: Group
    views: dict[Value, View]
    target: View

    @staticmethod
    def of(frame: Frame, group: Group, target: View | None = None) -> Output:
        def view(value: Value) -> View:
            if value.op in VIEW_OPS and value.node in group.tail:
                return view(value.producer.inputs[0]).through(value.producer)
            return frame.view(value)

        shape = group.output.shape
        views = {value: view(value).broadcast(shape) for value in group.operands if not uniform(value)}
        return Output(frame, group, views, target or frame.view(group.output))

    @property
    def shape(self) -> Shape:
        return self.target.shape

    def fixed(self, axis: int, index: Index) -> Output:
        views = {value: view.fixed(axis, index) for value, view in self.views.items()}
        return replace(self, views=views, target=self.target.fixed(axis, index))

    def reshaped(self, shape: Shape) -> Output | None:
        """None if an operand is broadcast along only a part of one of the new axes."""
        views = {value: new for value, view in self.views.items() if (new := view.reshaped(shape))}
        target = self.target.reshaped(shape)
        return replace(self, views=views, target=target) if target and len(views) == len(self.views) else None

    def flattened(self) -> Output:
        """With as few axes as can be, the last of which is contiguous in the target."""
        if self.target.blocked:
            return self
        result = self.reshaped(coalesced([self.target, *self.views.values()]))
        if result and result.target.strides[-1] != 1:
            result = result.reshaped((*result.shape, 1))
        assert result
        return result

    def store(self, index: Sequence[Index], results: Sequence[Vec], count: int) -> None:
        """Finishes `count` elements along the last axis, from `index` on.

        `results` are the anchor's adjacent vectors, or nothing if the group has no anchor.
        """
        f, last = self.frame, self.group.output.node
        # A store narrows and adds a zero point for less than separate instructions would.
        stores = last in self.group.tail and last and last.op == "saturate"
        narrows = (
            last.attrs
            if last and stores and (last.output.dtype.itemsize == 1 or not last.attrs["zero"])
            else {}
        )
        finished = []
        for i, lanes in enumerate(f.counts(count)):
            at = (*index[:-1], index[-1] + i * f.lanes)
            known = {self.group.anchor.outputs[0]: results[i]} if self.group.anchor else {}
            wanted = self.group.output.producer.inputs[0] if narrows else self.group.output
            vector = self.compute(wanted, known, at, lanes)
            if narrows:
                vector = whole_numbers(vector, **narrows)
            elif vector.kind == "mask":
                vector = f.op("to_int", f.op("where", vector, 1.0, 0.0))
            if self.target.blocked:
                f.store(self.target.at(*at), [vector], zero=narrows.get("zero", 0))
            finished.append(vector)
        if not self.target.blocked:
            self._put(self.target.at(*index), finished, count, narrows.get("zero", 0))

    def _put(self, first: Pointer, vectors: Sequence[Vec], count: int, zero: int) -> None:
        f, stride = self.frame, self.target.strides[-1]
        if stride == 1 or count == 1:
            f.store(first, vectors, count, zero)
            return
        # A kernel has merged axes of a target that is one column of a concatenation.
        run = Pointer(f.name("t"), first.dtype)
        f.line(f"{c_type(run.dtype)} {run}[{count}];")
        f.store(run, vectors, count, zero)
        for i in f.loop(0, count):
            f.line(f"{first[i * stride]} = {run[i]};")

    def compute(self, value: Value, known: dict[Value, Vec], at: Sequence[Index], lanes: int) -> Vec:
        f = self.frame
        if value in known:
            return known[value]
        if view := self.views.get(value):
            vector = f.load(view.at(*at), lanes, view.strides[-1])
            if value.dtype == bool:
                vector = f.op("less", 0.0, f.op("to_float", vector))
        elif value.data is not None:
            vector = f.splat(float(value.data.flat[0]))
        else:
            node = value.producer
            code = vector_op(node)
            assert code, node
            vector = code(*(self.compute(each, known, at, lanes) for each in node.inputs), **node.attrs)
        known[value] = vector
        return vector
