"""The index map as a nest of loops, and through it every operator that no fast kernel takes."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

from edgewright.ir.formula import Formula, Term, at, at_broadcast, at_flat, checked, formula_of
from edgewright.ir.graph import Node, Value, constant
from edgewright.ir.linear import Window, image_parts
from edgewright.ir.operator import apply
from edgewright.ir.reductions import identity
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.kernels.scalar import DOUBLE, HALF, JOINS, LONG, SCALAR_OPS, Scalar, Scalars, literal
from edgewright.kernels.view import View
from edgewright.simd.code import Span
from edgewright.simd.index import Index

LONG_SUM = 256  # more terms than this are summed in double
Tabled = tuple[Formula, Sequence[Value]]


class Nest:
    """Writes each statement in the outermost loop where its inputs are known."""

    def __init__(self, f: Frame, formula: Formula, tables: Sequence[Value], output: Value) -> None:
        self.f, self.c, self.formula = f, Scalars(f), formula
        self.target = View.dense(f.pointer(output), formula.shape)
        self.sizes = formula.shape + formula.over
        parameters = list(formula.body.inputs.values())
        self.indices = parameters[: len(self.sizes)]
        self.tables = dict(zip(parameters[len(self.sizes) :], tables, strict=True))
        self.known: dict[Value, Scalar] = {}
        depths = {index: axis + 1 for axis, index in enumerate(self.indices)}
        self.nodes: dict[int, list[Node]] = defaultdict(list)
        for node in formula.body.nodes:
            depths[node.output] = max(depths.get(value, 0) for value in node.inputs)
            self.nodes[depths[node.output]].append(node)
        self.spans: list[Span] = [(0, size) for size in self.sizes]
        if formula.shape:
            roomy = [axis for axis, size in enumerate(formula.shape) if size >= 4 * f.threads]
            axis = roomy[0] if roomy else formula.shape.index(max(formula.shape))
            cycles = math.prod(self.sizes) * (1 + len(self.nodes[len(self.sizes)])) / 8
            self.spans[axis] = f.split(formula.shape[axis], cycles)

    def write(self, place: tuple[Index, ...] = (), total: Scalar | None = None) -> None:
        depth, formula = len(place), self.formula
        for node in self.nodes[depth]:
            self.known[node.output] = self._statement(node)
        if total or depth < len(formula.shape):
            self._descend(place, total)
            return
        dtype = formula.result.dtype
        if formula.over:
            long = formula.kind == "sum" and math.prod(formula.over) > LONG_SUM
            wide = DOUBLE if dtype.kind == "f" and (long or dtype == HALF) else dtype
            total = self.c.let(literal(identity(formula.kind, wide), wide), wide)
            self._descend(place, total)
        self.f.line(
            f"{self.target.at(*place)[0]} = {self.c.cast(total or self._scalar(formula.result), dtype)};"
        )

    def _descend(self, place: tuple[Index, ...], total: Scalar | None) -> None:
        depth = len(place)
        if total and depth == len(self.sizes):
            term = self.c.cast(self._scalar(self.formula.result), total.dtype)
            self.f.line(f"{total} = {self.c.apply(JOINS[self.formula.kind], total, term)};")
            return
        for index in self.f.loop(*self.spans[depth]):
            self.known[self.indices[depth]] = self.c.let(index, LONG, (0, self.sizes[depth] - 1))
            self.write((*place, index), total)

    def _scalar(self, value: Value) -> Scalar:
        if value.data is not None:
            return literal(value.data, value.dtype)
        return self._load(value, literal(0, LONG)) if value in self.tables else self.known[value]

    def _statement(self, node: Node) -> Scalar:
        if node.op == "load":
            table, index = node.inputs
            return self._load(table, self._scalar(index)) if table.rank else self._scalar(table)
        inputs = [self._scalar(value) for value in node.inputs]
        if node.op == "checked":
            return self.c.checked(inputs[0], node.attrs["size"])
        return self.c.apply(node.op, *inputs, **node.attrs)

    def _load(self, parameter: Value, index: Scalar) -> Scalar:
        table = self.tables[parameter]
        if not table.size:
            return literal(0, table.dtype)
        if not index.inside(0, table.size - 1):
            index = self.c.apply("clip", index, low=0, high=table.size - 1)
        whole = table.data is not None and table.dtype.kind in "iu"
        limits = (int(table.array.min()), int(table.array.max())) if whole else None
        return self.c.let(f"{self.f.pointer(table)}[{index}]", table.dtype, limits)


def as_formula(*ops: str) -> Callable[[Callable[[Node], Tabled]], None]:
    """Registers the last resort for these operators. The formula's shape may be any of the output's size."""

    def register(describe: Callable[[Node], Tabled]) -> None:
        @kernel(*ops, general=True)
        def emit(f: Frame, group: Group) -> None:
            formula, tables = describe(group.output.producer)
            Nest(f, formula, tables, group.output).write()

    return register


@as_formula("index_map")
def _index_map(node: Node) -> Tabled:
    return node.attrs["formula"], node.inputs


@as_formula(*SCALAR_OPS)
def _elementwise(node: Node) -> Tabled:
    def combined(terms: list[Term]) -> Term:
        return Term(apply(node.op, *(term.value for term in terms), **node.attrs))

    size = node.output.size
    if all(x.size in (1, size) for x in node.inputs):
        return formula_of(
            [size], lambda i: combined([at_flat(x, i if x.size > 1 else 0) for x in node.inputs])
        )
    return formula_of(node.output.shape, lambda *i: combined([at_broadcast(x, *i) for x in node.inputs]))


@as_formula("gather")
def _gather(node: Node) -> Tabled:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    size, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])

    def element(outer: Term, row: Term, column: Term) -> Term:
        return at_flat(x, (outer * size + checked(at_flat(indices, row), size)) * inner + column)

    return formula_of((math.prod(x.shape[:axis]), indices.size, inner), element)


@as_formula("reduce")
def _reduce(node: Node) -> Tabled:
    (x,), axes = node.inputs, node.attrs["axes"]

    def element(*i: Term) -> Term:
        return at(x, *(i[x.rank + axes.index(axis)] if axis in axes else i[axis] for axis in range(x.rank)))

    return formula_of(node.output.shape, element, [x.shape[axis] for axis in axes], node.attrs["kind"])


def _with_bias(product: Term, first: Sequence[Term], bias: Term) -> Term:
    """The bias joins the first term of the sum."""
    return reduce(and_, (index.equals(0) for index in first)).choose(product + bias, product)


@as_formula("matmul")
def _matmul(node: Node) -> Tabled:
    (a, b, *bias), dtype = node.inputs, node.output.dtype

    def element(*i: Term) -> Term:
        *batch, row, column, k = i
        product = at_broadcast(a, *batch, row, k).to(dtype) * at_broadcast(b, *batch, k, column).to(dtype)
        product = product if a.shape[-1] else Term(constant(0, dtype))
        return _with_bias(product, [k], at(bias[0], column)) if bias else product

    return formula_of(node.output.shape, element, [max(a.shape[-1], 1)])


def _seen(
    node: Node, n: Term, place: Sequence[Term], channel: Term, tap: Sequence[Term], fill: float
) -> Term:
    """What one tap of the node's window sees of its image."""
    x, last = node.inputs[0], node.attrs["channels_last"]
    window: Window = node.attrs["window"]
    axes = zip(place, window.strides, tap, window.dilations, window.pads, strict=True)
    source = [out * stride + t * dilation - before for out, stride, t, dilation, (before, _) in axes]
    element = at(x, *_ordered(n, source, channel, last))
    if not window.padded:
        return element
    return reduce(and_, map(Term.within, source, image_parts(x.shape, last)[1])).choose(element, fill)


