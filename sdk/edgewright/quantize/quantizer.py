"""A float graph and samples to a quantized graph that is within its budget."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from edgewright.errors import EdgeError, InputError, UnsupportedError
from edgewright.ir import Array, Graph, Node
from edgewright.ir.integer import reproducible
from edgewright.ir.linear import macs
from edgewright.ir.rewrite import decompose, subgraphs
from edgewright.progress import Progress, silent
from edgewright.quantize.assemble import Plan, assemble, float_nodes
from edgewright.quantize.budget import Budget, Judge
from edgewright.quantize.criteria import DEFAULT_SNR_DB, Criteria, decibels
from edgewright.quantize.equalize import equalized
from edgewright.quantize.half import is_half_product
from edgewright.quantize.layers import find_layers
from edgewright.quantize.parameters import Recipe
from edgewright.quantize.report import LayerReport, Report
from edgewright.quantize.search import WORTHWHILE, Search, badness
from edgewright.quantize.simulate import Executor
from edgewright.quantize.target import Target

MOST_CALIBRATION, MOST_HELD_OUT = 256, 256
MOST_STEERING = 64  # of the held-out samples; the others only confirm the result
MOST_KEPT = 1 << 23  # output elements, over the samples that confirm it
BLAMED = 3
MOST_LABELLED = 2000  # held out; accuracy moves in steps of one sample, so it needs many


class Data(Protocol):
    """Samples that are read when asked for, such as formats.samples.Samples."""

    labels: Array | None

    def __len__(self) -> int: ...
    def pick(self, indices: Sequence[int]) -> Sequence[Mapping[str, Array]]: ...


def quantize_graph(
    graph: Graph,
    data: Data,
    executor: Executor,
    target: Target | None = None,
    budget: Budget | None = None,
    progress: Progress = silent,
) -> tuple[Graph, Report]:
    """`graph` is simplified and passes `check_quantizable`. The result keeps float inputs and outputs."""
    target, budget = target or Target(), budget or Budget()
    graph = decompose(graph, lambda node: _stays_whole(node, target))
    if not find_layers(graph, target):
        raise UnsupportedError(
            f"the model has no float32 convolution or matrix product that {target.precision} would speed up"
        )
    calibration, held_out, labels = _split(data, budget, sum(value.size for value in graph.outputs.values()))
    steering = held_out if labels is not None else held_out[:MOST_STEERING]
    progress("Running the float model", 0, 0)
    judge = Judge(graph, budget, steering, labels, executor(graph))
    search = _likelier(graph, lambda each: Search(each, target, calibration, judge, executor, progress))
    plan = search.run()
    if search.recipe.one_scale and not (search.measure(plan).ok and _mostly_integer(plan)):
        search.start_from(Recipe())
        plan = search.run()
    if len(held_out) > len(steering) and search.measure(plan).ok:
        plan = search.confirm(plan, Judge(graph, budget, held_out, labels, executor(graph)))

    outcome = search.measure(plan)
    if not outcome.ok or set(plan.values()) <= {"float32"}:
        raise EdgeError(_refusal(search, plan))
    result = assemble(search.parameters, search.recipe, plan)
    if target.all_integer and (floats := float_nodes(result)):
        raise UnsupportedError(
            f"{floats[0].op} at {next(iter(floats[0].sources), 'a node')!r} has no integer form: "
            "leave out --all-integer"
        )
    methods = ("cross-layer equalisation",) * (search.graph is not graph) + search.recipe.methods
    methods = () if target.precision == "fp16" else methods
    return result, _report(search, plan, result, methods, len(calibration))


def _likelier(graph: Graph, start: Callable[[Graph], Search]) -> Search:
    """The search on the graph, or on its equalised form if that starts better."""
    plain = start(graph)
    if not plain.layers:
        precision = plain.target.precision
        raise EdgeError(f"no layer's values fit {precision} on these samples: use --precision fp32")
    if not plain.target.every_tensor or not (evened := equalized(plain.parameters, plain.layers)):
        return plain
    if plain.collapses:
        del plain  # each holds a model's worth of statistics and sessions
        return start(evened)
    other = start(evened)
    noises = [badness(each.measure(each.narrowest).noise) for each in (other, plain)]
    return other if noises[0] < WORTHWHILE * noises[1] else plain


def _mostly_integer(plan: Plan) -> bool:
    wide = sum(macs(layer.node) for layer in plan if plan[layer] == "float32")
    return 2 * wide < sum(macs(layer.node) for layer in plan)


def check_quantizable(graph: Graph) -> None:
    if any(node.quantized or is_half_product(node) for node in graph.nodes):
        raise InputError("the model is quantized already, and keeps its own scales: leave out --precision")
    if _nested_macs(graph) > 2 * sum(map(macs, graph.nodes)):
        raise UnsupportedError(
            "most of the model's work is inside loops or branches, which are not quantized: give each input "
            "one --shape, and --fix any input that picks a branch"
        )


def _nested_macs(graph: Graph) -> int:
    """Of the graph, and of one run of each of its subgraphs."""
    return sum(macs(node) + sum(map(_nested_macs, subgraphs(node).values())) for node in graph.nodes)


def _stays_whole(node: Node, target: Target) -> bool:
    if node.op == "conv_transpose":
        return False
    # x * sigmoid(x) has integer kernels in runtimes that lack it as one operator.
    return node.op != "silu" or not target.every_tensor or target.takes("silu")


def _split(
    data: Data, budget: Budget, output_size: int
) -> tuple[Sequence[Mapping[str, Array]], Sequence[Mapping[str, Array]], Array | None]:
    """Samples to calibrate on, and others to measure on. Shuffled, since data is often sorted by class."""
    if len(data) < 2:
        raise InputError(
            "quantizing needs samples to calibrate on and others to measure on, but the data holds one: "
            "give about 64"
        )
    order = np.random.default_rng(0).permutation(len(data)).tolist()
    if _all_alike(data.pick(order)):
        raise InputError(
            f"all {len(data)} samples are the same, so none is left to check the budget on: "
            "give about 64 different, real ones"
        )
    labelled = budget.top1_points is not None
    if labelled and data.labels is None:
        raise InputError(
            f"{budget} needs labels: a 'labels' array in the .npz file, (input, label) pairs, or image "
            "folders named for the classes in --labels FILE"
        )
    held = min(len(data) // 2, MOST_HELD_OUT, max(MOST_STEERING, MOST_KEPT // max(output_size, 1)))
    if labelled:
        held = min(max(held, len(data) - 64), MOST_LABELLED)
    labels = data.labels[order[:held]] if labelled and data.labels is not None else None
    return data.pick(order[held:][:MOST_CALIBRATION]), data.pick(order[:held]), labels


def _all_alike(samples: Sequence[Mapping[str, Array]]) -> bool:
    first = samples[0]
    return all(np.array_equal(sample[name], first[name]) for sample in samples for name in first)


def _refusal(search: Search, plan: Plan) -> str:
    judge = search.judge
    if search.measure(plan).ok:
        narrowest = judge.describe(search.measure(search.narrowest))
        best = f"no layer can be quantized within it, and all of them together give {narrowest}"
    else:
        search.probe(list(plan.items()))
        worst = sorted(plan, key=lambda layer: -search.alone(layer, plan[layer]).max())[:BLAMED]
        best = (
            f"the widest integer model gives {judge.describe(search.measure(plan))}, with most of the noise "
            f"from {', '.join(repr(layer.name) for layer in worst)}"
        )
    ways = "leave out --all-integer, " if search.target.all_integer else ""
    return (
        f"cannot meet the budget of {judge.budget}: {best}. Check that the samples are what the model "
        f"expects; else {ways}give a looser --budget, or use --precision fp32"
    )


def _stored_bytes(graph: Graph) -> int:
    constants = {value for node in graph.nodes for value in node.inputs if value.data is not None}
    return sum(
        value.size * value.quant.bits // 8 + value.quant.scale.nbytes if value.quant else value.nbytes
        for value in constants
    )


def _report(search: Search, plan: Plan, result: Graph, methods: tuple[str, ...], calibrated: int) -> Report:
    judge, outcome = search.judge, search.measure(plan)
    layers = [
        LayerReport(
            layer.name,
            layer.kind,
            precision,
            macs(layer.node),
            None if precision == "float32" else decibels(search.alone(layer, precision).max()),
            decibels(search.alone(layer, search.narrowest[layer]).max()),
        )
        for layer, precision in plan.items()
    ]
    ratios = {part.name: decibels(noise) for part, noise in zip(judge.parts, outcome.noise, strict=True)}
    floor = judge.budget.snr_db
    return Report(
        precision=search.target.precision,
        all_integer=not float_nodes(result),
        same_bits=all(map(reproducible, result.nodes)),
        budget=str(judge.budget),
        snr_db=ratios,
        score=outcome.score,
        float_score=judge.float_score,
        calibration_samples=calibrated,
        held_out_samples=len(judge.samples),
        methods=methods,
        layers=tuple(layers),
        weights_bytes=_stored_bytes(result),
        float_weights_bytes=_stored_bytes(search.graph),
        speedup=search.costs.time({}) / search.costs.time(plan)
        if search.target.runtime == "native"
        else None,
        criteria=Criteria(
            tuple(judge.parts), min(DEFAULT_SNR_DB, *ratios.values()) if floor is None else floor
        ),
    )
