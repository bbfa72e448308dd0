"""From a model to a package, to C sources or to a library."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from edgewright.api.model import Model, load
from edgewright.build.embedding import c_name, c_sources, cmake_file, weights_in_c, weights_to_compile
from edgewright.build.generating import generate_for
from edgewright.build.release import assemble
from edgewright.build.runtimes import Job, find_runtime
from edgewright.build.selfcheck import SelfCheck, is_mixed
from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.build.tuning import Tuning, read_tunings, tuning_path
from edgewright.codegen.library import Library
from edgewright.errors import InputError, MisreadError
from edgewright.files import Content, StrPath, user_path, write_file
from edgewright.formats.images import Images
from edgewright.kernels.choices import Choices
from edgewright.measure.sensitivity import on_knife_edge, rounding_spread
from edgewright.measure.source import EVALUATOR, seeded_run, without
from edgewright.package import Package, check_name
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Board, find_board, thread_count

Weights = Literal["embed", "file"]


def build(
    model: Model | StrPath,
    board: Board | StrPath = "host",
    runtime: str = "native",
    threads: int | None = None,
    *,
    name: str | None = None,
    toolchain: StrPath = "zig",
    library: StrPath | None = None,
    images: Images | None = None,
    tuning: Tuning | StrPath | None = None,
    verify: bool = True,
    progress: Progress | None = None,
) -> Package:
    """Builds the model for a board: a name from `edge boards`, or a TOML file.

    `threads` is the board's cores by default. `library` is your own copy of a runtime other than native.
    `images` is kept in the package, to turn image files into inputs. Unless `verify` is off, the model must
    first agree with its source on seeded inputs. `tuning` is what `tune` gave, or its file; by default, the
    one beside the model's file, if there is one.
    """
    board = find_board(board)
    model = _as_model(model, name)
    threads = thread_count(threads, board)
    job = Job(model.graph, board, threads, find_toolchain(board, toolchain), progress=progress or silent)
    job = replace(
        job, library=user_path(library) if library else None, choices=tuned(model, board, threads, tuning)
    )
    return Package.temporary(lambda folder: fill_release(folder, model, runtime, job, images, verify))


def _as_model(model: Model | StrPath, name: str | None) -> Model:
    if not isinstance(model, Model):
        return load(model, name=name)
    return replace(model, name=check_name(name)) if name else model


def tuned(model: Model, board: Board, threads: int, tuning: Tuning | StrPath | None) -> Choices:
    """The winners that were found for just this board, thread count and precision."""
    if tuning is None and model.source.path and tuning_path(model.source.path).exists():
        tuning = tuning_path(model.source.path)
    known = [] if tuning is None else [tuning] if isinstance(tuning, Tuning) else read_tunings(tuning)
    target = (board.name, board.isa, threads, model.precision)
    return Choices(next((one.winners for one in known if one.target == target), {}))


def fill_release(
    folder: Path, model: Model, runtime: str, job: Job, images: Images | None, verify: bool
) -> None:
    find_runtime(runtime)
    untouched = not (model.quantization or model.pixels or model.source.fixed)
    job = replace(job, original=model.source.path if untouched else None)
    job.progress("Checking against the source model", 0, 0)
    images = model.pixels.folded() if model.pixels else images
    check = self_check(model, verify, runtime)
    assemble(folder, model.name, runtime, job, check, images.to_json() if images else {})


def self_check(model: Model, verify: bool, runtime: str = "native") -> SelfCheck:
    check = _own_check(model)
    # The quantizer has held its model to the source on real samples. On noise, that would show nothing.
    if verify and not model.quantization:
        from_source = _from_source(model, check)
        if not any(node.quantized for node in model.graph.nodes):  # else a device must give our own bits
            return from_source
    if runtime == "native" and is_mixed(model.graph):
        return replace(check, spread=rounding_spread(model.graph, check.inputs, check.outputs))
    return check


def _own_check(model: Model) -> SelfCheck:
    inputs, outputs = seeded_run(model.graph, 2 if model.graph.states else 1)
    return SelfCheck(inputs, outputs, EVALUATOR, model.criteria, on_knife_edge(model.graph, inputs, outputs))


def _from_source(model: Model, own: SelfCheck) -> SelfCheck:
    """The same check with the source model's outputs, which must agree with our own."""
    criteria = without(model.criteria, own.unchecked)
    answer, comparison = model.source.judge(criteria, list(map(model.source_inputs, own.inputs)), own.outputs)
    if not comparison.ok:
        raise MisreadError(
            f"As it was read, {model.name} differs from {answer.runtime} on seeded inputs: "
            f"{comparison.summary}. `edge verify` names the layer. If the model is only meant for real "
            "inputs, pass --no-verify, and check it with --data."
        )
    return replace(own, outputs=answer.outputs, reference=answer.runtime)


