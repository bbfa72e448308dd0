"""How a `convert` is written in ONNX: as QuantizeLinear or DequantizeLinear."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.emitter import Emitter, Operand
from edgewright.formats.onnx.spellings import spelling
from edgewright.ir.graph import Array, Node, Quant, Shape, Value


@spelling("convert")
def _convert(out: Emitter, node: Node, x: Value) -> str:
    quant = x.quant or node.output.quant
    assert quant
    scale, zero, attrs = _parameters(quant, x.shape)
    operand: Operand = x
    if x.data is not None and x.quant and quant.bits == 4:
        nibble = TensorProto.INT4 if quant.dtype.kind == "i" else TensorProto.UINT4
        operand, zero = (array.astype(helper.tensor_dtype_to_np_dtype(nibble)) for array in (x.data, zero))
    if x.quant:
        return out.emit("DequantizeLinear", operand, scale, zero, **attrs)
    if quant.bits < 8 * quant.dtype.itemsize:
        ends = (np.array((limit - quant.zero) * quant.scale, np.float32) for limit in quant.limits)
        operand = out.emit("Clip", x, *ends)
    return out.emit("QuantizeLinear", operand, scale, zero, **attrs)


def _parameters(quant: Quant, shape: Shape) -> tuple[Array, Array, dict[str, Any]]:
    scale, zero = np.asarray(quant.scale), quant.zero.astype(quant.dtype)
    varying = [axis for axis, count in enumerate(scale.shape) if count > 1]
    if not varying:
        return scale, zero, {}
    if len(varying) == 1 and scale.size == shape[varying[0]]:
        return scale.ravel(), zero.ravel(), {"axis": varying[0]}
    grouped = [axis for axis, count in enumerate(scale.shape) if count != shape[axis]] or [0]
    if len(grouped) > 1:
        raise UnsupportedError(
            f"ONNX cannot hold scales of {list(scale.shape)} for a tensor of {list(shape)}."
        )
    axis = grouped[0]
    return scale, zero, {"axis": axis, "block_size": shape[axis] // scale.shape[axis]}
