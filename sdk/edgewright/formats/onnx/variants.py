"""Several input shapes in one model, with one copy of its weights.

Each shape becomes a branch, which one more input picks. Every other input and output is as large as its
largest shape, and a smaller one lies in its first corner. The result is an ordinary ONNX model with fixed
shapes, so that every runtime and every check takes it as it is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from edgewright.errors import InputError
from edgewright.formats.onnx.emitter import declared
from edgewright.formats.onnx.reader import read_onnx
from edgewright.formats.onnx.registry import supported
from edgewright.formats.onnx.scope import nested_nodes, opsets_of
from edgewright.ir.graph import Graph, Shape, Value

SELECTOR = "shape_index"
MAX_VARIANTS = 16
Shapes = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
Variant = dict[str, dict[str, Shape]]  # the shapes of its "inputs" and of its "outputs"


def shape_sets(shapes: Shapes) -> list[dict[str, Any]]:
    """An input may have a list of shapes. The first of each list go together, then the second, and so on."""
    _check(shapes)
    lists = {name: list(each) for name, each in shapes.items() if len(each) and np.ndim(each[0])}
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(
            f"{', '.join(map(repr, lists))} must each have the same number of shapes, or just one"
        )
    picks = zip(*lists.values(), strict=True)
    return [{**shapes, **dict(zip(lists, pick, strict=True))} for pick in picks] or [dict(shapes)]


def _check(shapes: object) -> None:
    def is_list(value: Any) -> bool:
        return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)

    def is_shape(value: Any) -> bool:
        return is_list(value) and all(isinstance(size, int | np.integer) for size in value)

    if not isinstance(shapes, Mapping):
        raise InputError(f'shapes go by input name, as in {{"x": (1, 3, 224, 224)}}, not {shapes!r}')
    for name, each in shapes.items():
        if not (is_shape(each) or (is_list(each) and all(map(is_shape, each)))):
            raise InputError(
                f"the shape of {name!r} must be whole numbers, as in (1, 3, 224, 224), not {each!r}"
            )


def with_variants(
    model: onnx.ModelProto, shapes: Sequence[Mapping[str, Sequence[int]]], fixed: Mapping[str, ArrayLike]
) -> tuple[onnx.ModelProto, tuple[Variant, ...]]:
    if len(shapes) > MAX_VARIANTS:
        raise InputError(f"a package holds at most {MAX_VARIANTS} sets of shapes, not {len(shapes)}")
    graphs = [read_onnx(model, each, fixed) for each in shapes]
    supported(not graphs[0].counts, "more than one shape for a model whose outputs' sizes depend on the data")
    supported(opsets_of(model.opset_import).get("", 0) >= 11, "more than one shape before opset 11")
    supported(SELECTOR not in graphs[0].inputs, f"more than one shape for a model with an input {SELECTOR!r}")
    inputs, outputs = _largest([g.inputs for g in graphs]), _largest([g.outputs for g in graphs])
    branches = [_branch(model.graph, graph, outputs, f"shape{i}/") for i, graph in enumerate(graphs)]
    body = branches.pop()
    for index, branch in reversed(list(enumerate(branches))):
        names = [f"else{index}/{name}" if index else name for name in outputs]
        nodes = [
            _constant(f"index{index}/", index),
            helper.make_node("Equal", ["checked/", f"index{index}/"], [f"picked{index}/"]),
            helper.make_node(
                "If", [f"picked{index}/"], names, "shapes", then_branch=branch, else_branch=body
            ),
        ]
        body = helper.make_graph(nodes, "shapes", [], list(map(declared, names, outputs.values())))
    # Looking the index up makes one that names no shape an error.
    check = [
        _constant("indices/", range(len(graphs))),
        helper.make_node("Gather", ["indices/", SELECTOR], ["checked/"]),
    ]
    taken = [
        declared(name, value) for name, value in (inputs | {SELECTOR: Value((), np.dtype(np.int64))}).items()
    ]
    taken += [info for info in model.graph.input if info.name in fixed]
    whole = helper.make_graph(
        [*check, *body.node], model.graph.name, taken, body.output, model.graph.initializer
    )
    whole.sparse_initializer.extend(model.graph.sparse_initializer)
    merged = helper.make_model(
        whole,
        opset_imports=model.opset_import,
        ir_version=max(model.ir_version, 4),
        functions=model.functions,
    )
    return merged, tuple({"inputs": _shapes(g.inputs), "outputs": _shapes(g.outputs)} for g in graphs)


def _shapes(values: Mapping[str, Value]) -> dict[str, Shape]:
    return {name: value.shape for name, value in values.items()}


def _largest(variants: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    largest = {}
    for name, value in variants[0].items():
        shapes = [variant[name].shape for variant in variants]
        if len(set(map(len, shapes))) > 1:
            raise InputError(f"{name!r} has a different number of axes for each set of shapes: {shapes}")
        largest[name] = Value(tuple(map(max, zip(*shapes, strict=True))), value.dtype)
    return largest


def _constant(name: str, numbers: ArrayLike) -> onnx.NodeProto:
    return helper.make_node(
        "Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(numbers, np.int64))
    )


def _branch(
    source: onnx.GraphProto, graph: Graph, outputs: Mapping[str, Value], prefix: str
) -> onnx.GraphProto:
    """A copy of the model's nodes under new names, between slices of the inputs and pads of the outputs."""
    branch = helper.make_graph(
        [], prefix, [], [declared(f"{prefix}padded/{n}", v) for n, v in outputs.items()]
    )

    def add(op: str, value: str, result: str, **terms: ArrayLike) -> None:
        branch.node.extend(_constant(f"{result}/{role}", numbers) for role, numbers in terms.items())
        branch.node.append(helper.make_node(op, [value, *(f"{result}/{role}" for role in terms)], [result]))

    for name, value in graph.inputs.items():
        if value.rank:
            add("Slice", name, prefix + name, starts=[0] * value.rank, ends=value.shape)
        else:
            add("Identity", name, prefix + name)
    first = len(branch.node)
    branch.node.extend(source.node)
    own = {*graph.inputs, *(name for node in source.node for name in node.output if name)}

    def renamed(name: str) -> str:
        return prefix + name if name in own else name

    for node in nested_nodes(branch.node[first:]):
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for info in (info for each in node.attribute for info in (*each.g.input, *each.g.output)):
            info.name = renamed(info.name)
    for name, value in graph.outputs.items():
        spare = np.subtract(outputs[name].shape, value.shape).tolist()
        if any(spare):
            add("Pad", renamed(name), f"{prefix}padded/{name}", pads=[0] * value.rank + spare)
        else:
            add("Identity", renamed(name), f"{prefix}padded/{name}")
    return branch
