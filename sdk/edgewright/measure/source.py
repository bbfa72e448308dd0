"""The source model in its own runtimes, which is what a device is held to."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.errors import EdgeError
from edgewright.ir import Array, Graph, Value, constant, evaluate
from edgewright.ir.integer import load
from edgewright.measure.compare import Comparison, Criteria, compare
from edgewright.ort import open_session

Arrays = dict[str, Array]
Run = Callable[[Mapping[str, Array]], Arrays]
EVALUATOR = "NumPy evaluator"
DRAWS = (None, 1, 0)  # of seeded inputs: at random; then with positive reals, and every integer this number


@dataclass(frozen=True)
class Answer:
    """What one runtime gives for some inputs."""

    runtime: str
    outputs: list[Arrays]


@dataclass(frozen=True, eq=False)
class Source:
    graph: Graph  # as it was read, before any pass
    onnx: Any = None  # its ModelProto
    torch: Run | None = None
    path: Path | None = None
    fixed: Mapping[str, Array] = field(default_factory=dict)  # inputs that became constants

    def runtimes(self) -> list[str]:
        """Those that may run it, the most authoritative first."""
        names = ["torch"] if self.torch else []
        if self.onnx is not None:
            names += ["onnxruntime", "onnx.reference"]
        is_tflite = self.path and self.path.suffix.lower() == ".tflite"
        if is_tflite and importlib.util.find_spec("ai_edge_litert"):
            names.append("LiteRT")
        return [*names, EVALUATOR]

    def open(self, runtime: str, threads: int = 1) -> Run:
        """A function from all of the graph's inputs to all of its outputs."""
        if runtime == EVALUATOR:
            return lambda feeds: evaluate(self.graph, feeds)
        if runtime == "LiteRT":
            return self._litert(threads)
        if runtime == "torch":
            run = self.torch
            assert run
            return self._as_graph(run)
        if runtime == "onnxruntime":
            session = open_session(self.onnx.SerializeToString(), threads, spin=True)
        else:
            from onnx.reference import ReferenceEvaluator

            from edgewright.formats.onnx.custom import reference_operators

            session = ReferenceEvaluator(self.onnx, new_ops=reference_operators())
        names = [info.name for info in self.onnx.graph.output]
        return self._as_graph(lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)))

    def _as_graph(self, run: Run) -> Run:
        """The graph has no fixed inputs, and pads the outputs whose size depends on the data."""
        if not self.fixed and not self.graph.counts:
            return run
        from edgewright.formats.onnx.counted import padded

        return lambda feeds: padded(self.graph, run({**feeds, **self.fixed}))

    def _litert(self, threads: int) -> Run:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(self.path), num_threads=threads)
        interpreter.allocate_tensors()
        inputs = dict(zip(self.graph.inputs, interpreter.get_input_details(), strict=True))
        outputs = dict(zip(self.graph.outputs, interpreter.get_output_details(), strict=True))

        def run(feeds: Mapping[str, Array]) -> Arrays:
            for name, slot in inputs.items():
                interpreter.set_tensor(slot["index"], feeds[name])
            interpreter.invoke()
            return {name: interpreter.get_tensor(slot["index"]) for name, slot in outputs.items()}

        return run

    def answers(self, feeds: Sequence[Arrays]) -> Iterator[Answer]:
        """The answer of the first runtime that can run the model.

        onnxruntime is sometimes wrong itself, so ONNX's own evaluator follows it, as a second opinion.
        """
        answered = False
        for runtime in self.runtimes():
            if answered and runtime != "onnx.reference":
                return
            try:
                with np.errstate(all="ignore"):
                    outputs = stream(self.graph, self.open(runtime), feeds)
            except Exception:  # they raise all kinds, for an opset or a type that they lack
                if runtime == EVALUATOR:
                    raise
                continue
            yield Answer(runtime, outputs)
            if runtime != "onnxruntime":
                return
            answered = True

    def judge(
        self, criteria: Criteria, feeds: Sequence[Arrays], actual: Sequence[Arrays]
    ) -> tuple[Answer, Comparison]:
        """The first answer that `actual` agrees with, or else the first answer."""
        judged = []
        for answer in self.answers(feeds):
            judged.append((answer, compare(criteria, answer.outputs, actual)))
            if judged[-1][1].ok:
                return judged[-1]
        return judged[0]

    def tensors(self, names: Collection[str], feed: Arrays) -> Answer:
        """Those of the named inner tensors that the source has, on a first run."""
        feed = {**feed, **zero_state(self.graph)}
        if self.onnx is not None:
            exposed = copy.deepcopy(self.onnx)
            made = {name for node in exposed.graph.node for name in node.output}
            wanted = sorted(made.intersection(names))
            for name in set(wanted) - {info.name for info in exposed.graph.output}:
                exposed.graph.output.add(name=name)
            with contextlib.suppress(Exception):  # as in `answers`
                session = open_session(exposed.SerializeToString(), optimize=False)
                arrays = session.run(wanted, {**feed, **self.fixed}) if wanted else []
                return Answer("onnxruntime", [dict(zip(wanted, arrays, strict=True))])
        seen: Arrays = {}

        def watch(value: Value, array: Array) -> None:
            if value.name in names:
                real = value.quant.real(array) if value.quant else array
                seen[value.name] = real.transpose(np.argsort(value.axes)) if value.axes else real

        evaluate(self.graph, feed, watch)
        return Answer(EVALUATOR, [seen])


