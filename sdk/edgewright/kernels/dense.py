"""Convolution and matrix products with constant weights, in float or integers."""

import numpy as np

from edgewright.ir.graph import Array, DType, Shape
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.operators import Filter
from edgewright.kernels.panels import Panels, padded
from edgewright.kernels.stage import POINT, Needs, Rows, Stage, Targets
from edgewright.kernels.tile import Prefetcher, accumulate, choose_tile, swap_blocks, tiles
from edgewright.simd.code import Span
from edgewright.simd.index import Index
from edgewright.simd.isa import InstructionSet, Multiplier
from edgewright.targets.cpu import Cpu

UNROLLED_STEPS = 9  # a filter this short is straight-line code
BLOCKS_FROM = 32  # elements in a run; in shorter ones, turning rows into blocks costs more than it saves


def multiplier_for(isa: InstructionSet, activation: DType, weight: DType) -> Multiplier:
    if activation == np.int16:
        return isa.multipliers["int16" if weight == np.int8 else "int16x16"]
    return isa.multipliers["float32" if activation == np.float32 else "int8"]


class Dense(Stage):
    """Each row of the filter is a few runs of adjacent input elements, and a tile sums run after run."""

    def __init__(self, group: Group, shape: Shape, cpu: Cpu, ways: int = 1) -> None:
        super().__init__(group, shape, cpu, ways)
        assert group.anchor
        self.filter: Filter = group.anchor.attrs["filter"]
        self.window = self.filter.window or POINT
        self.name = "conv" if self.filter.window else "matmul"
        self.groups = self.filter.groups
        self.pointwise, self.in_slabs = self.filter.window is None, self.groups == 1
        self.multiplier = multiplier_for(self.isa, group.anchor.inputs[0].dtype, self.filter.weights.dtype)
        self.runs = self._runs()
        _, self.columns, taps, runs, length = self.runs.shape
        if self.multiplier is self.isa.multipliers.get("int8") and length >= BLOCKS_FROM and self.width > 1:
            self.multiplier = self.isa.multipliers.get("int8-blocks", self.multiplier)
        self.steps = taps * runs * -(-length // self.multiplier.depth)
        self.unrolled = self.steps <= UNROLLED_STEPS
        # Rows outside the image are skipped, unless the bias counts on the zero point being there.
        fill_row = any(self.window.pads[0]) and (self.unrolled or self.filter.zero != 0)
        layout = "planes" if self.filter.planar else "pixels"
        self.needs = Needs(layout, self.window.pads[1], self.filter.zero, fill_row)
        self.weight_bytes = self.filter.weights.nbytes // (2 if self.filter.bits == 4 else 1)
        vectors, whole = -(-self.columns // self.isa.lanes), 4 // group.output.dtype.itemsize
        registers = self.isa.registers - 2 * bool(self.filter.bits)
        self.row_cycles, self.tile_rows, self.tile_vectors = choose_tile(
            self.multiplier, registers, self.width, vectors, self.steps, ways, whole
        )

    def _runs(self) -> Array:
        """The weights as [groups, columns, filter rows, runs, length]."""
        filter = self.filter
        weights = filter.weights.reshape(filter.groups, -1, *filter.weights.shape[1:])
        if filter.planar:
            return weights.swapaxes(3, 4)
        if filter.scales is not None and filter.scales.shape[1] > 1:
            return weights.reshape(*weights.shape[:3], filter.scales.shape[1], -1)
        if filter.groups == 1 and self.window.dilations[1] == 1:
            return weights.reshape(*weights.shape[:3], 1, -1)
        return weights

    def granule(self, band: int) -> int:
        return self.tile_vectors * self.isa.lanes if self.groups == 1 else self.channels

    def cycles(self, band: int) -> float:
        return self.row_cycles * self.ways * self.groups * self.images * self.height + self.epilogue_cycles

    def prepare(self, f: Frame, band: int) -> None:
        filter, (groups, columns, *_, length) = self.filter, self.runs.shape
        scales = None if filter.scales is None else filter.scales.reshape(groups, columns, -1)
        weights = self.runs.reshape(groups, columns, -1, length)
        self.panels = Panels(f, self.multiplier, weights, self.tile_vectors * f.lanes, scales, filter.bits)
        self.panel_tiles = band * -(-self.width // self.tile_rows)
        self.ahead: Prefetcher | None = None
        bias = filter.bias
        if filter.zero:
            bias = (bias - filter.zero * filter.weights.sum((1, 2, 3), np.int64)).astype(np.int32)
        self.bias = f.pack(padded(bias.reshape(groups, columns), 1, f.lanes))

    def begin_slab(self, f: Frame, column: Index, count: int, group: Index = 0) -> None:
        if self.panel_tiles > 1:
            start, size = self.panels.start(group, column), self.panels.weights.dtype.itemsize
            step_bytes = aligned(count, f.lanes) * self.multiplier.depth * size // self.panels.unit
            self.ahead = Prefetcher.of(f, start, self.weight_bytes, step_bytes, self.steps, self.panel_tiles)

    def emit(self, f: Frame, source: Rows | None, targets: Targets, rows: Span, channels: Span) -> None:
        for group in f.loop(0, self.groups):
            for column, count in f.chunks(
                self.columns, self.tile_vectors * f.lanes, channels if self.in_slabs else None
            ):
                self.begin_slab(f, column, count, group)
                self.emit_slab(f, source, targets, rows, column, count, group)

    def emit_slab(
        self,
        f: Frame,
        source: Rows | None,
        targets: Targets,
        rows: Span,
        column: Index,
        count: int,
        group: Index = 0,
    ) -> None:
        """One panel of the weights, since `begin_slab`."""
        assert source
        for y in f.loop(*rows):
            self._row(f, source, targets, y, group, column, count)

    def _row(
        self, f: Frame, source: Rows, targets: Targets, y: Index, group: Index, column: Index, count: int
    ) -> None:
        panels, window, (_, _, _, runs, length) = self.panels, self.window, self.runs.shape
        row_of, taps = source.under(f, window, y)
        out = targets(y)
        vectors = range(len(f.counts(count)))
        bias = f.hold(self.bias + (group * panels.columns + column))
        scaled_last = panels.scales is not None and panels.blocks == 1
        for x, pixels in tiles(f, self.width, self.tile_rows, bool(self.multiplier.blocks)):
            sums = [
                [f.splat(0) for _ in vectors] if scaled_last else f.loads(bias, len(vectors))
                for _ in range(pixels)
            ]
            sums = swap_blocks(f, self.multiplier, sums)
            for tap in f.loop(*taps, unroll=self.unrolled):
                row = row_of(tap)
                across, down = row.strides
                corner = row.at(
                    x * window.strides[1] - window.pads[1][0], group * self.filter.weights.shape[-1]
                )
                apart = (
                    down
                    if self.filter.planar
                    else length
                    if panels.blocks > 1
                    else across * window.dilations[1]
                )
                for run in f.loop(0, runs, unroll=self.unrolled):
                    start = f.hold(corner + run * apart)
                    left = [start + pixel * window.strides[1] * across for pixel in range(pixels)]
                    right = panels.reader(group, column, count, (tap * runs + run) * panels.run_steps, run)
                    accumulate(
                        f, self.multiplier, sums, left, right, length, source.slack, panels.unit, self.ahead
                    )
            for pixel, results in enumerate(swap_blocks(f, self.multiplier, sums)[:pixels]):
                if scaled_last:
                    scales = [f.load(panels.scale(group, column, count, 0, i)) for i in vectors]
                    results = [
                        f.op("fma", results[i], scales[i], f.load(bias + i * f.lanes)) for i in vectors
                    ]
                out.store((x + pixel, group * self.columns + column), results, count)
