"""3 x 3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016), in float.

A tile of m x m outputs takes (m + 2)^2 multiplies for each pair of channels, not 9 m^2. The weights grow by
(m + 2)^2 / 9.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from edgewright.ir.graph import Node, Shape
from edgewright.ir.linear import Window
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.operators import Filter
from edgewright.kernels.panels import Panels, padded
from edgewright.kernels.stage import Needs, Rows, Stage, Targets
from edgewright.kernels.tile import Prefetcher, accumulate, choose_tile
from edgewright.kernels.view import View
from edgewright.simd.builder import Vec
from edgewright.simd.code import Span
from edgewright.simd.index import Index
from edgewright.targets.cpu import Cpu

Transform = Callable[[Sequence[Vec]], list[Vec]]


def _plus(a: Vec, factor: float, b: Vec) -> Vec:
    return a.builder.op("fma", b, factor, a)


def _inputs_of_2(d: Sequence[Vec]) -> list[Vec]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _outputs_of_2(p: Sequence[Vec]) -> list[Vec]:
    return [p[0] + p[1] + p[2], p[1] - p[2] + p[3]]


def _inputs_of_4(d: Sequence[Vec]) -> list[Vec]:
    even, odd = _plus(d[4], -4, d[2]), _plus(d[3], -4, d[1])
    near, far = d[4] - d[2], d[3] - d[1]
    first, last = _plus(near, 4, d[0] - d[2]), _plus(d[5] - d[3], -4, far)
    return [first, even + odd, even - odd, _plus(near, 2, far), _plus(near, -2, far), last]


def _outputs_of_4(p: Sequence[Vec]) -> list[Vec]:
    even, odd, far_even, far_odd = p[1] + p[2], p[1] - p[2], p[3] + p[4], p[3] - p[4]
    return [
        p[0] + even + far_even,
        _plus(odd, 2, far_odd),
        _plus(even, 4, far_even),
        _plus(odd, 8, far_odd) + p[5],
    ]


# By m: what is done to a filter, to the inputs and to the products, along each axis.
TRANSFORMS: dict[int, tuple[np.ndarray, Transform, Transform]] = {
    2: (np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2, _inputs_of_2, _outputs_of_2),
    4: (
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        _inputs_of_4,
        _outputs_of_4,
    ),
}


def suits(node: Node | None) -> bool:
    filter = node.attrs["filter"] if node and node.op == "dense" else None
    if not filter or not filter.window or filter.weights.dtype != np.float32 or filter.planar:
        return False
    plain = filter.window == Window.of((3, 3), pads=filter.window.pads) and filter.groups == 1
    return plain and min(filter.weights.shape[::3]) >= 8 and bool(np.isfinite(filter.weights).all())


def sizes(node: Node | None, cpu: Cpu) -> tuple[int, ...]:
    """Of the tiles that are worth an estimate; 0 stands for a direct convolution."""
    if not node or not suits(node) or cpu.small:
        return (0,)
    if cpu.one_packing:  # the larger tile pays only while its weights stay near the core
        return (4 if node.attrs["filter"].weights.nbytes < cpu.l2_bytes / 2 else 2,)
    return (0, *TRANSFORMS)


class Winograd(Stage):
    """Transforms a band's inputs; then, a panel at a time, multiplies them and transforms the products."""

    def __init__(self, group: Group, shape: Shape, cpu: Cpu, ways: int, size: int) -> None:
        super().__init__(group, shape, cpu, ways)
        assert group.anchor
        self.filter: Filter = group.anchor.attrs["filter"]
        assert self.filter.window
        self.window, self.row_step, self.name = self.filter.window, size, f"winograd {size}x{size}"
        self.size, self.points = size, (size + 2) ** 2
        self.inputs, self.across = self.filter.weights.shape[3], -(-self.width // size)
        left, right = self.window.pads[1]
        self.needs = Needs("pixels", (left, right + -self.width % size), fill_row=True)
        self.weight_bytes = self.filter.weights.nbytes * self.points // 9
        self.multiplier = self.isa.multipliers["float32"]

    def with_registers(self, registers: int) -> Stage:
        return Winograd(self.group, self.shape, replace(self.cpu, registers=registers), self.ways, self.size)

    def _tiles(self, band: int) -> int:
        return -(-band // self.size) * self.across

    def _tile(self, band: int) -> tuple[float, int, int]:
        vectors = -(-self.channels // self.isa.lanes)
        return choose_tile(
            self.multiplier,
            self.isa.registers,
            self._tiles(band),
            vectors,
            self.inputs,
            self.ways,
            even=True,
            any_rows=self.cpu.one_packing,
        )

    def granule(self, band: int) -> int:
        return self._tile(band)[2] * self.isa.lanes

    def working_bytes(self, band: int) -> int:
        return 4 * self.points * self._tiles(band) * (self.inputs + self.granule(band))

    def cycles(self, band: int) -> float:
        # Every part transforms all the inputs.
        vectors = (self.inputs * self.ways + self.channels) / self.isa.lanes
        each = self._tile(band)[0] * self.ways / self._tiles(band) + vectors * (1 + self.size / 4)
        return self.images * self._tiles(self.height) * self.points * each + self.epilogue_cycles

    def prepare(self, f: Frame, band: int) -> None:
        self.band = band
        _, self.tile_rows, vectors = self._tile(band)
        self.panel, count = vectors * f.lanes, aligned(self._tiles(band), self.tile_rows)
        spread = np.kron(*[TRANSFORMS[self.size][0]] * 2).astype(np.float32)
        weights = spread @ self.filter.weights.reshape(self.channels, 9, self.inputs)
        self.panels = Panels(f, self.multiplier, weights[None], self.panel)
        self.bias = f.pack(padded(self.filter.bias, 0, f.lanes))

        def by_point(channels: int) -> View:
            # An odd number of cache lines apart, so that a tile's points do not all fall in one set.
            apart = aligned(count * channels, 32) + 16
            return View(f.scratch(self.points * apart), (self.points, count, channels), (apart, channels, 1))

        self.spread, self.products = by_point(aligned(self.inputs, f.lanes)), by_point(self.panel)

    def emit(self, f: Frame, source: Rows | None, targets: Targets, rows: Span, channels: Span) -> None:
        assert source
        for y in f.loop(*rows, self.size):
            self._spread(f, source, y, (y - rows[0]) // self.size * self.across)
        count = f.let((rows[1] - rows[0] + self.size - 1) // self.size * self.across)
        reuse = -(-self._tiles(self.band) // self.tile_rows)
        for column, width in f.chunks(self.channels, self.panel, channels):
            ahead = Prefetcher.of(
                f, self.panels.start(0, column), self.weight_bytes, width * 4, self.inputs, reuse
            )
            for point in f.loop(0, self.points):
                right = self.panels.reader(0, column, width, point * self.panels.run_steps)
                for tile in f.loop(0, count, self.tile_rows):
                    sums = [[f.splat(0) for _ in f.counts(width)] for _ in range(self.tile_rows)]
                    start = f.hold(self.spread.at(point, tile))
                    left = [start + row * self.spread.strides[1] for row in range(self.tile_rows)]
                    accumulate(f, self.multiplier, sums, left, right, self.inputs, slack=True, ahead=ahead)
                    for row, results in enumerate(sums):
                        f.store(self.products.at(point, tile + row), results)
            for y in f.loop(*rows, self.size):
                self._gather(f, targets, y, (y - rows[0]) // self.size * self.across, column, width)

    def _spread(self, f: Frame, source: Rows, y: Index, first: Index) -> None:
        side, transform = self.size + 2, TRANSFORMS[self.size][1]
        (above, below), (left, _) = self.window.pads
        row_of, _ = source.under(f, Window.of((side, 1), pads=[(above, below + self.size - 1), (0, 0)]), y)
        for x in f.loop(0, self.across):
            for channel, count in f.chunks(self.inputs, f.lanes):
                columns = [
                    transform(
                        [f.load(row_of(i).at(x * self.size - left + j, channel), count) for i in range(side)]
                    )
                    for j in range(side)
                ]
                for i, row in enumerate(zip(*columns, strict=True)):
                    for j, value in enumerate(transform(row)):
                        f.store(self.spread.at(i * side + j, first + x, channel), [value])

    def _gather(self, f: Frame, targets: Targets, y: Index, first: Index, column: Index, width: int) -> None:
        side, transform = self.size + 2, TRANSFORMS[self.size][2]
        for x, pixels in f.chunks(self.width, self.size):
            for channel, count in f.chunks(width, f.lanes):
                points = itertools.product(range(side), repeat=2)
                p = {
                    (i, j): f.load(self.products.at(i * side + j, first + x // self.size, channel))
                    for i, j in points
                }
                p[1, 1] += f.load(self.bias + (column + channel))  # every output counts this point once
                columns = [transform([p[i, j] for i in range(side)]) for j in range(side)]
                for i, row in enumerate(zip(*columns, strict=True)):
                    sure = i < (self.height % self.size or self.size)
                    with nullcontext() if sure else f.block(f"if ({y + i} < {self.height})"):
                        out = targets(y + i)
                        for j, value in enumerate(transform(row)[:pixels]):
                            out.store((x + j, column + channel), [value], count)
