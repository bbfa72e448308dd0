"""The table of ONNX operators. An operator is a function of a few lines:

    @onnx_op("LeakyRelu")
    def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
        return apply("prelu", x, like(x, alpha))

Inputs come by position, with None for one that is left out. Attributes come by keyword, as Python numbers,
strings, lists and arrays, and one that the function does not name is refused. Several outputs go back as a
list. A function can also name the keywords `opset` (its domain's version), `outputs` (how many the node
has) and `call` (which applies another ONNX operator: `call("Gemm", a, b, transB=1)`).

An operator with no function here is read through ONNX's own function body, if it has one.
"""

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx import operators
from edgewright.ir.graph import Array, DType, Value, constant

Function = TypeVar("Function", bound=Callable[..., Any])
Call = Callable[..., Any]
MICROSOFT = "com.microsoft."
# Short operator functions trust the standard, and trip like this over a node that breaks it.
TRIPS = (ArithmeticError, StopIteration, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    since: int

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def takes_any(self) -> bool:
        """Whether it passes its attributes on to another function, which then checks them."""
        return any(each.kind is each.VAR_KEYWORD for each in self.signature.parameters.values())


_HANDLERS: dict[str, list[Handler]] = defaultdict(list)


def onnx_op(*names: str, since: int = 1) -> Callable[[Function], Function]:
    """Registers the meaning from opset `since` on. Another domain prefixes the name: "com.microsoft.Gelu"."""

    def register(function: Function) -> Function:
        for name in names:
            _HANDLERS[name].append(Handler(function, since))
        return function

    return register


@cache
def handlers() -> dict[str, list[Handler]]:
    for module in pkgutil.iter_modules(operators.__path__):
        importlib.import_module(f"{operators.__name__}.{module.name}")
    return _HANDLERS


def find_handler(name: str, opset: int) -> Handler | None:
    fitting = [handler for handler in handlers().get(name, ()) if handler.since <= opset]
    return max(fitting, key=lambda handler: handler.since, default=None)


def supported(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"{what} is not supported")


class NeedsConstant(UnsupportedError):
    """Something that decides a shape depends on the model's inputs. The reader adds which ones."""

    def __init__(self, what: str, value: Value) -> None:
        super().__init__(f"its {what} must be known at build time")
        self.value = value
        self.inputs: list[str] = []


def known(value: Value, what: str) -> Array:
    """The data of an input that decides a shape, and so has to be known before the model runs."""
    if value.data is None:
        raise NeedsConstant(what, value)
    return value.data


def integers(value: Value | list[int] | None, what: str) -> list[int]:
    """Whole numbers that are an attribute in some opsets and a constant input in others."""
    if isinstance(value, Value):
        return [int(number) for number in known(value, what).ravel()]
    return list(value or ())


def number(value: Value, what: str) -> Any:
    data = known(value, what)
    if data.size != 1:
        raise InputError(f"its {what} has {data.size} elements, not one")
    return data.item()


def real_type(x: Value) -> DType:
    """The type that the source model sees: a quantized value stands for floats."""
    return np.dtype(np.float32) if x.quant else x.dtype


def like(x: Value, data: ArrayLike) -> Value:
    return constant(data, real_type(x))


def numpy_type(code: int) -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise InputError(f"{code} is no ONNX element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def is_plain(dtype: DType) -> bool:
    """Booleans, integers of 8 to 64 bits, and IEEE floats of 16 to 64 bits."""
    return dtype.char in "?bBhHiIlLqQefd"
