"""What an instruction set supplies: its sizes, and C templates for a few primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgewright.ir.graph import DType
from edgewright.simd.code import Code
from edgewright.simd.index import Pointer


@dataclass(frozen=True)
class OwnSums:
    """Sums that are no ordinary vector. They start from zero, and get their bias last."""

    kind: str  # a key of the instruction set's types
    zero: str
    parts: tuple[str, ...]  # the ordinary vectors that {0} holds


# Writes a tile's whole run in assembly, and says whether it could. It takes the sums by row, the first row's
# activations, the elements from one row to the next, the weights, and the number of steps.
WholeRun = Callable[[Code, Sequence[Sequence[object]], Pointer, int, Pointer, int], bool]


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
    registers: int = 0  # that a tile may fill, if they are not the vector registers
    most_rows: int = 14  # of a tile
    add_cycles: float = 0.5
    load_cycles: float = 0.1  # that a load adds to a tile's time; more where it cannot overlap
    order: tuple[int, ...] = ()  # of one vector of weights in memory, if not column by column
    least_weight: int = -128  # of 8-bit weights
    # If two rows are multiplied at once: what turns their two vectors of sums into two blocks of 2 x 2, and
    # back. `left` then loads from {0} and {1}, and {4} of `add` is the block.
    blocks: tuple[str, ...] = ()
    pin: str = ""  # the assembly constraint of a sum, if the compiler's own schedule would spill a tile
    sums: OwnSums | None = None
    whole_run: WholeRun | None = None  # where a tile needs every register, which no compiler manages
    shortest: int = 0  # run of elements for which an "int8-long" beats "int8"

    @property
    def span(self) -> int:
        """Vectors of columns in one register of sums."""
        return len(self.sums.parts) if self.sums else 1


# Saturates int32 vectors, with a zero point added, to a narrower type. Gives the statement that stores the
# first so many of them from {0} on.
Narrow = Callable[[Code, Sequence[str], int, DType, int], str]


@dataclass(frozen=True)
class InstructionSet:
    """Templates take their operands as {0}, {1} and {2}. `simd.plain` lists them, with their meaning.

    Those named `*_part` also take a count of lanes, {n}, or its bit mask, {mask}. They are optional,
    since there are slower ways. So are `ldexp`, `round_within`, and
    `zip_low` and `zip_high`, which interleave two halves.
    """

    name: str
    lanes: int
    registers: int
    headers: tuple[str, ...]
    types: dict[str, str]  # of float, int and mask vectors
    templates: dict[str, str]
    # "float32", "int16" (by int8 weights) and "int16x16"; "int8", "int8-long" and "float16" where they pay
    multipliers: dict[str, Multiplier]
    narrow: Narrow
    # How many times as fast as float32 a product of 8-bit and of 16-bit inputs is, for the quantizer.
    speedups: tuple[float, float] = (1.0, 0.5)
    free_copies: bool = True  # whether the processor copies a register by renaming it
    saturates: bool = False  # whether to_int is right for any float
    keeps_nans: bool = False  # whether max and min keep one in their first operand too
    helpers: dict[str, str] = field(default_factory=dict)  # C functions that templates call, by name
