"""64-bit NEON, plain, with dot products, and with the 8-bit matrix products of i8mm."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.isa import InstructionSet, Multiplier, OwnSums


def narrow(both: str, code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    """`both` narrows a second vector into the high half of the first."""

    def join(parts: Sequence[str], ctype: str, op: str, source: str, kind: str) -> str:
        template = both if len(parts) > 1 else "vcombine_{kind}({low}, vdup_n_{kind}(0))"
        low = f"{op}_{source}({parts[0]})"
        return code.declare(ctype, template.format(op=op, source=source, kind=kind, low=low, high=parts[-1]))

    words = [join(pair, "int16x8_t", "vqmovn", "s32", "s16") for pair in (vectors[:2], vectors[2:]) if pair]
    if zero:
        words = [f"vqaddq_s16({word}, vdupq_n_s16({zero}))" for word in words]
    if dtype == np.uint8:
        words = [join(words, "uint8x16_t", "vqmovun", "s16", "u8")]
    elif dtype == np.int8:
        words = [join(words, "int8x16_t", "vqmovn", "s16", "s8")]
    return f"__builtin_memcpy({{0}}, &{words[0]}, {count * dtype.itemsize});"


BYTES = "vget_low_s16(vmovl_s8(vreinterpret_s8_u8(edge_four_bytes({0}))))"
WORDS = Multiplier(
    activation=np.dtype(np.int16),
    weight=np.dtype(np.int16),
    depth=1,
    steps=4,
    left=("int16x4_t", "vld1_s16({0})"),
    right=("int16x4_t", "vld1_s16({0})"),
    pin="w",
    add="vmlal_lane_s16({0}, {2}, {1}, {3})",
)
# Two 8-bit products fit 16 bits unless both are -128 squared. Each multiply makes eight, twice as many as one
# of words does, and another pipe adds them into the sums.
PAIRS = Multiplier(
    activation=np.dtype(np.int8),
    weight=np.dtype(np.int8),
    depth=4,
    steps=1,
    left=("int16x8x2_t", "vld2q_dup_s16((const void *){0})"),
    right=("int8x16_t", "vld1q_s8({0})"),
    pin="w",
    add="vpadalq_s16({0}, vmlal_high_s8(vmull_s8(vget_low_s8(vreinterpretq_s8_s16({1}.val[0])), "
    "vget_low_s8({2})), vreinterpretq_s8_s16({1}.val[1]), {2}))",
    spare=6,
    load_cycles=0.5,
    order=(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15),
    least_weight=-127,
)

NEON = InstructionSet(
    name="neon",
    lanes=4,
    registers=32,
    headers=("arm_neon.h",),
    types={"float": "float32x4_t", "int": "int32x4_t", "mask": "uint32x4_t"},
    templates={
        "splat": "vdupq_n_f32({0})",
        "splat_int": "vdupq_n_s32({0})",
        "load_float32": "vld1q_f32({0})",
        "load_int32": "vld1q_s32({0})",
        "load_int16": "vmovl_s16(vld1_s16({0}))",
        "load_int8": f"vmovl_s16({BYTES})",
        "load_uint8": "vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(edge_four_bytes({0})))))",
        "store_float32": "vst1q_f32({0}, {1})",
        "store_int32": "vst1q_s32({0}, {1})",
        **{op: f"v{op}q_f32({{0}}, {{1}})" for op in ("add", "sub", "mul", "div", "max", "min")},
        "fma": "vfmaq_f32({2}, {0}, {1})",
        "neg": "vnegq_f32({0})",
        "absolute": "vabsq_f32({0})",
        "sqrt": "vsqrtq_f32({0})",
        "rint": "vrndnq_f32({0})",
        "less": "vcltq_f32({0}, {1})",
        "less_equal": "vcleq_f32({0}, {1})",
        "equal": "vceqq_f32({0}, {1})",
        "where": "vbslq_f32({0}, {1}, {2})",
        "to_int": "vcvtnq_s32_f32({0})",
        "to_float": "vcvtq_f32_s32({0})",
        "to_bits": "vreinterpretq_s32_f32({0})",
        "from_bits": "vreinterpretq_f32_s32({0})",
        "add_int": "vaddq_s32({0}, {1})",
        "shift_left": "vshlq_n_s32({0}, {1})",
        "shift_right": "vshrq_n_s32({0}, {1})",
        "zip_low": "vzip1q_f32({0}, {1})",
        "zip_high": "vzip2q_f32({0}, {1})",
        "total_sum": "vaddvq_f32({0})",
        "total_max": "vmaxvq_f32({0})",
        "total_min": "vminvq_f32({0})",
    },
    multipliers={
        "float32": Multiplier(
            activation=np.dtype(np.float32),
            weight=np.dtype(np.float32),
            depth=1,
            steps=4,
            left=("float32x4_t", "vld1q_f32({0})"),
            right=("float32x4_t", "vld1q_f32({0})"),
            pin="w",
            add="vfmaq_laneq_f32({0}, {2}, {1}, {3})",
        ),
        "int8": PAIRS,
        "int16": replace(WORDS, weight=np.dtype(np.int8), right=("int16x4_t", BYTES)),
        "int16x16": WORDS,
    },
    narrow=partial(narrow, "{op}_high_{source}({low}, {high})"),
    speedups=(2.0, 0.5),
    free_copies=False,
    saturates=True,
    keeps_nans=True,
    helpers={
        "edge_four_bytes": "uint8x8_t edge_four_bytes(const void *from) { uint32_t bytes; "
        "__builtin_memcpy(&bytes, from, 4); return vreinterpret_u8_u32(vdup_n_u32(bytes)); }"
    },
)

HALF_LOAD = ("float16x8_t", "vreinterpretq_f16_u16(vld1q_u16({0}))")

NEON_DOT = replace(
    NEON,
    name="neon-dot",
    speedups=(4.0, 0.5),
    types={**NEON.types, "half": "float16x8_t"},
    templates={
        **NEON.templates,
        "load_float16": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16({0})))",
        "to_halves": "vcvt_high_f16_f32(vcvt_f16_f32({0}), {1})",
    },
    multipliers={
        **NEON.multipliers,
        "int8": Multiplier(
            activation=np.dtype(np.int8),
            weight=np.dtype(np.int8),
            depth=4,
            steps=4,
            left=("int8x16_t", "vld1q_s8({0})"),
            right=("int8x16_t", "vld1q_s8({0})"),
            pin="w",
            add="vdotq_laneq_s32({0}, {2}, {1}, {3})",
        ),
        # Every core with dot products has float16 arithmetic too.
        "float16": Multiplier(
            activation=np.dtype(np.float16),
            weight=np.dtype(np.float16),
            depth=1,
            steps=8,
            left=HALF_LOAD,
            right=HALF_LOAD,
            pin="w",
            add="vfmaq_laneq_f16({0}, {2}, {1}, {3})",
            most_rows=7,  # only half the registers can give a lane, and with more rows the compiler spills
            sums=OwnSums(
                "half", "vdupq_n_f16(0)", ("vcvt_f32_f16(vget_low_f16({0}))", "vcvt_high_f32_f16({0})")
            ),
        ),
    },
)

HALVES = (
    "vreinterpretq_{kind}_s64(vzip{half}q_s64(vreinterpretq_s64_{kind}({a}), vreinterpretq_s64_{kind}({b})))"
)

NEON_I8MM = replace(
    NEON_DOT,
    name="neon-i8mm",
    speedups=(6.0, 0.5),
    multipliers={
        **NEON_DOT.multipliers,
        "int8-long": Multiplier(
            activation=np.dtype(np.int8),
            weight=np.dtype(np.int8),
            depth=8,
            steps=2,
            left=("int8x16x2_t", "edge_two_rows(vld1q_s8({0}), vld1q_s8({1}))"),
            right=("int8x16x2_t", "{{{{vld1q_s8({0}), vld1q_s8({0} + 16)}}}}"),
            pin="w",
            add="vmmlaq_s32({0}, {1}.val[{3}], {2}.val[{4}])",
            spare=2,
            add_cycles=0.25,
            load_cycles=0.6,
            shortest=32,
            blocks=tuple(HALVES.format(kind="s32", half=half, a="{0}", b="{1}") for half in (1, 2)),
        ),
    },
    helpers={
        **NEON.helpers,
        "edge_two_rows": "int8x16x2_t edge_two_rows(int8x16_t a, int8x16_t b) { return (int8x16x2_t){{"
        + ", ".join(HALVES.format(kind="s8", half=half, a="a", b="b") for half in (1, 2))
        + "}}; }",
    },
)
