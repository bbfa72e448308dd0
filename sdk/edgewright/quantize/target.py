"""What the quantized model is for, and so what form it may take."""

from dataclasses import dataclass

from edgewright.errors import InputError, UnsupportedError
from edgewright.targets.runtimes import FIXED_OUTPUTS, NATIVE, Runtime

PRECISIONS = ("int8", "int16", "int4")
# How many times as fast as float32 a product of int8 and of int16 inputs runs, from each instruction set's
# multiply-adds a cycle. Arm's 16-bit multiplies are slower than its float ones.
SPEEDS = {
    "avx512-vnni": (4.0, 2.0),
    "avx512": (1.5, 1.5),
    "avx2": (1.5, 1.5),
    "neon-dot": (4.0, 0.5),
    "neon-i8mm": (6.0, 0.5),
}
OTHER_SPEEDS = (1.0, 0.5)


@dataclass(frozen=True)
class Target:
    precision: str = "int8"
    runtime: Runtime = NATIVE
    all_integer: bool = False  # no layer may stay float, so that every board gives the same bits
    isa: str = "neon-dot"

    def __post_init__(self) -> None:
        name = self.runtime.name
        if self.precision not in PRECISIONS:
            raise InputError(f"cannot quantize to {self.precision!r}: choose from {', '.join(PRECISIONS)}")
        if self.precision == "int16" and "int16" not in self.runtime.activations:
            raise UnsupportedError(f"{name} runs no int16 activations: use --precision int8")
        if self.precision == "int4" and 4 not in self.runtime.weight_bits:
            raise UnsupportedError(f"{name} runs no int4 weights: use --precision int8")
        if self.precision == "int4" and self.all_integer:
            raise InputError("int4 weights are multiplied in float, so they cannot be all-integer")

    @property
    def every_tensor(self) -> bool:
        """Whether an integer layer also writes integers. Our own kernels need only its inputs quantized."""
        return self.all_integer or (self.runtime.format != "c" and self.precision != "int4")

    def takes(self, op: str, dtype: str) -> bool:
        return self.runtime.takes_integers(op, dtype)

    @property
    def narrowest(self) -> str:
        return "int16" if self.precision == "int16" else "int8"

    def fixed_output(self, op: str) -> tuple[float, int] | None:
        """The int8 scale and zero point that the runtime prescribes for this operator."""
        return FIXED_OUTPUTS.get(op) if self.runtime.operators else None

    def speed(self, dtype: str) -> float:
        return SPEEDS.get(self.isa, OTHER_SPEEDS)[dtype == "int16"]
