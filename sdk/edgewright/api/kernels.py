"""Custom operators: making a kernel, calling it on arrays, and giving it to models."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.build.cache import digest
from edgewright.errors import InputError, UnsupportedError
from edgewright.ir.graph import Array, Graph, Node, Shape, Value, placeholder
from edgewright.ir.operator import Type, apply_many, core
from edgewright.ir.rewrite import subgraphs
from edgewright.kernels import registry
from edgewright.kernels.custom import custom
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.language.definition import REGISTERED, Call, Definition
from edgewright.language.refusals import Line, blaming
from edgewright.language.tensor import Tensor
from edgewright.targets.cpu import Cpu

if TYPE_CHECKING:
    from edgewright.session import Session

OPEN_SESSIONS = 32  # of one kernel, each for its own shapes and options
_OPERATOR = re.compile(r"[\w.-]+\.\w+|\w+::\w+", re.ASCII)


class Kernel:
    """What `make` gives. Call it on arrays, or `register` it for an operator."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._session = functools.lru_cache(OPEN_SESSIONS)(self._open)

    def __repr__(self) -> str:
        return f"<Kernel {self.definition.name}({', '.join(self.definition.names)})>"

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        """Compiles for this machine, once for each shape, and runs. Gives the output, or a tuple of several.

        Arrays for the outputs may follow the inputs, and are then filled.
        """
        count = self.definition.inputs
        for name, target in zip(self.definition.names[count:], arrays[count:], strict=False):
            if not (isinstance(target, np.ndarray) and target.dtype == np.float32 and target.flags.writeable):
                raise InputError(f"The output {name} must be a writable NumPy array of float32.")
        session = self._session(tuple(map(np.shape, arrays)), Call.frozen(options))
        outputs = list(session.run(dict(zip(self.definition.names, arrays[:count], strict=False))).values())
        for number, target in enumerate(arrays[count:]):
            target[...], outputs[number] = outputs[number], target
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def evaluate(self, *inputs: Any, **options: Any) -> Any:
        """The same result from NumPy alone, with no compiler. `print` in the application shows values."""
        call = self.definition.bind(list(map(np.shape, inputs)), options)
        outputs = call.evaluate(*inputs[: self.definition.inputs])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _open(self, shapes: tuple[Shape, ...], options: tuple[tuple[str, Any], ...]) -> Session:
        from edgewright.api.building import build
        from edgewright.api.model import load

        names, count = self.definition.names, self.definition.inputs
        call = self.definition.bind(shapes, dict(options))
        inputs = {
            name: placeholder(shape, name=name) for name, shape in zip(names[:count], shapes, strict=False)
        }
        outputs = outputs_of(call, list(inputs.values()))
        return build(load(Graph(inputs, dict(zip(names[count:], outputs, strict=True)))), verify=False).open()


def make(
    arrangement: Callable[..., Any],
    application: Callable[..., None],
    tensors: Sequence[Tensor],
    shapes: Callable[..., Any] | None = None,
) -> Kernel:
    """`arrangement` cuts the tensors into blocks, and `application` computes one block of each output.

    Where the names of their axes do not tell, `shapes` gives the outputs' shapes from the inputs'.
    """
    return Kernel(Definition(arrangement, application, tensors, shapes))


def register(operator: str, kernel: Kernel, reference: Callable[..., Any] | None = None) -> None:
    """Models that are loaded from now on run `operator` with this kernel.

    It is "DOMAIN.Type" for ONNX, or "namespace::name" for torch.library. Attributes become the kernel's
    options. An ONNX model is verified with `reference`, a function of arrays, or else with `evaluate`.
    """
    from edgewright.formats.onnx.custom import add_operator
    from edgewright.formats.torch.custom import OUTPUT_SHAPES

    if not isinstance(operator, str) or not _OPERATOR.fullmatch(operator):
        raise InputError(f'Name the operator as in "com.example.Scale" or "mylib::scale", not {operator!r}.')
    if not isinstance(kernel, Kernel):
        raise InputError(f"A {type(kernel).__name__} is not a kernel. Give what `make` returns.")
    definition = kernel.definition

    def bind(shapes: Sequence[Shape], options: dict[str, Any]) -> Call:
        if len(shapes) != definition.inputs:
            raise InputError(f"the kernel for {operator} takes {definition.inputs} inputs, not {len(shapes)}")
        return definition.bind(shapes, options)

    def read(*inputs: Value, **options: Any) -> list[Value]:
        if any(value.dtype != np.float32 and not value.quant for value in inputs):
            types = ", ".join(str(value.dtype) for value in inputs)
            raise UnsupportedError(f"the kernel for {operator} takes float32 tensors, not {types}")
        return outputs_of(bind([value.shape for value in inputs], options), inputs, operator)

    options = {name for own in definition.options.values() for name in own}
    add_operator(operator.replace("::", "."), read, options, reference or kernel.evaluate)
    OUTPUT_SHAPES[operator] = lambda shapes, options: bind(shapes, options).shapes[definition.inputs :]
    REGISTERED[operator] = definition


def outputs_of(call: Call, inputs: Sequence[Value], name: str = "") -> list[Value]:
    """Adds a node that runs the call."""
    return apply_many(_operator(name or call.definition.name), inputs, {"call": call})


@functools.cache
def _operator(name: str) -> str:
    """Each name is an operator of its own in the IR, so that profiles and refusals show it."""

    def infer(*inputs: Value, call: Call) -> list[Type]:
        return [(shape, np.dtype(np.float32)) for shape in call.shapes[len(inputs) :]]

    def compute(*arrays: Array, call: Call) -> list[Array]:
        return call.evaluate(*arrays)

    op = f"custom operator {name}"
    core(op, infer)(compute)
    registry.kernel(op)(custom)
    return op


def run_operators_file(path: Path) -> None:
    """Runs a Python file that registers kernels. As for a script, its neighbours can be imported."""
    if not path.is_file():
        raise InputError(f"The operators file {path} does not exist.")
    file = os.fspath(path.resolve())
    if (folder := os.fspath(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    with blaming(Line(file, 1)), contextlib.redirect_stdout(sys.stderr):
        runpy.run_path(file, run_name=f"edge_operators_{path.stem}")


def kernels_digest(graph: Graph) -> str:
    """Of the C of each custom node. A kernel's Python can depend on anything, so only its result will do."""
    if not REGISTERED:
        return ""
    parts: list[object] = []
    for node in _custom_nodes(graph):
        f = Frame(Cpu("c"), 1)
        custom(f, Group(node.outputs[0], node))
        parts += [f.lines, *(value.data.tobytes() for value in f.tensors if value.data is not None)]
    # A node of constants alone has become a constant, which the C of other nodes does not show.
    constants = (value.data for value in graph.users if value.data is not None)
    return digest(*parts, *(np.ascontiguousarray(data).data for data in constants if data.size))


def _custom_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if isinstance(node.attrs.get("call"), Call):
            yield node
        for body in subgraphs(node).values():
            yield from _custom_nodes(body)
