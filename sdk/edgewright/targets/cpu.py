"""What the C generator needs to know of a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cpu:
    isa: str  # a key of simd.INSTRUCTION_SETS
    l1_bytes: int = 32 << 10  # data cache of one core
    l2_bytes: int = 512 << 10  # one core's share
    registers: int = 0  # that a tile may use, where tuning tries fewer than all
    one_packing: bool = False  # weights serve inputs of several sizes, so no size may decide their layout

    @property
    def small(self) -> bool:
        """A microcontroller, which has no second-level cache. Its memory is scarcer than its time."""
        return self.l2_bytes == 0
