"""Turns a bfloat16 model into the float32 one with the same weights: no kernel takes bfloat16."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, TypeProto

from edgewright.formats.onnx.loading import to_array

NOTE = "The model is in bfloat16. It is computed in float32, which its inputs and outputs become too."
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")


def _mentions(message: Any) -> Iterator[tuple[Any, str]]:
    """Each field that says "bfloat16", with the message that holds it."""
    if isinstance(message, TensorProto):
        field = "data_type"
    elif isinstance(message, TypeProto.Tensor):
        field = "elem_type"
    elif isinstance(message, AttributeProto) and message.name in _TYPE_ATTRIBUTES:
        field = "i"
    else:
        for kind, content in message.ListFields():
            for part in (content if kind.is_repeated else [content]) if kind.message_type else ():
                yield from _mentions(part)
        return
    if getattr(message, field) == TensorProto.BFLOAT16:
        yield message, field


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if it has none, or else a copy."""
    if not any(_mentions(model)):
        return model
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for message, field in _mentions(wide):
        if isinstance(message, TensorProto):
            message.raw_data = to_array(message).astype(np.float32).tobytes()
            message.ClearField("int32_data")
        setattr(message, field, TensorProto.FLOAT)
    return wide
