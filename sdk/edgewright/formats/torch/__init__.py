"""torch models come in through `torch.export` and its ONNX exporter. torch itself loads only when called."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from edgewright.errors import InputError
from edgewright.ir.graph import Array

# Gives the folder for some content. If it has none yet, the function fills an empty one.
Store = Callable[[Sequence[object], Callable[[Path], object]], Path]


@dataclass(frozen=True)
class Exported:
    onnx: onnx.ModelProto
    run: Callable[[Mapping[str, Array]], dict[str, Array]]  # in torch, by the ONNX model's names
    examples: dict[str, Array]


def to_onnx(
    source: Any,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    trust: bool = False,
    store: Store | None = None,
) -> Exported:
    """`source` is a module, an ExportedProgram, the path of a .pt2 file, or "file.py:factory".

    Example inputs are a tensor, a tuple of arguments or a dict of keyword arguments. `trust` lets a .pt2
    file run code of its own as it loads. `store` keeps the ONNX form, which is slow to make.
    """
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        raise InputError("torch models need torch and onnxscript: pip install 'edgewright[torch]'")
    from edgewright.formats.torch import archive, export, factory

    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        if path.endswith(".pt2"):
            source = archive.load_program(path, trust)
        else:
            source, inputs, kwargs = factory.call_factory(path)
            if example_inputs is None and example_kwargs is None:
                example_inputs, example_kwargs = inputs, kwargs
    return Exported(*export.export(source, example_inputs, example_kwargs, store))
