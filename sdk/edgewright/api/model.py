"""Reading a model, and writing it in another format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from edgewright.build.cache import cached, digest, sdk_digest
from edgewright.build.release import describe, precision_of
from edgewright.build.selfcheck import uses_half
from edgewright.errors import InputError
from edgewright.files import StrPath, suggest, user_path, write_file
from edgewright.formats.images import Images, fold_pixels
from edgewright.ir import Graph, evaluate
from edgewright.ir.interface import caller_tensors
from edgewright.measure.compare import Criteria
from edgewright.measure.source import Arrays, Source, as_source_takes, without
from edgewright.package import Tensor, check_name

if TYPE_CHECKING:
    from edgewright.quantize.report import Report

HALF_SNR_DB = 30.0
_KINDS = "Give a .onnx, .pt2, .circle or .tflite file, or file.py:factory."
_ADVICE = {
    ".edge": "It is a package, which is already built; this needs the model that it was built from.",
    ".py": "Name the function that returns the module and its example inputs, as in net.py:make.",
    **dict.fromkeys(
        [".pt", ".pth", ".ckpt", ".safetensors", ".bin"],
        "A checkpoint holds no graph: save the module with torch.export.save, or give file.py:factory.",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model with fixed shapes, ready to build. It never changes: each step returns a new one."""

    name: str
    graph: Graph  # simplified
    source: Source
    quantization: Report | None = None
    pixels: Images | None = None  # the image preparation that was folded into it

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: {len(self.graph.nodes)} layers, {self.precision}>"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return describe(caller_tensors(self.graph)[0])

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return describe(caller_tensors(self.graph)[1])

    @property
    def precision(self) -> str:
        return precision_of(self.graph)

    @property
    def criteria(self) -> Criteria:
        """What its outputs are held to, beside the source model's."""
        half = HALF_SNR_DB if uses_half(self.graph) else None
        criteria = self.quantization.criteria if self.quantization else Criteria.of(self.graph, half)
        return without(criteria, self.graph.states.values())

    def with_pixels(self, images: Images) -> Model:
        """The model with the image preparation folded in, so that it takes uint8 RGB as [N, H, W, C]."""
        from edgewright.passes import simplify

        return replace(self, graph=simplify(fold_pixels(self.graph, images)), pixels=images)

    def source_inputs(self, inputs: Arrays) -> Arrays:
        """What the source model takes in place of these."""
        if self.pixels:
            taken = caller_tensors(self.source.graph)[0]
            return evaluate(fold_pixels(Graph(taken, taken), self.pixels), inputs)
        return as_source_takes(self.source.graph, self.graph, inputs)

    def save(
        self, path: StrPath, *, runtime: str | None = None, tosa_spec: str | None = None
    ) -> tuple[str, ...]:
        """Writes .onnx, .circle, .tflite or .tosa, by the ending, and returns notes on what had to change.

        A .circle file is held to what `runtime` can run, if that is luci or onert, and a .tosa file to a
        specification such as "TOSA-1.0+INT+int16".
        """
        ending = check_ending(path)
        if ending == ".onnx":
            from edgewright.formats.onnx.writer import write_onnx

            write_file(path, write_onnx(self.graph).SerializeToString())
            return ()
        if ending == ".tosa":
            from edgewright.formats.tosa import write_tosa

            program = write_tosa(self.graph, tosa_spec)
            write_file(path, program.content)
            return program.notes
        from edgewright.formats.circle import write_with_notes
        from edgewright.targets.runtimes import reader_of

        written = write_with_notes(self.graph, reader_of(ending, runtime))
        write_file(path, written.content)
        return tuple(written.notes)


def check_ending(path: StrPath) -> str:
    ending = Path(path).suffix.lower()
    if ending not in (".onnx", ".circle", ".tflite", ".tosa"):
        raise InputError(
            f"Cannot write a model as {path}: its name must end in .onnx, .circle, .tflite or .tosa."
        )
    return ending


def split_factory(path: StrPath) -> tuple[Path, str]:
    """The file, and the function that "file.py:factory" names, or "" for any other model."""
    file, found, function = os.fspath(path).rpartition(".py:")
    return (user_path(f"{file}.py"), function) if found and "/" not in function else (user_path(path), "")


def check_model_file(path: StrPath) -> Path:
    file, factory = split_factory(path)
    if not file.is_file():
        raise InputError(f"{file} {'is not a file' if file.exists() else 'does not exist'}. {_KINDS}")
    if not factory and file.suffix.lower() not in (".onnx", ".pt2", ".circle", ".tflite"):
        raise InputError(f"Cannot read {file} as a model. {_ADVICE.get(file.suffix.lower(), _KINDS)}")
    return file


