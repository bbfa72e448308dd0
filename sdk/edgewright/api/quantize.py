"""Quantizes a model to an accuracy budget."""

from __future__ import annotations

import math
import time
import timeit
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.api.building import build
from edgewright.api.model import Model
from edgewright.build.runtimes import accepted_by
from edgewright.errors import InputError, UnsupportedError
from edgewright.files import StrPath
from edgewright.formats.images import Images
from edgewright.formats.samples import Sample, Samples, load_samples
from edgewright.ir import Array, Graph, evaluate
from edgewright.measure.source import Source, zero_state
from edgewright.ort import open_session
from edgewright.progress import Progress, silent
from edgewright.quantize.budget import Budget, Metric
from edgewright.quantize.quantizer import check_quantizable, quantize_graph
from edgewright.quantize.simulate import Run
from edgewright.quantize.target import Target
from edgewright.simd import INSTRUCTION_SETS
from edgewright.targets.boards import Board, find_board

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TIMING_SECONDS = 0.1


def quantize(
    model: Model,
    data: Any = None,
    *,
    precision: str = "int8",
    budget: float | str | None = None,
    metric: Metric | None = None,
    labels: Sequence[str] | ArrayLike | None = None,
    images: Images | None = None,
    all_integer: bool = False,
    runtime: str = "native",
    board: Board | StrPath = "host",
    timed: bool = True,
    progress: Progress | None = None,
) -> Model:
    """A new model, as narrow as its budget allows. Its `quantization` says what was done and measured.

    `data` is about 64 real samples: a .npz or .npy file, a folder of images (prepared as `images` says),
    arrays, an iterable of inputs, or a DataLoader. Half calibrate, and the others check the budget.

    `budget` is a signal-to-noise ratio for every output, 20 dB by default. "1%" instead bounds the loss of
    top-1, on labels that come with the data or as `labels`: class numbers, one a sample, or the class names
    that image folders go by. With `metric`, which scores a function from inputs to outputs, it is the most
    that the score may fall.

    `all_integer` leaves no layer in float. `runtime` and `board` are what the model is meant to run on.
    Native code for this host is timed beside the float model's, unless `timed` is off.
    """
    if not isinstance(model, Model):
        raise InputError(f"quantize takes a model from ew.load, not a {type(model).__name__}")
    board = find_board(board)
    isa = INSTRUCTION_SETS.get(board.isa, INSTRUCTION_SETS["c"])  # a build refuses an unknown one
    target = Target(precision, accepted_by(runtime), all_integer, isa.speedups)
    limit = Budget.of(budget, metric)
    if precision == "fp16" and "float16" not in isa.multipliers:
        raise UnsupportedError(f"{board.name} has no fp16 arithmetic: use --precision fp32 or int8")
    check_quantizable(model.graph)
    if data is None:
        raise InputError(
            f"{precision} needs real samples to calibrate on, about 64 of them: give --data with a folder of "
            "images or a .npz file keyed by input name"
        )
    images, progress = images or Images(), progress or silent
    samples = _samples(model, data, model.pixels.folded() if model.pixels else images, labels)
    graph, report = quantize_graph(model.graph, samples, executor, target, limit, progress)
    if timed and runtime == "native" and board.name == "host":
        progress("Timing it beside float32", 0, 0)
        if speedup := _speedup([model.graph, graph], board, samples[0]):
            report = replace(report, speedup=speedup, timed=True)
    result = replace(model, graph=graph, quantization=report)
    return result.with_pixels(images) if images.fold and not model.pixels else result


def _speedup(graphs: Sequence[Graph], board: Board, sample: Sample) -> float | None:
    """The first's best time over the second's, on one thread. None if one has no native kernels."""
    try:
        packages = [build(Model("model", g, Source(g)), board, threads=1, verify=False) for g in graphs]
    except UnsupportedError:
        return None
    inputs = {name: array for name, array in sample.items() if name not in graphs[0].states}
    best = [math.inf, math.inf]
    with packages[0].open() as first, packages[1].open() as second:
        deadline = time.perf_counter() + TIMING_SECONDS
        while math.inf in best or time.perf_counter() < deadline:
            for index, session in enumerate((first, second)):
                best[index] = min(
                    best[index], *timeit.repeat(partial(session.run, inputs), number=1, repeat=3)
                )
    return best[0] / best[1]


def executor(graph: Graph) -> Run:
    """onnxruntime opens a graph in milliseconds, where a C compiler takes seconds."""
    from edgewright.formats.onnx.writer import write_onnx

    try:
        content = write_onnx(graph).SerializeToString()
        session = open_session(content, threads=1, arena=False)
    except Exception as error:
        if not isinstance(error, UnsupportedError) and not type(error).__module__.startswith("onnxruntime"):
            raise
        return lambda inputs: evaluate(graph, inputs)  # slow, but it has every operator and type
    names = list(graph.outputs)

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            results = session.run(names, {name: np.asarray(inputs[name]) for name in graph.inputs})
        except Exception as error:
            raise InputError(f"the model cannot run on a sample: {error}") from None
        return dict(zip(names, results, strict=True))

    return run


def _samples(model: Model, data: Any, images: Images, labels: Any) -> Samples:
    graph = model.graph
    given = np.asarray([] if labels is None else labels)
    classes = given.tolist() if given.dtype.kind == "U" else ()
    inputs = {name: value for name, value in graph.inputs.items() if name not in graph.states}
    samples = load_samples(data, inputs, images, classes)
    numbers = samples.labels
    if given.size and not classes:
        if given.dtype.kind not in "iu" or given.size % len(samples):
            raise InputError(
                f"{given.size} labels of {given.dtype} are no class numbers for {len(samples)} samples"
            )
        numbers = given.reshape(len(samples), -1)
    if graph.states:
        samples = load_samples(_with_states(graph, samples), graph.inputs)
    return Samples(len(samples), samples.__getitem__, numbers)


def _with_states(graph: Graph, samples: Samples) -> Iterator[Sample]:
    """The samples as one stream, each with the state that the float model has by then."""
    run = executor(graph)
    state = zero_state(graph)
    for sample in samples:
        yield sample | state
        outputs = run(sample | state)
        state = {name: outputs[output] for name, output in graph.states.items()}
