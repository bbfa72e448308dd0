"""Float matrix products whose right side is computed, and so is packed as the model runs."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from edgewright.ir.graph import Array
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.folds import fold_along
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.panels import Panels
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import all_floats, each_row, lanes_of, loads
from edgewright.kernels.strided import contiguous, operands, placed, reads_views
from edgewright.kernels.tile import Right, accumulate, choose_tile, tiles
from edgewright.kernels.transpose import turned
from edgewright.kernels.view import View
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer

Panel = Callable[[Index, Index, int], Right]  # the first row, the first column and the count of columns
PACKED_FROM = 16  # rows; fewer read a right side of contiguous rows where it lies


class Product:
    """[rows, depth] times [depth, columns], in panels of `width` columns."""

    def __init__(self, f: Frame, rows: int, depth: int, columns: int) -> None:
        self.f, self.rows, self.depth, self.columns = f, rows, depth, columns
        self.multiplier = f.isa.multipliers["float32"]
        self.cycles, self.height, vectors = choose_tile(
            self.multiplier, f.isa.registers, rows, -(-columns // f.lanes), depth, any_rows=f.cpu.one_packing
        )
        self.width = vectors * f.lanes

    def room(self, right: View, rows: int) -> Pointer | None:
        """Scratch memory for a matrix like `right`, if packing it pays for so many rows."""
        if contiguous(right) and rows < PACKED_FROM:
            return None
        return self.f.scratch(right.shape[-2] * aligned(right.shape[-1], self.f.lanes))

    def _pack(self, right: View, target: Pointer) -> None:
        f, (depth, count) = self.f, right.shape
        width = aligned(count, f.lanes)
        if contiguous(right):
            for step in f.loop(0, depth):
                f.store(target + step * width, loads(f, right.at(step), count))
            return
        for column, columns in f.chunks(count, f.lanes):
            for step, steps in f.chunks(depth, f.lanes):
                vectors = turned(f, right.at(step, column), right.strides[1], columns, steps)
                for i, vector in enumerate(vectors):
                    f.store(target + ((step + i) * width + column), [vector])

    def computed(self, right: View, room: Pointer | None) -> Panel:
        """Packs `right`, whose rows or columns are contiguous, into `room`; with None, reads it in place."""
        f, (depth, columns) = self.f, right.shape
        if room:
            for column, count in f.chunks(columns, self.width):
                self._pack(View(right.at(0, column), (depth, count), right.strides), room + column * depth)

        def panel(first: Index, column: Index, count: int) -> Right:
            stride = aligned(count, f.lanes) if room else right.strides[0]
            start = f.hold((room + column * depth if room else right.at(0, column)) + first * stride)
            used = f.counts(stride if room else count)
            return lambda step, vector: f.load(start + (step * stride + vector * f.lanes), used[vector])

        return panel

    def constant(self, right: Array) -> Panel:
        panels = Panels(self.f, self.multiplier, right.T[None, :, None], self.width)
        return lambda first, column, count: panels.reader(0, column, count, first)

    def sums(
        self, left: View, panel: Panel, columns: int = 0, corner: tuple[Index, Index] = (0, 0)
    ) -> Iterator[tuple[Index, Index, list[Vec], int]]:
        """Loops over the product with the right side's block at `corner`: row, column, vectors and count."""
        f = self.f
        for column, count in f.chunks(columns or self.columns, self.width):
            for row, height in tiles(f, left.shape[0], self.height):
                sums = [[f.splat(0) for _ in f.counts(count)] for _ in range(height)]
                first = f.hold(left.at(row))
                rows = [first + i * left.strides[0] for i in range(height)]
                right = panel(corner[0], corner[1] + column, count)
                accumulate(f, self.multiplier, sums, rows, right, left.shape[1])
                for i, results in enumerate(sums):
                    yield row + i, column, results, count


def matrix(view: View, *index: Index, rows: int = 0) -> View:
    """The matrix at an index of the leading axes; or, given a first row too, so many of its `rows`."""
    return View(view.at(*index), (rows or view.shape[-2], view.shape[-1]), view.strides[-2:])


reads_views("matmul", lambda i, view: contiguous(view) or (i == 1 and contiguous(view, -2)))


def _dots(f: Frame, a: View, b: View) -> Iterator[tuple[tuple[Index, ...], list[Vec], int]]:
    """With a column or two, a tile would leave most lanes empty, so the lanes run along the sum."""

    def dot(row: Pointer, column: Pointer) -> Vec:
        return fold_along(f, "sum", a.shape[-1], lambda at, n: f.load(row + at, n) * f.load(column + at, n))

    shape = (*a.shape[:-1], b.shape[-1])
    for index in each_row(f, shape, math.prod(shape) * a.shape[-1] / f.lanes):
        yield index, [dot(a.at(*index[:-1]), b.at(*index[:-2], 0, index[-1]))], 1


def _tiled(f: Frame, a: View, b: View) -> Iterator[tuple[tuple[Index, ...], list[Vec], int]]:
    product, batch = Product(f, a.shape[-2], *b.shape[-2:]), a.shape[:-2]
    room = product.room(View(b.pointer, (product.depth, product.width), b.strides[-2:]), product.rows)
    cycles = product.cycles * math.prod(batch)
    for (*index, column), count in f.split_loops((*batch, product.columns), cycles, product.width):
        panel = product.computed(View(b.at(*index, 0, column), (product.depth, count), b.strides[-2:]), room)
        for row, _, results, _ in product.sums(matrix(a, *index), panel, count):
            yield (*index, row, column), results, count


@kernel("matmul", "strided_matmul", when=all_floats, fuses=True)
def matmul(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    a, b, *bias = operands(f, node)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (side.broadcast((*batch, *side.shape[-2:])) for side in (a, b))
    narrow = b.shape[-1] <= max(f.lanes // 4, 1) and contiguous(b, -2) and a.shape[-1] >= 2 * f.lanes
    for index, results, count in (_dots if narrow else _tiled)(f, a, b):
        for shifts in bias:
            parts = (f.load(shifts.at(at), lanes) for at, lanes in lanes_of(f, index[-1], count))
            results = [result + part for result, part in zip(results, parts, strict=True)]
        out.store(placed(node, *index), results, count)
