"""The user's own operators: how the reader takes them, and their meaning in ONNX's reference evaluator."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from edgewright.errors import InputError
from edgewright.formats.onnx.registry import Handler, handlers

_MEANINGS: dict[str, Callable[..., Any]] = {}


def add_operator(
    name: str, read: Callable[..., Any], attributes: Iterable[str], meaning: Callable[..., Any]
) -> None:
    """`read` takes Values and `meaning` arrays. Both take the attributes by keyword."""
    if name not in _MEANINGS and handlers().get(name):
        raise InputError(
            f"{name} is built in, and cannot be replaced. Give your operator a domain of its own."
        )
    parameters = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in attributes]
    read.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handlers()[name], _MEANINGS[name] = [Handler(read, 0)], meaning


def reference_operators() -> list[Any]:
    """The `new_ops` of a ReferenceEvaluator."""
    from onnx.reference.op_run import OpRun

    def operator(name: str, meaning: Callable[..., Any]) -> type:
        def run(self: OpRun, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
            outputs = meaning(*inputs, **attributes)
            return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)

        domain, _, op_type = name.rpartition(".")
        return type(op_type, (OpRun,), {"op_domain": domain, "_run": run})

    return [operator(name, meaning) for name, meaning in _MEANINGS.items()]
