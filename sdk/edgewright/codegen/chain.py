"""Stages that run together, band by band, and pass their rows on through rings that stay in the cache."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from edgewright.ir.graph import Shape, Value, constant
from edgewright.kernels.copies import copy
from edgewright.kernels.dense import Dense
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.operators import TO_PIXELS
from edgewright.kernels.reduce import columns
from edgewright.kernels.stage import Rows, Stage, Targets
from edgewright.kernels.view import View
from edgewright.simd.code import Span
from edgewright.simd.index import Index, Pointer, Sum, least, most

RING_SLACK = 32  # bytes that a load may run past the last row


@dataclass(frozen=True)
class Chain:
    """Each stage reads the one before it. The last one makes `band` rows at a time.

    `parts` threads divide the "rows", and each remakes the few rows that it shares with its neighbours.
    Or they divide the "channels", or the "batch".
    """

    stages: tuple[Stage, ...]
    band: int
    parts: int = 1
    split: str = "rows"
    summary: Group | None = None  # a reduction along each row of the result

    @cached_property
    def share(self) -> int:
        """The most rows of the last stage that one part makes."""
        last = self.stages[-1]
        return aligned(-(-last.height // self.parts), last.row_step) if self.split == "rows" else last.height

    def rows_for(self, rows: int) -> list[int]:
        """How many rows of each stage so many rows of the last one need."""
        needed = [rows]
        for stage, source in zip(self.stages[:0:-1], self.stages[-2::-1], strict=True):
            needed.insert(0, min(stage.rows_read(needed[0]), source.height))
        return needed

    def slabs(self, i: int) -> bool:
        """Whether stage `i` and the product before it take turns on a few channels, which then stay in L1."""
        return 0 < i < len(self.stages) and self.stages[i].channelwise and self.stages[i - 1].in_slabs

    @cached_property
    def bands(self) -> list[int]:
        """The most rows that each stage is asked for at once."""
        bands = [min(self.band, self.share)]
        for i in range(len(self.stages) - 1, 0, -1):
            stage, source = self.stages[i], self.stages[i - 1]
            at_once = self.slabs(i) or self.band >= self.share
            rows = stage.rows_read(bands[0]) if at_once else bands[0] * stage.window.strides[0]
            bands.insert(0, min(rows, source.height))
        return bands

    def granule(self, i: int) -> int:
        return self.stages[i].granule(self.bands[i])

    @property
    def channel_granule(self) -> int:
        return self.granule(0 if self.stages[0].source else 1)

    def __str__(self) -> str:
        last = self.stages[-1]
        plan = f"{last.name}, {self.band} rows of {last.width}, {self.split} in {self.parts}"
        return f"{plan}, {last.isa.registers} registers"

    @cached_property
    def ring_bytes(self) -> list[int]:
        makers = enumerate(self.stages[:-1])
        return [math.prod(self.ring_shape(i)) * stage.group.output.dtype.itemsize for i, stage in makers]

    def ring_shape(self, i: int) -> Shape:
        """The rows, width and channels that the ring after stage `i` holds, without margins."""
        maker, reader = self.stages[i], self.stages[i + 1]
        rows = reader.rows_read(1 if self.slabs(i + 1) else self.bands[i + 1])
        # With one band, no slab is needed again, and so they can all use the same memory.
        one_slab = self.slabs(i + 1) and self.band >= self.share
        channels = min(self.granule(i), maker.channels) if one_slab else maker.channels
        return min(rows, maker.height), maker.width, channels


class ChainWriter:
    def __init__(self, f: Frame, chain: Chain) -> None:
        self.f, self.chain, self.stages = f, chain, chain.stages
        for i, stage in enumerate(self.stages):
            stage.prepare(f, chain.bands[i])
        self.rings = [self._ring(i) for i in range(len(self.stages) - 1)]
        self.done: list[Sum] = []  # for each ring, the first row that it has not had yet
        self.batch: tuple[Index, ...] = ()
        self.channels: Span | None = None  # this part's, if they are divided

    def _ring(self, i: int) -> Rows:
        f, needs, dtype = self.f, self.stages[i + 1].needs, self.stages[i].group.output.dtype
        rows, width, channels = self.chain.ring_shape(i)
        if needs.layout == "blocks" and self.stages[i].groups > 1:
            needs = replace(needs, layout="pixels")  # groups need not start where vectors do
        left, right = needs.margins
        wide = left + width + right
        across, down = {"pixels": (channels, 1), "planes": (1, wide), "blocks": (f.lanes, wide)}[needs.layout]
        size = aligned(
            wide * aligned(channels, f.lanes if needs.layout == "blocks" else 1),
            (16 if f.cpu.small else 64) // dtype.itemsize,
        )
        memory = f.scratch((rows + needs.fill_row) * size + RING_SLACK // dtype.itemsize, dtype)
        whole = View(memory, (rows, wide, channels), (size, across, down), needs.layout == "blocks")
        for margin in (range(left), range(left + width, wide)):
            self._fill(whole.sliced([range(rows), margin, range(channels)]), needs.fill)
        fill: Pointer | None = None
        if needs.fill_row:
            self._fill(View.dense(memory + rows * size, (size,)), needs.fill)
            fill = memory + (rows * size + left * across)
        image = replace(whole, pointer=whole.at(0, left), shape=(rows, width, channels))
        return Rows(image, self.stages[i].height, fill, slack=True)

    def _fill(self, target: View, value: float) -> None:
        if 0 not in target.shape:
            copy(self.f, self.f.view(constant(value, target.pointer.dtype)).broadcast(target.shape), target)

    def write(self) -> None:
        f, chain, last = self.f, self.chain, self.stages[-1]
        batches: list[Span] = [(0, size) for size in last.shape[:-3]]
        first: Index = 0
        stop: Index = last.height
        if chain.split == "rows":
            first, stop = f.share(last.height, chain.parts, last.row_step)
        elif chain.split == "channels":
            self.channels = f.share(last.channels, chain.parts, chain.channel_granule)
        else:
            batches[0] = f.share(last.shape[0], chain.parts)
        for self.batch in f.loops(batches):
            start, self.done = first, []
            for stage in self.stages[:0:-1]:
                start = f.counter(most(start * stage.window.strides[0] - stage.window.pads[0][0], 0))
                self.done.insert(0, start)
            if chain.band >= chain.share:
                self._band(first, stop)
                continue
            for y in f.loop(first, stop, chain.band):
                self._band(y, f.let(least(y + chain.band, stop)))

    def _band(self, first: Index, stop: Index) -> None:
        f, last, summary = self.f, self.stages[-1], self.chain.summary
        self._make(len(self.rings), first, stop)
        if summary is None:
            return
        kind, image = summary.nodes[0].attrs["kind"], f.view(last.group.output)
        width = self.chain.channel_granule if self.channels else f.lanes * f.isa.registers // 4
        for y in f.loop(first, stop):
            for channel, count in f.chunks(last.channels, width, self.channels):
                at = (*self.batch, y, 0, channel)
                totals = columns(f, kind, image.at(*at), last.width, last.channels, count)
                f.store(f.view(summary.output).at(*at), totals, count)

    def _needed(self, i: int, stop: Index) -> Index:
        """The rows of its source that stage `i` needs for its own up to `stop`."""
        window = self.stages[i].window
        reach = (stop - 1) * window.strides[0] + window.spans[0] - window.pads[0][0]
        return self.f.let(least(reach, self.stages[i - 1].height))

    def _catch_up(self, i: int, stop: Index) -> None:
        f, done = self.f, self.done[i]
        with f.block(f"while ({done} < {stop})"):
            end = f.let(least(done + self.chain.bands[i], stop))
            self._make(i, done, end)
            f.line(f"{done} = {end};")

    def _make(self, i: int, first: Index, stop: Index) -> None:
        f, stage = self.f, self.stages[i]
        # A copy at the head is made whole by every part.
        channels = self.channels if self.channels and stage.source else (0, stage.channels)
        if not self.chain.slabs(i):
            if i:
                self._catch_up(i - 1, self._needed(i, stop))
            stage.emit(f, *self._addressing(i, self.rings), (first, stop), channels)
            return
        if i > 1:
            self._catch_up(i - 2, self._needed(i - 1, self._needed(i, stop)))
        done, ring, product = self.done[i - 1], self.rings[i - 1], self.stages[i - 1]
        assert isinstance(product, Dense)
        before = f.let(done)
        for channel, count in f.chunks(stage.channels, self.chain.granule(i - 1), channels):
            rings = list(self.rings)
            if ring.view.shape[2] < stage.channels:
                rings[i - 1] = replace(
                    ring, view=replace(ring.view, pointer=ring.view.at(0, 0, channel * -1))
                )
            f.line(f"{done} = {before};")
            product.begin_slab(f, channel, count)
            for y in f.loop(first, stop):
                needed = f.let(most(self._needed(i, y + 1), done))
                product.emit_slab(f, *self._addressing(i - 1, rings), (done, needed), channel, count)
                f.line(f"{done} = {needed};")
                stage.emit(f, *self._addressing(i, rings), (y, y + 1), (channel, channel + count))

    def _addressing(self, i: int, rings: list[Rows]) -> tuple[Rows | None, Targets]:
        """Where stage `i` reads and writes."""
        f, stage = self.f, self.stages[i]
        planar = i < len(rings) and self.stages[i + 1].needs.layout == "planes"
        output = stage.group.output
        # A ring has no place for the rows that it does not hold, so this target is only a shape.
        nowhere = View(Pointer("", output.dtype), output.shape, (0,) * output.rank)
        out: Output | None = Output.of(f, stage.group, nowhere if i < len(rings) else None)
        out = out if planar else out and out.reshaped(stage.shape)
        assert out
        for index in self.batch:
            out = out.fixed(0, index)

        def targets(y: Index, whole: Output = out) -> Output:
            row = whole.fixed(1 if planar else 0, y)
            if i == len(rings):
                return row
            view = rings[i].row(y)
            view = replace(view, pointer=f.hold(view.pointer, writable=True))
            return replace(row, target=view.transposed((1, 0)) if planar else view)

        source = rings[i - 1] if i else self._stored(stage, stage.source) if stage.source else None
        return source, targets

    def _stored(self, stage: Stage, source: Value) -> Rows:
        view = self.f.view(source)
        if stage.needs.layout == "planes":
            view = view.transposed(TO_PIXELS)
        if stage.pointwise:
            rows = view.reshaped((*stage.shape[:-1], source.shape[-1]))
            assert rows
            view = rows
        for index in self.batch:
            view = view.fixed(0, index)
        return Rows(view, view.shape[0])
