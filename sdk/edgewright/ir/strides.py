"""Where the elements of a reshaped, transposed or sliced tensor lie in the tensor that it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgewright.ir.graph import Shape


class Run(NamedTuple):
    size: int
    stride: int  # in elements


@dataclass(frozen=True)
class Strided:
    """Each axis is a nest of runs, outermost first: several where a reshape joined axes that lay apart."""

    axes: tuple[tuple[Run, ...], ...]
    offset: int = 0

    @staticmethod
    def of(shape: Shape) -> "Strided":
        runs = (Run(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape))
        return Strided(tuple((run,) if run.size != 1 else () for run in runs))

    @property
    def runs(self) -> list[Run]:
        """The fewest runs that visit the elements in order."""
        runs: list[Run] = []
        for run in (run for axis in self.axes for run in axis):
            if runs and runs[-1].stride == run.size * run.stride:
                run = Run(runs.pop().size * run.size, run.stride)
            runs.append(run)
        return runs

    @property
    def strides(self) -> Shape | None:
        """One stride for each axis, if that is enough."""
        if any(len(axis) > 1 for axis in self.axes):
            return None
        return tuple(axis[0].stride if axis else 0 for axis in self.axes)

    def transposed(self, order: Sequence[int]) -> "Strided":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> "Strided | None":
        """None where an axis would end in the middle of a run."""
        if 0 in shape:
            return None
        runs, axes = self.runs, []
        for size in reversed(shape):
            axis: list[Run] = []
            while size > 1:
                run = runs.pop()
                taken = min(size, run.size)
                if size % taken or run.size % taken:
                    return None
                if taken < run.size:
                    runs.append(Run(run.size // taken, run.stride * taken))
                axis.insert(0, Run(taken, run.stride))
                size //= taken
            axes.append(tuple(axis))
        return replace(self, axes=tuple(reversed(axes)))

    def sliced(self, ranges: Sequence[range]) -> "Strided | None":
        if (strides := self.strides) is None:
            return None
        pairs = list(zip(ranges, strides, strict=True))
        axes = tuple((Run(len(taken), taken.step * s),) if len(taken) != 1 else () for taken, s in pairs)
        return Strided(axes, self.offset + sum(taken.start * stride for taken, stride in pairs))
