"""32-bit NEON, as ARMv7 has it. It reads a subnormal float as zero, and writes zero for one."""

from dataclasses import replace
from functools import partial

from edgewright.simd.neon import NEON, PAIRS, narrow

SHARED = (
    *("splat", "splat_int", "load_float32", "load_int32", "load_int16", "load_int8", "load_uint8"),
    *("store_float32", "store_int32", "add", "sub", "mul", "max", "min", "fma", "neg", "absolute"),
    *("less", "less_equal", "equal", "where", "to_float", "to_bits", "from_bits"),
    *("add_int", "shift_left", "shift_right"),
)
TOTALS = {"sum": "add", "max": "max", "min": "min"}


def _total(kind: str, op: str) -> str:
    return (
        f"float edge_total_{kind}(float32x4_t x) {{ "
        f"float32x2_t a = vp{op}_f32(vget_low_f32(x), vget_high_f32(x)); "
        f"return vget_lane_f32(vp{op}_f32(a, a), 0); }}"
    )


NEON32 = replace(
    NEON,
    name="neon32",
    registers=16,
    templates={
        **{name: NEON.templates[name] for name in SHARED},
        # The scalar unit does these lane by lane: NEON's own estimates would not round as other boards do.
        "div": "{0} / {1}",
        "sqrt": "edge_sqrt({0})",
        "rint": "edge_rint({0})",
        "to_int": "edge_to_int({0})",
        "zip_low": "vzipq_f32({0}, {1}).val[0]",
        "zip_high": "vzipq_f32({0}, {1}).val[1]",
        **{f"total_{kind}": f"edge_total_{kind}({{0}})" for kind in TOTALS},
    },
    multipliers={
        # Only the unfused multiply-add takes a lane, and only from half a register.
        "float32": replace(
            NEON.multipliers["float32"],
            steps=2,
            left=("float32x2_t", "vld1_f32({0})"),
            add="vmlaq_lane_f32({0}, {2}, {1}, {3})",
        ),
        "int8": replace(
            PAIRS,
            left=("int16x4x2_t", "vld2_dup_s16((const void *){0})"),
            add="vpadalq_s16({0}, vmlal_s8(vmull_s8(vreinterpret_s8_s16({1}.val[0]), vget_low_s8({2})), "
            "vreinterpret_s8_s16({1}.val[1]), vget_high_s8({2})))",
            spare=2,
            add_cycles=1,
        ),
        "int16": NEON.multipliers["int16"],
        "int16x16": NEON.multipliers["int16x16"],
    },
    narrow=partial(narrow, "vcombine_{kind}({low}, {op}_{source}({high}))"),
    helpers={
        **NEON.helpers,
        **{f"edge_total_{kind}": _total(kind, op) for kind, op in TOTALS.items()},
        "edge_sqrt": "float32x4_t edge_sqrt(float32x4_t x) "
        "{ for (int i = 0; i < 4; i++) x[i] = __builtin_sqrtf(x[i]); return x; }",
        # Adding 2^23 leaves no bits for a fraction, so the addition itself rounds.
        "edge_rint": "float32x4_t edge_rint(float32x4_t x) { float32x4_t big = vdupq_n_f32(0x1p23f); "
        "uint32x4_t small = vshrq_n_u32(vcaltq_f32(x, big), 1); "
        "return vbslq_f32(small, vsubq_f32(vaddq_f32(vabsq_f32(x), big), big), x); }",
        # Exact up to 2^22. Larger numbers stay at least that large, which is all that narrowing needs.
        "edge_to_int": "int32x4_t edge_to_int(float32x4_t x) { float32x4_t big = vdupq_n_f32(0x1.8p23f); "
        "return vqsubq_s32(vreinterpretq_s32_f32(vaddq_f32(x, big)), vreinterpretq_s32_f32(big)); }",
    },
)
