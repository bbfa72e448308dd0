"""The function bodies by which ONNX defines many of its own operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.registry import real_type
from edgewright.ir.graph import Value


class UseFunctionBody(Exception):
    """Raised by an operator's function to leave a rare form of it to ONNX's own definition."""


def function_schema(domain: str, op: str, opset: int) -> Any:
    """The operator's schema in this opset, if that has a function body."""
    domain = "" if domain == "ai.onnx" else domain
    if not defs.has(op, opset, domain):
        return None
    schema: Any = defs.get_schema(op, opset, domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def standard_body(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> onnx.FunctionProto:
    schema = function_schema(node.domain, node.op_type, opset)
    if schema is None:
        raise UnsupportedError(f"this form of {node.op_type} is not supported in opset {opset}")
    if schema.has_context_dependent_function:
        content = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            _resolved(node, inputs, attributes).SerializeToString(),
            [_type(value).SerializeToString() for value in inputs],
        )
    else:
        content = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    if not content:
        raise UnsupportedError(f"this form of {node.op_type} is not supported")
    function = onnx.FunctionProto.FromString(content)
    function.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.name
    )
    return function


def _resolved(node: onnx.NodeProto, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> onnx.NodeProto:
    """The node as it is called here: inside a function, its inputs and attributes may be the caller's."""
    names = ["" if value is None else name for name, value in zip(node.input, inputs, strict=True)]
    resolved = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output)
    literal = {attribute.name: attribute for attribute in node.attribute if not attribute.ref_attr_name}
    for name, value in attributes.items():
        resolved.attribute.append(literal[name] if name in literal else helper.make_attribute(name, value))
    return resolved


def _type(value: Any) -> onnx.TypeProto:
    if isinstance(value, tuple):
        element = value[0] if value else Value((), np.dtype(np.float32))
        return helper.make_sequence_type_proto(_type(element))
    if value is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(real_type(value)), value.shape)
