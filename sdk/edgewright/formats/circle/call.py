"""One operator of a file, as the functions that read it see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.file import Tensor
from edgewright.formats.circle.schema import ACTIVATIONS, table
from edgewright.ir.elementwise import clip, convert, tanh
from edgewright.ir.graph import Graph, Quant, Value, constant
from edgewright.ir.integer import load
from edgewright.ir.operator import apply, require
from edgewright.passes.qdq import saturation_clips


@dataclass(frozen=True)
class Call:
    inputs: list[Value | None]  # None where an optional one was left out
    outputs: list[Tensor]
    given: Any  # the options table, if any
    subgraph: Callable[[int], Graph]
    assign: Callable[[int, Value], None]  # stores a new value in the variable that is this input

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        require(value is not None, f"input {index} is missing")
        assert value
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def values(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.inputs), 1))]

    @property
    def quant(self) -> Quant | None:
        return self.outputs[0].quant

    def options(self, name: str) -> Any:
        default = table(f"{name}Options")
        require(self.given is None or type(self.given) is type(default), "it has another operator's options")
        return self.given or default

    def numbers(self, index: int) -> list[int]:
        """An input that gives sizes or axes."""
        value = self[index]
        if value.data is None:
            raise UnsupportedError(f"input {index} is computed from the data, and shapes must be static")
        require(value.dtype.kind in "iu", f"input {index} is {value.dtype}, not integers")
        return value.data.ravel().tolist()

    def real(self, index: int) -> Value:
        return real(self[index])

    def apply(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """One of our operators that writes this one's output, quantized as the file says."""
        return apply(op, *inputs, quant=self.quant, **attrs)


def real(value: Value) -> Value:
    """The real numbers that a value stands for. Those of a constant are a constant."""
    if value.quant and value.data is not None:
        return load(constant(value.data), value.quant)
    return convert(value, None)


def activated(x: Value, activation: int) -> Value:
    """Applies an operator's fused activation, unless rounding to x's integers already does."""
    if not activation:
        return x
    if activation == 4:
        return convert(tanh(x), x.quant)
    if activation not in ACTIVATIONS:
        raise UnsupportedError(f"fused activation {activation} is not supported")
    low, high = ACTIVATIONS[activation]
    if not x.quant:
        require(low >= 0 or x.dtype.kind != "u", "it clips unsigned integers below zero")
        return clip(x, low, high)
    return x if saturation_clips(x.quant, low, high) else apply("clip", x, quant=x.quant, low=low, high=high)


Read = Callable[[Call], Value | list[Value]]
READERS: dict[str, Read] = {}


def reads(name: str) -> Callable[[Read], Read]:
    return lambda function: READERS.setdefault(name, function)
