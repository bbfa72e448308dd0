"""What the kernels that work row by row share."""

from collections.abc import Iterator

import numpy as np

from edgewright.ir.graph import Node, Shape
from edgewright.kernels.frame import Frame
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
