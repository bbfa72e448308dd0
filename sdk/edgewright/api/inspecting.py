"""What a model or a package holds, found without compiling or running it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from edgewright.api.model import Model
from edgewright.build.generating import generate_for
from edgewright.build.runtimes import RUNTIMES, find_runtime
from edgewright.errors import EdgeError
from edgewright.files import StrPath
from edgewright.ir import Node
from edgewright.ir.linear import macs
from edgewright.package import Package
from edgewright.targets.boards import Board, find_board, thread_count


def inspect(
    subject: Model | Package, board: Board | StrPath | None = None, threads: int | None = None
) -> dict[str, Any]:
    """Inputs, outputs, layers and sizes, as plain data.

    With a board, a model also gets the memory that it needs there, and what each runtime cannot take.
    """
    if isinstance(subject, Package):
        layers = [
            {"name": next(iter(step["sources"]), ""), "op": step["kernel"], "macs": step["macs"]}
            for step in subject.steps
        ]
        return {**asdict(subject.manifest), "release": subject.release, "layers": layers}
    graph = subject.graph
    constants = {value for node in graph.nodes for value in node.inputs if value.data is not None}
    summary = {
        "name": subject.name,
        "precision": subject.precision,
        "inputs": [asdict(tensor) for tensor in subject.inputs],
        "outputs": [asdict(tensor) for tensor in subject.outputs],
        "layers": [_layer(node) for node in graph.nodes],
        "macs": sum(map(macs, graph.nodes)),
        "weights_bytes": sum(value.nbytes for value in constants),
        "notes": list(graph.notes),
    }
    return summary | _on_board(subject, find_board(board), threads) if board else summary


def _layer(node: Node) -> dict[str, Any]:
    return {
        "name": next(iter(node.sources), ""),
        "op": node.op,
        "shape": list(node.outputs[0].shape),
        "macs": macs(node),
        "weights_bytes": sum(value.nbytes for value in node.inputs if value.data is not None),
    }


def _on_board(model: Model, board: Board, threads: int | None) -> dict[str, Any]:
    threads = thread_count(threads, board)
    refusals = {name: find_runtime(name).refusals(model.graph, board) for name in RUNTIMES}
    found: dict[str, Any] = {"board": board.name, "threads": threads, "refusals": refusals}
    try:
        library = generate_for(model.graph, board, threads)
    except EdgeError as error:
        refusals["native"].append(str(error))
        return found
    needed = len(library.weights) + library.arena_bytes + library.state_bytes
    if 0 < board.memory_mib << 20 < needed:
        refusals["native"].append(
            f"it needs {needed >> 20} MiB, and the smallest board has {board.memory_mib}"
        )
    sizes = {"weights_bytes": len(library.weights), "arena_bytes": library.arena_bytes}
    return {**found, **sizes, "state_bytes": library.state_bytes}
