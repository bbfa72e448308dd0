"""Reads a circle or .tflite file, float or quantized, as a graph."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.errors import InputError, UnsupportedError
from edgewright.files import StrPath, suggest
from edgewright.formats.circle import read_layers, read_tensors  # noqa: F401 (they fill READERS)
from edgewright.formats.circle.call import READERS, Call
from edgewright.formats.circle.file import File, Tensor, items, pick, text
from edgewright.ir.elementwise import convert
from edgewright.ir.graph import Graph, Value, constant, placeholder
from edgewright.ir.limits import MAX_NESTING, check_tensor
from edgewright.ir.operator import as_list, require, standing_for

Shapes = Mapping[str, Sequence[int]]


def read_circle(source: StrPath | bytes, shapes: Shapes | None = None) -> Graph:
    """`shapes` resizes inputs by name. An axis that the file leaves open otherwise keeps its stored size."""
    label = "the model" if isinstance(source, bytes) else os.fspath(source)
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        with np.errstate(all="ignore"):
            return _Subgraph(File(content), 0, shapes or {}).read()
    except OSError as error:
        raise InputError(f"Cannot read {label}: {error.strerror}.") from None
    except InputError as error:
        raise type(error)(f"Cannot read {label}: {str(error).rstrip('.')}.") from None


def _check_types(name: str, inputs: list[Value | None]) -> None:
    """Our operators take any type, and NumPy would fail on these only as the model runs."""
    kinds = {"f" if value.quant else value.dtype.kind for value in inputs if value}
    if name.startswith(("LOGICAL", "BITWISE")) or name == "RIGHT_SHIFT":
        require("f" not in kinds, "it cannot take real numbers")
    elif name == "RELU_N1_TO_1":
        require(kinds == {"f"}, "it takes real numbers")
    elif name in ("SUB", "NEG", "SIGN", "SQUARED_DIFFERENCE", "SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"):
        require("b" not in kinds, "it cannot take booleans")


class _Subgraph:
    def __init__(self, file: File, index: int, shapes: Shapes, depth: int = 0) -> None:
        require(depth < MAX_NESTING, "its subgraphs call each other without end")
        self.file, self.index, self.shapes, self.depth = file, index, shapes, depth
        self.entry = pick(file.model.subgraphs, index, "subgraph")
        self.values: dict[int, Value] = {}
        self.variables: dict[int, Value] = {}  # as they are before the run
        self.notes: list[str] = []

    def read(self) -> Graph:
        operators = [(self.file.operator_name(each), each) for each in items(self.entry.operators)]
        if unknown := sorted({name for name, _ in operators} - READERS.keys()):
            raise UnsupportedError(f"it has operators that are not supported: {', '.join(unknown)}")
        inputs = {name: self._input(name, index) for name, index in self._named("inputs").items()}
        for name in self.shapes:
            require(name in inputs, f"it has no input {name!r}. {suggest(name, inputs)}")
        for name, operator in operators:
            self._run(name, operator)
        outputs = {name: self._value(index) for name, index in self._named("outputs").items()}
        require(bool(outputs), "it has no outputs")
        states = {}
        for index, before in self.variables.items():
            name = f"{before.name}:{index}"
            inputs[name], outputs[f"{name}:next"], states[name] = before, self.values[index], f"{name}:next"
        return Graph(inputs, outputs, states, notes=tuple(self.notes))

    def _tensor(self, index: int) -> Tensor:
        return self.file.tensor(self.entry, index)

    def _named(self, role: str) -> dict[str, int]:
        """The inputs or the outputs, under the names that the author gave, which a signature keeps."""
        signatures = [
            each for each in items(self.file.model.signatureDefs) if each.subgraphIndex == self.index
        ]
        pairs = items(getattr(signatures[0], role)) if signatures else []
        given = {pair.tensorIndex: text(pair.name) for pair in pairs}
        named: dict[str, int] = {}
        for position, index in enumerate(items(getattr(self.entry, role))):
            name = given.get(index) or self._tensor(index).name or f"{role[:-1]}_{position}"
            while name in named:
                name = f"{name}_{position}"
            named[name] = index
        return named

    def _input(self, name: str, index: int) -> Value:
        tensor = self._tensor(index)
        require(index not in self.values, f"input {name!r} is listed twice")
        shape = tuple(self.shapes.get(name, tensor.shape))
        require(
            len(shape) == len(tensor.shape), f"input {name!r} has {len(tensor.shape)} axes, not {len(shape)}"
        )
        check_tensor(shape, tensor.dtype, name)
        if tensor.open_axes and name not in self.shapes:
            self.notes.append(f"Input {name!r} has open sizes, taken as {list(shape)}. --shape sets others.")
        self.values[index] = placeholder(shape, tensor.dtype, name, tensor.quant)
        return self.values[index]

    def _value(self, index: int) -> Value:
        if index not in self.values:
            tensor = self._tensor(index)
            if tensor.data is not None:
                value = constant(tensor.data, quant=tensor.quant)
            else:
                require(tensor.variable, f"tensor {tensor.name!r} is read before anything writes it")
                value = placeholder(tensor.shape, tensor.dtype, tensor.name, tensor.quant)
                self.variables[index] = value
            self.values[index] = value
        return self.values[index]

    def _body(self, index: int) -> Graph:
        return _Subgraph(self.file, index, {}, self.depth + 1).read()

    def _run(self, name: str, operator: Any) -> None:
        reads, writes = items(operator.inputs), items(operator.outputs)
        tensors = [self._tensor(index) for index in writes]
        require(bool(tensors), f"a {name} has no output")
        label = tensors[0].name or f"{name.lower()}_{writes[0]}"

        def assign(position: int, value: Value) -> None:
            if reads[position] in self.variables:
                self.values[reads[position]] = value

        try:
            inputs = [None if index == -1 else self._value(index) for index in reads]
            _check_types(name, inputs)
            with standing_for(label):
                call = Call(inputs, tensors, operator.builtinOptions, self._body, assign)
                results = as_list(READERS[name](call))
                require(len(results) == len(tensors), f"it has {len(results)} outputs, not {len(tensors)}")
                for index, tensor, result in zip(writes, tensors, results, strict=True):
                    require(index not in self.values, f"tensor {tensor.name!r} is written twice")
                    self.values[index] = self._as_declared(result, tensor)
        except InputError as error:
            raise type(error)(f"in {name} {label!r}, {error}") from None

    def _as_declared(self, value: Value, tensor: Tensor) -> Value:
        if value.quant or value.dtype.kind == "f":
            value = convert(value, tensor.quant)
        require(value.dtype == tensor.dtype, f"the result is {value.dtype}, but the file says {tensor.dtype}")
        check_tensor(value.shape, value.dtype, tensor.name)
        # A file leaves out the shapes that it does not know, and they all follow a resized input.
        known = tensor.shape and not tensor.open_axes and not self.shapes
        require(
            not known or value.shape == tensor.shape,
            f"the result has shape {list(value.shape)}, but the file says {list(tensor.shape)}",
        )
        if value.node:
            value.name = tensor.name
        return value