def _ordered(n: Term, space: Sequence[Term], channel: Term, last: bool) -> tuple[Term, ...]:
    return (n, *space, channel) if last else (n, channel, *space)


def _parts(node: Node, i: Sequence[Term]) -> tuple[Term, Sequence[Term], Term, Sequence[Term]]:
    """The batch, place and channel of the output, and the indices that are reduced."""
    rank = node.output.rank
    if node.attrs["channels_last"]:
        return i[0], i[1 : rank - 1], i[rank - 1], i[rank:]
    return i[0], i[2:rank], i[1], i[rank:]


@as_formula("pool")
def _pool(node: Node) -> Tabled:
    kind = node.attrs["kind"]

    def element(*i: Term) -> Term:
        return _seen(node, *_parts(node, i), identity(kind, node.output.dtype))

    return formula_of(node.output.shape, element, node.attrs["window"].taps, kind)


@as_formula("conv")
def _conv(node: Node) -> Tabled:
    (_, w, bias), dtype, last = node.inputs, node.output.dtype, node.attrs["channels_last"]
    outputs, taps, inputs = image_parts(w.shape, last)

    def element(*i: Term) -> Term:
        n, place, output, (*tap, own) = _parts(node, i)
        channel = output / (outputs // node.attrs["groups"]) * inputs + own
        weight = at(w, *_ordered(output, tap, own, last)).to(dtype)
        return _with_bias(
            _seen(node, n, place, channel, tap, 0).to(dtype) * weight, [*tap, own], at(bias, output)
        )

    return formula_of(node.output.shape, element, (*taps, inputs))
