"""AVX2 with VNNI's integer dot products, as in an Intel N100."""

from dataclasses import replace

from edgewright.simd import x86
from edgewright.simd.avx2 import AVX2

AVX_VNNI = replace(
    AVX2,
    name="avx-vnni",
    multipliers=x86.with_dot_products(256, "_mm256_{}_avx_epi32"),
    speedups=(4.0, 2.0),
)
