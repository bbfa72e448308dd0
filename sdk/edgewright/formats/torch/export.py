"""From a module or an exported program to ONNX."""

import importlib.metadata
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import wraps
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.torch import Store
from edgewright.formats.torch.custom import with_onnx_nodes
from edgewright.formats.torch.fake_quantize import frozen
from edgewright.formats.torch.names import name_nodes, name_outputs
from edgewright.ir.graph import Array

OPSET = 23  # keeps attention and the norms whole
_NUMBERS = (
    (bool | torch.SymBool, torch.bool),
    (int | torch.SymInt, torch.int64),
    (float | torch.SymFloat, torch.float32),
)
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


def _as_tensor(result: Any) -> Any:
    """ONNX returns only tensors: a number becomes one, and text becomes None, which is left out."""
    for kinds, dtype in _NUMBERS:
        if isinstance(result, kinds):
            return torch.scalar_tensor(result, dtype=dtype)
    return None if isinstance(result, str) else result


class _ReturningTensors(torch.nn.Module):
    """Has the module's own parts and argument names. The exporter would skip a hook on the module."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        vars(self).update({key: vars(module)[key] for key in ("_modules", "_parameters", "_buffers")})
        self.forward = wraps(module.forward)(
            lambda *args, **kwargs: pytree.tree_map(_as_tensor, module.forward(*args, **kwargs))
        )


def export(
    source: Any, inputs: Any, kwargs: Mapping[str, Any] | None, store: Store | None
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

    def call(tensors: Iterable[torch.Tensor]) -> list[tuple[Any, Any]]:
        given = {i: tensor.to(leaves[i].device, copy=True) for i, tensor in zip(places, tensors, strict=True)}
        args, keywords = pytree.tree_unflatten(
            [given.get(i, leaf) for i, leaf in enumerate(leaves)], structure
        )
        with _inference(module):
            return pytree.tree_leaves_with_path(module(*args, **keywords))

    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        results = call(leaves[index] for index in places)
    except Exception as error:
        raise InputError(f"the module fails on its example inputs: {_first_lines(error)}") from error
    _refuse_hidden_state(module, buffers)
    paths = list(_tensors(results))
    if any(_as_tensor(result) is not result for _, result in results):
        source = _ReturningTensors(module)
    if not paths:
        raise UnsupportedError("the module returns no tensor: return its results in a tuple, list or dict")
    program = _traced(source, module, *examples)
    if store and (content := _content(program)):
        folder = store(
            [*content, paths],
            lambda out: onnx_ir.save(
                _converted(program, len(places), paths), out / "onnx", "protobuf", "weights"
            ),
        )
        model = onnx.load(folder / "onnx", "protobuf")
    else:
        model = onnx_ir.to_proto(_converted(program, len(places), paths))
    input_names = [value.name for value in model.graph.input]
    output_names = [value.name for value in model.graph.output]

    def run(arrays: Mapping[str, Array]) -> dict[str, Array]:
        made = _tensors(call(torch.from_numpy(np.array(arrays[name], order="C")) for name in input_names))
        return dict(zip(output_names, map(_array, made.values()), strict=True))

    arrays = {name: _array(leaves[index]) for name, index in zip(input_names, places, strict=True)}
    return model, run, arrays


def _tensors(results: Iterable[tuple[Any, Any]]) -> dict[Any, torch.Tensor]:
    converted = {path: _as_tensor(result) for path, result in results}
    return {path: result for path, result in converted.items() if isinstance(result, torch.Tensor)}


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
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _arguments(inputs: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        inputs, kwargs = None, {**inputs, **(kwargs or {})}
    args = () if inputs is None else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    return pytree.tree_map_only(np.ndarray, torch.tensor, (args, dict(kwargs or {})))


def _traced(source: Any, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _exporting(), _inference(module):
        # An exported program is traced again if its shapes are open, which pins them to the examples'.
        if not isinstance(source, ExportedProgram):
            source = torch.export.export(source, args, kwargs, strict=False)
        elif source.range_constraints:
            source = torch.export.export(module, args, kwargs, strict=False)
        return with_onnx_nodes(source)


def _content(program: ExportedProgram) -> list[object] | None:
    """All that its ONNX form depends on. None if it holds more than plain tensors."""
    stored = {**program.state_dict, **program.constants}
    if not all(
        type(each) in (torch.Tensor, torch.nn.Parameter) and not each.is_sparse for each in stored.values()
    ):
        return None
    content: list[object] = [
        torch.__version__,
        importlib.metadata.version("onnxscript"),
        program.graph_signature,
    ]
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            content += [
                part.code,
                [(n.meta.get("val"), n.meta.get("nn_module_stack")) for n in part.graph.nodes],
            ]
    for name, tensor in stored.items():
        content += [name, tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data]
    return content


def _converted(program: ExportedProgram, inputs: int, paths: list[Any]) -> Any:
    """The model in onnx-ir's form. It is not optimised here: that is slow, and the passes do it anyway."""
    with _exporting(), torch.no_grad():
        converted = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
    assert converted
    name_outputs(converted.model, inputs, paths)
    name_nodes(converted.model)
    return converted.model


@contextmanager
def _exporting() -> Iterator[None]:
    """Turns the exporter's failures into their first cause, with advice."""
    try:
        with quiet():
            yield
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


def _first_lines(error: BaseException) -> str:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    return f"{type(error).__name__}: {text.split(chr(10) * 2)[0][:600]}"
