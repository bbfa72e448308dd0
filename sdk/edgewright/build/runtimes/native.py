"""Our own runtime: C generated for this model and this board."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgewright.build.runtimes import Job, Payload, Runtime
from edgewright.build.toolchain import compile_c
from edgewright.resources import resource

if TYPE_CHECKING:
    from edgewright.codegen.library import Library


class Native(Runtime):
    accepts = "native"

    def build(self, job: Job) -> Payload:
        from edgewright.build.generating import generate_for

        job.progress("Generating C", 0, 0)
        library = generate_for(job.graph, job.board, job.threads, choices=job.choices)
        job.progress("Compiling", 0, 0)
        files = _for_firmware(library, job) if job.board.os == "none" else _for_loading(library, job)
        steps = json.dumps([asdict(step) for step in library.steps], default=lambda number: number.item())
        crc32 = zlib.crc32(library.weights)
        return Payload(
            {**files, "steps.json": steps.encode()},
            len(library.weights),
            library.arena_bytes,
            library.state_bytes,
            len(library.steps),
            options={"weights_crc32": str(crc32)},  # for edge_release.h
            weights_crc32=crc32,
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
        **{name: resource(f"runners/{name}") for name in ("edge_release.h", "edge_model.h")},
    }


def _for_firmware(library: Library, job: Job) -> dict[str, bytes | Path]:
    """Sources, which `build.firmware` links into an image once the self-check is known."""
    from edgewright.build.embedding import c_sources, weights_in_c

    sources = c_sources(library, job.board, embed_weights=True)
    sources[f"{library.name}_weights.c"] = "".join(weights_in_c(library))
    return {name: text.encode() for name, text in sources.items()}
