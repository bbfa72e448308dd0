"""Weights in the order that a tile reads them: panel by panel, then step by step."""

import numpy as np

from edgewright.ir.graph import Array
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.tile import Right, plain_weights
from edgewright.simd.index import Index, Pointer
from edgewright.simd.isa import Multiplier


def padded(array: Array, axis: int, multiple: int) -> Array:
    pads = [(0, 0)] * array.ndim
    pads[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, pads) if pads[axis][1] else array


def _interleaved(weights: Array, width: int, depth: int) -> Array:
    """[matrices, columns, elements] as [matrices, panels, steps, a panel's columns, depth], flat."""
    matrices, columns, _ = weights.shape
    steps = weights.reshape(matrices, columns, -1, depth)
    panels = [steps[:, start : start + width].swapaxes(1, 2) for start in range(0, columns, width)]
    return np.concatenate([panel.reshape(matrices, -1) for panel in panels], axis=1)


class Panels:
    """Packs `weights` of [matrices, columns, runs, length] in panels of `width` columns.

    With `scales` of [matrices, columns, blocks], the weights are 8- or 4-bit integers that become floats as
    they are loaded. The caller applies a lone scale to its sums. With several, each run is a block.
    """

    def __init__(
        self,
        f: Frame,
        multiplier: Multiplier,
        weights: Array,
        width: int,
        scales: Array | None = None,
        bits: int = 0,
    ) -> None:
        self.f, self.multiplier, self.bits = f, multiplier, bits
        self.unit = 2 if bits == 4 else 1  # steps that share a byte
        self.lanes = f.lanes * multiplier.span
        weights = padded(padded(weights, 1, self.lanes), 3, multiplier.depth * self.unit)
        matrices, self.columns, runs, length = weights.shape
        self.run_steps = length // multiplier.depth
        if bits == 4:
            weights = (weights[..., 0::2] & 15) | (weights[..., 1::2] << 4)
        self.column_size = runs * length // self.unit
        stored = weights.reshape(matrices, self.columns, -1).astype(np.int8 if bits else multiplier.weight)
        stored = _interleaved(stored, width, multiplier.depth)
        if order := multiplier.order:
            stored = stored.reshape(matrices, -1, len(order)).take(order, axis=2)
        self.weights = f.pack(stored)
        self.blocks = 1 if scales is None else scales.shape[2]
        self.scales = None if scales is None else f.pack(_interleaved(padded(scales, 1, f.lanes), width, 1))

    def start(self, matrix: Index, column: Index) -> Pointer:
        return self.weights + (matrix * self.columns + column) * self.column_size

    def scale(self, matrix: Index, column: Index, count: int, block: Index, vector: int) -> Pointer:
        assert self.scales
        first = (matrix * self.columns + column) * self.blocks
        return self.scales + (first + block * aligned(count, self.f.lanes) + vector * self.f.lanes)

    def at_step(self, matrix: Index, column: Index, count: int, step: Index) -> Pointer:
        width = aligned(count, self.lanes)
        return self.start(matrix, column) + step // self.unit * (width * self.multiplier.depth)

    def reader(self, matrix: Index, column: Index, count: int, first_step: Index, block: Index = 0) -> Right:
        """The weights of the panel of `count` columns from `column`, counting steps from `first_step`."""
        f, depth = self.f, self.multiplier.depth
        width = aligned(count, self.lanes)
        start = f.forget(f.hold(self.at_step(matrix, column, count, first_step)))

        def right(step: Index, vector: int) -> str:
            source = start + (step // self.unit * width + vector * self.lanes) * depth
            if not self.bits:
                return plain_weights(f, self.multiplier, source)
            whole = f.load(source)
            if self.bits == 4 and step % 2:
                whole = f.op("shift_right", whole, "4")
            elif self.bits == 4:
                whole = f.op("shift_right", f.op("shift_left", whole, "28"), "28")
            real = f.op("to_float", whole)
            return (
                real * f.load(self.scale(matrix, column, count, block, vector)) if self.blocks > 1 else real
            ).name

        return right
