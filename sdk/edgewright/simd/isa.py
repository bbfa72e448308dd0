"""What an instruction set supplies: its sizes, and C templates for a few primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgewright.ir.graph import DType
from edgewright.simd.code import Code


@dataclass(frozen=True)
class Multiplier:
    """How a tile of sums grows: one activation is spread over the lanes, and meets a vector of weights."""

    activation: DType
    weight: DType
    depth: int  # products that one instruction adds into each lane
    steps: int  # instructions that one load of activations feeds, lane by lane
    left: tuple[str, str]  # the C type and the load of activations, from {0}
    right: tuple[str, str]  # the same for weights
    add: str  # {0} + {1} * {2}, where {1} is the activations and {3} their step
    spare: int = 0  # registers that `add` needs for itself


# Saturates int32 vectors, with a zero point added, to a narrower type. Gives the statement that stores the
# first so many of them from {0} on.
Narrow = Callable[[Code, Sequence[str], int, DType, int], str]


@dataclass(frozen=True)
class InstructionSet:
    """Templates take their operands as {0}, {1} and {2}. `simd.plain` lists them, with their meaning.

    Those named `*_part` also take a count of lanes, {n}, or its bit mask, {mask}. They are optional,
    since there are slower ways. So are `ldexp`, and `zip_low` and `zip_high`, which interleave two halves.
    """

    name: str
    lanes: int
    registers: int
    headers: tuple[str, ...]
    types: dict[str, str]  # of float, int and mask vectors
    templates: dict[str, str]
    multipliers: dict[str, Multiplier]  # "float32", "int16" (by int8 weights), "int16x16"; "int8" if it pays
    narrow: Narrow
    free_copies: bool = True  # whether the processor copies a register by renaming it
    saturates: bool = False  # whether to_int is right for any float
    helpers: dict[str, str] = field(default_factory=dict)  # C functions that templates call, by name