def zero_state(graph: Graph) -> Arrays:
    return {name: np.zeros(graph.inputs[name].shape, graph.inputs[name].dtype) for name in graph.states}


def stream(graph: Graph, run: Run, feeds: Sequence[Arrays]) -> list[Arrays]:
    """Runs the feeds in turn as a session would: the state starts at zero, and stays out of sight."""
    state, results = zero_state(graph), []
    for feed in feeds:
        outputs = {name: np.asarray(array) for name, array in run({**feed, **state}).items()}
        state = {name: outputs[output] for name, output in graph.states.items()}
        results.append({name: outputs[name] for name in graph.outputs if name not in graph.states.values()})
    return results


def as_source_takes(source: Graph, model: Graph, feed: Arrays) -> Arrays:
    """Inputs of a model whose edges were quantized, as real numbers where the source wants those."""
    real = dict(feed)
    for name, array in feed.items():
        if model.inputs[name].quant and not source.inputs[name].quant:
            real[name] = load(constant(array), model.inputs[name].quant).array
    return real


def seeded_run(graph: Graph, count: int) -> tuple[list[Arrays], list[Arrays]]:
    """Seeded inputs that the graph accepts, and the evaluator's outputs for them.

    Integers may be indices, lengths or divisors, and reals may be under a root, so the first draw may not do.
    """
    failure = None
    fallback = None
    for plain in DRAWS:
        feeds = seeded_inputs(graph, count, plain)
        try:
            outputs = stream(graph, lambda feed: evaluate(graph, feed), feeds)
        except EdgeError as error:
            failure = error
            continue
        if all(np.isfinite(array).all() for run in outputs for array in run.values()):
            return feeds, outputs
        fallback = fallback or (feeds, outputs)
    if fallback is None:
        raise EdgeError(f"The model fails on each seeded input, so a device could not check it: {failure}")
    return fallback


def without(criteria: Criteria, outputs: Collection[str]) -> Criteria:
    return replace(criteria, parts=tuple(part for part in criteria.parts if part.output not in outputs))


def seeded_inputs(graph: Graph, count: int, plain: int | None) -> list[Arrays]:
    random = np.random.default_rng(0)
    taken = {name: value for name, value in graph.inputs.items() if name not in graph.states}
    runs = range(max(count, len(graph.variants)))
    feeds = [{name: _seeded(value, random, plain) for name, value in taken.items()} for _ in runs]
    for index, feed in enumerate(feeds if graph.variants else ()):
        feed["shape_index"] = np.asarray(index % len(graph.variants), np.int64)
    return feeds


def _seeded(value: Value, random: np.random.Generator, plain: int | None) -> Array:
    if value.dtype.kind == "f":
        spread = (
            random.standard_normal(value.shape) if plain is None else random.uniform(0.1, 0.9, value.shape)
        )
        return np.asarray(spread, value.dtype)
    if plain is not None:
        return np.full(value.shape, plain, value.dtype)
    if value.dtype.kind in "iu" and (value.quant or value.dtype.itemsize == 1):
        low, high = value.quant.limits if value.quant else (0, np.iinfo(value.dtype).max)
        return np.asarray(random.integers(low, high, value.shape, endpoint=True), value.dtype)
    return np.asarray(random.integers(0, 2, value.shape), value.dtype)
