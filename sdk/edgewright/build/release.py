"""Puts a release together: a runtime's files, the runner, the self-check and the manifest."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.build.runner import RUNNER_FLAGS, plan_files, runner_sources
from edgewright.build.runtimes import Job, find_runtime
from edgewright.build.selfcheck import ANYTHING, SelfCheck
from edgewright.build.toolchain import Toolchain, compile_c
from edgewright.ir import Graph, Value
from edgewright.ir.interface import caller_tensors
from edgewright.ir.linear import macs
from edgewright.package import RUNNER, Manifest, Tensor, seal
from edgewright.targets.boards import Board

_UNCHECKED = (
    "On seeded inputs, output {!r} may turn on near-ties, so the self-check leaves it out. "
    "Check it on real samples with `edge verify --data`."
)


def assemble(
    folder: Path, name: str, runtime: str, job: Job, check: SelfCheck, images: Mapping[str, Any]
) -> None:
    graph, board = job.graph, job.board
    payload = find_runtime(runtime).build(job)
    inputs, outputs = caller_tensors(graph)
    cases = [
        ([given[n] for n in inputs], [np.asarray(wanted[n], value.dtype) for n, value in outputs.items()])
        for given, wanted in zip(check.inputs, check.outputs, strict=True)
    ]
    tolerances = [check.tolerance(graph, n, payload.exact) for n in outputs]
    if board.os == "none":
        from edgewright.build.firmware import with_image

        payload = with_image(payload, cases, tolerances, board, job.toolchain)
    plan = plan_files(
        cases,
        tolerances,
        threads=job.threads,
        arena_bytes=payload.arena_bytes,
        state_bytes=payload.state_bytes,
        steps=payload.steps,
        options=payload.options,
    )
    write_files(folder, {**payload.files, **plan}, runtime, board, job.toolchain)
    left_out = [n for n, allowed in zip(outputs, tolerances, strict=True) if allowed == ANYTHING]
    manifest = Manifest(
        name=name,
        runtime=runtime,
        precision=precision_of(graph),
        threads=job.threads,
        board=board.name,
        os=board.os,
        arch=board.arch,
        features=board.features,
        inputs=describe(inputs),
        outputs=describe(outputs),
        states=describe({state: graph.inputs[state] for state in graph.states}),
        weights_bytes=payload.weights_bytes,
        weights_crc32=payload.weights_crc32,
        arena_bytes=payload.arena_bytes,
        state_bytes=payload.state_bytes,
        macs=sum(map(macs, graph.nodes)),
        notes=(*graph.notes, *payload.notes, *map(_UNCHECKED.format, left_out)),
        unchecked=check.unchecked,
        criteria=check.criteria.to_json(),
        checked_against=check.reference,
        images=images,
        variants=graph.variants,
    )
    seal(folder, manifest)


def write_files(
    folder: Path, files: Mapping[str, bytes | Path], runtime: str, board: Board, toolchain: Toolchain
) -> None:
    """Writes them, and the runtime's runner unless it is among them."""
    sources = {path.name: path for path in runner_sources(runtime)}
    runner = files.get(RUNNER) or compile_c(sources, board, "program", RUNNER_FLAGS, toolchain)
    for relative, content in {**files, RUNNER: runner}.items():
        path = folder / relative
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)
    (folder / RUNNER).chmod(0o755)


def describe(values: Mapping[str, Value]) -> tuple[Tensor, ...]:
    def tensor(name: str, value: Value) -> Tensor:
        shape = tuple(map(int, value.shape))
        if value.quant and not value.quant.scale.ndim:
            return Tensor(name, shape, value.dtype.name, float(value.quant.scale), int(value.quant.zero))
        return Tensor(name, shape, value.dtype.name)

    return tuple(tensor(name, value) for name, value in values.items())


def precision_of(graph: Graph) -> str:
    """The narrowest kind of number that the model's layers take."""
    from edgewright.quantize.half import is_half_product

    bits = [value.quant.bits for node in graph.nodes for value in node.inputs if value.quant]
    if bits:
        return f"int{min(bits)}"
    return "fp16" if any(map(is_half_product, graph.nodes)) else "fp32"
