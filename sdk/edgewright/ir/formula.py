"""The index map: a tensor given by a formula for each of its elements. A matrix product would be

    index_map((m, n), lambda i, j, k: at(a, i, k) * at(b, k, j), over=(depth,))

It carries whatever has no operator or no fast kernel of its own, and becomes one nest of loops in C.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from edgewright.ir import elementwise as e
from edgewright.ir.graph import Array, Graph, Shape, Value, constant, placeholder
from edgewright.ir.movement import expand, gather, reshape
from edgewright.ir.operator import OPERATORS, Operator, Type, apply, composite, require
from edgewright.ir.reductions import reduce
from edgewright.ir.tracing import inline, trace


def _method(function: Callable[..., Value], swapped: bool = False) -> Callable[..., Term]:
    def method(*terms: Any) -> Term:
        return Term(function(*map(_operand, terms[::-1] if swapped else terms)))

    return method


def _operand(term: Any) -> Any:
    return term.value if isinstance(term, Term) else term


@dataclass(frozen=True, eq=False)
class Term:
    """A value with Python's operators, for formulas that would be unreadable without them.

    `/` and `%` on integers round toward zero, as in C. A number takes the type of the other side.
    """

    value: Value
    __array_ufunc__ = None  # so that an array on the left leaves the work to this class

    __add__ = __radd__ = _method(e.add)
    __mul__ = __rmul__ = _method(e.mul)
    __sub__, __rsub__ = _method(e.sub), _method(e.sub, swapped=True)
    __truediv__, __rtruediv__ = _method(e.div), _method(e.div, swapped=True)
    __lt__, __gt__ = _method(e.less), _method(e.less, swapped=True)
    __le__, __ge__ = _method(e.less_equal), _method(e.less_equal, swapped=True)
    __mod__, __neg__, __abs__ = _method(e.fmod), _method(e.neg), _method(e.absolute)
    __and__, __or__, __invert__ = _method(e.bit_and), _method(e.bit_or), _method(e.bit_not)
    equals, max, min = _method(e.equal), _method(e.maximum), _method(e.minimum)
    floor, ceil, rint = _method(e.floor), _method(e.ceil), _method(e.rint)
    choose = _method(e.where)  # condition.choose(if_true, if_false)

    def to(self, dtype: DTypeLike) -> Term:
        return Term(e.cast(self.value, dtype))

    def within(self, size: int) -> Term:
        return (self >= 0) & (self < size)


Index = Term | int


@composite("load")
def _load(table: Value, index: Value) -> Value:
    if table.size == 0:
        return expand(constant(0, table.dtype), index.shape)
    return gather(reshape(table, [-1]), e.clip(index, 0, table.size - 1), 0)


def at(table: Value, *indices: Index) -> Term:
    """One element. Indices outside the table give any of its elements: mask the result, or use `checked`."""
    require(len(indices) == table.rank, f"{len(indices)} indices for a tensor of {list(table.shape)}")
    # Outer axes first, so that the sum's early terms can leave the inner loops.
    flat: Index = 0
    for axis, index in enumerate(indices):
        stride = math.prod(table.shape[axis + 1 :])
        offset = index if stride == 1 else index * stride
        flat = offset if axis == 0 else flat + offset
    return at_flat(table, flat)


def at_flat(table: Value, index: Index) -> Term:
    """As `at`, counting through the whole table."""
    return Term(apply("load", table, index.value if isinstance(index, Term) else constant(index, np.int64)))


def at_broadcast(table: Value, *indices: Index) -> Term:
    """As `at`, for a table that is broadcast to the shape that the indices run over."""
    own = indices[len(indices) - table.rank :]
    return at(table, *(0 if size == 1 else index for size, index in zip(table.shape, own, strict=True)))


@composite("checked")
def _checked(index: Value, size: int) -> Value:
    return gather(constant(np.arange(size)), index, 0)


def checked(index: Term, size: int) -> Term:
    """An index from the model's data. A negative one counts from the end; one outside fails the run."""
    require(index.value.dtype.kind in "iu", f"indices are {index.value.dtype}, not integers")
    return Term(apply("checked", index.value, size=size))


@dataclass(frozen=True, eq=False)
class Formula:
    """`body` takes the indices into `shape` and `over`, then the node's inputs, and works on scalars only."""

    shape: Shape
    over: Shape
    kind: str
    body: Graph

    @property
    def result(self) -> Value:
        (only,) = self.body.outputs.values()
        return only


def _spread(*tables: Value, formula: Formula) -> Value:
    """The same formula on whole grids of indices."""
    space = formula.shape + formula.over
    grids = [constant(grid) for grid in np.indices(space, np.int64, sparse=True)]
    (terms,) = inline(formula.body, [*grids, *tables])
    terms = expand(terms, space)
    if formula.over:
        terms = reduce(terms, formula.kind, range(len(formula.shape), len(space)))
    return reshape(terms, formula.shape)


def _type(*_: Value, formula: Formula) -> Type:
    return formula.shape, formula.result.dtype


def _compute(*arrays: Array, formula: Formula) -> Array:
    return _spread(*map(constant, arrays), formula=formula).array


OPERATORS["index_map"] = Operator(_type, _compute, "other", _spread)


def formula_of(
    shape: Iterable[int], element: Callable[..., Term], over: Iterable[int] = (), kind: str = "sum"
) -> tuple[Formula, list[Value]]:
    """The formula, and the tensors that it reads."""
    sizes, reduced = tuple(map(int, shape)), tuple(map(int, over))
    indices = [placeholder((), np.int64) for _ in sizes + reduced]
    body, tables = trace(lambda *values: [element(*map(Term, values)).value], indices, tables=True)
    assert all(node.output.rank == 0 for node in body.nodes), "a formula works on scalars"
    return Formula(sizes, reduced, kind, body), tables


def index_map(
    shape: Iterable[int], element: Callable[..., Term], over: Iterable[int] = (), kind: str = "sum"
) -> Value:
    """`element` takes an index for each axis of `shape`, and one for each axis `over` which it is reduced."""
    formula, tables = formula_of(shape, element, over, kind)
    return apply("index_map", *tables, formula=formula)
