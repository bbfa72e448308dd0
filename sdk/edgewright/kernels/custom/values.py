"""Computes the values of a block, with the loops of the built-in kernels.

Elementwise nodes stay in registers: behind a product, in front of a reduction, or in a sweep of their own.
A value reaches scratch memory only where it is used twice, broadcast, or read through a view.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgewright.ir.graph import Node, Shape, Value, ancestors
from edgewright.kernels import reduce
from edgewright.kernels.copies import copy
from edgewright.kernels.custom.addressing import strided, transfer
from edgewright.kernels.elementwise import sweep
from edgewright.kernels.epilogue import Group, Output, uniform
from edgewright.kernels.folds import fold_along
from edgewright.kernels.frame import Frame
from edgewright.kernels.matmul import Panel, Product
from edgewright.kernels.panels import Panels
from edgewright.kernels.rows import CHAINS
from edgewright.kernels.scalar import Scalar, Scalars
from edgewright.kernels.strided import contiguous
from edgewright.kernels.tile import Right
from edgewright.kernels.vector_ops import vector_op
from edgewright.kernels.view import VIEW_OPS, View, dense_strides
from edgewright.language.places import Place
from edgewright.language.trace import Trace, results
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index


class Values:
    def __init__(self, f: Frame, trace: Trace) -> None:
        self.f, self.loads = f, trace.loads
        self.views: dict[Value, View] = {}  # of what is in memory here
        self.users: dict[Value, set[object]] = defaultdict(set)
        self._packed: dict[object, tuple[Product, Panels, Shape]] = {}
        roots = list(results(trace.statements))
        for number, root in enumerate(roots):
            self.users[root].add(number)
        for node in ancestors(roots):
            for value in node.inputs:
                self.users[value].add(node)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outside = dict(self.views)
        yield
        self.views = outside

    def takes_work(self, value: Value) -> bool:
        place = self.loads.get(value)
        return value.node is not None or (place is not None and place.data.data is None)

    def store(self, place: Place, value: Value) -> None:
        target = None if place.bounds else strided(self.f, place)
        if target:
            self._share(value)
            self._compute(value, target)
        else:
            transfer(self.f, place, self.view(value))

    def update(self, values: dict[Value, Value]) -> None:
        """A variable changes in place unless the next value of another still needs it."""
        waiting, late = sorted(values, key=lambda variable: variable.size), []
        while waiting:
            variable = waiting.pop()
            if variable not in self.views:
                self.views[variable] = self._buffer(variable)
            others = [values[other] for other in waiting]
            needed = variable in others or any(variable in node.inputs for node in ancestors(others))
            target = self._buffer(variable) if needed else self.views[variable]
            self._share(values[variable])
            self._compute(values[variable], target)
            late += [(target, self.views[variable])] * needed
        for source, target in late:
            copy(self.f, source, target)

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = self._in_memory(value)
        return self.views[value]

    def _share(self, value: Value) -> None:
        if value.node and len(self.users[value]) > 1:
            self.view(value)

    def _buffer(self, like: Value) -> View:
        return View.dense(self.f.scratch(like.size, like.dtype), like.shape)

    def _in_memory(self, value: Value) -> View:
        f = self.f
        if value.data is not None:
            return View.dense(f.pack(np.ascontiguousarray(value.data)), value.shape)
        if value in self.loads:
            place = self.loads[value]
            if view := None if place.bounds else strided(f, place):
                return view
            transfer(f, place, buffer := self._buffer(value))
            return buffer
        node = value.producer
        if node.op in VIEW_OPS:
            return self.view(node.inputs[0]).through(node)
        if node.op == "reshape":  # which only adds and drops axes of size 1
            view = self.view(node.inputs[0]).reshaped(value.shape)
            assert view
            return view
        buffer = self._buffer(value)
        if node.op == "reduce":
            self._reduce(node, buffer)
        elif node.op == "matmul" or vector_op(node):
            self._compute(value, buffer)
        else:
            operands = [self.view(each).broadcast(value.shape) for each in node.inputs]
            for index in f.loops(value.shape):
                scalars = (Scalar(view.at(*index)[0], value.dtype) for view in operands)
                f.line(f"{buffer.at(*index)[0]} = {Scalars(f).apply(node.op, *scalars)};")
        return buffer

    def _rows(self, value: Value) -> View:
        """With adjacent elements along the last axis."""
        view = self.view(value)
        if not contiguous(view):
            copy(self.f, view, buffer := self._buffer(value))
            view = self.views[value] = buffer
        return view

    def _group(self, root: Value) -> Group:
        """The nodes that can be computed in registers on the way to `root`."""
        group = Group(root)
        for node in reversed(ancestors([root])):
            value = node.output
            private = value is root or (value.shape == root.shape and self.users[value] <= set(group.tail))
            if private and value not in self.views:
                if vector_op(node):
                    group.tail.insert(0, node)
                elif node.op == "matmul" and not group.anchor:
                    group.anchor = node
        return group

    def _output(self, group: Group, target: View) -> Output:
        # Small operands first: a reduction then computes and stores the large one that it reads.
        operands = sorted((each for each in group.operands if not uniform(each)), key=lambda each: each.size)
        return Output(
            self.f, group, {each: self.view(each).broadcast(target.shape) for each in operands}, target
        )

    def _compute(self, value: Value, target: View) -> None:
        group = self._group(value)
        out = self._output(group, target)
        left, right = group.anchor.inputs if group.anchor else (None, None)
        read = [view for view in out.views.values() if view != target.broadcast(target.shape)]
        if left and right:
            read += [self.view(left)] + ([self.view(right)] if self._weights(right) is None else [])
        clash = any(view.pointer.base == target.pointer.base for view in read)
        if clash or (group.anchor and not contiguous(target)):
            self._compute(value, buffer := self._buffer(value))
            copy(self.f, buffer, target)
        elif left and right:
            for row, column, sums, count in self._product(left, right):
                out.store((row, column), sums, count)
        else:
            sweep(out)

    def _weights(self, value: Value) -> Place | None:
        """The block of a constant that the value is, as it lies or transposed."""
        place = self.loads.get(value.producer.inputs[0] if value.op == "transpose" else value)
        return place if place is not None and place.data.data is not None else None

    def _product(self, left: Value, right: Value) -> Iterator[tuple[Index, Index, list[Vec], int]]:
        (rows, depth), columns, matrix = left.shape, right.shape[1], self._rows(left)
        if (place := self._weights(right)) is not None:
            product, panel = self._packed_weights(place, right.op == "transpose", rows)
            yield from product.sums(matrix, panel, columns)
            return
        view = self.view(right) if contiguous(self.view(right), 0) else self._rows(right)
        product = Product(self.f, rows, depth, columns)
        room = product.room(View(view.pointer, (depth, product.width), view.strides), rows)
        for column, count in self.f.chunks(columns, product.width):
            panel = product.computed(View(view.at(0, column), (depth, count), view.strides), room)
            for row, _, sums, _ in product.sums(matrix, panel, count):
                yield row, column, sums, count

    def _packed_weights(self, place: Place, transposed: bool, rows: int) -> tuple[Product, Panel]:
        """Every block of the constant is packed once, at build time, for the interior and the edges alike."""
        key, tensor = (place.name, place.data, transposed), place.tensor
        depth, columns = tensor.levels[-1][:: -1 if transposed else 1]
        if key not in self._packed:
            shape = sum(tensor.levels, ())
            at = tensor.addresses(np.indices(shape, sparse=True), place.strides)
            counts = (at.shape or (1,) * len(shape))[:-2]  # 1 along the axes that only repeat blocks
            blocks = np.where(at >= 0, place.data.array.ravel()[at], np.float32(place.other))
            blocks = np.broadcast_to(blocks, counts + shape[-2:]).reshape(-1, *shape[-2:])
            product = Product(self.f, rows, depth, columns)
            weights = (blocks if transposed else blocks.swapaxes(1, 2))[:, :, None]
            self._packed[key] = product, Panels(self.f, product.multiplier, weights, product.width), counts
        product, panels, counts = self._packed[key]
        steps = zip(place.path, counts, dense_strides(counts), strict=True)
        matrix = sum((at * stride for at, count, stride in steps if count > 1), 0)

        def panel(first: Index, column: Index, count: int) -> Right:
            stored = min(product.width, columns - column) if isinstance(column, int) else count
            return panels.reader(matrix, column, stored, first)

        return product, panel

    def _reduce(self, node: Node, target: View) -> None:
        f, x, kind, (axis,) = self.f, node.inputs[0], node.attrs["kind"], node.attrs["axes"]
        length = x.shape[axis]
        if axis < x.rank - 1:
            source = self._rows(x)
            for index, count in f.split_loops(target.shape, 0, CHAINS * f.lanes):
                totals = reduce.columns(f, kind, source.at(*index), length, source.strides[axis], count)
                f.store(target.at(*index), totals, count)
            return
        if self._group(x).anchor:
            self.view(x)
        group = self._group(x)
        keep = self._buffer(x) if group.tail and len(self.users[x]) > 1 else None
        out = self._output(group, keep or View.dense(target.pointer, x.shape))

        def term(row: tuple[Index, ...], at: Index, lanes: int) -> Vec:
            vector = out.compute(x, {}, (*row, at), lanes)
            if keep:
                f.store(keep.at(*row, at), [vector], lanes)
            return vector

        for row in f.loops(x.shape[:-1]):
            total = fold_along(f, kind, length, functools.partial(term, row))
            f.store(target.at(*row), [total], 1)
        if keep:
            self.views[x] = keep
