"""Groups without an anchor: elementwise arithmetic over strided views."""

import math

from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.stage import Rows, Stage, Targets
from edgewright.simd.code import Span


def sweep(out: Output, share: bool = False) -> None:
    """Stores every element of `out`. With `share`, the threads divide them."""
    f, out = out.frame, out.flattened()
    chunk = f.lanes * max(4 // out.target.pointer.dtype.itemsize, 1 if len(out.group.tail) > 2 else 2)
    cycles = math.prod(out.shape) / f.lanes * (2 + len(out.group.tail))
    for index, count in f.split_loops(out.shape, cycles if share else 0, chunk):
        out.store(index, [], count)


def elementwise(f: Frame, group: Group) -> None:
    sweep(Output.of(f, group), share=True)


class Elementwise(Stage):
    """The head of a chain, which fills the first ring."""

    name = "elementwise"

    def cycles(self, band: int) -> float:
        return self.group.output.size / self.isa.lanes + self.epilogue_cycles

    def emit(self, f: Frame, source: Rows | None, targets: Targets, rows: Span, channels: Span) -> None:
        for y in f.loop(*rows):
            sweep(targets(y))
