"""Our own runtime: C generated for this model and this board."""

import json
from dataclasses import asdict
from pathlib import Path

from edgewright.build.runtimes import Job, Payload, Runtime
from edgewright.build.toolchain import compile_c
from edgewright.resources import resource


class Native(Runtime):
    def build(self, job: Job) -> Payload:
        from edgewright.codegen import generate

        job.progress("Generating C", 0, 0)
        library = generate(job.graph, job.board.cpu, job.threads)
        job.progress("Compiling", 0, 0)
        pool = {"pool.c": resource("runners/pool.c")}
        model = {"model.c": library.source, "model.h": library.header}
        glue = {"python.c": resource("runners/python.c")}
        files = {
            "model.so": compile_c({**model, **pool}, job.board, "shared", toolchain=job.toolchain),
            "session.so": compile_c(glue | pool, job.board, "shared", toolchain=job.toolchain),
            "session.py": Path(__file__).parents[2] / "session.py",
        }
        steps = json.dumps([asdict(step) for step in library.steps], default=lambda number: number.item())
        return Payload(
            {**files, "weights.bin": library.weights, "steps.json": steps.encode()},
            len(library.weights),
            library.arena_bytes,
            library.state_bytes,
            len(library.steps),
            exact=True,
        )
