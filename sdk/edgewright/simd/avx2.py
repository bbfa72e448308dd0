"""AVX2 with FMA: x86-64-v3."""

from collections.abc import Sequence

from edgewright.ir.graph import DType
from edgewright.simd import x86
from edgewright.simd.code import Code
from edgewright.simd.isa import InstructionSet

ZIPS = "_mm256_unpacklo_ps({0}, {1}), _mm256_unpackhi_ps({0}, {1})"
FIRST = "_mm256_cmpgt_epi32(_mm256_set1_epi32({n}), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))"


def _narrow(code: Code, vectors: Sequence[str], zero: int, dtype: DType, count: int) -> str:
    return (
        f"__builtin_memcpy({{0}}, &{x86.packed(code, 256, vectors, zero, dtype)}, {count * dtype.itemsize});"
    )


def _total(kind: str, op: str) -> str:
    return (
        f"float edge_total_{kind}(__m256 x) {{ "
        f"__m128 a = _mm_{op}_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1)); "
        f"a = _mm_{op}_ps(a, _mm_movehl_ps(a, a)); "
        f"return _mm_cvtss_f32(_mm_{op}_ss(a, _mm_movehdup_ps(a))); }}"
    )


TOTALS = {"sum": "add", "max": "max", "min": "min"}

AVX2 = InstructionSet(
    name="avx2",
    lanes=8,
    registers=16,
    headers=("immintrin.h",),
    types={"float": "__m256", "int": "__m256i", "mask": "__m256"},
    templates={
        **x86.templates(256),
        "load_float32_part": f"_mm256_maskload_ps({{0}}, {FIRST})",
        "rint": "_mm256_round_ps({0}, 8)",
        "less": "_mm256_cmp_ps({0}, {1}, _CMP_LT_OQ)",
        "less_equal": "_mm256_cmp_ps({0}, {1}, _CMP_LE_OQ)",
        "equal": "_mm256_cmp_ps({0}, {1}, _CMP_EQ_OQ)",
        "zip_low": f"_mm256_permute2f128_ps({ZIPS}, 0x20)",
        "zip_high": f"_mm256_permute2f128_ps({ZIPS}, 0x31)",
        "where": "_mm256_blendv_ps({2}, {1}, {0})",
        **{f"total_{kind}": f"edge_total_{kind}({{0}})" for kind in TOTALS},
    },
    multipliers=x86.multipliers(256),
    narrow=_narrow,
    speedups=(1.5, 1.5),
    helpers={f"edge_total_{kind}": _total(kind, op) for kind, op in TOTALS.items()},
)
