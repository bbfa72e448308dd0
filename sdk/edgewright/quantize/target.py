"""What the quantized model is for, and so what form it may take."""

from dataclasses import dataclass
from functools import cached_property

from edgewright.errors import InputError, UnsupportedError
from edgewright.targets.integers import IntegerRules
from edgewright.targets.runtimes import find_runtime, integer_rules

PRECISIONS = ("int8", "int16", "int4", "fp16")
# What onnxruntime has integer kernels for. Around anything else, rounding would only cost time.
ONNXRUNTIME_KINDS = frozenset(
    ["conv", "depthwise", "matmul", "add", "mul", "average_pool", "max_pool", "concat", "sigmoid", "table"]
)


@dataclass(frozen=True)
class Target:
    precision: str = "int8"
    runtime: str = "native"
    all_integer: bool = False  # no layer may stay float, so that every board gives the same bits
    speedups: tuple[float, float] = (4.0, 0.5)  # of int8 and of int16 products, over float32

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"cannot quantize to {self.precision!r}: choose from {', '.join(PRECISIONS)}")
        if self.rules and self.precision == "int4":
            raise UnsupportedError(f"{self.runtime} runs no int4 weights: use --precision int8")
        if self.precision == "fp16" and self.runtime != "native":
            raise UnsupportedError(f"{self.runtime} does not compute in fp16: use the native runtime")
        if self.precision in ("int4", "fp16") and self.all_integer:
            raise InputError(
                f"{self.precision} weights are multiplied in float, so they cannot be all-integer"
            )

    @cached_property
    def rules(self) -> IntegerRules | None:
        return integer_rules(self.runtime, "int16" if self.precision == "int16" else "int8")

    @property
    def every_tensor(self) -> bool:
        """Whether an integer layer also writes integers. Our own kernels need only its inputs quantized."""
        return self.all_integer or (find_runtime(self.runtime).format != "c" and self.precision != "int4")

    def takes(self, kind: str) -> bool:
        """Whether such a layer runs on integers, where every tensor is quantized."""
        if self.rules:
            return kind in self.rules.operators
        return self.all_integer or kind in ONNXRUNTIME_KINDS

    def speed(self, dtype: str) -> float:
        return 2.0 if dtype == "float16" else self.speedups[dtype == "int16"]
