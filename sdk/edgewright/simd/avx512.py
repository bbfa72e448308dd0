"""AVX-512 (x86-64-v4), with and without VNNI's integer dot products."""

from collections.abc import Sequence
from dataclasses import replace

from edgewright.ir.graph import DType
from edgewright.simd import x86
from edgewright.simd.code import Code
from edgewright.simd.isa import InstructionSet


def _narrow(code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    result, size = x86.packed(code, 512, vectors, zero, dtype), count * dtype.itemsize
    if size.bit_count() == 1:
        return f"__builtin_memcpy({{0}}, &{result}, {size});"
    return f"_mm512_mask_storeu_epi8({{0}}, {(1 << size) - 1:#x}ull, {result});"


def _zip(first: int) -> str:
    order = ", ".join(str(first + lane // 2 + lane % 2 * 16) for lane in range(16))
    return f"_mm512_permutex2var_ps({{0}}, _mm512_setr_epi32({order}), {{1}})"


AVX512 = InstructionSet(
    name="avx512",
    lanes=16,
    registers=32,
    headers=("immintrin.h",),
    types={"float": "__m512", "int": "__m512i", "mask": "__mmask16"},
    templates={
        **x86.templates(512),
        "load_float32_part": "_mm512_maskz_loadu_ps({mask}, {0})",
        "load_int32_part": "_mm512_maskz_loadu_epi32({mask}, {0})",
        "load_int16_part": "_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16({mask}, {0}))",
        "load_int8_part": "_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8({mask}, {0}))",
        "load_uint8_part": "_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8({mask}, {0}))",
        "store_float32_part": "_mm512_mask_storeu_ps({0}, {mask}, {1})",
        "store_int32_part": "_mm512_mask_storeu_epi32({0}, {mask}, {1})",
        "rint": "_mm512_roundscale_ps({0}, 8)",
        "fraction": "_mm512_reduce_ps({0}, 9)",  # x - floor(x), and 0 for an infinity
        "ldexp": "_mm512_scalef_ps({0}, {1})",  # {0} * 2^floor({1})
        "less": "_mm512_cmp_ps_mask({0}, {1}, _CMP_LT_OQ)",
        "less_equal": "_mm512_cmp_ps_mask({0}, {1}, _CMP_LE_OQ)",
        "equal": "_mm512_cmp_ps_mask({0}, {1}, _CMP_EQ_OQ)",
        "where": "_mm512_mask_blend_ps({0}, {2}, {1})",
        "zip_low": _zip(0),
        "zip_high": _zip(8),
        "total_sum": "_mm512_reduce_add_ps({0})",
        "total_max": "_mm512_reduce_max_ps({0})",
        "total_min": "_mm512_reduce_min_ps({0})",
    },
    multipliers=x86.multipliers(512),
    narrow=_narrow,
    speedups=(1.5, 1.5),
)

AVX512_VNNI = replace(
    AVX512,
    name="avx512-vnni",
    multipliers=x86.with_dot_products(512, "_mm512_{}_epi32"),
    speedups=(4.0, 2.0),
)
