"""Vector values. Each operation writes one statement in the instruction set's own intrinsics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import Pointer, c_type
from edgewright.simd.isa import InstructionSet

INTEGER_RESULTS = {"splat_int", "to_int", "to_bits", "add_int", "shift_left", "shift_right"}
MASK_RESULTS = {"less", "less_equal", "equal"}


def float_literal(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nanf("")'
    return f"{'-' * (value < 0)}__builtin_inff()" if math.isinf(value) else f"{np.float32(value)!s}f"


@dataclass(frozen=True, eq=False)
class Vec:
    """A C variable with one float32, int32 or truth value a lane. The operators are for floats."""

    builder: Builder
    name: str
    kind: str  # "float", "int" or "mask"

    def __add__(self, other: Vec | float) -> Vec:
        return self.builder.op("add", self, other)

    def __sub__(self, other: Vec | float) -> Vec:
        return self.builder.op("sub", self, other)

    def __rsub__(self, other: float) -> Vec:
        return self.builder.op("sub", other, self)

    def __mul__(self, other: Vec | float) -> Vec:
        return self.builder.op("mul", self, other)

    def __truediv__(self, other: Vec | float) -> Vec:
        return self.builder.op("div", self, other)

    def __rtruediv__(self, other: float) -> Vec:
        return self.builder.op("div", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def set(self, value: Vec | str) -> None:
        """Assigns to the variable: how a value is carried from one iteration to the next."""
        self.builder.line(f"{self.name} = {value};")

    def __str__(self) -> str:
        return self.name


class Builder(Code):
    def __init__(self, isa: InstructionSet) -> None:
        super().__init__()
        self.isa = isa
        self.lanes = isa.lanes

    def vec(self, expression: object, kind: str = "float") -> Vec:
        """A new variable."""
        return Vec(self, self.declare(self.isa.types[kind], expression), kind)

    def op(self, name: str, *operands: Vec | float | str) -> Vec:
        """One of the primitives that `simd.plain` lists. A number is a float in every lane; text is C."""
        kind = "int" if name in INTEGER_RESULTS else "mask" if name in MASK_RESULTS else "float"
        texts = [each if isinstance(each, Vec | str) else self._everywhere(each) for each in operands]
        return self.vec(self.isa.templates[name].format(*texts), kind)

    def _everywhere(self, value: float) -> str:
        return self.isa.templates["splat"].format(f"({float_literal(value)})")

    def splat(self, value: float | str) -> Vec:
        """A number, or a C float, in every lane."""
        return self.op("splat", value) if isinstance(value, str) else self.vec(self._everywhere(value))

    def total(self, kind: str, vector: Vec) -> str:
        """The "sum", "max" or "min" of the lanes, in a C float."""
        return self.declare("float", self.isa.templates[f"total_{kind}"].format(vector), "s")

    def counts(self, elements: int) -> list[int]:
        """How many lanes of each vector a run of elements fills."""
        return [min(self.lanes, elements - start) for start in range(0, elements, self.lanes)]

    def first(self, vector: Vec, count: int, rest: float) -> Vec:
        """The first `count` lanes, and `rest` in the others."""
        if count == self.lanes:
            return vector
        marks = self._array(np.dtype(np.float32), [str(int(lane < count)) for lane in range(self.lanes)])
        return self.op("where", self.op("less", 0.0, self.load(marks)), vector, rest)

    def load(self, source: Pointer, count: int | None = None, stride: int = 1) -> Vec:
        """Reads only `count` elements; the other lanes hold anything. Integers are widened to int32."""
        count = count or self.lanes
        kind = "float" if source.dtype.kind == "f" else "int"
        template = f"load_{'uint8' if source.dtype == bool else source.dtype}"
        if (stride == 0 or (count == 1 and self.lanes > 1)) and source.dtype != np.float16:
            return self.op("splat" if kind == "float" else "splat_int", source[0])
        if count == self.lanes and stride == 1:
            return self.vec(self.isa.templates[template].format(source), kind)
        if stride == 1 and (part := self.isa.templates.get(f"{template}_part")):
            return self.vec(part.format(source, n=count, mask=hex((1 << count) - 1)), kind)
        return self.load(self._array(source.dtype, [source[lane * stride] for lane in range(count)]))

    def loads(self, source: Pointer, vectors: int) -> list[Vec]:
        """Adjacent vectors from a held pointer, to start sums with.

        Where a copy of a register would take a multiplier's turn, they are loaded again each time.
        """
        if not self.isa.free_copies:
            self.forget(source)
        return [self.load(source + i * self.lanes) for i in range(vectors)]

    def pin(self, vectors: Sequence[Vec | str], constraint: str) -> None:
        """Has them computed by here, so that the compiler starts no later work while they hold registers."""
        if constraint:
            self.line(" ".join(f'__asm__ volatile("" : "+{constraint}"({each}));' for each in vectors))

    def _array(self, dtype: DType, elements: Sequence[str]) -> Pointer:
        name = self.name("t")
        self.line(f"{c_type(dtype)} {name}[{self.lanes}] = {{{', '.join(elements)}}};")
        return Pointer(name, dtype)

    def store(self, target: Pointer, vectors: Sequence[Vec], count: int | None = None, zero: int = 0) -> None:
        """Writes `count` elements from adjacent vectors. Narrow integers saturate; bytes get `zero` added."""
        count = count or len(vectors) * self.lanes
        together = 4 // target.dtype.itemsize
        for first in range(0, len(vectors), together):
            start = first * self.lanes
            size = min(count - start, together * self.lanes)
            if together == 1:
                self._store_vector(target + start, vectors[first], size)
            elif target.dtype == np.float16:
                pair = vectors[first : first + 2]
                halves = self.vec(self.isa.templates["to_halves"].format(pair[0], pair[-1]), "half")
                self.line(f"__builtin_memcpy({target + start}, &{halves}, {2 * size});")
            else:
                dtype = np.dtype(np.uint8) if target.dtype == bool else target.dtype
                names = [vector.name for vector in vectors[first : first + together]]
                self.line(self.isa.narrow(self, names, zero, dtype, size).format(target + start))

    def _store_vector(self, target: Pointer, vector: Vec, count: int) -> None:
        template = f"store_{target.dtype}"
        if count == self.lanes:
            self.line(self.isa.templates[template].format(target, vector) + ";")
        elif count.bit_count() > 1 and (part := self.isa.templates.get(f"{template}_part")):
            self.line(part.format(target, vector, n=count, mask=hex((1 << count) - 1)) + ";")
        else:
            self.line(f"__builtin_memcpy({target}, &{vector}, {4 * count});")
