"""Tensors as kernels address them: a pointer, and a stride for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgewright.ir.graph import Node, Shape, Value
from edgewright.simd.index import Index, Pointer

VIEW_OPS = ("transpose", "slice", "expand")  # these need no copy
Nested = dict[Value, tuple[Value, tuple[range, ...]]]  # a value -> the one that it lies in, and where


def storage(value: Value) -> Value:
    """The value whose memory a reshape only renames."""
    while value.op == "reshape":
        value = value.producer.inputs[0]
    return value


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    pointer: Pointer
    shape: Shape
    strides: Shape
    # The last axis is stored in whole vectors, and its stride holds only from one vector to the next.
    blocked: bool = False

    @staticmethod
    def dense(pointer: Pointer, shape: Shape) -> View:
        return View(pointer, shape, dense_strides(shape))

    def at(self, *index: Index) -> Pointer:
        """The element at these indices of the leading axes."""
        return self.pointer + sum((i * stride for i, stride in zip(index, self.strides, strict=False)), 0)

    def fixed(self, axis: int, index: Index) -> View:
        """With one axis taken away."""
        shape, strides = (part[:axis] + part[axis + 1 :] for part in (self.shape, self.strides))
        return View(self.pointer + index * self.strides[axis], shape, strides, self.blocked)

    def broadcast(self, shape: Shape) -> View:
        own = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return View(self.pointer, shape, (0,) * (len(shape) - len(own)) + own)

    def sliced(self, ranges: Sequence[range]) -> View:
        strides = tuple(stride * part.step for stride, part in zip(self.strides, ranges, strict=True))
        return View(self.at(*(part.start for part in ranges)), tuple(map(len, ranges)), strides)

    def transposed(self, axes: Shape) -> View:
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return View(self.pointer, shape, strides)

    def through(self, node: Node) -> View:
        """What one of VIEW_OPS makes of it."""
        if node.op == "transpose":
            return self.transposed(node.attrs["axes"])
        return self.sliced(node.attrs["ranges"]) if node.op == "slice" else self.broadcast(node.output.shape)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in the same order, or None if strides cannot say that."""
        if shape == self.shape or self.blocked:
            return self if shape == self.shape else None
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1]
        strides: list[int] = []
        left, stride = 1, 1  # the innermost run of evenly spaced elements that is not given out yet
        for size in reversed(shape):
            while left % size:
                more, step = old.pop()
                if left > 1 and step != left * stride:
                    return None
                left, stride = left * more, stride if left > 1 else step
            strides.insert(0, stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(strides))


def coalesced(views: Sequence[View]) -> Shape:
    """The shape with the fewest axes that all these views, of one shape, can take."""
    shape: list[int] = []
    last: list[int] = []
    for axis, size in enumerate(views[0].shape):
        if size != 1:
            strides = [view.strides[axis] for view in views]
            if shape and last == [stride * size for stride in strides]:
                shape[-1] *= size
            else:
                shape.append(size)
            last = strides
    return tuple(shape) or (1,)
