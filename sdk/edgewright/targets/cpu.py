"""What the C generator needs to know of a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cpu:
    isa: str  # a key of simd.INSTRUCTION_SETS
    l1_bytes: int = 32 << 10  # data cache of one core
    l2_bytes: int = 512 << 10  # one core's share
