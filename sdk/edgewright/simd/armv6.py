"""Scalar VFP floats, and SMLAD's two 16-bit products an instruction: ARMv6, and a Cortex-M4 or M7."""

from dataclasses import replace

import numpy as np

from edgewright.simd.isa import Multiplier
from edgewright.simd.plain import PLAIN

# Four elements, as the pairs (0, 2) and (1, 3): the order in which SXTB16 takes bytes apart.
BYTES = Multiplier(
    activation=np.dtype(np.int8),
    weight=np.dtype(np.int8),
    depth=4,
    steps=1,
    left=("uint64_t", "edge_byte_pairs({0})"),
    right=("uint64_t", "edge_byte_pairs({0})"),
    add="__smlad({1} >> 32, {2} >> 32, __smlad({1}, {2}, {0}))",
    registers=7,  # of 14: each operand takes two, and the loop needs its pointers
    add_cycles=2,
    load_cycles=3,
)
SHORTS = Multiplier(
    activation=np.dtype(np.int16),
    weight=np.dtype(np.int16),
    depth=2,
    steps=1,
    left=("int32_t", "edge_word({0})"),
    right=("int32_t", "edge_word({0})"),
    add="__smlad({1}, {2}, {0})",
    registers=9,
    add_cycles=1,
    load_cycles=1,
)

ARMV6 = replace(
    PLAIN,
    name="armv6",
    registers=32,
    headers=("arm_acle.h",),
    multipliers={
        "float32": replace(PLAIN.multipliers["float32"], add_cycles=1, load_cycles=1),
        "int8": BYTES,
        "int16": replace(
            BYTES,
            activation=np.dtype(np.int16),
            left=("uint64_t", "edge_short_pairs({0})"),
            order=(0, 2, 1, 3),
        ),
        "int16x16": SHORTS,
    },
    helpers={
        **PLAIN.helpers,
        "edge_to_int": "int32_t edge_to_int(float x) "
        '{ int32_t n; __asm__("vcvtr.s32.f32 %0, %1" : "=t"(n) : "t"(x)); return n; }',
        "edge_word": "uint32_t edge_word(const void *from) "
        "{ uint32_t word; __builtin_memcpy(&word, from, 4); return word; }",
        "edge_byte_pairs": "uint64_t edge_byte_pairs(const int8_t *from) "
        "{ uint32_t even = edge_word(from), odd; "
        '__asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(even)); '
        "return (uint64_t)odd << 32 | (uint32_t)__sxtb16(even); }",
        "edge_short_pairs": "uint64_t edge_short_pairs(const int16_t *from) "
        "{ return (uint64_t)edge_word(from + 2) << 32 | edge_word(from); }",
    },
)
