"""Plain C, one lane wide. It needs no C library, and it defines what each template means."""

from collections.abc import Sequence

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import c_type
from edgewright.simd.isa import InstructionSet, Multiplier


def _narrow(code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    low, high = np.iinfo(dtype).min - zero, np.iinfo(dtype).max - zero
    return " ".join(
        f"{{0}}[{i}] = ({c_type(dtype)})(({v} < {low} ? {low} : {v} > {high} ? {high} : {v}) + {zero});"
        for i, v in enumerate(vectors)
    )


def _multiplier(activation: str, weight: str, total: str) -> Multiplier:
    load = (total, "*{0}")
    return Multiplier(np.dtype(activation), np.dtype(weight), 1, 1, load, load, "{0} + {1} * {2}")


PLAIN = InstructionSet(
    name="c",
    lanes=1,
    registers=16,
    headers=(),
    types={"float": "float", "int": "int32_t", "mask": "int"},
    templates={
        "splat": "{0}",
        "splat_int": "{0}",
        # Integers of any width are widened to int32.
        **{f"load_{dtype}": "*{0}" for dtype in ("float32", "int32", "int16", "int8", "uint8")},
        **{f"store_{dtype}": "*{0} = {1}" for dtype in ("float32", "int32")},
        "add": "{0} + {1}",
        "sub": "{0} - {1}",
        "mul": "{0} * {1}",
        "div": "{0} / {1}",
        "fma": "{0} * {1} + {2}",
        # These two keep a NaN in their second operand, but may drop one in their first.
        "max": "{0} > {1} ? {0} : {1}",
        "min": "{0} < {1} ? {0} : {1}",
        "neg": "-{0}",
        "absolute": "__builtin_fabsf({0})",
        "sqrt": "__builtin_sqrtf({0})",
        "rint": "edge_rint({0})",
        "less": "{0} < {1}",
        "less_equal": "{0} <= {1}",
        "equal": "{0} == {1}",
        "where": "{0} ? {1} : {2}",
        "to_int": "edge_to_int({0})",  # to the nearest, halves to even
        "to_float": "(float){0}",
        "to_bits": "edge_to_bits({0})",
        "from_bits": "edge_from_bits({0})",
        "add_int": "(int32_t)((uint32_t){0} + (uint32_t){1})",
        "shift_left": "(int32_t)((uint32_t){0} << {1})",
        "shift_right": "{0} >> {1}",  # keeps the sign
        **{f"total_{kind}": "{0}" for kind in ("sum", "max", "min")},  # of the lanes, as a scalar
    },
    multipliers={
        "float32": _multiplier("float32", "float32", "float"),
        "int16": _multiplier("int16", "int8", "int32_t"),
        "int16x16": _multiplier("int16", "int16", "int32_t"),
    },
    narrow=_narrow,
    saturates=True,
    helpers={
        # Adding 2^23 leaves no bits for a fraction, so the addition itself rounds.
        "edge_rint": "float edge_rint(float x) { float big = __builtin_copysignf(0x1p23f, x); "
        "return __builtin_fabsf(x) < 0x1p23f ? __builtin_copysignf((x + big) - big, x) : x; }",
        "edge_to_int": "int32_t edge_to_int(float x) { return __builtin_fabsf(x) < 0x1p31f "
        "? (int32_t)edge_rint(x) : x > 0 ? INT32_MAX : INT32_MIN; }",
        "edge_to_bits": "int32_t edge_to_bits(float x) "
        "{ int32_t bits; __builtin_memcpy(&bits, &x, 4); return bits; }",
        "edge_from_bits": "float edge_from_bits(int32_t bits) "
        "{ float x; __builtin_memcpy(&x, &bits, 4); return x; }",
    },
)
