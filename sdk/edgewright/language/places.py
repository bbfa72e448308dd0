"""The arguments of an application: an arranged tensor, with the indices of its outer levels fixed."""

from __future__ import annotations

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from edgewright.ir.graph import Array, Shape, Value, constant
from edgewright.ir.movement import expand
from edgewright.ir.operator import ShapeError, require
from edgewright.language.blocks import Block, real
from edgewright.language.tensor import Bound, Overhang, Tensor, distinct_axes
from edgewright.simd.index import Index, Sum, variable

Names = dict[str, Any]


def mentions(index: Index, pattern: str) -> bool:
    return isinstance(index, Sum) and re.search(rf"\b{pattern}\b", str(index)) is not None


def element(rank: int) -> list[Sum]:
    """The variables that count the elements of a block."""
    return [variable(f"e{axis}") for axis in range(rank)]


class Machine(ABC):
    """What an application runs on: NumPy, or a recorder."""

    probing = False  # whether a short block of one element poses as longer, so that it cannot broadcast

    @abstractmethod
    def is_zero(self, index: Index) -> bool: ...

    @abstractmethod
    def load(self, place: Place) -> Value: ...

    @abstractmethod
    def store(self, place: Place, value: Value) -> None: ...

    def roll(self, steps: range, names: Names, changed: list[str], body: Callable[[Any], None]) -> range:
        """Runs a loop as a loop of the target's own, if it can. Gives the steps that are left to unroll."""
        return steps


@dataclass(frozen=True, eq=False)
class Counter:
    """The variable of a loop that is not unrolled, or a multiple of it plus a number."""

    index: Index
    values: range

    def __add__(self, by: int) -> Counter:
        by, values = self._whole(by), self.values
        return Counter(self.index + by, range(values.start + by, values.stop + by, values.step))

    def __mul__(self, by: int) -> Counter:
        by, values = self._whole(by) or self._refuse(), self.values
        return Counter(self.index * by, range(values.start * by, values.stop * by, values.step * by))

    def __sub__(self, by: int) -> Counter:
        return self + -self._whole(by)

    def __rsub__(self, other: int) -> Counter:
        return self * -1 + other

    def _whole(self, number: Any) -> int:
        return number if isinstance(number, int) else self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ShapeError(
            f"in a loop of {len(self.values)} steps, the variable can only pick blocks, as in x[k + 1]"
        )

    __radd__, __rmul__ = __add__, __mul__
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __index__ = __array__ = __hash__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __rpow__ = __neg__ = _refuse


