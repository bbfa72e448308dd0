"""Propagates one layout of images through a graph, in one walk.

Each tensor is kept in whatever order of axes its producer left it. A transpose of the source model only
changes how that order is read, an operator that works in any order takes the one it is given, and elements
move only when an operator needs an order that no copy has yet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from edgewright.ir.graph import Graph, Node, Shape, Value
from edgewright.ir.movement import reshape, transpose
from edgewright.ir.operator import OPERATORS, apply_many, standing_for
from edgewright.ir.rewrite import remake, subgraphs
from edgewright.passes.movement import keeps_order, moves_freely

IMAGE_OPERATORS = ("conv", "conv_transpose", "pool", "average_pool", "instance_norm")
_BY_AXIS = {"pad": "pads", "slice": "ranges", "resize": "samplings"}  # the attribute with an item an axis
_ON_AXES = ("concat", "softmax", "log_softmax", "gather", "reduce", "mean")
_Group = tuple[list[int], list[int]]  # axes before a reshape, and the axes after it that hold their elements


def _plain(value: Value) -> Shape:
    return tuple(range(value.rank))


def _must_turn(node: Node, channels_last: bool) -> bool:
    return node.op in IMAGE_OPERATORS and node.attrs["channels_last"] != channels_last


def _takes_any_order(node: Node) -> bool:
    if node.op == "gather":
        return node.inputs[1].rank == 1
    return node.op in _BY_AXIS or node.op in _ON_AXES or OPERATORS[node.op].kind == "elementwise"


def _operands(node: Node) -> tuple[Value, ...]:
    """The inputs whose axes are the output's."""
    return node.inputs[:1] if node.op == "gather" else node.inputs


def _images(graph: Graph, channels_last: bool) -> set[Value]:
    """The values that are on their way to an operator that wants their channels moved."""
    images: set[Value] = set()
    for node in reversed(graph.nodes):
        if _must_turn(node, channels_last):
            images.add(node.inputs[0])
        elif _takes_any_order(node) and node.outputs[0] in images:
            images.update(value for value in _operands(node) if value.rank == node.output.rank)
    return images


def _attributes(node: Node, order: Shape) -> dict[str, Any]:
    attrs = dict(node.attrs)
    if name := _BY_AXIS.get(node.op):
        attrs[name] = tuple(attrs[name][axis] for axis in order)
    elif node.op in ("reduce", "mean"):
        attrs["axes"] = tuple(sorted(map(order.index, attrs["axes"])))
    elif node.op in _ON_AXES:
        attrs["axis"] = order.index(attrs["axis"])
    return attrs


def _groups(old: Shape, new: Shape) -> Iterator[_Group]:
    """The axes that a reshape regroups with each other, in the smallest sets. Axes of size 1 are in none."""
    axes = [[axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new)]
    while axes[0]:
        group: _Group = [axes[0].pop(0)], []
        sizes = [old[group[0][0]], 1]
        while sizes[0] != sizes[1]:
            side = int(sizes[1] < sizes[0])
            group[side].append(axes[side].pop(0))
            sizes[side] *= (old, new)[side][group[side][-1]]
        yield group


def _regrouped(order: Shape, groups: Sequence[_Group], rank: int) -> Shape | None:
    """The order on the other side of a reshape that has the same order in memory, if there is one."""
    ranked = sorted(groups, key=lambda group: order.index(group[0][0]))
    own = [axis for group in ranked for axis in group[0]]
    if own != [axis for axis in order if axis in own]:
        return None
    other = [axis for group in ranked for axis in group[1]]
    # Axes of size 1 could go anywhere: they stay in their own places.
    placed = iter(other)
    return tuple(next(placed) if axis in other else axis for axis in range(rank))


