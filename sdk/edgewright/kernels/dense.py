"""Convolution and matrix products with constant weights, in float or integers."""

from collections.abc import Callable

import numpy as np

from edgewright.ir.graph import Array, DType, Shape
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.operators import Filter
from edgewright.kernels.panels import Panels, padded
from edgewright.kernels.stage import POINT, Needs, Rows, Stage, Targets
from edgewright.kernels.sums import Totals, is_long, swap_blocks, widened, zeros
from edgewright.kernels.tile import Prefetcher, accumulate, choose_tile, tiles
from edgewright.kernels.view import View
from edgewright.simd.builder import Vec
from edgewright.simd.code import Span
from edgewright.simd.index import Index, least, most
from edgewright.simd.isa import InstructionSet, Multiplier
from edgewright.targets.cpu import Cpu

UNROLLED_STEPS = 9  # a filter this short is straight-line code


def multiplier_for(isa: InstructionSet, activation: DType, weight: DType) -> Multiplier:
    if activation == np.int16:
        return isa.multipliers["int16" if weight == np.int8 else "int16x16"]
    return isa.multipliers[activation.name if activation.kind == "f" else "int8"]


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
        long = self.isa.multipliers.get("int8-long") if self.multiplier.activation.itemsize == 1 else None
        one_row = self.width == 1 and not cpu.one_packing
        if long and length >= long.shortest and not (long.blocks and one_row):
            self.multiplier = long
        self.steps = taps * runs * -(-length // self.multiplier.depth)
        self.unrolled = self.steps <= UNROLLED_STEPS
        # Rows outside the image are skipped, but straight-line code reads a row of zero points there.
        fill_row = any(self.window.pads[0]) and self.unrolled
        layout = "planes" if self.filter.planar else "pixels"
        self.needs = Needs(layout, self.window.pads[1], self.filter.zero, fill_row)
        self.weight_bytes = self.filter.weights.nbytes // (2 if self.filter.bits == 4 else 1)
        span = self.multiplier.span
        vectors = -(-self.columns // (self.isa.lanes * span))
        whole = max(1, 4 // (group.output.dtype.itemsize * span))
        registers = self.isa.registers - 2 * bool(self.filter.bits)
        self.row_cycles, self.tile_rows, across = choose_tile(
            self.multiplier, registers, self.width, vectors, self.steps, ways, whole, any_rows=cpu.one_packing
        )
        self.tile_vectors = across * span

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
        biases = self._biases().reshape(-1, groups, columns)
        self.bias = f.pack(padded(biases, 2, self.panels.lanes))

    def _biases(self) -> Array:
        """Less the zero point's part of the sum. Rows near an edge, which skip taps, have their own."""
        filter, window = self.filter, self.window
        self.top, self.last_inner = 0, self.height - 1
        if not filter.zero:
            return filter.bias
        assert self.source
        rows = np.arange(self.height)[:, None] * window.strides[0] - window.pads[0][0]
        rows = rows + np.arange(window.taps[0]) * window.dilations[0]
        read = np.ones(rows.shape, bool)
        if filter.window and not self.needs.fill_row:
            read = (rows >= 0) & (rows < self.source.shape[2 if filter.planar else 1])
        inner = np.flatnonzero(read.all(1))
        self.top, self.last_inner = (int(inner[0]), int(inner[-1])) if inner.size else (self.height - 1,) * 2
        read = np.delete(read, range(self.top + 1, self.last_inner + 1), 0)
        return (filter.bias - filter.zero * (read @ filter.weights.sum((2, 3), np.int64).T)).astype(np.int32)

    def _bias_row(self, y: Index) -> Index:
        above = least(y, self.top) if self.top else 0
        return above + (most(y - self.last_inner, 0) if self.last_inner < self.height - 1 else 0)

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
        m, panels = self.multiplier, self.panels
        under, out = source.under(f, self.window, y), targets(y)
        vectors = len(f.counts(count))
        bias = f.hold(self.bias + ((self._bias_row(y) * self.groups + group) * panels.columns + column))
        scaled_last = panels.scales is not None and panels.blocks == 1
        long = is_long(m, self.runs[0, 0].size)
        bias_last = scaled_last or long or m.sums is not None
        for x, pixels in tiles(f, self.width, self.tile_rows, bool(m.blocks)):
            if bias_last:
                sums = zeros(f, m, pixels, vectors)
            else:
                sums = swap_blocks(f, m, [f.loads(bias, vectors) for _ in range(pixels)])
            totals = Totals(f, m, sums) if long else None
            self._taps(f, source, under, sums, totals, (x, pixels), (group, column, count))
            for pixel, registers in enumerate(swap_blocks(f, m, sums)[:pixels]):
                results = (totals.row(pixel) if totals else list(widened(f, m, registers)))[:vectors]
                for i, result in enumerate(results if bias_last else ()):
                    shift = f.load(bias + i * f.lanes)
                    if scaled_last:
                        results[i] = f.op(
                            "fma", result, f.load(panels.scale(group, column, count, 0, i)), shift
                        )
                    else:
                        results[i] = f.op("add" if shift.kind == "float" else "add_int", result, shift)
                out.store((x + pixel, group * self.columns + column), results, count)

    def _taps(
        self,
        f: Frame,
        source: Rows,
        under: tuple[Callable[[Index], View], Span],
        sums: list[list[Vec]],
        totals: Totals | None,
        tile: tuple[Index, int],
        panel: tuple[Index, Index, int],
    ) -> None:
        """The whole filter, for a tile's first pixel and pixels, and a panel's group, column and count."""
        m, panels, window, (runs, length) = self.multiplier, self.panels, self.window, self.runs.shape[3:]
        (row_of, taps), (x, pixels), stride = under, tile, window.strides[1]
        whole = m.whole_run if source.slack or length % m.depth == 0 else None
        by_run = totals if is_long(m, runs * length) else None
        for tap in f.loop(*taps, unroll=self.unrolled):
            row = row_of(tap)
            across, down = row.strides
            corner = row.at(x * stride - window.pads[1][0], panel[0] * self.filter.weights.shape[-1])
            apart = (
                down if self.filter.planar else length if panels.blocks > 1 else across * window.dilations[1]
            )
            for run in f.loop(0, runs, unroll=self.unrolled):
                start = f.hold(corner + run * apart)
                step, gap = (tap * runs + run) * panels.run_steps, stride * across
                if whole and whole(f, sums, start, gap, panels.at_step(*panel, step), panels.run_steps):
                    continue
                left = [start + pixel * gap for pixel in range(pixels)]
                right = panels.reader(*panel, step, run)
                accumulate(f, m, sums, left, right, length, source.slack, panels.unit, self.ahead, by_run)
            if totals and not by_run:
                totals.end_block()
