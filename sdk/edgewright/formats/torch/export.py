"""From a module or an exported program to ONNX, with names that users recognise."""

import ast
import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.torch.custom import with_onnx_nodes
from edgewright.formats.torch.fake_quantize import frozen
from edgewright.ir.graph import Array

OPSET = 23  # keeps attention and the norms whole
Runner = Callable[[Mapping[str, Array]], dict[str, Array]]


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)


@contextmanager
def _inference(module: torch.nn.Module) -> Iterator[None]:
    """Eval mode for a while. The fused transformer path is off: it has no export, and skips padded tokens."""
    modes = [(part, part.training) for part in module.modules()]
    training, fast_path = module.training, torch.backends.mha.get_fastpath_enabled()
    # An exported program's module has its mode built in, and raises if asked for another.
    switch = any(mode for _, mode in modes) and "eval" not in vars(module)
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        if switch:
            module.eval()
        with torch.no_grad(), frozen(module):
            yield
    finally:
        if switch:
            module.train(training)
        for part, mode in modes:
            part.training = mode
        torch.backends.mha.set_fastpath_enabled(fast_path)


def export(
    source: Any, inputs: Any, kwargs: Mapping[str, Any] | None
) -> tuple[onnx.ModelProto, Runner, dict[str, Array]]:
    module: torch.nn.Module
    if isinstance(source, ExportedProgram):
        module, examples = source.module(), source.example_inputs
    elif isinstance(source, torch.jit.ScriptModule):
        raise UnsupportedError(
            "a TorchScript module cannot be exported; give the module that it was made from"
        )
    elif isinstance(source, torch.nn.Module):
        module, examples = source, None
    else:
        raise InputError(f"a {type(source).__name__} is not a torch module")
    if inputs is not None or kwargs is not None:
        examples = _arguments(inputs, kwargs)
    if examples is None:
        raise InputError("a torch model needs example inputs: ew.load(module, example_inputs=(x,))")
    # Copies, since one tensor given twice would be exported as one input.
    examples = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone().contiguous(), examples)
    leaves, structure = pytree.tree_flatten(examples)
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(tensors: Iterable[torch.Tensor]) -> list[tuple[Any, torch.Tensor]]:
        given = {i: tensor.to(leaves[i].device, copy=True) for i, tensor in zip(places, tensors, strict=True)}
        args, keywords = pytree.tree_unflatten(
            [given.get(i, leaf) for i, leaf in enumerate(leaves)], structure
        )
        with _inference(module):
            results = pytree.tree_leaves_with_path(module(*args, **keywords))
        return [(path, result) for path, result in results if isinstance(result, torch.Tensor)]

    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        paths = [path for path, _ in call(leaves[index] for index in places)]
    except Exception as error:
        raise InputError(f"the module fails on its example inputs: {_first_lines(error)}") from error
    _refuse_hidden_state(module, buffers)
    model = _convert(source, module, *examples)
    _name_outputs(model, len(places), paths)
    _name_nodes(model)
    input_names = [value.name for value in model.graph.inputs]
    output_names = [value.name for value in model.graph.outputs]

    def run(arrays: Mapping[str, Array]) -> dict[str, Array]:
        results = call(torch.from_numpy(np.array(arrays[name], order="C")) for name in input_names)
        return {name: _array(result) for name, (_, result) in zip(output_names, results, strict=True)}

    arrays = {name: _array(leaves[index]) for name, index in zip(input_names, places, strict=True)}
    return onnx_ir.to_proto(model), run, arrays


def _refuse_hidden_state(module: torch.nn.Module, before: Mapping[str, torch.Tensor]) -> None:
    """ONNX would freeze a buffer that the module updates, and so be right on the first run only."""
    changed = [
        (name, buffer)
        for name, buffer in module.named_buffers()
        if name in before and buffer.shape == before[name].shape
        if not torch.allclose(buffer, before[name], rtol=0, atol=0, equal_nan=True)
    ]
    for name, buffer in changed:
        buffer.detach().copy_(before[name])
    if changed:
        raise UnsupportedError(
            f"the module changes its buffer {changed[0][0]!r} as it runs; export it in eval mode, "
            "with any state as an input and an output"
        )


def _array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        raise UnsupportedError("bfloat16 is not supported; convert the module and its inputs with .float()")
    return tensor.numpy(force=True)


def _arguments(inputs: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        inputs, kwargs = None, {**inputs, **(kwargs or {})}
    args = () if inputs is None else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    return pytree.tree_map_only(np.ndarray, torch.tensor, (args, dict(kwargs or {})))


def _convert(source: Any, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The model in onnx-ir's form. It is not optimised here: that is slow, and the passes do it anyway."""
    try:
        with quiet(), _inference(module):
            # An exported program is traced again if its shapes are open, which pins them to the examples'.
            static = isinstance(source, ExportedProgram) and not source.range_constraints
            program = source if static else torch.export.export(module, args, kwargs, strict=False)
            program = with_onnx_nodes(program)
            converted = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
    except InputError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        advice = "Change that part of the module, or export it to ONNX yourself."
        if "No ONNX function found" in str(cause):
            advice = (
                "Write that operator as a kernel in Python (docs/custom-operators.md), or change the module."
            )
        if "Cache" in str(cause):
            advice = "Pass use_cache=False among the example inputs."
        raise UnsupportedError(f"torch cannot export the module: {_first_lines(cause)}\n{advice}") from error
    assert converted
    return converted.model


def _first_lines(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    return f"{type(error).__name__}: {text.split(chr(10) * 2)[0][:600]}"


def _name_outputs(model: Any, inputs: int, paths: list[Any]) -> None:
    """Names each output for its place in the result."""
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (inputs, len(paths)):
        raise UnsupportedError("the module must take and return tensors, in tuples, lists or dicts")
    taken = {value.name for value in graph.inputs} | set(graph.initializers)
    taken |= {value.name for node in graph.all_nodes() for value in node.outputs}
    inner = {value.name: value for node in graph for value in node.outputs}
    for index, path in enumerate(paths):
        keys = [str(entry).strip(".[]'") for entry in path]
        name = "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])
        if name in inner:
            inner.pop(name).name = _unused(name, taken)
        else:
            name = _unused(name, taken)
        result = graph.outputs[index]
        named = onnx_ir.Value(name=name, shape=result.shape, type=result.type)
        graph.append(onnx_ir.node("Identity", [result], outputs=[named], name=name))
        graph.outputs[index] = named


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_out"
    taken.add(name)
    return name


def _name_nodes(model: Any) -> None:
    """Names each node for the submodule that it came from, such as layer1.0.conv1/Conv."""
    counts: Counter[str] = Counter()
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        name = "/".join(filter(None, [*scopes[-2:-1], node.op_type]))
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
        node.metadata_props.clear()  # stack traces, with the user's paths
