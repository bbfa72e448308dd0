"""The runner's sources, and the two files that tell it about a model: the plan and the self-check."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewright.resources import resource

PLAN_VERSION = 1
RUNNER_FLAGS = ("-O2", "-pthread", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64")

Arrays = Sequence[NDArray[Any]]


def runner_sources(runtime: str) -> list[Path]:
    """The C files of the runner for a runtime. Their headers lie in runners/ and runners/posix/."""
    folder = resource("runners")
    return [folder / "serve.c", folder / f"{runtime}.c", *sorted((folder / "posix").glob("*.c"))]


def plan_files(
    cases: Sequence[tuple[Arrays, Arrays]],
    tolerances: Sequence[float],
    *,
    threads: int,
    arena_bytes: int = 0,
    state_bytes: int = 0,
    steps: int = 0,
    options: Mapping[str, str] | None = None,
) -> dict[str, bytes]:
    """plan.txt and check.bin.

    A case is the inputs and the expected outputs, in the model's order; the first gives the shapes and
    types. The device runs the cases in turn from a zero state. `tolerances` holds, for each output, the
    largest absolute difference that passes.
    """
    inputs, outputs = cases[0]
    lines = [
        f"edgewright-plan {PLAN_VERSION}",
        f"threads {threads}",
        f"arena {arena_bytes}",
        f"state {state_bytes}",
        f"steps {steps}",
        f"cases {len(cases)}",
        *(_tensor_line("input", array, 0.0) for array in inputs),
        *(_tensor_line("output", *pair) for pair in zip(outputs, tolerances, strict=True)),
        *(f"option {key} {value}" for key, value in (options or {}).items()),
    ]
    return {"plan.txt": "".join(f"{line}\n" for line in lines).encode(), "check.bin": case_bytes(cases)}


def case_bytes(cases: Sequence[tuple[Arrays, Arrays]]) -> bytes:
    return b"".join(np.asarray(array).tobytes() for given, wanted in cases for array in (*given, *wanted))


def _tensor_line(role: str, array: NDArray[Any], tolerance: float) -> str:
    fields = (role, array.dtype.kind, array.dtype.itemsize, float(tolerance), array.ndim, *array.shape)
    return " ".join(map(str, fields))
