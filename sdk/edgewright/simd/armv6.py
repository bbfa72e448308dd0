"""Scalar floats, and SMLAD's two 16-bit products an instruction: ARMv6, and a Cortex-M4F or M7."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import Pointer
from edgewright.simd.isa import Multiplier
from edgewright.simd.plain import PLAIN


def _narrow(code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    if not zero:  # the compiler finds SSAT in this, and drops it from a copy
        return PLAIN.narrow(code, vectors, zero, dtype, count)
    saturate, bits = "__usat" if dtype.kind == "u" else "__ssat", 8 * dtype.itemsize
    return " ".join(f"{{0}}[{i}] = {saturate}(__qadd({v}, {zero}), {bits});" for i, v in enumerate(vectors))


def _whole_run(
    code: Code, sums: Sequence[Sequence[object]], left: Pointer, gap: int, right: Pointer, steps: int
) -> bool:
    """Up to three rows by two columns, in all fourteen registers."""
    if len(sums) > 3 or len(sums[0]) != 2 or gap * (len(sums) - 1) >= 4096:
        return False
    step = ["ldrd r6, r7, [r10], #8", "sxtb16 r9, r6, ror #8", "sxtb16 r11, r7, ror #8"]
    step += ["sxtb16 r6, r6", "sxtb16 r7, r7"]
    for row in reversed(range(len(sums))):
        step.append(f"ldr r12, [r8, #{row * gap}]" if row else "ldr r12, [r8], #4")
        for bytes_of, weights in (("r12", ("r6", "r7")), ("r12, ror #8", ("r9", "r11"))):
            step.append(f"sxtb16 lr, {bytes_of}")
            step += [f"smlad r{2 * row + i}, lr, {w}, r{2 * row + i}" for i, w in enumerate(weights)]
    unrolled = steps if steps < 8 else 12 if steps % 12 == 0 else 4
    lines, end = step * unrolled, ""
    if steps > unrolled:
        # The loop's end has no core register left, so it waits in one of the FPU's.
        end = f'[end] "t"((uintptr_t){right + steps // unrolled * unrolled * 8})'
        lines = ["1:", *lines, "vmov lr, %[end]", "cmp r10, lr", "bne 1b", *step * (steps % unrolled)]
    # A compiler may keep its frame in these three, so they cannot be declared as changed.
    lines = ["push {r6, r7, r11}", *lines, "pop {r6, r7, r11}"]
    kept = {f"r{i}": total for i, total in enumerate(total for row in sums for total in row)}
    code.assembly(lines, kept, {"r8": left, "r10": right}, f'{end} : "r9", "r12", "lr"')
    return True


# Four elements, as the pairs (0, 2) and (1, 3): the order in which SXTB16 takes bytes apart.
BYTES = Multiplier(
    activation=np.dtype(np.int8),
    weight=np.dtype(np.int8),
    depth=4,
    steps=1,
    left=("uint64_t", "edge_byte_pairs({0})"),
    right=("uint64_t", "edge_byte_pairs(__builtin_assume_aligned({0}, 4))"),
    add="__smlad({1} >> 32, {2} >> 32, __smlad({1}, {2}, {0}))",
    pin="r",
    registers=9,  # of 14: each operand takes two, and the loop needs its pointers
    add_cycles=2,
    load_cycles=3,
    whole_run=_whole_run,
)
SHORTS = Multiplier(
    activation=np.dtype(np.int16),
    weight=np.dtype(np.int16),
    depth=2,
    steps=1,
    left=("int32_t", "edge_word({0})"),
    right=("int32_t", "edge_word({0})"),
    add="__smlad({1}, {2}, {0})",
    pin="r",
    registers=9,
    add_cycles=1,
    load_cycles=1,
)

ARMV6 = replace(
    PLAIN,
    name="armv6",
    registers=32,
    headers=("arm_acle.h",),
    # Comparing floats takes four instructions here.
    templates={**PLAIN.templates, "round_within": "(float)edge_within(edge_to_int({0}), {1}, {2})"},
    narrow=_narrow,
    multipliers={
        "float32": replace(PLAIN.multipliers["float32"], add_cycles=1, load_cycles=1),
        "int8": BYTES,
        "int16": replace(
            BYTES,
            activation=np.dtype(np.int16),
            left=("uint64_t", "edge_short_pairs({0})"),
            order=(0, 2, 1, 3),
            whole_run=None,
        ),
        "int16x16": SHORTS,
    },
    helpers={
        **PLAIN.helpers,
        "edge_to_int": "int32_t edge_to_int(float x) "
        '{ int32_t n; __asm__("vcvtr.s32.f32 %0, %1" : "=t"(n) : "t"(x)); return n; }',
        "edge_within": "int32_t edge_within(int32_t n, int32_t low, int32_t high) "
        "{ return n < low ? low : n > high ? high : n; }",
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

# The same, with the fused multiply-add that ARMv6 lacks.
ARM_DSP = replace(
    ARMV6,
    name="arm-dsp",
    templates={**ARMV6.templates, "fma": "__builtin_fmaf({0}, {1}, {2})"},
    multipliers={
        **ARMV6.multipliers,
        "float32": replace(ARMV6.multipliers["float32"], add="__builtin_fmaf({1}, {2}, {0})"),
    },
)