class _Propagation:
    def __init__(self, graph: Graph, channels_last: bool) -> None:
        self.channels_last = channels_last
        self.images = _images(graph, channels_last)
        # Each old value as (new, order), where new = old.transpose(order).
        self.stored: dict[Value, tuple[Value, Shape]] = {}
        self.copies: dict[tuple[Value, Shape], Value] = {}  # (new, axes): new.transpose(axes)

    def turned(self, image: Value) -> Shape:
        """The order that moves an image's channels to the wanted end."""
        last = image.rank - 1
        return (0, *range(2, last + 1), 1) if self.channels_last else (0, last, *range(1, last))

    def find(self, old: Value) -> tuple[Value, Shape]:
        return self.stored.get(old, (old, _plain(old)))

    def get(self, old: Value, order: Shape) -> Value:
        """old.transpose(order), after leading axes of size 1 are added as in broadcasting."""
        new, have = self.find(old)
        if missing := len(order) - old.rank:
            if not old.rank:
                return new
            new = reshape(new, (1,) * missing + new.shape)
            have = (*range(missing), *(axis + missing for axis in have))
        key = new, tuple(map(have.index, order))
        if key not in self.copies:
            self.copies[key] = transpose(*key)
            if not missing and self.copies[key] is not new:
                self.name(self.copies[key], old, order)
        return self.copies[key]

    def cost(self, old: Value, order: Shape) -> int:
        """How many elements `get` would have to move."""
        new, have = self.find(old)
        if old.data is not None or old.rank != len(order):
            return 0
        axes = tuple(map(have.index, order))
        return 0 if (new, axes) in self.copies or keeps_order(new.shape, axes) else old.size

    @staticmethod
    def name(new: Value, old: Value, order: Shape) -> None:
        if not new.node or not old.name or new.name:
            return
        if order == _plain(old):
            new.name, new.axes = old.name, old.axes
        elif len(old.axes or order) == old.rank:
            axes = tuple((old.axes or _plain(old))[axis] for axis in order)
            new.name, new.axes = old.name, None if axes == _plain(old) else axes

    def put(self, old: Value, new: Value, order: Shape) -> None:
        self.stored[old] = new, order
        self.name(new, old, order)

    def visit(self, node: Node) -> None:
        if _must_turn(node, self.channels_last):
            order = self.turned(node.output)
            inputs = [self.get(x, order if x.rank > 1 else _plain(x)) for x in node.inputs]
            self.rebuild(node, inputs, node.attrs | {"channels_last": self.channels_last}, order)
        elif node.op == "transpose" and moves_freely(node.output):
            new, have = self.find(node.inputs[0])
            self.stored[node.output] = new, tuple(map(node.attrs["axes"].index, have))
        elif node.op == "reshape" and moves_freely(node.output) and node.output.size:
            self.reshape(node.inputs[0], node.output)
        elif _takes_any_order(node) and (order := self.best_order(node)) != _plain(node.output):
            operands = _operands(node)
            inputs = [self.get(x, order if x in operands else _plain(x)) for x in node.inputs]
            self.rebuild(node, inputs, _attributes(node, order), order)
        else:
            bodies = {name: propagate(body, self.channels_last) for name, body in subgraphs(node).items()}
            outputs = remake(node, [self.get(x, _plain(x)) for x in node.inputs], **bodies)
            for old, new in zip(node.outputs, outputs, strict=True):
                self.put(old, new, _plain(old))

    def rebuild(self, node: Node, inputs: list[Value], attrs: dict[str, Any], order: Shape) -> None:
        quant = node.output.quant
        (new,) = apply_many(node.op, inputs, attrs, [quant and quant.transposed(order)])
        self.put(node.output, new, order)

    def best_order(self, node: Node) -> Shape:
        """Of the orders that the operands have, the one that moves the least."""
        y = node.output
        operands = [x for x in _operands(node) if x.rank == y.rank and x.data is None]
        wanted = self.turned(y) if y in self.images else _plain(y)
        orders = [self.find(x)[1] for x in sorted(operands, key=lambda x: -x.size)]
        if max((x.size for x in operands), default=0) < y.size:
            orders.append(wanted)

        def moved(order: Shape) -> int:
            later = (
                0
                if keeps_order([y.shape[axis] for axis in order], list(map(order.index, wanted)))
                else y.size
            )
            return sum(self.cost(x, order) for x in operands) + later

        return min(dict.fromkeys(orders or [wanted]), key=moved)

    def reshape(self, x: Value, y: Value) -> None:
        groups = list(_groups(x.shape, y.shape))
        before = self.find(x)[1]
        after = _regrouped(before, groups, y.rank)
        if after is None and y in self.images:
            # Elements must move, so they go straight to where the next convolution wants them.
            after = self.turned(y)
            before = _regrouped(after, [group[::-1] for group in groups], x.rank) or ()
        if after is None or len(before) != x.rank:
            before, after = _plain(x), _plain(y)
        source = self.get(x, before)
        new = reshape(source, [y.shape[axis] for axis in after])
        self.stored[y] = new, after
        if new is not source:
            self.name(new, y, after)


def propagate(graph: Graph, channels_last: bool) -> Graph:
    state = _Propagation(graph, channels_last)
    for node in graph.nodes:
        with standing_for(*node.sources):
            state.visit(node)
    outputs = {}
    for name, value in graph.outputs.items():
        with standing_for(*(value.node.sources if value.node else ())):
            outputs[name] = state.get(value, _plain(value))
    return replace(graph, outputs=outputs)