def export_c(
    model: Model | StrPath,
    folder: StrPath,
    board: Board | StrPath = "host",
    threads: int | None = None,
    *,
    name: str | None = None,
    weights: Weights = "embed",
    tuning: Tuning | StrPath | None = None,
    verify: bool = True,
    progress: Progress | None = None,
) -> list[Path]:
    """Writes C99 sources and a CMake file, with the weights in the C or in a file to map."""
    board = find_board(board)
    library = _generate(_as_model(model, name), board, threads, weights, tuning, verify, progress or silent)
    cmake = user_path(folder) / "CMakeLists.txt"
    text = cmake_file(library.name, board, weights == "embed")
    if cmake.is_file() and not cmake.read_bytes().startswith(text.splitlines()[0].encode()):
        raise InputError(f"{cmake} belongs to something else. Give this model a folder of its own.")
    files: dict[str, Content] = {**c_sources(library, board, weights == "embed"), cmake.name: text}
    if weights == "embed":
        files[f"{library.name}_weights.c"] = weights_in_c(library)
    else:
        files[f"{library.name}.weights"] = library.weights
    return _write_all(cmake.parent, files)


def export_library(
    model: Model | StrPath,
    path: StrPath,
    board: Board | StrPath = "host",
    threads: int | None = None,
    *,
    name: str | None = None,
    weights: Weights = "embed",
    toolchain: StrPath = "zig",
    tuning: Tuning | StrPath | None = None,
    verify: bool = True,
    progress: Progress | None = None,
) -> list[Path]:
    """Writes a static (.a) or a shared (.so) library, with its headers beside it."""
    board, path = find_board(board), user_path(path)
    if path.suffix.lower() not in (".a", ".so", ".dylib"):
        raise InputError(f"Cannot write a library as {path}: its name must end in .a or .so.")
    if board.os == "none" and path.suffix.lower() != ".a":
        raise InputError(f"Board {board.name} cannot load a shared library. End the name in .a.")
    tools = find_toolchain(board, toolchain)
    library = _generate(_as_model(model, name), board, threads, weights, tuning, verify, progress or silent)
    sources = c_sources(library, board, weights == "embed")
    (progress or silent)("Compiling", 0, 0)
    built = compile_c(
        {**sources, **(weights_to_compile(library, board) if weights == "embed" else {})},
        board,
        "static" if path.suffix.lower() == ".a" else "shared",
        toolchain=tools,
        plain=(f"{library.name}_cpu.c", "pool.c"),  # an app calls these before it knows that its CPU will do
    )
    headers = {file: text for file, text in sources.items() if file.endswith(".h")}
    extras = {f"{library.name}.weights": library.weights} if weights == "file" else {}
    return _write_all(path.parent, {path.name: built.read_bytes(), **headers, **extras})


def _generate(
    model: Model,
    board: Board,
    threads: int | None,
    weights: Weights,
    tuning: Tuning | StrPath | None,
    verify: bool,
    progress: Progress,
) -> Library:
    if weights not in ("embed", "file"):
        raise InputError(f"weights must be 'embed' or 'file', not {weights!r}.")
    if verify and not model.quantization:
        progress("Checking against the source model", 0, 0)
        _from_source(model, _own_check(model))
    progress("Generating C", 0, 0)
    threads = thread_count(threads, board)
    return generate_for(model.graph, board, threads, c_name(model.name), tuned(model, board, threads, tuning))


def _write_all(folder: Path, files: Mapping[str, Content]) -> list[Path]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{os.fspath(folder)} is a file. Name a folder.")
    for name, content in files.items():
        write_file(folder / name, content)
    return [folder / name for name in files]
