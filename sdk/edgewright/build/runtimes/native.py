"""Our own runtime: C generated for this model and this board."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path

from edgewright.build.embedding import c_sources, weights_in_c
from edgewright.build.firmware import require_room
from edgewright.build.runtimes import Job, Payload, Runtime
from edgewright.build.toolchain import compile_c
from edgewright.codegen import generate
from edgewright.codegen.library import Library
from edgewright.errors import InputError
from edgewright.files import suggest
from edgewright.ir import Graph
from edgewright.kernels.choices import Choices
from edgewright.resources import resource
from edgewright.simd import INSTRUCTION_SETS
from edgewright.targets.boards import Board, known_boards


def generate_for(
    graph: Graph, board: Board, threads: int, name: str = "model", choices: Choices | None = None
) -> Library:
    if board.isa not in INSTRUCTION_SETS:
        raise InputError(
            f"Board {board.name} has an unknown isa {board.isa!r}. {suggest(board.isa, INSTRUCTION_SETS)}"
        )
    archs = sorted({known.arch for known in known_boards().values() if known.isa == board.isa})
    if board.isa != "c" and archs and board.arch not in archs:
        raise InputError(f"Board {board.name} is {board.arch}, but its isa {board.isa!r} is for {archs[0]}.")
    if board.os == "none" and threads != 1:
        raise InputError(f"Board {board.name} runs one thread, not {threads}.")
    library = generate(graph, board.cpu, threads, name, choices=choices)
    require_room(graph, library, board)
    return library


class Native(Runtime):
    def build(self, job: Job) -> Payload:
        job.progress("Generating C", 0, 0)
        library = generate_for(job.graph, job.board, job.threads, choices=job.choices)
        job.progress("Compiling", 0, 0)
        files = _for_firmware(library, job) if job.board.os == "none" else _for_loading(library, job)
        steps = json.dumps([asdict(step) for step in library.steps], default=lambda number: number.item())
        return Payload(
            {**files, "steps.json": steps.encode()},
            len(library.weights),
            library.arena_bytes,
            library.state_bytes,
            len(library.steps),
            weights_crc32=zlib.crc32(library.weights),
            exact=True,
        )


def _for_loading(library: Library, job: Job) -> dict[str, bytes | Path]:
    pool = {"pool.c": resource("runners/pool.c")}
    model = library.files
    glue = {"python.c": resource("runners/python.c")}
    return {
        "model.so": compile_c({**model, **pool}, job.board, "shared", toolchain=job.toolchain),
        "python-call.so": compile_c(glue | pool, job.board, "shared", toolchain=job.toolchain),
        "session.py": Path(__file__).parents[2] / "session.py",
        "weights.bin": library.weights,
    }


def _for_firmware(library: Library, job: Job) -> dict[str, bytes | Path]:
    """Sources, which `build.firmware` links into an image once the self-check is known."""
    sources = c_sources(library, job.board, embed_weights=True)
    sources[f"{library.name}_weights.c"] = "".join(weights_in_c(library))
    return {name: text.encode() for name, text in sources.items()}
