"""Integer expressions and addresses. Whatever is known at build time folds into one literal."""

from __future__ import annotations

from dataclasses import dataclass

from edgewright.ir.graph import DType


@dataclass(frozen=True)
class Sum:
    """A constant plus multiples of C variables. Arithmetic gives a plain int when no variable is left."""

    terms: tuple[tuple[str, int], ...]
    constant: int = 0

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, Sum):
            return Sum(self.terms, self.constant + int(other))
        terms = dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + factor
        left = tuple(term for term in terms.items() if term[1])
        return Sum(left, self.constant + other.constant) if left else self.constant + other.constant

    def __mul__(self, by: int) -> Index:
        return Sum(tuple((name, n * int(by)) for name, n in self.terms), self.constant * int(by)) if by else 0

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, by: int) -> Index:
        """Of a sum that is not negative."""
        if any(factor % by for _, factor in self.terms):
            return variable(f"(({self}) / {by})")
        return Sum(tuple((name, factor // by) for name, factor in self.terms), self.constant // by)

    def __mod__(self, by: int) -> Index:
        """Of a sum that is not negative."""
        if any(factor % by for _, factor in self.terms):
            return variable(f"(ptrdiff_t)((unsigned)({self}) % {by})")
        return self.constant % by

    def __str__(self) -> str:
        parts = [name if factor == 1 else f"{factor} * {name}" for name, factor in self.terms]
        return " + ".join(parts + [str(self.constant)] * bool(self.constant)).replace("+ -", "- ")


Index = Sum | int


def variable(expression: str) -> Sum:
    return Sum(((expression, 1),))


def least(a: Index, b: Index) -> Index:
    gap = a - b
    return variable(f"({a} < {b} ? {a} : {b})") if isinstance(gap, Sum) else a if gap < 0 else b


def most(a: Index, b: Index) -> Index:
    gap = a - b
    return variable(f"({a} > {b} ? {a} : {b})") if isinstance(gap, Sum) else a if gap > 0 else b


def c_type(dtype: DType) -> str:
    """float16 is stored as its bits, since C99 has no such type."""
    return {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}.get(
        dtype.name, f"{dtype.name}_t"
    )


@dataclass(frozen=True)
class Pointer:
    base: str
    dtype: DType
    offset: Index = 0  # in elements

    def __add__(self, elements: Index) -> Pointer:
        return Pointer(self.base, self.dtype, self.offset + elements)

    def __getitem__(self, index: Index) -> str:
        """The C expression of one element."""
        return f"{self.base}[{self.offset + index}]"

    def __str__(self) -> str:
        return self.base if self.offset == 0 else f"({self.base} + ({self.offset}))"
