"""Runs candidates fast: a quantized graph as float arithmetic, and a model in swappable stretches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgewright.ir import Array, Graph, Node, Quant, Value, constant, placeholder
from edgewright.ir.elementwise import clip, mul, rint
from edgewright.ir.integer import integer_bias, sum_scale, sums_integers
from edgewright.ir.operator import apply_many, only_moves
from edgewright.ir.rewrite import transform
from edgewright.quantize.assemble import Assembly, Plan
from edgewright.quantize.half import is_half_product, simulated_half
from edgewright.quantize.layers import Layer
from edgewright.quantize.parameters import Parameters, Recipe

Run = Callable[[Mapping[str, Array]], dict[str, Array]]
Executor = Callable[[Graph], Run]  # makes a float graph runnable
Known = dict[Value, Array]


def simulated(graph: Graph) -> Graph:
    """A float graph that rounds wherever this one does. Its inputs and outputs must be float already."""

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if is_half_product(node):
            return [simulated_half(node, inputs)]
        if not node.quantized:
            return None
        reals = [constant(v.quant.real(v.data)) if v.quant and v.data is not None else v for v in inputs]
        if sums_integers(node) and len(reals) > 2:
            reals[2] = constant(integer_bias(node) * sum_scale(node), np.float32)
        results = reals if node.op == "convert" else apply_many(node.op, reals, node.attrs)
        if only_moves(node):
            return results
        return [_rounded(result, old.quant) for result, old in zip(results, node.outputs, strict=True)]

    return transform(graph, visit)


def _rounded(x: Value, quant: Quant | None) -> Value:
    if quant is None:
        return x
    low, high = (float(limit - quant.zero) for limit in quant.limits)
    return mul(rint(clip(mul(x, 1 / quant.scale), low, high)), quant.scale)


@dataclass(frozen=True, eq=False)
class Stretch:
    """A layer and the nodes up to the next one."""

    layer: Layer | None
    nodes: Sequence[Node]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    spent: Sequence[Value]  # what no later stretch reads


class Stretches:
    """A float model, cut before each layer, so that a change to one layer reruns only what follows it."""

    def __init__(
        self, graph: Graph, layers: Sequence[Layer], shown: Collection[Value], executor: Executor
    ) -> None:
        self.graph, self.executor = graph, executor
        self.all = list(_cut(graph, layers, shown))
        self._runs = {stretch: self.compile(stretch) for stretch in self.all}

    def compile(
        self, stretch: Stretch, quantized: tuple[Parameters, Recipe, Plan] | None = None
    ) -> Callable[[Known], Known]:
        feed = {value: placeholder(value.shape, value.dtype) for value in stretch.inputs}
        inputs = {f"in{i}": value for i, value in enumerate(feed.values())}
        if quantized:
            assembly = Assembly(*quantized, feed).add(stretch.nodes)
            results = [assembly.view(value, None) for value in stretch.outputs]
        else:
            for node in stretch.nodes:
                made = apply_many(node.op, [feed.get(value, value) for value in node.inputs], node.attrs)
                feed.update(zip(node.outputs, made, strict=True))
            results = [feed[value] for value in stretch.outputs]
        outputs = {f"out{i}": value for i, value in enumerate(results)}
        run = self.executor(simulated(Graph(inputs, outputs)))

        def call(known: Known) -> Known:
            arrays = run({name: known[value] for name, value in zip(inputs, stretch.inputs, strict=True)})
            return {value: arrays[name] for name, value in zip(outputs, stretch.outputs, strict=True)}

        return call

    def start(self, sample: Mapping[str, Array]) -> Known:
        return {value: sample[name] for name, value in self.graph.inputs.items()}

    def advance(self, stretch: Stretch, known: Known, run: Callable[[Known], Known] | None = None) -> Known:
        """Runs one stretch, or `run` in its place, and updates `known`. Gives what the stretch made."""
        made = (run or self._runs[stretch])(known)
        known.update(made)
        for value in stretch.spent:
            del known[value]
        return made

    def trace(self, sample: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        known = self.start(sample)
        yield from known.items()
        for stretch in self.all:
            yield from self.advance(stretch, known).items()

    def finish(self, index: int, known: Known, run: Callable[[Known], Known]) -> dict[str, Array]:
        """The model's outputs from what is known before stretch `index`, with `run` in that one's place."""
        known = dict(known)
        self.advance(self.all[index], known, run)
        for stretch in self.all[index + 1 :]:
            self.advance(stretch, known)
        return {name: known.get(value, value.data) for name, value in self.graph.outputs.items()}  # type: ignore[misc]


def _cut(graph: Graph, layers: Sequence[Layer], shown: Collection[Value]) -> Iterator[Stretch]:
    starts = {layer.node: layer for layer in layers}
    runs: list[list[Node]] = []
    for node in graph.nodes:
        if node in starts or not runs:
            runs.append([])
        runs[-1].append(node)
    place = {node: index for index, nodes in enumerate(runs) for node in nodes}

    def last_use(value: Value) -> int:
        return max((place[user] if user else len(runs) for user in graph.users[value]), default=-1)

    for index, nodes in enumerate(runs):
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value.data is None)
        inputs = [value for value in read if value not in made]
        outputs = [value for value in made if value in shown or last_use(value) > index]
        spent = [value for value in inputs + outputs if last_use(value) <= index]
        yield Stretch(starts.get(nodes[0]), nodes, inputs, outputs, spent)
