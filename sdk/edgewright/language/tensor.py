"""Tensors in an arrangement. Each method only adds a step to a map from indices to the source's elements.

The steps use nothing but +, -, * and //, so one map serves numbers, NumPy arrays and C expressions.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.ir.graph import Array, Shape
from edgewright.ir.operator import require
from edgewright.language.refusals import Line, calling_line

ANY_AXES = "..."


@dataclass(frozen=True, eq=False)
class BlockSize:
    candidates: tuple[int, ...]


def block_size(*candidates: int) -> BlockSize:
    """A size that is left open, for `tile`. It may be any size, unless candidates are given."""
    require(all(isinstance(n, int) and n > 0 for n in candidates), "block sizes are whole numbers above 0")
    return BlockSize(tuple(sorted(set(candidates), reverse=True)))


# An open size, the length of the axis that it cuts, and whether that is the last axis -> its value.
Sizer = Callable[[BlockSize, int, bool], int]


def largest(size: BlockSize, length: int, last: bool) -> int:
    return size.candidates[0] if size.candidates else length


sizer: ContextVar[Sizer] = ContextVar("sizer", default=largest)


@dataclass(frozen=True)
class Bound:
    """An element exists only where 0 <= index < size."""

    index: Any
    size: int


@dataclass(frozen=True)
class Overhang(Bound):
    """The bound of a short last block: where `to_last` is 0, `inner` stops at `kept`."""

    to_last: Any
    inner: Any
    kept: int


Step = Callable[[list[Any], list[Bound]], list[Any]]  # to the indices before the step; it may add bounds


def _numbers(what: str, numbers: Sequence[Any], count: int, least: int | None = None) -> list[int]:
    """-1 always passes."""
    require(isinstance(numbers, Sequence) and len(numbers) == count, f"{what} needs one number for each axis")
    whole = [operator.index(number) for number in numbers]
    require(least is None or all(n == -1 or n >= least for n in whole), f"{what} cannot be {tuple(whole)}")
    return whole


def distinct_axes(axes: int | Sequence[int], rank: int) -> list[int]:
    listed = [operator.index(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    for axis in listed:
        require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    require(len({axis % rank for axis in listed}) == len(listed), f"{tuple(listed)} repeats an axis")
    return [axis % rank for axis in listed]


class Tensor:
    """`shape` is a rank, names such as "m k", or sizes and names. A first name "..." joins any leading axes.

    `other` is read where an arrangement reaches outside the tensor.
    """

    def __init__(self, shape: int | str | Sequence[int | str], other: float = 0.0) -> None:
        require(not isinstance(shape, int) or shape >= 0, f"a tensor cannot have rank {shape}")
        axes = [""] * shape if isinstance(shape, int) else shape.split() if isinstance(shape, str) else shape
        self.axes = tuple(int(axis) if str(axis).isdigit() else axis for axis in axes)
        fine = all(isinstance(axis, str) or (isinstance(axis, int) and axis > 0) for axis in self.axes)
        require(fine, f"the axes of a tensor are names or sizes above 0, not {shape!r}")
        require(ANY_AXES not in self.axes[1:], f'"{ANY_AXES}" can only be the first axis')
        self.other = float(other)
        self.source_shape: Shape = tuple(axis for axis in self.axes if isinstance(axis, int))
        self.origin = self  # the tensor before any step
        self.line = calling_line()  # of the last step that changed the outer level
        self.repeating: Line | None = None  # of the first step that reaches an element twice
        self.windowed = False  # whether it was tiled with strides
        self._levels: tuple[Shape, ...] = (self.source_shape,)
        self._steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        return f"<Tensor {' of '.join(map(str, self._levels)) if self._steps else self.axes}>"

    @property
    def levels(self) -> tuple[Shape, ...]:
        """The outer shape first, and a block's shape last."""
        require(
            self.source_shape == self.axes, f"{self} needs sizes; an arrangement gets them from its inputs"
        )
        return self._levels

    @property
    def shape(self) -> Shape:
        return self.levels[0]

    def tile(
        self,
        shape: Sequence[int | BlockSize],
        strides: Sequence[int] | None = None,
        dilation: Sequence[int] | None = None,
    ) -> Tensor:
        """Cuts the outer level into blocks. A size of -1 is the whole axis.

        Along an axis whose stride is -1, blocks lie side by side and the last may be short. With any other
        stride they are windows, and only whole ones count.
        """
        lengths, rank = self.shape, len(self.shape)
        require(isinstance(shape, Sequence) and len(shape) == rank, f"tile needs a tuple of {rank} sizes")
        chosen = [
            sizer.get()(size, lengths[axis], axis == rank - 1) if isinstance(size, BlockSize) else size
            for axis, size in enumerate(shape)
        ]
        sizes = _numbers("a block's shape", chosen, rank, 1)
        moves = _numbers("strides", (-1,) * rank if strides is None else strides, rank, 1)
        gaps = _numbers("dilation", (1,) * rank if dilation is None else dilation, rank, 1)
        require(-1 not in gaps, f"dilation cannot be {tuple(gaps)}")
        counts, kept = [], []
        for axis, (length, gap) in enumerate(zip(lengths, gaps, strict=True)):
            if sizes[axis] == -1 or (moves[axis] == -1 and sizes[axis] * gap > length):
                sizes[axis] = -(-length // gap)
            span = (sizes[axis] - 1) * gap + 1
            require(span <= length, f"a window of {span} does not fit an axis of {length}")
            counts.append(-(-length // span) if moves[axis] == -1 else (length - span) // moves[axis] + 1)
            moves[axis] = span if moves[axis] == -1 else moves[axis]
            kept.append(-(-(length - (counts[-1] - 1) * moves[axis]) // gap))

        def step(index: list[Any], bounds: list[Bound]) -> list[Any]:
            before = []
            for axis, (outer, inner) in enumerate(zip(index[:rank], index[rank:], strict=False)):
                before.append(outer * moves[axis] + inner * gaps[axis])
                if kept[axis] < sizes[axis]:
                    bounds.append(
                        Overhang(before[-1], lengths[axis], outer - counts[axis] + 1, inner, kept[axis])
                    )
            return before + index[2 * rank :]

        overlaps = any(n > 1 and move < size for n, move, size in zip(counts, moves, sizes, strict=True))
        result = self._then((tuple(counts), tuple(sizes), *self.levels[1:]), step, overlaps)
        result.windowed |= strides is not None
        return result

    def expand(self, shape: Sequence[int], level: int = 0) -> Tensor:
        """Repeats axes of size 1. A size of -1 keeps its axis as it is."""
        old = self._level(level)
        wanted = _numbers("expand", shape, len(old), 1)
        new = tuple(was if size == -1 else size for was, size in zip(old, wanted, strict=True))
        require(
            all(was in (1, size) for was, size in zip(old, new, strict=True)), f"cannot expand {old} to {new}"
        )

        def step(index: list[Any], bounds: list[Bound]) -> list[Any]:
            return [0 if was == 1 else at for was, at in zip(old, index, strict=True)]

        return self._within(level, new, step, repeats=new != old)

    def squeeze(self, axes: int | Sequence[int], level: int = 0) -> Tensor:
        old = self._level(level)
        gone = distinct_axes(axes, len(old))
        for axis in gone:
            require(old[axis] == 1, f"cannot squeeze axis {axis}, whose size is {old[axis]}")
        return self._select(level, [axis for axis in range(len(old)) if axis not in gone])

    def unsqueeze(self, axis: int, level: int = 0) -> Tensor:
        order: list[int | None] = list(range(len(self._level(level))))
        order.insert(distinct_axes([axis], len(order) + 1)[0], None)
        return self._select(level, order)

    def permute(self, axes: Sequence[int], level: int = 0) -> Tensor:
        rank = len(self._level(level))
        return self._select(level, distinct_axes(_numbers("permute", axes, rank), rank))

    def flatten(self, start: int = 0, stop: int | None = None, level: int = 0) -> Tensor:
        """Joins the axes from `start` up to, and without, `stop`."""
        old = self._level(level)
        joined = range(len(old))[start:stop]
        inside = all(abs(end or 0) <= len(old) for end in (start, stop))
        require(inside and len(joined) > 0, f"there are no axes {start}:{stop} among {len(old)}")
        start, stop = joined.start, joined.stop

        def step(index: list[Any], bounds: list[Bound]) -> list[Any]:
            rest, parts = index[start], []
            for axis in reversed(joined):
                # With no % in it, the address of axes that lie in order cancels back to the joined index.
                above = rest // old[axis] if math.prod(old[start:axis]) > 1 else 0
                parts.append(rest - above * old[axis] if old[axis] > 1 else 0)
                rest = above if old[axis] > 1 else rest
            return [*index[:start], *reversed(parts), *index[start + 1 :]]

        return self._within(level, (*old[:start], math.prod(old[start:stop]), *old[stop:]), step)

    def ravel(self) -> Tensor:
        """Makes all the levels one."""
        return self._then((sum(self.levels, ()),), lambda index, bounds: index)

    def pad(self, pads: Sequence[tuple[int, int]], level: int = 0) -> Tensor:
        """Adds elements before and after each axis. They read as `other`, and are never written."""
        old = self._level(level)
        pairs = isinstance(pads, Sequence) and all(np.shape(pair) == (2,) for pair in pads)
        require(pairs and len(pads) == len(old), "pad needs a pair (before, after) for each axis")
        sides = [_numbers("pad", pair, 2) for pair in pads]
        require(all(min(pair) >= 0 for pair in sides), "padding cannot be negative")

        def step(index: list[Any], bounds: list[Bound]) -> list[Any]:
            before = [at - pair[0] for at, pair in zip(index, sides, strict=True)]
            bounds += [
                Bound(at, size) for at, size, pair in zip(before, old, sides, strict=True) if any(pair)
            ]
            return before

        return self._within(level, tuple(n + sum(pair) for n, pair in zip(old, sides, strict=True)), step)

    def indices(self) -> Array:
        """For every position of every level, its element's number in C order, or -1 outside the tensor."""
        shape = sum(self.levels, ())
        return np.broadcast_to(self.addresses(np.indices(shape, sparse=True), self.strides), shape)

    @property
    def strides(self) -> Shape:
        """Of the source."""
        return tuple(math.prod(self.source_shape[axis + 1 :]) for axis in range(len(self.source_shape)))

    def locate(self, index: Sequence[Any], strides: Shape) -> tuple[Any, list[Bound]]:
        """The address of a position, given as the indices of all levels, and the bounds that it must keep."""
        at, bounds = list(index), list[Bound]()
        for step in reversed(self._steps):
            at = step(at, bounds)
        return sum(i * stride for i, stride in zip(at, strides, strict=True) if stride), bounds

    def addresses(self, index: Sequence[Any], strides: Shape) -> Array:
        address, bounds = self.locate(index, strides)
        for bound in bounds:
            address = np.where((bound.index >= 0) & (bound.index < bound.size), address, -1)
        return np.asarray(address)

    def _level(self, level: int) -> Shape:
        require(
            -len(self.levels) <= level < len(self.levels),
            f"there is no level {level} among {len(self.levels)}",
        )
        return self.levels[level]

    def _select(self, level: int, order: Sequence[int | None]) -> Tensor:
        """`order` names the old axis that each new one is; None is a new axis of size 1."""
        old = self.levels[level]

        def step(index: list[Any], bounds: list[Bound]) -> list[Any]:
            return [index[order.index(axis)] if axis in order else 0 for axis in range(len(old))]

        return self._within(level, tuple(1 if axis is None else old[axis] for axis in order), step)

    def _within(self, level: int, shape: Shape, step: Step, repeats: bool = False) -> Tensor:
        levels = list(self.levels)
        levels[level] = shape
        start = sum(map(len, levels[:level]))
        stop = start + len(shape)

        def whole(index: list[Any], bounds: list[Bound]) -> list[Any]:
            return index[:start] + step(index[start:stop], bounds) + index[stop:]

        return self._then(tuple(levels), whole, repeats)

    def _then(self, levels: tuple[Shape, ...], step: Step, repeats: bool = False) -> Tensor:
        result, line = copy.copy(self), calling_line()
        result._levels, result._steps = levels, (*self._steps, step)
        result.line = line if levels[0] != self.shape or not self._steps else self.line
        result.repeating = self.repeating or (line if repeats else None)
        return result
