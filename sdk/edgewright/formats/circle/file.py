"""Opens a circle or .tflite flatbuffer, and checks it as far as its tensors."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.circle.schema import DTYPES, IDENTIFIERS, OPERATOR_CODES, TYPE_CODES
from edgewright.ir.graph import Array, DType, Quant, Shape
from edgewright.ir.operator import require

_OPERATOR_NAMES = {code: name for name, code in OPERATOR_CODES.items()}
_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}
_NIBBLES = {TYPE_CODES["INT4"]: np.dtype(np.int8), TYPE_CODES["UINT4"]: np.dtype(np.uint8)}
MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1  # the runtimes count elements in an int


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    quant: Quant | None
    data: Array | None
    variable: bool
    open_axes: Shape  # those that the file lets a caller resize


def items(vector: Any) -> list[Any]:
    """A vector of the schema as a list. One that was left out is empty."""
    return vector.tolist() if isinstance(vector, np.ndarray) else list(vector or ())


def pick(vector: Any, index: int, what: str) -> Any:
    count = 0 if vector is None else len(vector)
    require(0 <= index < count, f"{what} {index} is out of range: there are {count}")
    return vector[index]


def text(name: bytes | str | None) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name or ""


class File:
    def __init__(self, content: bytes) -> None:
        if content[4:8] not in IDENTIFIERS.values():
            raise InputError("it is not a circle or .tflite model: its identifier is neither CIR0 nor TFL3")
        self.content = content
        try:
            self.model = circle.Model.ModelT.InitFromPackedBuf(content)
        except (struct.error, TypeError, ValueError, IndexError, OverflowError):
            raise InputError("it is truncated or corrupt: export or copy it again") from None
        require(bool(self.model.subgraphs), "it holds no graph")

    def operator_name(self, operator: Any) -> str:
        entry = pick(self.model.operatorCodes, operator.opcodeIndex, "operator code")
        # The code outgrew its first field, a byte. circle's own operators count down from zero.
        old = entry.deprecatedBuiltinCode
        code = entry.builtinCode if old in (0, 127) else old
        if code == OPERATOR_CODES["CUSTOM"]:
            return f"CUSTOM {text(entry.customCode)}"
        return _OPERATOR_NAMES.get(code, f"number {code}")

    def tensor(self, subgraph: Any, index: int) -> Tensor:
        entry = pick(subgraph.tensors, index, "tensor")
        name, shape = text(entry.name), tuple(items(entry.shape))
        sound = len(shape) <= MAX_RANK and min(shape, default=0) >= 0
        require(
            sound and math.prod(size or 1 for size in shape) <= MAX_ELEMENTS,
            f"tensor {name!r} has the impossible shape {list(shape[: MAX_RANK + 1])}",
        )
        dtype = (DTYPES | _NIBBLES).get(entry.type)
        if dtype is None:
            kind = _TYPE_NAMES.get(entry.type, entry.type)
            raise UnsupportedError(f"tensor {name!r} has type {kind}, which is not supported")
        if entry.sparsity or entry.compressionType:
            raise UnsupportedError(f"tensor {name!r} is sparse or compressed: export the model dense")
        open_axes = tuple(axis for axis, size in enumerate(items(entry.shapeSignature)) if size < 0)
        quant, data = _quant(entry, name, shape, dtype), self._data(entry, name, shape, dtype)
        return Tensor(name, shape, dtype, quant, data, bool(entry.isVariable), open_axes)

    def _data(self, entry: Any, name: str, shape: Shape, dtype: DType) -> Array | None:
        if entry.buffer == 0 and not self.model.buffers:
            return None
        buffer = pick(self.model.buffers, entry.buffer, "buffer")
        raw = buffer.data
        if buffer.offset > 1:  # a large model keeps its weights after the flatbuffer
            raw = np.frombuffer(self.content, np.uint8)[buffer.offset : buffer.offset + buffer.size]
            require(raw.size == buffer.size, f"it is truncated: tensor {name!r} lies past its end")
        size = math.prod(shape)
        if raw is None or not raw.size:
            return None if size else np.zeros(shape, dtype)
        needed = -(-size // 2) if entry.type in _NIBBLES else size * dtype.itemsize
        require(raw.size == needed, f"tensor {name!r} of {list(shape)} has {raw.size} bytes, not {needed}")
        if entry.type in _NIBBLES:
            raw = (np.stack([raw << 4, raw], -1).view(dtype) >> 4).ravel()[:size]
        data = raw != 0 if dtype.kind == "b" else raw.view(dtype)
        return np.require(data, requirements="A").reshape(shape)


def _quant(entry: Any, name: str, shape: Shape, dtype: DType) -> Quant | None:
    given = entry.quantization
    if given and given.detailsType:
        raise UnsupportedError(f"tensor {name!r} is quantized in blocks, which is not supported")
    if not given or dtype.kind not in "iu" or not items(given.scale):
        return None
    scale, zero = given.scale, np.array(items(given.zeroPoint) or [0])
    if not scale.any():
        return None  # how some writers say that there is none
    limits = np.iinfo(dtype if dtype.itemsize < 4 else np.int32)
    sound = np.isfinite(scale).all() and scale.min() >= 0 and zero.size in (1, scale.size)
    require(
        sound and limits.min <= zero.min() and zero.max() <= limits.max,
        f"tensor {name!r} has an impossible scale or zero point",
    )
    along = [1] * len(shape)
    if scale.size > 1:
        # Old converters give a depthwise bias its filter's axis.
        axis = 0 if len(shape) == 1 else given.quantizedDimension
        require(pick(shape, axis, "axis") == scale.size, f"tensor {name!r} has {scale.size} scales")
        along[axis] = -1
    zero = np.broadcast_to(zero, scale.shape)
    scale = np.maximum(scale, 1e-20)  # a dead channel's may be zero, and scales are divided by
    return Quant.of(scale.reshape(along), zero.reshape(along), dtype, 4 if entry.type in _NIBBLES else 0)
