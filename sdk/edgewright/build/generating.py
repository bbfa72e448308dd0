"""A graph's C for a board, or the reason that the board cannot take it."""

from edgewright.build.firmware import require_room
from edgewright.codegen import generate
from edgewright.codegen.library import Library
from edgewright.errors import InputError
from edgewright.files import suggest
from edgewright.ir import Graph
from edgewright.kernels.choices import Choices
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