def load(
    source: Any,
    *,
    shapes: Mapping[str, Any] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    name: str | None = None,
    trust: bool = False,
) -> Model:
    """Reads a .onnx, .pt2, .circle or .tflite file, "file.py:factory", a ModelProto or a torch module.

    `shapes` pins open dimensions, and `fixed` turns inputs into constants. `states` maps an input to the
    output that it takes on the next run; both then stay on the device. A torch module needs example inputs.
    `trust` lets a .pt2 file run code of its own as it loads. An input of an ONNX model may have a list of
    shapes, which then share one package.
    """
    from edgewright.passes import simplify

    file = check_model_file(source) if isinstance(source, str | os.PathLike) else None
    if file:
        source = os.fspath(user_path(source))
    if isinstance(source, Graph):
        read = Source(source)
    elif file and file.suffix.lower() in (".circle", ".tflite"):
        read = _read_circle(file, shapes or {}, fixed or {})
    else:
        read = _read_onnx(source, file, shapes, fixed or {}, (example_inputs, example_kwargs, trust))
    if states:
        read = replace(read, graph=_with_states(read.graph, states))
    return Model(check_name(name or (file.stem.lstrip(".") if file else "model")), simplify(read.graph), read)


def _read_circle(file: Path, shapes: Mapping[str, Sequence[int]], fixed: Mapping[str, ArrayLike]) -> Source:
    from edgewright.formats.circle import read_circle

    if fixed:
        raise InputError(f"Inputs of {file} cannot be fixed. Convert it to .onnx first.")
    if any(np.ndim(shape[0]) for shape in shapes.values() if len(shape)):
        raise InputError(f"{file} takes one shape for each input. Only an ONNX model can have several.")
    return Source(read_circle(file, shapes), path=file)


def _read_onnx(
    source: Any,
    file: Path | None,
    shapes: Mapping[str, Any] | None,
    fixed: Mapping[str, ArrayLike],
    torch_options: tuple[Any, Mapping[str, Any] | None, bool],
) -> Source:
    import onnx

    from edgewright.formats.onnx import bfloat16
    from edgewright.formats.onnx.inputs import read_inputs
    from edgewright.formats.onnx.loading import load_onnx
    from edgewright.formats.onnx.reader import read_onnx
    from edgewright.formats.onnx.variants import Variant, shape_sets, with_variants
    from edgewright.formats.torch import to_onnx

    in_torch = None
    if isinstance(source, onnx.ModelProto):
        proto = source
    elif file and file.suffix.lower() == ".onnx":
        proto = load_onnx(file)
    elif file or any(kind.__module__.startswith("torch") for kind in type(source).__mro__):
        exported = to_onnx(source, *torch_options, store=_stored_export if file else None)
        proto, in_torch = exported.onnx, exported.run
    else:
        raise InputError(f"A {type(source).__name__} is not a model. Give a path, a ModelProto or a module.")
    notes: tuple[str, ...] = ()
    if (wide := bfloat16.widened(proto)) is not proto:
        proto, file, in_torch, notes = wide, None, None, (bfloat16.NOTE,)
    sets = shape_sets(shapes or {})
    shapes = sets[0]
    variants: tuple[Variant, ...] = ()
    if len(sets) > 1:
        (proto, variants), shapes, file = with_variants(proto, sets, fixed), {}, None
    graph = read_onnx(proto, shapes, fixed)
    graph = replace(graph, variants=variants, notes=graph.notes + notes)
    values = read_inputs(proto.graph, shapes, fixed)[0]
    return Source(graph, proto, in_torch, file, {name: np.array(values[name].array) for name in fixed})


def _stored_export(content: Sequence[object], fill: Callable[[Path], object]) -> Path:
    return cached("exports", digest(sdk_digest(), *content), fill)


def _with_states(graph: Graph, states: Mapping[str, str]) -> Graph:
    for taker, giver in states.items():
        for role, wanted, known in (("input", taker, graph.inputs), ("output", giver, graph.outputs)):
            if wanted not in known:
                raise InputError(f"The model has no {role} {wanted!r} for a state. {suggest(wanted, known)}")
        a, b = graph.inputs[taker], graph.outputs[giver]
        if (a.shape, a.dtype, a.quant) != (b.shape, b.dtype, b.quant):
            raise InputError(
                f"Output {giver!r} is {b.dtype}{list(b.shape)}, so it cannot be the next value of input "
                f"{taker!r}, which is {a.dtype}{list(a.shape)}."
            )
    return replace(graph, states={**graph.states, **states})
