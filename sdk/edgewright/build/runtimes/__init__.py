"""What runs a model on a device. Each is a module here with one subclass of Runtime, and runners/NAME.c."""

from __future__ import annotations

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from edgewright.build.toolchain import Toolchain
from edgewright.errors import InputError
from edgewright.files import suggest
from edgewright.progress import Progress, silent
from edgewright.resources import resource
from edgewright.targets.boards import Board

if TYPE_CHECKING:
    from edgewright.ir import Graph
    from edgewright.kernels.choices import Choices

RUNTIMES = tuple(
    module.name for module in pkgutil.iter_modules(__path__) if resource(f"runners/{module.name}.c").exists()
)


@dataclass(frozen=True)
class Job:
    graph: Graph  # simplified
    board: Board
    threads: int
    toolchain: Toolchain
    library: Path | None = None  # the user's own copy of the runtime
    original: Path | None = None  # the model's file, if the graph is still just what that file says
    progress: Progress = silent
    choices: Choices | None = None  # of the native runtime's kernels


@dataclass(frozen=True)
class Payload:
    """A runtime's part of a release. The runner, its plan and the manifest are added to it."""

    files: Mapping[str, bytes | Path]
    weights_bytes: int
    arena_bytes: int = 0  # for the runner to allocate
    state_bytes: int = 0
    steps: int = 0
    options: Mapping[str, str] = field(default_factory=dict)  # for edge_option()
    weights_crc32: int = 0
    exact: bool = False  # whether its integer arithmetic is the evaluator's, bit for bit
    notes: tuple[str, ...] = ()


class Runtime(ABC):
    """A cache hit makes one of these too, so its module imports heavy things inside the methods."""

    accepts: str  # the entry of targets/runtimes.py that says what the quantizer may give it

    @abstractmethod
    def build(self, job: Job) -> Payload: ...

    def refusals(self, graph: Graph, board: Board) -> list[str]:
        """What it cannot take, a line each, found without fetching or compiling anything."""
        return []

    def stamp(self, board: Board, library: Path | None) -> object:
        """For the cache key: whatever a build depends on, beyond the job and the content of `library`."""
        return None


def find_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"There is no runtime {name!r}. {suggest(name, RUNTIMES)}")
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())()


def accepted_by(name: str) -> str:
    """The entry of targets/runtimes.py for a runtime, or for a file format such as "tflite"."""
    return find_runtime(name).accepts if name in RUNTIMES else name