@dataclass(frozen=True, eq=False, repr=False)
class Place(Block):
    """At the last level it is a block; above that, indexing it gives the places of the next."""

    machine: Machine
    name: str
    tensor: Tensor
    data: Value  # the whole tensor
    strides: Shape
    other: float
    path: tuple[Index, ...]
    level: int = 1
    cut: frozenset[int] = frozenset()  # the bounds that the shapes of the levels above already keep
    picked: tuple[Any, ...] = ()  # the indices, or ranges of them, that the application gave
    written: Array | None = None  # of an output: which of its blocks have been

    def __repr__(self) -> str:
        return super().__repr__() if self.is_block and self.written is None else f"<{self.name} {self.shape}>"

    @property
    def is_block(self) -> bool:
        return self.level >= len(self.tensor.levels) - 1

    @cached_property
    def _located(self) -> tuple[Index, list[Bound]]:
        rank = sum(map(len, self.tensor.levels[self.level :]))
        return self.tensor.locate([*self.path, *element(rank)], self.strides)

    @cached_property
    def _trimmed(self) -> tuple[Shape, frozenset[int]]:
        """The shape without what hangs over the end of an axis, and the bounds which that keeps."""
        whole = sum(self.tensor.levels[self.level : self.level + 1], ())
        sizes, own, cut = list(whole), element(len(whole)), set(self.cut)
        for number, bound in enumerate(self._located[1]):
            if isinstance(bound, Overhang) and bound.inner in own and not mentions(bound.to_last, r"e\d+"):
                cut.add(number)
                if self.machine.is_zero(bound.to_last):
                    axis = own.index(bound.inner)
                    poses = self.machine.probing and self.is_block and bound.kept == 1
                    sizes[axis] = (3 if whole[axis] == 2 else 2) if poses else bound.kept
        return tuple(sizes), frozenset(cut)

    @property
    def shape(self) -> Shape:
        return self._trimmed[0]

    @property
    def address(self) -> Index:
        """Of a block's element, in the variables of `element`."""
        return self._located[0]

    @property
    def bounds(self) -> list[Bound]:
        """Those that some of a block's elements may break."""
        return [bound for number, bound in enumerate(self._located[1]) if number not in self._trimmed[1]]

    @cached_property
    def value(self) -> Value:
        require(self.is_block, f"{self.name} holds several blocks; pick one, as in {self.name}[k]")
        require(self.written is None, f"{self.name} is assigned to, so it is an output and cannot be read")
        return self.machine.load(self)

    def __getitem__(self, key: Any) -> Block:
        if self.is_block:
            return super().__getitem__(key)
        keys = key if isinstance(key, tuple) else (key,)
        require(
            len(keys) == len(self.shape), f"a block of {self.name} is picked by {len(self.shape)} indices"
        )
        path, picked = [], []
        for part, size in zip(keys, self.shape, strict=True):
            values = part.values if isinstance(part, Counter) else [operator.index(part)]
            least = 0 if isinstance(part, Counter) else -size
            for end in (values[0], values[-1]):
                require(least <= end < size, f"index {end} is outside the {size} blocks of {self.name}")
            path.append(part.index if isinstance(part, Counter) else values[0] % size)
            picked.append(values)
        path_on, cut = (*self.path, *path), self._trimmed[1]
        return replace(self, path=path_on, level=self.level + 1, cut=cut, picked=(*self.picked, *picked))

    def __setitem__(self, key: Any, result: Any) -> None:  # type: ignore[override]
        if self.is_block and key is not ...:
            super().__setitem__(key, result)
        place = self if self.is_block else self[key]
        assert isinstance(place, Place)
        place.write(result)

    def write(self, result: Any) -> None:
        require(self.is_block, f"{self.name} holds several blocks; write one, as in {self.name}[k] = ...")
        require(self.written is not None, f"{self.name} is not an output")
        assert self.written is not None
        value = real(result)
        sizes = zip(value.shape[::-1], self.shape[::-1], strict=False)
        fits = value.rank <= len(self.shape) and all(size in (1, own) for size, own in sizes)
        require(fits, f"a result of {value.shape} does not fit a block of {self.name}, which is {self.shape}")
        self.written[np.ix_(*self.picked)] = True
        self.machine.store(self, expand(value, self.shape))

    def offsets(self, axis: int) -> Block:
        """Where the block's elements lie along an axis of the whole tensor; -1 outside it.

        The result has size 1 along the block's axes that make no difference.
        """
        require(self.is_block, f"{self.name} holds several blocks; pick one, as in {self.name}[k]")
        sizes = self.tensor.source_shape
        (axis,) = distinct_axes([axis], len(sizes))
        require(sizes[axis] <= 2**24, f"offsets are float32, which cannot count to {sizes[axis]}")
        table, strides = (
            constant(np.arange(sizes[axis]), np.float32),
            tuple(int(i == axis) for i in range(len(sizes))),
        )
        place = replace(self, data=table, strides=strides, other=-1.0, written=None)
        matter = [place.address, *(bound.index for bound in place.bounds)]
        ends = [
            None if any(mentions(each, str(at)) for each in matter) else 1 for at in element(len(self.shape))
        ]
        return place[tuple(map(slice, ends))]
