"""Packs a list of circle operators into a flatbuffer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from circle_schema.v0_10.circle import Buffer

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.builtins import Builtin
from edgewright.formats.circle.schema import IDENTIFIERS, OPERATOR_CODES, OPTION_CODES, TYPE_CODES, table
from edgewright.ir.graph import Array, Node, Value

MAX_BYTES = 2**31 - 2**24  # a flatbuffer's offsets have 31 bits, and onert reads nothing past them
_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no first version of these


@dataclass(frozen=True)
class Operation:
    builtin: Builtin
    output: Value
    nodes: tuple[Node, ...] = ()  # those that it computes

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source for node in self.nodes for source in node.sources))


@dataclass(frozen=True)
class Packed:
    content: bytes
    constants: Mapping[Hashable, range]  # where each one's bytes lie. Its key is the same in every file.


def pack(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], operations: Sequence[Operation], form: str
) -> Packed:
    """`form` is "circle" or "tflite"."""
    tables = _Tables({*inputs, *outputs})
    ends = {
        role: {name: tables.declare(value, name) for name, value in values.items()}
        for role, values in (("inputs", inputs), ("outputs", outputs))
    }
    operators = list(map(tables.operator, operations))
    size = sum(buffer.data.nbytes for buffer in tables.buffers.values())
    if size > MAX_BYTES:
        raise UnsupportedError(
            f"The weights take {size / 2**30:.1f} GiB, and a {form} file holds 2 GiB. Quantize the model."
        )
    indices = {role: list(named.values()) for role, named in ends.items()}
    pairs = {
        role: [table("TensorMap", name=name, tensorIndex=index) for name, index in named.items()]
        for role, named in ends.items()
    }
    model = table(
        "Model",
        version=3,
        description="Edgewright",
        operatorCodes=list(map(_operator_code, tables.codes)),
        subgraphs=[table("SubGraph", name="main", tensors=tables.tensors, operators=operators, **indices)],
        buffers=[table("Buffer"), *tables.buffers.values()],
        signatureDefs=[table("SignatureDef", signatureKey="serving_default", **pairs)],
    )
    builder = flatbuffers.Builder(size + 1024 + 512 * len(tables.tensors))
    builder.Finish(model.Pack(builder), IDENTIFIERS[form])
    content = bytes(memoryview(builder.Bytes)[builder.Head() :])
    return Packed(content, {key: buffer.place(len(content)) for key, buffer in tables.buffers.items()})


class _AlignedBuffer:
    """The schema asks for 16-byte alignment, which its Python code leaves out."""

    def __init__(self, data: Array) -> None:
        self.data, self.from_the_end = data, 0

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, self.data.nbytes)
        vector = builder.CreateNumpyVector(np.ascontiguousarray(self.data).reshape(-1).view(np.uint8))
        self.from_the_end = vector - 4  # past its length
        Buffer.BufferStart(builder)
        Buffer.BufferAddData(builder, vector)
        return Buffer.BufferEnd(builder)

    def place(self, file_size: int) -> range:
        start = file_size - self.from_the_end
        return range(start, start + self.data.nbytes)


class _Tables:
    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.tensors: list[Any] = []
        self.buffers: dict[Hashable, _AlignedBuffer] = {}
        self.codes: dict[str, int] = {}
        self.indices: dict[Hashable, int] = {}

    def operator(self, operation: Operation) -> Any:
        builtin = operation.builtin
        label = operation.output.name or (builtin.name.lower(), *operation.sources)[-1]
        operator = table(
            "Operator",
            opcodeIndex=self.codes.setdefault(builtin.name, len(self.codes)),
            inputs=[self._index(value, f"{label}/{place}") for place, value in enumerate(builtin.inputs)],
            outputs=[self._index(operation.output, label)],
        )
        if builtin.options:
            operator.builtinOptionsType = OPTION_CODES[f"{builtin.options}Options"]
            operator.builtinOptions = table(f"{builtin.options}Options", **builtin.fields)
        return operator

    def _index(self, value: Value, label: str) -> int:
        if _identity(value) not in self.indices:
            name = label if label not in self.names else f"{label}#{len(self.tensors)}"
            self.names.add(name)
            self.declare(value, name)
        return self.indices[_identity(value)]

    def declare(self, value: Value, name: str) -> int:
        dtype = TYPE_CODES[str(value.dtype).upper()]
        tensor = table("Tensor", shape=list(value.shape), type=dtype, name=name, hasRank=True)
        if quant := value.quant:
            tensor.quantization = table(
                "QuantizationParameters",
                scale=quant.scale.ravel(),
                zeroPoint=quant.zero.ravel().astype(np.int64),
                quantizedDimension=int(np.argmax(quant.scale.shape or [0])),
            )
        if value.data is not None:
            self.buffers[_identity(value)] = _AlignedBuffer(value.data)
            tensor.buffer = len(self.buffers)
        self.indices[_identity(value)] = len(self.tensors)
        self.tensors.append(tensor)
        return len(self.tensors) - 1


def _operator_code(name: str) -> Any:
    code = OPERATOR_CODES[name]
    return table(
        "OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=_VERSIONS.get(name, 1)
    )


def _identity(value: Value) -> Hashable:
    """Constants that view the same memory alike are stored once, as an unrolled layer's weights are."""
    if value.data is None:
        return value
    data = value.data
    where = data.tobytes() if data.nbytes <= 64 else (data.ctypes.data, data.strides)
    return value.shape, value.dtype, value.quant, where
