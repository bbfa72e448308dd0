"""Depthwise convolution and pooling: a window slides along a row, and each input is loaded once a tile."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from edgewright.ir.graph import Shape
from edgewright.ir.reductions import identity
from edgewright.kernels.epilogue import Group
from edgewright.kernels.folds import join
from edgewright.kernels.frame import Frame
from edgewright.kernels.operators import Filter, from_integers
from edgewright.kernels.panels import padded
from edgewright.kernels.stage import Needs, Rows, Stage, Targets
from edgewright.kernels.tile import LATENCY, TILE_CYCLES, spread_evenly
from edgewright.kernels.view import View
from edgewright.simd.builder import Vec
from edgewright.simd.code import Span
from edgewright.simd.index import Index, Pointer, Sum
from edgewright.targets.cpu import Cpu

MOST_TAPS, MOST_AT_EDGES = 96, 8192  # of a row, that are written out: for one pixel, and for all at the edges
TAPS_A_TURN = 16  # of the loop over a wider window


class Channelwise(Stage):
    """Taps outside the image are left out: columns at build time, rows at run time.

    That would take too much code for a `wide` window, which reads margins instead, in a loop over its taps.
    """

    needs = Needs("blocks")
    channelwise = True

    def __init__(self, group: Group, shape: Shape, cpu: Cpu, ways: int = 1) -> None:
        super().__init__(group, shape, cpu, ways)
        node = group.anchor
        assert node
        self.filter: Filter | None = node.attrs.get("filter")
        self.window = (self.filter and self.filter.window) or node.attrs["window"]
        self.name = "depthwise" if self.filter else f"{node.attrs['kind']} pool"
        self.kind = node.attrs.get("kind", "sum")
        self.nans = not from_integers(node.inputs[0])
        self.source_width = node.inputs[0].shape[2]
        self.weight_bytes = self.filter.weights.nbytes if self.filter else 0
        taps, pads = self.window.taps[1], self.window.pads[1]
        at_edges = min(sum(pads) // self.window.strides[1], self.width) * taps
        self.wide = taps > MOST_TAPS or at_edges > MOST_AT_EDGES
        if self.wide:
            self.needs = Needs("pixels", pads, identity(self.kind, np.dtype(np.float32)))
        vectors = -(-self.channels // self.isa.lanes)
        self.row_cycles, *self.tile = self._tile(-(-vectors // ways))

    def _tile(self, vectors: int) -> tuple[float, int, int]:
        """The cycles of a row of so many `vectors`, and the best tile's pixels and vectors."""
        (rows, taps), stride = self.window.taps, self.window.strides[1]
        whole = 4 // self.group.output.dtype.itemsize

        def cycles(pixels: int, width: int) -> float:
            loads = width * (min(pixels * taps, (pixels - 1) * stride + self.window.spans[1]) + taps)
            row = max(pixels * width * taps / 2, loads / 2, LATENCY * taps) + loads / 4
            return rows * row + TILE_CYCLES + 1.5 * pixels * -(-width // whole) * (whole > 1)

        def total(pixels: int, width: int) -> float:
            full, rest = divmod(vectors, width)
            pieces = spread_evenly(self.width, pixels)
            time = sum(
                n * (full * cycles(size, width) + bool(rest) * cycles(size, rest)) for n, size in pieces
            )
            return time * (1.02 if rest else 1)

        room = max(self.isa.registers - 2 - min(taps, 7), 2)
        shapes = itertools.product(range(1, min(self.width, 14) + 1), range(1, min(vectors, 4) + 1))
        return min((total(p, v), p, v) for p, v in shapes if p * v <= room)

    def granule(self, band: int) -> int:
        return self.tile[1] * self.isa.lanes

    def cycles(self, band: int) -> float:
        return self.row_cycles * self.ways * self.images * self.height + self.epilogue_cycles

    def prepare(self, f: Frame, band: int) -> None:
        if self.filter:
            # [channels / lanes][the bias, then each tap][lanes]
            terms = np.column_stack([self.filter.bias, self.filter.weights.reshape(self.channels, -1)])
            self.terms = f.pack(padded(terms, 0, f.lanes).reshape(-1, f.lanes, terms.shape[1]).swapaxes(1, 2))

    def _tiles(self, f: Frame, most: int) -> Iterator[tuple[Index, int]]:
        """Tiles that touch an edge have code of their own; those between share a loop."""
        stride, span, left = self.window.strides[1], self.window.spans[1], self.window.pads[1][0]
        sizes = [size for count, size in spread_evenly(self.width, most) for _ in range(count)]

        def kind(tile: tuple[int, int]) -> tuple[int, int]:
            x, size = tile
            inside = x * stride >= left and (x + size - 1) * stride + span - left <= self.source_width
            return size, -1 if inside or self.wide else x

        for (size, _), alike in itertools.groupby(
            zip(itertools.accumulate([0, *sizes]), sizes, strict=False), kind
        ):
            starts = [x for x, _ in alike]
            for x in f.loop(starts[0], starts[-1] + size, size):
                yield x, size

    def emit(self, f: Frame, source: Rows | None, targets: Targets, rows: Span, channels: Span) -> None:
        assert source
        length, across = channels[1] - channels[0], self.window.taps[1]
        pixels, vectors = self.tile if isinstance(length, Sum) else self._tile(-(-length // f.lanes))[1:]
        for y in f.loop(*rows):
            row_of, taps = source.under(f, self.window, y)
            out = targets(y)
            for x, size in self._tiles(f, pixels):
                for channel, count in f.chunks(self.channels, vectors * f.lanes, channels):
                    blocks = [channel + i * f.lanes for i in range(len(f.counts(count)))]
                    sums = [self._starts(f, block, size) for block in blocks]
                    for tap in f.loop(*taps):
                        for turn in f.chunks(across, TAPS_A_TURN if self.wide else across):
                            for block, lanes, totals in zip(blocks, f.counts(count), sums, strict=True):
                                self._slide(f, row_of(tap), (tap, *turn), x, block, lanes, totals)
                    for pixel in range(size):
                        out.store((x + pixel, channel), [totals[pixel] for totals in sums], count)

    def _terms(self, channel: Index) -> Pointer:
        return self.terms + channel * (1 + math.prod(self.window.taps))

    def _starts(self, f: Frame, channel: Index, pixels: int) -> list[Vec]:
        if not self.filter:
            return [f.splat(identity(self.kind, np.dtype(np.float32))) for _ in range(pixels)]
        bias = f.hold(self._terms(channel))
        return [f.loads(bias, 1)[0] for _ in range(pixels)]

    def _slide(
        self,
        f: Frame,
        row: View,
        taps: tuple[Index, Index, int],
        x: Index,
        channel: Index,
        lanes: int,
        sums: list[Vec],
    ) -> None:
        """Adds to the sums of adjacent pixels. `taps` is a row of the window, a first column and a count."""
        window, (tap, first, count) = self.window, taps
        weights: dict[int, Vec] = {}
        uses = sorted(
            (pixel * window.strides[1] + across * window.dilations[1], across, pixel)
            for pixel, across in itertools.product(range(len(sums)), range(count))
        )
        for offset, alike in itertools.groupby(uses, lambda use: use[0]):
            column = x * window.strides[1] - window.pads[1][0] + first * window.dilations[1] + offset
            if not isinstance(column, Sum) and not 0 <= column < self.source_width:
                continue
            value = f.load(row.at(column, channel), None if row.blocked else lanes)
            for _, across, pixel in alike:
                if self.filter and across not in weights:
                    weights[across] = f.load(
                        self._terms(channel) + (1 + tap * window.taps[1] + first + across) * f.lanes
                    )
                if self.filter:
                    sums[pixel].set(f.op("fma", value, weights[across], sums[pixel]))
                else:
                    sums[pixel].set(join(self.kind, self.nans, sums[pixel], value))
