"""A builder of C loops and vector values, and the instruction sets."""

from edgewright.simd.avx2 import AVX2
from edgewright.simd.avx512 import AVX512, AVX512_VNNI
from edgewright.simd.neon import NEON, NEON_DOT
from edgewright.simd.plain import PLAIN

INSTRUCTION_SETS = {isa.name: isa for isa in (PLAIN, NEON, NEON_DOT, AVX2, AVX512, AVX512_VNNI)}
