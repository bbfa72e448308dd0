"""What the runtimes of other makers share: a model file, their libraries, and a table of its tensors."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgewright.build.runtimes import Job, Payload, Runtime
from edgewright.build.runtimes.libraries import Library
from edgewright.errors import UnsupportedError
from edgewright.targets.boards import Board

if TYPE_CHECKING:
    from edgewright.ir import Graph

_MAX_RANK = 8
_TENSOR = struct.Struct(f"<6q{_MAX_RANK}q")  # guest_tensor in runners/guest.h
_ONNX_TYPES = "- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64"


class Guest(Runtime):
    library: Library

    @abstractmethod
    def model(self, job: Job) -> Payload:
        """The model's own part of the payload."""

    def build(self, job: Job) -> Payload:
        self.library.require_board(job.board, job.library)
        part = self.model(job)  # first, so that a model that it cannot take costs no download
        libraries = self.library.files(job.board, job.library, job.progress)
        table, state_bytes = _tensor_table(job.graph)
        files: dict[str, bytes | Path] = {f"lib/{index}.so": path for index, path in enumerate(libraries)}
        files |= {**part.files, "tensors.bin": table}
        return replace(part, files=files, state_bytes=state_bytes, options={"libraries": str(len(libraries))})

    def refusals(self, graph: Graph, board: Board) -> list[str]:
        reason = self.library.missing_for(board)
        return [reason] if reason else []

    def stamp(self, board: Board, library: Path | None) -> object:
        return self.library.stamp(board, library)


class CircleGuest(Guest):
    def model(self, job: Job) -> Payload:
        from edgewright.build.runtimes.steps import with_steps
        from edgewright.formats.circle import write_with_notes

        job.progress("Writing circle", 0, 0)
        written = write_with_notes(job.graph, self.accepts)
        return with_steps(written, list(job.graph.states.values()))

    def refusals(self, graph: Graph, board: Board) -> list[str]:
        from edgewright.formats.circle import lacking

        return super().refusals(graph, board) + lacking(graph, self.accepts)


def _tensor_table(graph: Graph) -> tuple[bytes, int]:
    """tensors.bin, and the size of the state: its present values, and then room for the next."""
    offsets, half = {}, 0
    for name in graph.states:
        offsets[name] = half
        half += -(-graph.inputs[name].nbytes // 64) * 64
    next_offsets = {output: half + offsets[name] for name, output in graph.states.items()}
    rows, names = [], bytearray()
    start = 16 + _TENSOR.size * (len(graph.inputs) + len(graph.outputs))
    for values, kept in ((graph.inputs, offsets), (graph.outputs, next_offsets)):
        indices = _callers(list(values), kept)
        for name, value in values.items():
            if value.rank > _MAX_RANK:
                raise UnsupportedError(f"{name!r} has {value.rank} axes, and a runner takes {_MAX_RANK}.")
            code = _ONNX_TYPES.split().index(value.dtype.name)
            place = indices.get(name, -1), kept.get(name, 0), value.nbytes, code, start + len(names)
            rows.append(_TENSOR.pack(*place, value.rank, *value.shape, *[0] * (_MAX_RANK - value.rank)))
            names += name.encode() + b"\0"
    return struct.pack("<2q", len(graph.inputs), len(graph.outputs)) + b"".join(rows) + names, 2 * half


def _callers(names: Sequence[str], states: Mapping[str, int]) -> dict[str, int]:
    return {name: index for index, name in enumerate(name for name in names if name not in states)}
