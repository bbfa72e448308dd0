"""A model file with the options that make a Model of it. What it gives is cached by their content."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from edgewright.api.model import Model, check_model_file, load, split_factory
from edgewright.build.cache import cached, digest, sdk_digest
from edgewright.build.runtimes import Job, find_runtime
from edgewright.build.toolchain import find_toolchain
from edgewright.build.tuning import tuning_path
from edgewright.errors import InputError
from edgewright.files import StrPath, suggest
from edgewright.formats.images import Images
from edgewright.formats.samples import read_classes
from edgewright.package import Package
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Board, find_board, thread_count

if TYPE_CHECKING:
    from edgewright.quantize.report import Report

PRECISIONS = ("fp32", "fp16", "int16", "int8", "int4")
HASHED_SAMPLE_BYTES = 256 << 20
Result = TypeVar("Result")


@dataclass(frozen=True)
class Recipe:
    path: str
    name: str | None = None
    shapes: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    states: Mapping[str, str] = field(default_factory=dict)
    trust: bool = False
    operators: Sequence[Path] = ()  # Python files that register kernels
    precision: str | None = None  # None keeps the model's own
    data: Path | None = None
    images: Images = field(default_factory=Images)
    labels: Path | None = None
    budget: str | float | None = None
    all_integer: bool = False
    runtime: str = "native"
    board: str | None = field(default=None, repr=False)  # if the user named one
    reports: list[Report] = field(default_factory=list, repr=False)  # of each quantized model that it gave
    progress: Progress = field(default=silent, repr=False)

    def __post_init__(self) -> None:
        if self.precision not in (None, *PRECISIONS):
            raise InputError(
                f"There is no precision {self.precision!r}. {suggest(self.precision, PRECISIONS)}"
            )
        if self.data and not self.data.exists():
            raise InputError(f"The data {self.data} does not exist. Give a .npz file or a folder of images.")

    @cached_property
    def key(self) -> str:
        """Stands for everything that the model depends on, and is found without reading it as a model."""
        file = check_model_file(self.path)
        if split_factory(self.path)[1]:  # its code can read anything, so only its result will do
            content = digest(self.read.source.onnx.SerializeToString())
        else:
            content = _model_digest(file)
        if self.operators or split_factory(self.path)[1]:
            from edgewright.api.kernels import kernels_digest

            content = digest(
                content, kernels_digest(self.read.source.graph), *map(content_digest, self.operators)
            )
        fixed = {name: (np.shape(a), digest(np.asarray(a).tobytes())) for name, a in self.fixed.items()}
        options = replace(self, path=file.name, fixed=fixed, data=None, labels=None, operators=())
        return digest(sdk_digest(), content, options, _samples_digest(self.data), content_digest(self.labels))

    @cached_property
    def read(self) -> Model:
        """The model as its file has it."""
        self.progress("Reading the model", 0, 0)
        for file in self.operators:
            from edgewright.api.kernels import run_operators_file

            run_operators_file(file)
        options = {key: getattr(self, key) for key in ("name", "shapes", "fixed", "states", "trust")}
        return load(self.path, **options)

    @property
    def model(self) -> Model:
        return self.model_for("host")

    def model_for(self, board: Board | str) -> Model:
        """As the options ask for it. Which layers are worth quantizing depends on the board."""
        model = self.read
        if self.precision not in (None, model.precision):
            model = self._in_precision(model, find_board(self.board or board))
        return model.with_pixels(self.images) if self.images.fold else model

    def _in_precision(self, model: Model, board: Board) -> Model:
        if model.precision != "fp32":
            raise InputError(f"{self.path} is already {model.precision}. Leave out --precision.")

        def quantized() -> tuple[Any, ...]:
            from edgewright.api.quantize import quantize

            assert self.precision
            result = quantize(
                model,
                self.data,
                precision=self.precision,
                budget=self.budget,
                labels=read_classes(self.labels) if self.labels else None,
                images=replace(self.images, fold=False),
                all_integer=self.all_integer,
                runtime=self.runtime,
                board=board,
                progress=self.progress,
            )
            # The nodes go first, in order, or pickle would recurse as deep as the graph is long.
            return result.graph.nodes, result.graph, result.quantization

        _, graph, report = self.remember(("quantized", board.cpu), quantized)
        self.reports.append(report)
        return replace(model, graph=graph, quantization=report)

    def remember(self, what: object, compute: Callable[[], Result]) -> Result:
        """The result of `compute`, which may depend only on this recipe and on `what`."""
        folder = cached(
            "results",
            digest(self.key, what),
            lambda out: (out / "pickle").write_bytes(pickle.dumps(compute())),
        )
        return pickle.loads((folder / "pickle").read_bytes())

    def build(
        self,
        board: Board | StrPath = "host",
        threads: int | None = None,
        toolchain: StrPath = "zig",
        library: Path | None = None,
        verify: bool = True,
        tuning: Path | None = None,
    ) -> Package:
        board = find_board(board)
        threads, tools = thread_count(threads, board), find_toolchain(board, toolchain)
        stamp = find_runtime(self.runtime).stamp(board, library)
        winners = content_digest(tuning or tuning_path(check_model_file(self.path)))
        key = digest(
            self.key, board, threads, tools, stamp, content_digest(library), verify, winners, bool(tuning)
        )

        def fill(folder: Path) -> None:
            from edgewright.api.building import fill_release, tuned

            model = self.model_for(board)
            job = Job(model.graph, board, threads, tools, library, progress=self.progress)
            job = replace(job, choices=tuned(model, board, threads, tuning))
            fill_release(folder, model, self.runtime, job, self.images, verify)

        return Package(cached("packages", key, fill))


def content_digest(path: Path | None) -> str | None:
    """Of a file, or of the files in a folder."""
    if path is None:
        return None
    if not path.exists():
        return "missing"
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return digest(*((file.relative_to(path), content_digest(file)) for file in files))
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _samples_digest(path: Path | None) -> str | None:
    """A whole data set would take too long to hash on every command. No write leaves a file's ctime alone."""
    if path is None:
        return None
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    found = {file.absolute(): file.stat() for file in files}
    if sum(status.st_size for status in found.values()) <= HASHED_SAMPLE_BYTES:
        return content_digest(path)
    return digest([(file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in found.items()])


def _model_digest(file: Path) -> str:
    """Of a model file, and of the external data that an ONNX file names."""
    own = content_digest(file)
    if file.suffix.lower() != ".onnx":
        return digest(own)
    # Each entry {key: "location", value: NAME} is these bytes, a length and NAME. Parsing would import onnx.
    content, names = file.read_bytes(), set()
    for found in re.finditer(rb"\n\x08location\x12([\x80-\xff]?)([\x00-\x7f])", content):
        length = found[2][0] << 7 | found[1][0] & 127 if found[1] else found[2][0]
        names.add(os.fsdecode(content[found.end() : found.end() + length]).replace("\0", ""))
    inside = [
        file.parent / name
        for name in sorted(names)
        if not name.startswith("/") and ".." not in Path(name).parts
    ]
    return digest(own, *(content_digest(path) for path in inside if os.path.isfile(path)))  # noqa: PTH113  # never raises
