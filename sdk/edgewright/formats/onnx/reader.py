"""Reads an ONNX model into a Graph."""

import os
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx.counted import Counted
from edgewright.formats.onnx.functions import function_schema
from edgewright.formats.onnx.inputs import read_inputs
from edgewright.formats.onnx.loading import load_onnx
from edgewright.formats.onnx.registry import NeedsConstant, find_handler, is_plain, supported
from edgewright.formats.onnx.scope import (
    Reading,
    Scope,
    domain_of,
    full_name,
    nested_nodes,
    node_name,
    opsets_of,
)
from edgewright.ir.graph import Graph, Value, ancestors
from edgewright.ir.limits import MAX_NESTING, MAX_NODES, LimitError
from edgewright.passes.qdq import fuse_qdq

OLDEST_OPSET = 7


def read_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """`shapes` pins inputs' open dimensions. An input in `fixed` becomes that constant, and is no input."""
    model = source if isinstance(source, onnx.ModelProto) else load_onnx(source)
    reading = Reading({(f.domain, f.name, f.overload): f for f in model.functions})
    _check_size(model, reading)
    _check_operators(model, reading)
    inputs, reading.notes = read_inputs(model.graph, shapes or {}, fixed or {})
    try:
        with np.errstate(all="ignore"):
            results = Scope(reading, opsets_of(model.opset_import)).read_graph(model.graph, inputs)
    except NeedsConstant as error:
        _name_inputs(error, inputs)
        raise
    outputs: dict[str, Value] = {}
    counts = {}
    for info, result in zip(model.graph.output, results, strict=True):
        if isinstance(result, Counted):
            count = f"{info.name}_count"
            supported(all(count != other.name for other in model.graph.output), f"a second output {count!r}")
            outputs |= {info.name: result.filled(0), count: result.count}
            counts[info.name] = (count, result.axis)
            reading.notes.append(
                f"The size of {info.name} depends on the data: {count} says how much is used."
            )
        else:
            supported(isinstance(result, Value), f"output {info.name!r}, which is not a tensor,")
            supported(is_plain(result.dtype), f"output {info.name!r} of type {result.dtype}")
            outputs[info.name] = result
    inputs = {name: value for name, value in inputs.items() if value.data is None}
    graph = fuse_qdq(Graph(inputs, outputs, notes=tuple(dict.fromkeys(reading.notes)), counts=counts))
    for node in graph.nodes:
        for value in node.inputs + node.outputs:
            if not is_plain(value.dtype):
                raise UnsupportedError(
                    f"node {', '.join(node.sources)} computes in {value.dtype}, which is not supported"
                )
    return graph


def _name_inputs(error: NeedsConstant, inputs: dict[str, Value]) -> None:
    used = {error.value, *(value for node in ancestors([error.value]) for value in node.inputs)}
    error.inputs = [name for name, value in inputs.items() if value in used and value.data is None]
    flags = " ".join("--fix " + shlex.quote(f"{name}=VALUE") for name in error.inputs)
    advice = f"depends on {', '.join(map(repr, error.inputs))}. If that never changes, fix it: {flags}"
    error.args = (f"{error}, but {advice if flags else 'changes as a loop runs'}",)


def _check_size(model: onnx.ModelProto, reading: Reading) -> None:
    """Counts the nodes without inlining: functions that each call the next twice make a small file huge."""
    counts: dict[tuple[str, str, str], int] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise LimitError(f"the model's functions call each other more than {MAX_NESTING} deep")
        total = 0
        for node in nested_nodes(nodes):
            key = node.domain, node.op_type, node.overload
            _check_text(*key, node.name, *node.input, *node.output, *(each.name for each in node.attribute))
            if key in reading.functions and key not in counts:
                counts[key] = count(reading.functions[key].node, depth + 1)
            total += 1 + counts.get(key, 0)
        return total

    _check_text(*(info.name for info in (*model.graph.input, *model.graph.output)))
    if count(model.graph.node, 0) > MAX_NODES:
        raise LimitError(f"the model has more than {MAX_NODES:,} nodes, with its functions inlined")


def _check_text(*names: str | bytes) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise InputError(f"the model is damaged: the name {name[:60]!r} is not text; export it again")


def _check_operators(model: onnx.ModelProto, reading: Reading) -> None:
    """Names every unsupported operator at once, so that nobody has to find them one at a time."""
    opsets, newest = opsets_of(model.opset_import), onnx.defs.onnx_opset_version()
    version = opsets.get("", newest)
    if version > newest or (version < OLDEST_OPSET and not _unchanged_since(model, version)):
        raise UnsupportedError(
            f"the model uses opset {version}; export it with one from {OLDEST_OPSET} to {newest}, "
            "or convert it with onnx.version_converter"
        )
    missing = defaultdict(list)
    pending, seen = [(model.graph.node, opsets)], set()
    while pending:
        nodes, versions = pending.pop()
        for node in nested_nodes(nodes):
            key, opset = (node.domain, node.op_type, node.overload), versions.get(domain_of(node), 1)
            if key in seen or find_handler(full_name(node), opset):
                continue
            if function := reading.functions.get(key):
                seen.add(key)
                pending.append((function.node, versions | opsets_of(function.opset_import)))
            elif not function_schema(node.domain, node.op_type, opset):
                missing[full_name(node)].append(node_name(node))
    if missing:
        lines = [
            f"  {op} at node {nodes[0]!r}" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
            for op, nodes in missing.items()
        ]
        advice = (
            "Write each as a kernel in Python (docs/custom-operators.md), replace it in the source model, "
            "or cut the model before it (onnx.utils.extract_model)."
        )
        raise UnsupportedError(
            "\n".join(["the model uses operators that are not supported:", *lines, advice])
        )


def _unchanged_since(model: onnx.ModelProto, version: int) -> bool:
    """Whether an older model's operators all meant then what they mean in the oldest supported opset."""
    ops = {node.op_type for node in nested_nodes(model.graph.node) if not domain_of(node)}
    return all(
        onnx.defs.has(op, OLDEST_OPSET) and onnx.defs.get_schema(op, OLDEST_OPSET).since_version <= version
        for op in ops
    )
