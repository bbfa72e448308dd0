"""LSTM and GRU: each step is a product into scratch memory, and one pass over the gates."""

from collections.abc import Iterator

from edgewright.ir.graph import Node
from edgewright.kernels.copies import copy
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.kernels.matmul import Product
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import all_floats
from edgewright.kernels.view import View
from edgewright.simd import maths
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer


class _Recall:
    """The product of a state with the recurrent weights of the gates `first` up to `stop`."""

    def __init__(self, f: Frame, node: Node, own: View, first: int, stop: int) -> None:
        weights, batch = node.inputs[1], own.shape[0]
        units = weights.shape[0]
        self.f, self.own, self.start = f, own, first * units
        self.product = Product(f, batch, units, (stop - first) * units)
        if weights.data is None:
            right = f.view(weights).sliced([range(units), range(first * units, stop * units)])
            self.panel = self.product.computed(right, None)
        else:
            self.panel = self.product.constant(weights.data[:, first * units : stop * units])

    def of(self, state: View) -> None:
        for row, column, sums, count in self.product.sums(state, self.panel):
            self.f.store(self.own.at(row, self.start + column), sums, count)


def _steps(f: Frame, node: Node, initial: Pointer) -> Iterator[tuple[View, View, View]]:
    """Loops over each step's gates, the state before it and the state after it."""
    gates, states = f.view(node.inputs[0]), f.view(node.outputs[0])
    before = f.hold(initial)
    for step in f.loop(0, gates.shape[0]):
        time = gates.shape[0] - 1 - step if node.attrs["reverse"] else step
        yield gates.fixed(0, time), View.dense(before, states.shape[1:]), states.fixed(0, time)
        f.line(f"{before} = {states.at(time)};")


def _units(f: Frame, state: View) -> Iterator[tuple[tuple[Index, ...], int]]:
    return f.split_loops(state.shape, 0, f.lanes)


def _gates(f: Frame, view: View, index: tuple[Index, ...], count: int, gates: int) -> list[Vec]:
    return [f.load(view.at(*index) + gate * view.shape[1] // gates, count) for gate in range(gates)]


def _own_share(f: Frame, node: Node) -> View:
    shape = node.inputs[0].shape[1:]
    return View.dense(f.scratch(shape[0] * shape[1]), shape)


@kernel("lstm", when=all_floats)
def lstm(f: Frame, group: Group) -> None:
    node = group.nodes[0]
    own, cells = _own_share(f, node), f.view(node.outputs[1])
    recall = _Recall(f, node, own, 0, 4)
    copy(f, f.view(node.inputs[3]), cells)
    for given, before, after in _steps(f, node, f.pointer(node.inputs[2])):
        recall.of(before)
        for index, count in _units(f, after):
            shares = zip(_gates(f, given, index, count, 4), _gates(f, own, index, count, 4), strict=True)
            enter, show, keep, candidate = (a + b for a, b in shares)
            kept = maths.sigmoid(keep) * f.load(cells.at(*index), count)
            cell = f.op("fma", maths.sigmoid(enter), maths.tanh(candidate), kept)
            f.store(cells.at(*index), [cell], count)
            f.store(after.at(*index), [maths.sigmoid(show) * maths.tanh(cell)], count)


@kernel("gru", when=all_floats)
def gru(f: Frame, group: Group) -> None:
    node = group.nodes[0]
    own, reset_after = _own_share(f, node), node.attrs["reset_after"]
    bias = f.view(node.inputs[2]).broadcast(own.shape)
    recalls = [_Recall(f, node, own, *gates) for gates in ([(0, 3)] if reset_after else [(0, 2), (2, 3)])]

    def recalled(index: tuple[Index, ...], count: int) -> list[Vec]:
        return [a + b for a, b in zip(*(_gates(f, v, index, count, 3) for v in (own, bias)), strict=True)]

    for given, before, after in _steps(f, node, f.pointer(node.inputs[3])):
        recalls[0].of(before)
        if not reset_after:
            # The new state's place holds the reset state until the candidate's product has read it.
            for index, count in _units(f, after):
                reset = maths.sigmoid(_gates(f, given, index, count, 3)[1] + recalled(index, count)[1])
                f.store(after.at(*index), [reset * f.load(before.at(*index), count)], count)
            recalls[1].of(after)
        for index, count in _units(f, after):
            inputs, states = _gates(f, given, index, count, 3), recalled(index, count)
            share = states[2] * maths.sigmoid(inputs[1] + states[1]) if reset_after else states[2]
            candidate, update = maths.tanh(inputs[2] + share), maths.sigmoid(inputs[0] + states[0])
            hidden = f.op("fma", update, f.load(before.at(*index), count) - candidate, candidate)
            f.store(after.at(*index), [hidden], count)
