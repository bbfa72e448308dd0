"""Kernels that make an image row by row, through addressing that their caller gives.

The same code then serves a whole layer, a thread's share of one, and a link in a fused chain.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from edgewright.ir.graph import Shape, Value
from edgewright.ir.linear import Window
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.view import View
from edgewright.simd import INSTRUCTION_SETS
from edgewright.simd.code import Span
from edgewright.simd.index import Index, Pointer, c_type, least, most
from edgewright.targets.cpu import Cpu

POINT = Window.of((1, 1))
Targets = Callable[[Index], Output]  # a row's number -> its [width, channels]


@dataclass(frozen=True)
class Rows:
    """An image of [rows, width, channels] to read. It is a ring if it has fewer rows than its `height`."""

    view: View
    height: int
    fill: Pointer | None = None  # stands for the rows above and below the image
    slack: bool = False  # whether a load may run past the end of a row

    def row(self, y: Index) -> View:
        capacity = self.view.shape[0]
        return self.view.fixed(0, y if capacity >= self.height else y % capacity)

    def under(self, f: Frame, window: Window, y: Index) -> tuple[Callable[[Index], View], Span]:
        """The rows under the window for output row `y`, by tap; and the taps that are inside the image."""
        taps, step, (above, below) = window.taps[0], window.dilations[0], window.pads[0]
        top = f.let(y * window.strides[0] - above)
        pointers = []
        for tap in range(taps):
            at = top + tap * step
            inside = most(at, 0) if tap * step < above else at
            inside = least(inside, self.height - 1) if (taps - 1 - tap) * step < below else inside
            row = self.row(f.let(inside)).pointer
            pointers.append(
                f"{inside} == {at} ? {row} : {self.fill}" if self.fill and inside != at else str(row)
            )
        name, like = f.name("rows"), self.row(0)
        f.line(f"const {c_type(like.pointer.dtype)} *const {name}[] = {{{', '.join(pointers)}}};")

        def row_of(tap: Index) -> View:
            return replace(like, pointer=Pointer(f"{name}[{tap}]", like.pointer.dtype))

        if self.fill:
            return row_of, (0, taps)
        first = f.let(most(step - 1 - top, 0) // step) if above else 0
        stop = f.let(least(most(self.height + step - 1 - top, 0) // step, taps)) if below else taps
        return row_of, (first, stop)


@dataclass(frozen=True)
class Needs:
    """How a stage wants the ring that feeds it."""

    layout: str = "pixels"  # [width][channels]; "blocks": [channels / lanes][width][lanes]; "planes"
    margins: tuple[int, int] = (0, 0)  # columns of `fill` on the left and the right
    fill: float = 0
    fill_row: bool = False

    @property
    def ring(self) -> bool:
        """Whether a tensor in the arena will not do."""
        return any(self.margins) or self.fill_row


class Stage(ABC):
    """`shape` is the output's [*batch, height, width, channels]. `ways` threads divide the channels."""

    name: str
    window = POINT
    needs = Needs()
    channelwise = False  # an output channel depends on that input channel alone
    pointwise = False  # a matrix product, to which rows mean nothing
    in_slabs = False  # it can make any granule of channels by itself
    groups = 1
    weight_bytes = 0
    row_step = 1  # it makes rows in multiples of this, and above 1 must end its chain

    def __init__(self, group: Group, shape: Shape, cpu: Cpu, ways: int = 1) -> None:
        self.group, self.shape, self.cpu, self.ways = group, shape, cpu, ways
        isa = INSTRUCTION_SETS[cpu.isa]
        self.isa = replace(isa, registers=cpu.registers) if cpu.registers else isa
        self.height, self.width, self.channels = shape[-3:]
        self.images = math.prod(shape[:-3])
        self.epilogue_cycles = group.output.size / self.isa.lanes * (1 + len(group.tail)) / 3

    @property
    def source(self) -> Value | None:
        return self.group.anchor.inputs[0] if self.group.anchor else None

    def rows_read(self, rows: int) -> int:
        return (rows - 1) * self.window.strides[0] + self.window.spans[0]

    def with_registers(self, registers: int) -> Stage:
        """The same work in smaller tiles."""
        return type(self)(self.group, self.shape, replace(self.cpu, registers=registers), self.ways)

    def granule(self, band: int) -> int:
        """Ranges of channels start at multiples of this, when it is called on at most `band` rows."""
        return self.isa.lanes

    def working_bytes(self, band: int) -> int:
        return 0

    @abstractmethod
    def cycles(self, band: int) -> float:
        """An estimate for the whole output on one core, with its data at hand."""

    def prepare(self, f: Frame, band: int) -> None:  # noqa: B027 (most stages keep nothing)
        """Packs weights and takes scratch memory, for calls of `emit` with at most `band` rows."""

    @abstractmethod
    def emit(self, f: Frame, source: Rows | None, targets: Targets, rows: Span, channels: Span) -> None: ...
