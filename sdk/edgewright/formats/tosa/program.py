"""A list of TOSA operators, and its flatbuffer. Arm's own serializer cannot be installed beside our NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np

from edgewright.ir.graph import Array, Shape

# In the order of the schema, which numbers each from one. An operator's attribute table has its number too.
_TYPES = "bool int4 int8 int16 int32 int48 float32"
_OPERATORS = (
    "ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP "
    "ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND "
    "LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS "
    "BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER "
    "GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE "
    "REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF "
    "WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE"
)
TYPE_CODES = {name: code for code, name in enumerate(_TYPES.split(), 1)}
_OPERATOR_CODES = {name: code for code, name in enumerate(_OPERATORS.split(), 1)}
PROPAGATE_NAN = SINGLE_ROUND = 1

Field = bool | int | bytes | Sequence[int]  # an attribute; they are given in the schema's order


@dataclass(eq=False)
class Tensor:
    shape: Shape
    type: str  # one of TYPE_CODES, or "shape"
    data: bytes | None = None
    name: str = ""


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    attributes: tuple[Field, ...]


@dataclass
class Program:
    operators: list[Operator] = field(default_factory=list)

    def add(self, name: str, inputs: Sequence[Tensor], shape: Shape, type: str, *attributes: Field) -> Tensor:
        self.operators.append(Operator(name, tuple(inputs), Tensor(tuple(shape), type), attributes))
        return self.operators[-1].output

    def each(self, name: str, *inputs: Tensor, type: str = "", attributes: Sequence[Field] = ()) -> Tensor:
        """An elementwise operator. Its inputs have one rank."""
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        if name == "MUL":  # which takes a shift
            inputs = (*inputs, self.constant([0], "int8"))
        return self.add(name, inputs, shape, type or inputs[0].type, *attributes)

    def constant(self, numbers: Any, type: str) -> Tensor:
        array = np.asarray(numbers)
        tensor = self.add("CONST", (), array.shape, type)
        tensor.data = _stored(array, type)
        return tensor

    def scalar(self, number: float, like: Tensor) -> Tensor:
        return self.constant(np.full((1,) * len(like.shape), number), like.type)

    def sizes(self, numbers: Sequence[int]) -> Tensor:
        tensor = self.add("CONST_SHAPE", (), (len(numbers),), "shape")
        tensor.data = np.array(numbers, "<i8").tobytes()
        return tensor

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        sizes = tuple(shape)
        return x if x.shape == sizes else self.add("RESHAPE", [x, self.sizes(sizes)], sizes, x.type)

    def slice(self, x: Tensor, starts: Sequence[int], shape: Shape) -> Tensor:
        if x.shape == shape:
            return x
        return self.add("SLICE", [x, self.sizes(starts), self.sizes(shape)], shape, x.type)

    def cast(self, x: Tensor, type: str) -> Tensor:
        return x if x.type == type else self.add("CAST", [x], x.shape, type)

    def pack(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
        """The inputs and outputs have their names. Every other tensor gets one here."""
        made = [operator.output for operator in self.operators]
        taken = {tensor.name for tensor in (*inputs, *outputs)}
        for index, tensor in enumerate(made):
            while not tensor.name or (tensor.name in taken and tensor not in outputs):
                tensor.name += f"t{index}"
        out = _Tables(sum(len(tensor.data or b"") + 512 for tensor in made))
        tensors = [
            out.table(x.name, list(x.shape), TYPE_CODES[x.type], x.data)
            for x in (*inputs, *made)
            if x.type != "shape"
        ]
        shapes = [out.table(x.name, x.shape[0], x.data) for x in made if x.type == "shape"]
        operators = []
        for each in self.operators:
            code, names = _OPERATOR_CODES[each.name], (out.names(each.inputs), out.names([each.output]))
            operators.append(out.table(code, np.uint8(code), out.table(*each.attributes), *names))
        parts = out.vector(operators), out.vector(tensors), out.names(inputs), out.names(outputs)
        block = out.table("main", *parts, out.vector(shapes))
        region = out.table("main", out.vector([block]))
        out.builder.Finish(out.table(out.table(1, 0, 0, False), out.vector([region])), b"TOSA")
        return bytes(out.builder.Output())


def _stored(array: Array, type: str) -> bytes:
    if type == "int48":
        return array.astype("<i8").reshape(-1, 1).view(np.uint8)[:, :6].tobytes()
    if type == "int4":
        nibbles = np.append(array.ravel(), [0] * (array.size % 2)).astype(np.int8).view(np.uint8) & 15
        return (nibbles[::2] | nibbles[1::2] << 4).tobytes()
    return array.astype(type).tobytes()


class _Offset(int):
    """Of something that is already in the buffer."""


class _Tables:
    """Writes a table from its fields' Python types."""

    def __init__(self, size: int) -> None:
        self.builder = flatbuffers.Builder(size + 1024)
        self.builder.ForceDefaults(True)

    def table(self, *fields: Any) -> _Offset:
        builder, placed = self.builder, list(map(self._placed, fields))
        builder.StartObject(len(placed))
        for slot, value in enumerate(placed):
            if isinstance(value, _Offset):
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
            elif isinstance(value, bool | np.uint8):
                builder.PrependUint8Slot(slot, int(value), 0)
            elif value is not None:
                builder.PrependInt32Slot(slot, int(value), 0)
        return _Offset(builder.EndObject())

    def _placed(self, value: Any) -> Any:
        if isinstance(value, str):
            return _Offset(self.builder.CreateSharedString(value))
        if isinstance(value, bytes):
            self.builder.Prep(8, len(value))
            return _Offset(self.builder.CreateByteVector(value))
        if isinstance(value, list | tuple):
            return _Offset(self.builder.CreateNumpyVector(np.array(value, np.int32)))
        return value

    def vector(self, offsets: Sequence[int]) -> _Offset:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return _Offset(self.builder.EndVector())

    def names(self, tensors: Sequence[Tensor]) -> _Offset:
        return self.vector([self._placed(tensor.name) for tensor in tensors])
