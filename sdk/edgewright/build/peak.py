"""A package that holds no model, but runners/peak.c: its three steps measure a device's roofline."""

from pathlib import Path

import numpy as np

from edgewright.build.cache import cached, digest, sdk_digest
from edgewright.build.release import write_files
from edgewright.build.runner import plan_files
from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.package import Manifest, Package, Tensor, seal
from edgewright.resources import resource
from edgewright.targets.boards import Board


def peak_package(board: Board, threads: int, working_bytes: int) -> Package:
    """The bandwidth is measured over about `working_bytes`, so from the cache that would hold a model."""
    arena = min(max(1 << (max(working_bytes, 1).bit_length() - 1), threads << 12), 64 << 20)
    tools = find_toolchain(board)

    def fill(folder: Path) -> None:
        sources = {name: resource(f"runners/{name}") for name in ("peak.c", "pool.c")}
        flags = [f"-DEDGE_PARTS={threads}", f"-DEDGE_ARENA_BYTES={arena}L"]
        plan = plan_files([([], [np.zeros(3)])], [1e30], threads=threads, arena_bytes=arena, steps=3)
        library = compile_c(sources, board, "shared", flags, tools)
        write_files(folder, {"model.so": library, "weights.bin": bytes(64), **plan}, "native", board, tools)
        target = (board.name, board.os, board.arch, board.features)
        seal(
            folder,
            Manifest("peak", "native", "fp32", threads, *target, (), (Tensor("work", (3,), "float64"),)),
        )

    return Package(cached("packages", digest(sdk_digest(), "peak", board, tools, threads, arena), fill))
