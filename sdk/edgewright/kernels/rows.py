"""What the kernels that work row by row share."""

import functools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from edgewright.ir.graph import Node, Shape
from edgewright.kernels.frame import Frame
from edgewright.kernels.reduce import BLOCK
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer

CHAINS = 4  # independent sums, to hide the latency of an addition


def all_floats(node: Node) -> bool:
    return all(value.size and value.dtype == np.float32 for value in node.inputs + node.outputs)


def each_row(f: Frame, shape: Shape, cycles: float) -> Iterator[tuple[Index, ...]]:
    """Loops over this part's share of the indices of `shape`."""
    for index, _ in f.split_loops((*shape, 1), cycles):
        yield index[:-1]


def lanes_of(f: Frame, start: Index, count: int) -> list[tuple[Index, int]]:
    """The start and the used lanes of each vector of a run."""
    return [(start + i * f.lanes, lanes) for i, lanes in enumerate(f.counts(count))]


def loads(f: Frame, source: Pointer, count: int) -> list[Vec]:
    return [f.load(source + at, lanes) for at, lanes in lanes_of(f, 0, count)]


def sum_down(
    f: Frame, rows: int, vectors: int, terms: Callable[[Index], list[Vec]], first: Index = 0
) -> list[Vec]:
    """The sums of `terms(row)`, lane by lane. Long sums go in blocks, which keeps their rounding small."""
    totals = [f.splat(0) for _ in range(vectors)]
    blocks = rows > 2 * BLOCK
    for row, height in f.chunks(rows, BLOCK if blocks else 1):
        parts = sum_down(f, height, vectors, terms, first + row) if blocks else terms(first + row)
        for total, part in zip(totals, parts, strict=True):
            total.set(total + part)
    return totals


def sum_along(f: Frame, length: int, term: Callable[[Index, int], Vec]) -> Vec:
    """The sum of `term(start, lanes)` over a run, in every lane."""
    width = CHAINS * f.lanes
    whole, rest = divmod(length, width)

    def terms(start: Index, count: int) -> list[Vec]:
        return [f.first(term(at, lanes), lanes, 0) for at, lanes in lanes_of(f, start, count)]

    parts = sum_down(f, whole, CHAINS, lambda row: terms(row * width, width)) if whole else []
    return f.splat(f.total("sum", functools.reduce(operator.add, parts + terms(whole * width, rest))))
