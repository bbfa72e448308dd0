"""The values of an application. A block wraps a value of the IR, whose shape rules and meanings it takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from edgewright.ir import elementwise as e
from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.movement import reshape, sliced, transpose
from edgewright.ir.operator import ShapeError, apply, require


def value_of(operand: Any) -> Value:
    """A float32 value, or a bool one if the operand holds truth values."""
    if isinstance(operand, Block):
        return operand.value
    array = np.asarray(operand)
    require(
        array.dtype.kind in "biuf" and array.size > 0,
        f"a {type(operand).__name__} is not a block or a number",
    )
    return constant(array, bool if array.dtype == bool else np.float32)


def real(operand: Any) -> Value:
    return e.cast(value_of(operand), np.float32)


def elementwise(op: str, *operands: Any, **attrs: Any) -> Block:
    return Block(apply(op, *map(real, operands), **attrs))


def truth(operand: Any) -> Value:
    value = value_of(operand)
    require(value.dtype == bool, "a condition must be a comparison, such as x > 0")
    return value


def refusing(why: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ShapeError(why)

    return refuse


def _method(op: str, swapped: bool = False) -> Callable[..., Block]:
    return lambda *operands: elementwise(op, *(operands[::-1] if swapped else operands))


class Block:
    """An array of float32 or truth values, which broadcasts as NumPy's do, and never changes."""

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def value(self) -> Value:
        return self._value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def T(self) -> Block:
        return Block(transpose(self.value, reversed(range(len(self.shape)))))

    def __repr__(self) -> str:
        return f"<block {self.shape}>" if self.value.data is None else repr(self.value.data)

    __add__ = __radd__ = _method("add")
    __mul__ = __rmul__ = _method("mul")
    __sub__, __rsub__ = _method("sub"), _method("sub", swapped=True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", swapped=True)
    __lt__, __gt__ = _method("less"), _method("less", swapped=True)
    __le__, __ge__ = _method("less_equal"), _method("less_equal", swapped=True)
    __neg__, __abs__, __rpow__ = _method("neg"), _method("absolute"), _method("power", swapped=True)
    __array_priority__ = 1  # so that a NumPy number on the left leaves the work to this class

    def __eq__(self, other: object) -> Block:  # type: ignore[override]
        return elementwise("equal", self, other)

    def __ne__(self, other: object) -> Block:  # type: ignore[override]
        return ~(self == other)

    # Vector masks have no logic of their own, so these go through 0 and 1.
    def __invert__(self) -> Block:
        return Block(truth(self)) == 0

    def __and__(self, other: Any) -> Block:
        return Block(truth(self)) * Block(truth(other)) > 0

    def __or__(self, other: Any) -> Block:
        return Block(truth(self)) + Block(truth(other)) > 0

    __rand__, __ror__ = __and__, __or__

    def __pow__(self, exponent: Any) -> Block:
        if isinstance(exponent, int | float) and exponent in (2, 3, 4):
            return self * (self if exponent == 2 else self ** (exponent - 1))
        return elementwise("power", self, exponent)

    def __getitem__(self, key: Any) -> Block:
        """Whole numbers, slices and None, as in NumPy."""
        parts: dict[int, slice] = {}
        keys, sizes = key if isinstance(key, tuple) else (key,), self.shape
        require(
            sum(part is not None for part in keys) <= len(sizes), f"too many indices for {len(sizes)} axes"
        )
        shape = []
        for part in keys:
            if part is None:
                shape.append(1)
                continue
            size = sizes[len(parts)]
            if isinstance(part, slice):
                shape.append(len(range(size)[part]))
                require(shape[-1] > 0, f"this slice of an axis of {size} is empty")
            else:
                require(-size <= (at := part.__index__()) < size, f"index {at} is outside an axis of {size}")
                part = slice(at % size, at % size + 1)
            parts[len(parts)] = part
        return Block(reshape(sliced(self.value, parts), [*shape, *sizes[len(parts) :]]))

    __bool__ = refusing(
        "a block's values are not known until it runs, so Python cannot branch on them; use where"
    )
    __float__ = __index__ = __array__ = refusing(
        "a block is not a Python number or a NumPy array; use the functions of edgewright.language"
    )
    __iter__ = refusing("Python cannot loop over a block; use sum, max or min of edgewright.language")
    __setitem__ = refusing("a block cannot be changed in part; use where, or tile the output once more")
