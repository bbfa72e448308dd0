"""Helium, the vectors of a Cortex-M55 or M85. It reads a subnormal float as zero, and writes zero for one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import Pointer
from edgewright.simd.isa import InstructionSet, Multiplier, OwnSums
from edgewright.simd.neon import NEON
from edgewright.simd.neon32 import NEON32

AS_NEON = (
    *(
        "splat",
        "splat_int",
        "load_float32",
        "load_int32",
        "store_float32",
        "store_int32",
        "add",
        "sub",
        "mul",
    ),
    *("fma", "neg", "absolute", "rint", "to_int", "to_float", "to_bits", "from_bits"),
    *("add_int", "shift_left", "shift_right"),
)


def _narrow(code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    """Each number is saturated within its own lane, and the store keeps the lane's low bytes."""
    stores = []
    for start, vector in zip(range(0, count, 4), vectors, strict=True):
        value = f"vqmovnbq_s32(vreinterpretq_s16_s32({vector}), {vector})"
        value = code.declare("int16x8_t", f"vqaddq_n_s16({value}, {zero})" if zero else value)
        if dtype.itemsize == 1:
            op, kind = ("vqmovunbq", "u8") if dtype == np.uint8 else ("vqmovnbq", "s8")
            value = f"{op}_s16(vreinterpretq_{kind}_s16({value}), {value})"
        store = "vstrbq" if dtype.itemsize == 1 else "vstrhq"
        arguments = f"(void *)({{0}} + {start}), (int32x4_t){value}"
        whole = count - start >= 4
        stores.append(
            f"{store}_s32({arguments});"
            if whole
            else f"{store}_p_s32({arguments}, vctp32q({count - start}));"
        )
    return " ".join(stores)


def _whole_run(
    code: Code, sums: Sequence[Sequence[object]], left: Pointer, gap: int, right: Pointer, steps: int
) -> bool:
    """One or two rows by four columns. Loads and products take turns, so that they overlap."""
    rows = [("r0", "r2", "r4", "r6"), ("r8", "r10", "r12", "lr")][: len(sums)]
    step = [f"vldrb.8 q{row}, [{pointer}], #16" for row, pointer in enumerate(("r3", "r5")[: len(rows)])]
    for column in range(4):
        step.append(f"vldrb.8 q{2 + column % 2}, [r1], #16")
        step += [f"vmladava.s8 {each[column]}, q{row}, q{2 + column % 2}" for row, each in enumerate(rows)]
    unrolled = steps if steps <= 6 else 4
    lines, used = step * unrolled, {"r1": right, "r3": left}
    used |= {"r5": left + gap} if len(rows) > 1 else {}
    if steps > unrolled:
        used["r9"] = right + steps // unrolled * unrolled * 64
        lines = ["1:", *lines, "cmp r1, r9", "bne 1b", *step * (steps % unrolled)]
    kept = {
        register: f"{total}.{field}"
        for each, (total,) in zip(rows, sums, strict=True)
        for register, field in zip(each, "abcd", strict=True)
    }
    code.assembly(lines, kept, used, ': "q0", "q1", "q2", "q3"')
    return True


BYTES = Multiplier(
    activation=np.dtype(np.int8),
    weight=np.dtype(np.int8),
    depth=1,
    steps=1,
    left=("int32_t", "*{0}"),
    right=("int32x4_t", "vldrbq_s32({0})"),
    add="vmlaq_n_s32({0}, {2}, {1})",
    pin="w",
    registers=9,  # the activation is in a core register
    add_cycles=2,
    load_cycles=1,
)
WORDS = replace(BYTES, activation=np.dtype(np.int16))
# Sixteen products an instruction, summed into a core register. Only the eight even ones can take them.
DOTS = replace(
    BYTES,
    depth=16,
    left=("int8x16_t", "vld1q_s8({0})"),
    right=("int8x16x4_t", "{{{{" + ", ".join(f"vld1q_s8({{0}} + {16 * i})" for i in range(4)) + "}}}}"),
    add="edge_dots({0}, {1}, {2})",
    pin="",
    registers=4,
    add_cycles=8,
    load_cycles=4,
    sums=OwnSums("dots", "{0}", ("((int32x4_t){{{0}.a, {0}.b, {0}.c, {0}.d}})",)),
    whole_run=_whole_run,
    shortest=8,
)

HELIUM = InstructionSet(
    name="helium",
    lanes=4,
    registers=8,
    headers=("arm_mve.h",),
    types={"float": "float32x4_t", "int": "int32x4_t", "mask": "mve_pred16_t", "dots": "struct edge_dots"},
    templates={
        **{name: NEON.templates[name] for name in AS_NEON},
        **{name: NEON32.templates[name] for name in ("div", "sqrt")},
        "load_int16": "vldrhq_s32({0})",
        "load_int8": "vldrbq_s32({0})",
        "load_uint8": "vreinterpretq_s32_u32(vldrbq_u32({0}))",
        "load_float32_part": "vld1q_z_f32({0}, vctp32q({n}))",
        "load_int8_part": "vldrbq_z_s32({0}, vctp32q({n}))",
        "store_float32_part": "vst1q_p_f32({0}, {1}, vctp32q({n}))",
        # vmaxnm and vminnm would drop a NaN.
        "max": "vpselq_f32({0}, {1}, vcmpgtq_f32(edge_hidden({0}), {1}))",
        "min": "vpselq_f32({0}, {1}, vcmpgtq_f32(edge_hidden({1}), {0}))",
        "less": "vcmpgtq_f32(edge_hidden({1}), {0})",
        "less_equal": "vcmpgeq_f32(edge_hidden({1}), {0})",
        "equal": "vcmpeqq_f32(edge_hidden({0}), {1})",
        "where": "vpselq_f32({1}, {2}, {0})",
        "round_within": "vrndnq_f32(vminnmq_f32(vmaxnmq_f32({0}, vdupq_n_f32({1})), vdupq_n_f32({2})))",
        "total_sum": "({0}[0] + {0}[1]) + ({0}[2] + {0}[3])",
        "total_max": "vmaxnmvq_f32({0}[0], {0})",
        "total_min": "vminnmvq_f32({0}[0], {0})",
    },
    multipliers={
        "float32": replace(
            BYTES,
            activation=np.dtype(np.float32),
            weight=np.dtype(np.float32),
            left=("float", "*{0}"),
            right=("float32x4_t", "vld1q_f32({0})"),
            add="vfmaq_n_f32({0}, {2}, {1})",
        ),
        "int8": BYTES,
        "int8-long": DOTS,
        "int16": WORDS,
        "int16x16": replace(WORDS, weight=np.dtype(np.int16), right=("int32x4_t", "vldrhq_s32({0})")),
    },
    narrow=_narrow,
    speedups=(4.0, 0.5),
    free_copies=False,
    saturates=True,
    helpers={
        # clang turns "constant > x" into "x < constant", which Helium finds true of a NaN.
        "edge_hidden": 'float32x4_t edge_hidden(float32x4_t x) { __asm__("" : "+w"(x)); return x; }',
        "edge_sqrt": NEON32.helpers["edge_sqrt"],
        "edge_dots": "struct edge_dots { int32_t a, b, c, d; } "
        "edge_dots(struct edge_dots s, int8x16_t x, int8x16x4_t w) { return (struct edge_dots){"
        + ", ".join(f"vmladavaq_s8(s.{name}, x, w.val[{i}])" for i, name in enumerate("abcd"))
        + "}; }",
    },
)
