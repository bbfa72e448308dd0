"""A tile's sums, from their start to the vectors that an epilogue takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from edgewright.kernels.frame import Frame
from edgewright.simd.builder import Vec
from edgewright.simd.index import Pointer
from edgewright.simd.isa import Multiplier

LONGEST_SUM = 256  # floats; the error of one running sum grows with its length


def is_long(multiplier: Multiplier, products: int) -> bool:
    return multiplier.activation.kind == "f" and products > LONGEST_SUM


def zeros(f: Frame, multiplier: Multiplier, rows: int, vectors: int) -> list[list[Vec]]:
    """The registers that hold so many vectors of sums."""
    own = multiplier.sums
    count = -(-vectors // multiplier.span)
    return [[f.vec(own.zero, own.kind) if own else f.splat(0) for _ in range(count)] for _ in range(rows)]


def widened(f: Frame, multiplier: Multiplier, registers: Sequence[Vec]) -> Iterator[Vec]:
    """A row of sums as ordinary vectors."""
    if not multiplier.sums:
        return iter(registers)
    kind = "float" if multiplier.activation.kind == "f" else "int"
    return (f.vec(part.format(each), kind) for each in registers for part in multiplier.sums.parts)


class Totals:
    """Long float sums are made in blocks, each from zero, which are added up on the stack."""

    def __init__(self, f: Frame, multiplier: Multiplier, sums: Sequence[Sequence[Vec]]) -> None:
        self.f, self.multiplier, self.sums = f, multiplier, sums
        self.width = len(sums[0]) * multiplier.span
        name = f.name("t")
        f.line(f"float {name}[{len(sums) * self.width * f.lanes}] __attribute__((aligned({4 * f.lanes})));")
        # Hidden, or the compiler would look for registers to keep them in.
        self.memory = f.forget(f.hold(Pointer(name, np.dtype(np.float32)), writable=True))
        f.store(self.memory, [f.splat(0)] * (len(sums) * self.width))

    def _at(self, row: int, vector: int) -> Pointer:
        return self.memory + (row * self.width + vector) * self.f.lanes

    def end_block(self) -> None:
        f, own = self.f, self.multiplier.sums
        f.forget(self.memory)
        for row, registers in enumerate(self.sums):
            for i, vector in enumerate(widened(f, self.multiplier, registers)):
                f.store(self._at(row, i), [vector + f.load(self._at(row, i))])
            for each in registers:
                each.set(own.zero if own else f.splat(0))

    def row(self, row: int) -> list[Vec]:
        return [self.f.load(self._at(row, i)) for i in range(self.width)]

    def reload(self) -> None:
        """Puts the totals back where the sums were."""
        for row, registers in enumerate(self.sums):
            for each, total in zip(registers, self.row(row), strict=True):
                each.set(total)


def swap_blocks(f: Frame, multiplier: Multiplier, sums: list[list[Vec]]) -> list[list[Vec]]:
    """Rows of sums as `accumulate` takes them, or the reverse. An odd row may gain a partner."""
    if not multiplier.blocks:
        return sums
    return [
        [f.vec(block.format(a, b), a.kind) for a, b in zip(upper, lower, strict=True)]
        for upper, lower in zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
        for block in multiplier.blocks
    ]
