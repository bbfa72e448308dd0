"""A builder of C loops and vector values, and the instruction sets."""

from edgewright.simd.armv6 import ARM_DSP, ARMV6
from edgewright.simd.avx2 import AVX2
from edgewright.simd.avx512 import AVX512, AVX512_VNNI
from edgewright.simd.helium import HELIUM
from edgewright.simd.neon import NEON, NEON_DOT, NEON_I8MM
from edgewright.simd.neon32 import NEON32
from edgewright.simd.plain import PLAIN
from edgewright.simd.riscv import RV64, RVV128, RVV256

_ARM = (ARM_DSP, HELIUM, ARMV6, NEON32, NEON, NEON_DOT, NEON_I8MM)
INSTRUCTION_SETS = {isa.name: isa for isa in (PLAIN, *_ARM, RV64, RVV128, RVV256, AVX2, AVX512, AVX512_VNNI)}
