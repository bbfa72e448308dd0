"""What is known at build time of the small integer tensors that count rows: their range, and their sums.

So min(count, 300) is at most 300, and count + (300 - count) is exactly 300.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from edgewright.ir.graph import Array, DType, Node, Value, ancestors, constant
from edgewright.ir.operator import OPERATORS

MOST_ELEMENTS = 1024  # a larger tensor is data, not sizes


@dataclass(frozen=True, eq=False)
class _Unknown:
    low: int
    high: int


@dataclass(frozen=True)
class Size:
    """A whole number plus multiples of unknowns."""

    number: int
    terms: frozenset[tuple[_Unknown, int]] = frozenset()

    @staticmethod
    def between(low: int, high: int) -> Size:
        return Size(low) if low == high else Size(0, frozenset([(_Unknown(low, high), 1)]))

    @property
    def low(self) -> int:
        return self.number + sum(min(x.low * times, x.high * times) for x, times in self.terms)

    @property
    def high(self) -> int:
        return -(self * Size(-1)).low

    def __add__(self, other: Size) -> Size:
        terms = Counter(dict(self.terms))
        terms.update(dict(other.terms))
        return Size(self.number + other.number, frozenset(term for term in terms.items() if term[1]))

    def __sub__(self, other: Size) -> Size:
        return self + other * Size(-1)

    def __mul__(self, other: Size) -> Size:
        if self.terms and other.terms:
            return _span(
                *(a * b for a, b in itertools.product((self.low, self.high), (other.low, other.high)))
            )
        factor = self.number if other.terms else other.number
        terms = frozenset((x, times * factor) for x, times in self.terms | other.terms if factor)
        return Size(self.number * other.number, terms)


def _span(*numbers: int) -> Size:
    return Size.between(min(numbers), max(numbers))


def _any(dtype: DType) -> Size:
    return _span(0, 1) if dtype.kind == "b" else _span(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _minimum(a: Size, b: Size) -> Size:
    if (a - b).high <= 0:
        return a
    return b if (b - a).high <= 0 else _span(min(a.low, b.low), min(a.high, b.high))


def _maximum(a: Size, b: Size) -> Size:
    return _minimum(a * Size(-1), b * Size(-1)) * Size(-1)


def _quotient(a: Size, b: Size) -> Size | None:
    if b.low <= 0 or a.low < 0:
        return None
    if not b.terms and all(n % b.number == 0 for n in (a.number, *(times for _, times in a.terms))):
        return Size(a.number // b.number, frozenset((x, times // b.number) for x, times in a.terms))
    return _span(a.low // b.high, a.high // b.low)


def _equal(a: Size, b: Size) -> Size:
    return _span(int(a == b), int((a - b).low <= 0 <= (a - b).high))


def _where(condition: Size, a: Size, b: Size) -> Size:
    if condition.low or a == b:
        return a
    return _span(a.low, a.high, b.low, b.high) if condition.high else b


def _clip(x: Size, low: float, high: float) -> Size:
    x = _maximum(x, Size(int(low))) if np.isfinite(low) else x
    return _minimum(x, Size(int(high))) if np.isfinite(high) else x


_ELEMENTWISE: dict[str, Callable[..., Size | None]] = {
    "add": Size.__add__,
    "sub": Size.__sub__,
    "mul": Size.__mul__,
    "neg": lambda x: x * Size(-1),
    "div": _quotient,
    "minimum": _minimum,
    "maximum": _maximum,
    "clip": _clip,
    "equal": _equal,
    "less": lambda a, b: _span(int((a - b).high < 0), int((a - b).low < 0)),
    "where": _where,
    "cast": lambda x, dtype: x,
}
_REDUCTIONS = {"sum": Size.__add__, "prod": Size.__mul__, "min": _minimum, "max": _maximum}
_known: WeakKeyDictionary[Value, Array] = WeakKeyDictionary()


def _could_count(x: Value) -> bool:
    return x.dtype.kind in "biu" and not x.quant and x.size <= MOST_ELEMENTS


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _followed(node: Node) -> bool:
    plain = node.op in (
        *_ELEMENTWISE,
        "reduce",
        "reshape",
        "transpose",
        "expand",
        "slice",
        "concat",
        "gather",
    )
    return plain and node.output not in _known and all(map(_could_count, node.inputs + node.outputs))


def _result(node: Node) -> Array:
    """None for each element of which nothing is known."""
    inputs = list(map(sizes_of, node.inputs))
    if node.op in _ELEMENTWISE:
        return _each(lambda *sizes: _ELEMENTWISE[node.op](*sizes, **node.attrs), *inputs)
    if node.op == "reduce" and inputs[0].size:
        result, join = inputs[0], np.frompyfunc(_REDUCTIONS[node.attrs["kind"]], 2, 1)
        for axis in node.attrs["axes"]:
            result = join.reduce(result, axis, keepdims=True)
        return result
    if node.op == "gather" and node.inputs[1].data is not None:
        inputs[1] = node.inputs[1].array
    elif node.op == "gather" and inputs[0].shape[node.attrs["axis"]] == 1:
        inputs[1] = np.zeros(node.inputs[1].shape, int)  # any other index fails the run
    elif node.op in ("gather", "reduce"):
        return np.full(node.output.shape, None)
    return np.asarray(OPERATORS[node.op].compute(*inputs, **node.attrs), object)


def _learn(x: Value, sizes: Array) -> None:
    """A result that may not fit its type has wrapped around, and may be anything."""
    room = _any(x.dtype)
    _known[x] = _each(
        lambda n: n if n and room.low <= n.low and n.high <= room.high else _any(x.dtype), sizes
    )


def sizes_of(x: Value) -> Array:
    """A Size for each element."""
    if x.data is not None:
        return _each(lambda number: Size(int(number)), x.data)
    for node in ancestors([x], _followed):
        _learn(node.output, _result(node))
    if x not in _known:
        _learn(x, np.full(x.shape, None))
    return _known[x]


def size_of(x: Value) -> Size:
    size: Size = sizes_of(x).item()
    return size


def counts_rows(item: object) -> bool:
    """Whether it is computed from the count of a tensor whose size depends on the data."""
    return isinstance(item, Value) and item in _known


def folded(item: Any) -> Any:
    """A constant, if the counts that it is computed from make no difference to it."""
    if not isinstance(item, Value) or item.data is not None or not _could_count(item):
        return item
    sizes = sizes_of(item)
    if any(size.terms for size in sizes.flat):
        return item
    return constant(_each(lambda size: size.number, sizes), item.dtype)
