"""The table of operators, and `apply`, which makes every node."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from edgewright.errors import InputError
from edgewright.ir.graph import Array, DType, Node, Quant, Shape, Value, constant, placeholder
from edgewright.ir.limits import check_tensor

Type = tuple[Shape, DType]
Kind = Literal["elementwise", "movement", "other"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """Each function takes the inputs by position and the attributes by keyword.

    An operator with several outputs returns a list from each. All of them see quantized inputs as float32;
    `ir.integer` says what quantization adds.
    """

    infer: Callable[..., Type | list[Type]]  # from Values
    compute: Callable[..., Any]  # from arrays
    kind: Kind = "other"  # "movement" only copies elements of its first input, so it keeps their quantization
    decompose: Callable[..., Value | list[Value]] | None = None  # a composite, in simpler operators


OPERATORS: dict[str, Operator] = {}
_sources: ContextVar[tuple[str, ...]] = ContextVar("sources", default=())


class ShapeError(InputError):
    """Inputs that an operator cannot take. A reader adds the node's name."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ShapeError(message)


@contextmanager
def standing_for(*sources: str) -> Iterator[None]:
    """Nodes made inside this block stand for these nodes of the source model."""
    token = _sources.set(tuple(dict.fromkeys(sources)))
    try:
        yield
    finally:
        _sources.reset(token)


def core(name: str, infer: Callable[..., Any], kind: Kind = "other") -> Callable[[Function], Function]:
    """Registers an operator by its shape rule and, as the decorated function, its NumPy meaning."""

    def register(compute: Function) -> Function:
        OPERATORS[name] = Operator(infer, compute, kind)
        return compute

    return register


def composite(name: str, kind: Kind = "other") -> Callable[[Function], Function]:
    """Registers an operator by its decomposition, which gives its shape rule and its meaning too."""

    def register(decompose: Function) -> Function:
        def infer(*inputs: Value, **attrs: Any) -> list[Type]:
            results = decompose(*(placeholder(value.shape, value.dtype) for value in inputs), **attrs)
            return [(result.shape, result.dtype) for result in as_list(results)]

        def compute(*arrays: Array, **attrs: Any) -> list[Array]:
            return [result.array for result in as_list(decompose(*map(constant, arrays), **attrs))]

        OPERATORS[name] = Operator(infer, compute, kind, decompose)
        return decompose

    return register


def as_list(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def apply(op: str, *inputs: Value, quant: Quant | None = None, **attrs: Any) -> Value:
    """The result of an operator with one output, stored as `quant` says. Constants fold at once."""
    (result,) = apply_many(op, inputs, attrs, [quant])
    return result


def apply_many(
    op: str, inputs: Sequence[Value], attrs: dict[str, Any], quants: Sequence[Quant | None] = ()
) -> list[Value]:
    operator = OPERATORS[op]
    seen = [placeholder(value.shape) if value.quant else value for value in inputs]
    types = as_list(operator.infer(*seen, **attrs))
    for shape, dtype in types:
        check_tensor(shape, dtype)
    quants = list(quants) or [None] * len(types)
    kept = _kept_quant(op, inputs, attrs) if operator.kind == "movement" else None
    moved = kept is not None and quants[0] in (None, kept)
    if moved:
        quants = [kept]
    outputs = [
        placeholder(shape, dtype, quant=quant) for (shape, dtype), quant in zip(types, quants, strict=True)
    ]
    node = Node(op, tuple(inputs), attrs, _sources.get(), tuple(outputs))
    if all(value.data is not None for value in inputs) and (moved or not node.quantized):
        for output, array in zip(outputs, compute(node, [value.array for value in inputs]), strict=True):
            output.data = array
    else:
        for output in outputs:
            output.node = node
    return outputs


def compute(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The node's operator on these arrays as they are stored, whatever their quantization."""
    with np.errstate(all="ignore"):
        results = as_list(OPERATORS[node.op].compute(*arrays, **node.attrs))
        typed = [np.asarray(r, output.dtype) for r, output in zip(results, node.outputs, strict=True)]
    assert [array.shape for array in typed] == [output.shape for output in node.outputs], node
    return typed


def only_moves(node: Node) -> bool:
    """Whether the node copies stored integers from its inputs to its output, unchanged."""
    if OPERATORS[node.op].kind != "movement" or node.output.quant is None:
        return False
    return _kept_quant(node.op, node.inputs, node.attrs) == node.output.quant


def _kept_quant(op: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> Quant | None:
    quant = inputs[0].quant
    if quant is None or (op == "concat" and any(value.quant != quant for value in inputs)):
        return None
    if quant.scale.ndim == 0:
        return quant
    if op == "transpose":
        return quant.transposed(attrs["axes"])
    if op == "reshape":
        old, new = ([size for size in shape if size != 1] for shape in (inputs[0].shape, attrs["shape"]))
        if old == new:
            groups = (n for n, size in zip(quant.scale.shape, inputs[0].shape, strict=True) if size != 1)
            shape = [1 if size == 1 else next(groups) for size in attrs["shape"]]
            return Quant(quant.scale.reshape(shape), quant.zero.reshape(shape), quant.dtype, quant.bits)
    return None
