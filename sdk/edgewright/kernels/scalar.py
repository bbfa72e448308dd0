"""Every elementwise operator on every plain type, one element at a time.

Nothing here is undefined in C: integers wrap, and a division by zero, an oversized shift or a float too large
for its integer gives what the evaluator gives.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import c_type

BOOL, HALF, SINGLE, DOUBLE, LONG = map(np.dtype, (bool, np.float16, np.float32, np.float64, np.int64))
JOINS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_LIBM = {"absolute": "fabs", "power": "pow"} | {
    name: name
    for family in (
        ("sqrt", "exp", "expm1", "log", "log1p", "erf", "fmod", "floor", "ceil", "rint"),
        ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
    )
    for name in family
}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "bit_and": "&", "bit_or": "|", "bit_xor": "^"}
SCALAR_OPS = (
    *_LIBM,
    *_COMPARISONS,
    *_SIGNS,
    *("maximum", "minimum", "neg", "bit_not", "shift_left", "shift_right"),
    *("where", "clip", "cast", "bitcast", "saturate"),
)
Limits = tuple[int, int]


@dataclass(frozen=True)
class Scalar:
    """A C variable or literal. An integer may be known to lie within `limits`, which saves checks."""

    text: str
    dtype: DType
    limits: Limits | None = None

    def __str__(self) -> str:
        return self.text

    @property
    def range(self) -> Limits:
        return self.limits or _type_range(self.dtype)

    def inside(self, low: int, high: int) -> bool:
        return low <= self.range[0] and self.range[1] <= high


def _type_range(dtype: DType) -> Limits:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def literal(number: Any, dtype: DType) -> Scalar:
    if dtype == HALF:
        return Scalar(str(np.float16(number).view(np.uint16)), dtype)
    if dtype.kind == "f":
        real, suffix = float(dtype.type(number)), "f" if dtype == SINGLE else ""
        if math.isnan(real):
            return Scalar(f'__builtin_nan{suffix}("")', dtype)
        text = f"{'-' * (real < 0)}__builtin_inf{suffix}()" if math.isinf(real) else f"{real!r}{suffix}"
        return Scalar(f"({text})" if text[0] == "-" else text, dtype)
    whole = int(number)
    text = "INT64_MIN" if whole == -(2**63) else f"{whole}u" if whole >= 2**63 else str(whole)
    return Scalar(f"({text})" if whole < 0 else text, dtype, (whole, whole))


def _bits(x: object, source: str, target: str) -> str:
    return f"((union {{ {source} from; {target} to; }}){{{x}}}).to"


class Scalars:
    """Writes one C statement for each operator."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def let(self, text: object, dtype: DType, limits: Limits | None = None) -> Scalar:
        return Scalar(self.code.declare(c_type(dtype), text, "x"), dtype, limits)

    def apply(self, op: str, *inputs: Scalar, **attrs: Any) -> Scalar:
        x = inputs[0]
        if op == "where":
            a, b = inputs[1:]
            limits = None if a.dtype.kind == "f" else (min(a.range + b.range), max(a.range + b.range))
            return self.let(f"{x} ? {a} : {b}", a.dtype, limits)
        if op == "cast":
            return self.cast(x, attrs["dtype"])
        if op == "bitcast":
            dtype = attrs["dtype"]
            return self.let(f"{x} != 0" if dtype == BOOL else _bits(x, c_type(x.dtype), c_type(dtype)), dtype)
        if op == "saturate":
            steps = self.cast(self.apply("rint", x), DOUBLE)
            low, high = attrs["low"], attrs["high"]
            moved = self.let(f"{steps} + {attrs['zero']}", DOUBLE)
            return self.let(f"{moved} >= {high} ? {high} : {moved} > {low} ? {moved} : {low}", attrs["dtype"])
        if op == "clip":
            for name, bound in (("maximum", attrs["low"]), ("minimum", attrs["high"])):
                if bound != (-math.inf if name == "maximum" else math.inf):
                    x = self.apply(name, x, literal(bound, x.dtype))
            return x
        if x.dtype == HALF:
            wide = self.apply(op, *(self.cast(value, SINGLE) for value in inputs))
            return wide if op in _COMPARISONS else self.cast(wide, HALF)
        if op in _COMPARISONS:
            return self.let(f"{x} {_COMPARISONS[op]} {inputs[1]}", BOOL)
        return self._real(op, *inputs) if x.dtype.kind == "f" else self._whole(op, *inputs)

    def _real(self, op: str, a: Scalar, *rest: Scalar) -> Scalar:
        if op in _LIBM:
            arguments = ", ".join(map(str, (a, *rest)))
            return self.let(f"__builtin_{_LIBM[op]}{'f' * (a.dtype == SINGLE)}({arguments})", a.dtype)
        if op == "neg":
            return self.let(f"-{a}", a.dtype)
        (b,) = rest
        if op in _SIGNS:
            return self.let(f"{a} {_SIGNS[op]} {b}", a.dtype)
        return self.let(f"{a} {'>' if op == 'maximum' else '<'} {b} || {a} != {a} ? {a} : {b}", a.dtype)

    def _whole(self, op: str, a: Scalar, b: Scalar | None = None) -> Scalar:
        dtype, width = a.dtype, 8 * a.dtype.itemsize
        wrapping = "uint64_t" if width == 64 else "uint32_t"
        if b is None:
            if op in ("floor", "ceil", "rint") or (op == "absolute" and a.range[0] >= 0):
                return a
            if op in _LIBM and op != "absolute":
                return self.cast(self._real(op, self.cast(a, DOUBLE)), dtype)
            negated = f"0 - ({wrapping}){a}"
            texts = {"neg": negated, "absolute": f"{a} < 0 ? {negated} : ({wrapping}){a}"}
            return self.let(texts.get(op, f"!{a}" if dtype == BOOL else f"~{a}"), dtype)
        if op in ("maximum", "minimum"):
            pick = max if op == "maximum" else min
            limits = pick(a.range[0], b.range[0]), pick(a.range[1], b.range[1])
            return self.let(f"{a} {'>' if pick is max else '<'} {b} ? {a} : {b}", dtype, limits)
        if op in ("div", "fmod"):
            return self._divided(op, a, b, wrapping)
        if op == "power":
            return self._power(a, b, wrapping)
        if op == "shift_left":
            return self.let(f"(uint64_t){b} < {width} ? ({wrapping}){a} << ({b} & {width - 1}) : 0", dtype)
        if op == "shift_right":
            fill = f"-({a} < 0)" if dtype.kind == "i" else "0"
            return self.let(
                f"(uint64_t){b} < {width} ? ({c_type(dtype)}){a} >> ({b} & {width - 1}) : {fill}", dtype
            )
        if op.startswith("bit_") or dtype == BOOL:
            return self.let(f"{a} {_SIGNS[{'add': 'bit_or', 'mul': 'bit_and'}.get(op, op)]} {b}", dtype)
        ends = [p + q if op == "add" else p - q if op == "sub" else p * q for p in a.range for q in b.range]
        exact = Scalar("", dtype, (min(ends), max(ends)))
        if exact.inside(*_type_range(dtype)):
            return self.let(f"{a} {_SIGNS[op]} {b}", dtype, exact.limits)
        return self.let(f"({wrapping}){a} {_SIGNS[op]} ({wrapping}){b}", dtype)

    def _divided(self, op: str, a: Scalar, b: Scalar, wrapping: str) -> Scalar:
        plain = f"{a} {'/' if op == 'div' else '%'} {b}"
        if b.range[0] > 0:
            limits = (0, a.range[1] // b.range[0] if op == "div" else b.range[1] - 1)
            return self.let(plain, a.dtype, limits if a.range[0] >= 0 else None)
        if b.range == (0, 0):
            return literal(0, a.dtype)
        if a.dtype.kind == "i":
            by_minus_one = f"({c_type(a.dtype)})(0 - ({wrapping}){a})" if op == "div" else "0"
            plain = f"{b} == -1 ? {by_minus_one} : {plain}"
        return self.let(f"{b} == 0 ? 0 : {plain}", a.dtype)

    def _power(self, a: Scalar, b: Scalar, wrapping: str) -> Scalar:
        result, square = self.code.declare(wrapping, 1), self.code.declare(wrapping, a)
        with self.code.block(f"for (uint64_t left = {b}; left; left >>= 1, {square} *= {square})"):
            self.code.line(f"if (left & 1) {result} *= {square};")
        vanishes = f"{b} < 0 && {a} != 1 && {a} != -1 ? 0 : " if a.dtype.kind == "i" else ""
        return self.let(vanishes + result, a.dtype)

    def cast(self, x: Scalar, dtype: DType) -> Scalar:
        if x.dtype == dtype:
            return x
        if x.dtype == HALF:
            return self.cast(self._from_half(x), dtype)
        if dtype == HALF:
            return self._to_half(self.cast(x, SINGLE))
        if dtype == BOOL:
            return self.let(f"{x} != 0", dtype)
        if dtype.kind == "f":
            return self.let(x, dtype)
        if x.dtype.kind != "f":
            return self.let(
                f"({c_type(dtype)}){x}", dtype, x.range if x.inside(*_type_range(dtype)) else None
            )
        large = f"{x} >= 0x1p63 && {x} < 0x1p64 ? (uint64_t){x} : " if dtype == np.uint64 else ""
        return self.let(f"{large}({c_type(dtype)})({x} >= -0x1p63 && {x} < 0x1p63 ? (int64_t){x} : 0)", dtype)

    def _from_half(self, x: Scalar) -> Scalar:
        """Moves the bits into place; a multiply then mends the exponent, subnormals included."""
        moved = self.code.declare("uint32_t", f"(uint32_t)({x} & 0x7fff) << 13")
        scaled = _bits(f"{_bits(moved, 'uint32_t', 'float')} * 0x1p112f", "float", "uint32_t")
        size = self.code.declare("uint32_t", f"{moved} >= 0x0f800000 ? {moved} | 0x7f800000 : {scaled}")
        return self.let(_bits(f"{size} | (uint32_t)({x} & 0x8000) << 16", "uint32_t", "float"), SINGLE)

    def _to_half(self, x: Scalar) -> Scalar:
        """Rounds halves to even. Adding 0.5 makes the processor round a subnormal for us."""
        bits = self.code.declare("uint32_t", _bits(x, "float", "uint32_t"))
        size = self.code.declare("uint32_t", f"{bits} & 0x7fffffff")
        tiny = _bits(f"__builtin_fabsf({x}) + 0.5f", "float", "uint32_t") + " - 0x3f000000"
        normal = f"({size} - 0x38000000 + 0xfff + ({size} >> 13 & 1)) >> 13"
        finite = self.code.declare("uint32_t", f"{size} < 0x38800000 ? {tiny} : {normal}")
        special = f"{size} > 0x7f800000 ? 0x7e00 : {size} >= 0x47800000 ? 0x7c00"
        return self.let(f"({bits} >> 16 & 0x8000) | ({special} : {finite})", HALF)

    def checked(self, index: Scalar, size: int) -> Scalar:
        """The index counted from the start. One outside the axis ends the run."""
        if not index.inside(-size, size - 1):
            below = f"{index} < {-size} || " if index.range[0] < -size else ""
            self.code.line(f"if ({below}{index} >= {size}) return EDGE_BAD_INDEX;")
        wrapped = f"{index} < 0 ? (int64_t){index} + {size} : {index}" if index.range[0] < 0 else index
        return self.let(wrapped, LONG, (0, size - 1))
