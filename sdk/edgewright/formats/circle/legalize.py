"""Rewrites a graph until each node is one operator that a runtime runs right, or names what is left."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgewright.formats.circle import lower_integers, lower_math, lower_shapes, lower_windows  # noqa: F401 (they register)
from edgewright.formats.circle.builtins import FUSING, builtin_for, has_builtin, kind
from edgewright.formats.circle.call import real
from edgewright.formats.circle.lower_control import unroll
from edgewright.formats.circle.lowering import ANY_ELEMENTWISE, FORMULAS, RESHAPINGS
from edgewright.formats.circle.schema import ACTIVATIONS
from edgewright.formats.circle.storage import (
    eight_bits_as,
    in_float,
    round_in_layers,
    storable,
    widen_unstorable,
)
from edgewright.ir.elementwise import add, cast, convert, less, mul
from edgewright.ir.graph import Graph, Node, Value, constant
from edgewright.ir.integer import store
from edgewright.ir.linear import macs
from edgewright.ir.movement import reshape
from edgewright.ir.operator import OPERATORS, as_list
from edgewright.ir.rewrite import decompose, remake, rewrite, transform
from edgewright.passes import channels_last
from edgewright.passes.duplicates import merge_duplicates
from edgewright.passes.qdq import saturation_clips
from edgewright.targets.runtimes import Runtime

_ACTIVATION_CODES = {bounds: code for code, bounds in ACTIVATIONS.items()}


@dataclass(frozen=True)
class Legal:
    graph: Graph
    lacking: list[str]  # a line for each thing that the runtime cannot take
    in_float: list[Node]  # quantized nodes that run on real numbers


def legalize(graph: Graph, runtime: Runtime, takes: Callable[[Node], bool] | None = None) -> Legal:
    """`takes` says which nodes a format other than circle can hold as they are."""
    takes = takes or (lambda node: builtin_for(node, runtime) is not None)
    ends = [("input", graph.inputs), ("output", graph.outputs)]
    lacking = [
        f"{role} {name!r} of {_describe(value)}"
        for role, values in ends
        for name, value in values.items()
        if not storable(value, runtime) or not value.size
    ]
    if lacking:
        return Legal(graph, lacking, [])
    # What no runtime has is spelled out first, so that its transposes can cancel against the model's.
    graph = channels_last(rewrite(unroll(_spelled_out(graph)), [lower_math.masked_out]))
    if not any(node.quantized for node in graph.nodes):
        return _Legalizer(runtime, takes).run(graph)
    graph = round_in_layers(graph)
    kinds = [np.dtype(name) for name in ("int8", "uint8") if runtime.has("DEQUANTIZE", f"q{name}")]
    if len(kinds) == 1 or (runtime.slow_per_channel and 1 in scales_per_filter(graph)):
        graph = eight_bits_as(graph, kinds[-1])
    graph = widen_unstorable(graph, runtime)
    best = _Legalizer(runtime, takes).run(graph)
    for dtype in kinds:
        if best.in_float:
            other = _Legalizer(runtime, takes).run(eight_bits_as(graph, dtype))
            best = min(
                best, other, key=lambda legal: sum(macs(n) + n.outputs[0].size for n in legal.in_float)
            )
    return best


def scales_per_filter(graph: Graph) -> set[int]:
    """Of the quantized convolutions that have several outputs."""
    filters = (node.inputs[1] for node in graph.nodes if node.op == "conv")
    return {np.unique(w.quant.scale).size for w in filters if w.quant and w.shape[0] > 1}


def _spelled_out(graph: Graph) -> Graph:
    return decompose(graph, lambda node: has_builtin(node.op))


def fused_activation(clip: Node, graph: Graph, runtime: Runtime) -> int | None:
    """The code under which the operator before a clip applies it, if it can."""
    layer = clip.inputs[0]
    if clip.op != "clip" or not layer.node or len(graph.users[layer]) > 1 or layer.quant != clip.output.quant:
        return None
    builtin = builtin_for(layer.node, runtime)
    # The runtimes' kernels for plain integers ignore an activation.
    if not builtin or builtin.name not in FUSING or not (layer.quant or layer.dtype == np.float32):
        return None
    return _ACTIVATION_CODES.get((clip.attrs["low"], clip.attrs["high"]))


def _describe(value: Value) -> str:
    return f"{'quantized ' if value.quant else ''}{value.dtype}{list(value.shape)}"


class _Legalizer:
    def __init__(self, runtime: Runtime, takes: Callable[[Node], bool]) -> None:
        self.runtime, self.takes = runtime, takes
        self.in_float: list[Node] = []
        self.stuck: list[Node] = []
        self.changed = False

    def run(self, graph: Graph) -> Legal:
        graph = transform(graph, self._from_the_start)
        # Clips wait until the layers that may absorb them have settled.
        for clips in (False, True):
            self.changed = True
            while self.changed:
                graph = self._sweep(graph, clips)
        lines = {self._line(node): None for node in self.stuck}
        return Legal(merge_duplicates(graph), list(lines), self.in_float)

    def _sweep(self, graph: Graph, clips: bool) -> Graph:
        self.changed, self.stuck = False, []

        def visit(node: Node, inputs: list[Value]) -> list[Value]:
            outputs = remake(node, inputs)
            if not outputs[0].node:
                return outputs
            better = self._tidied(outputs[0].node, len(graph.users[node.inputs[0]]) == 1)
            waits = node.op == "clip" and (not clips or fused_activation(node, graph, self.runtime))
            if not better and not waits and not self.takes(outputs[0].node):
                better = self._lowered(outputs[0].node)
                self.stuck += [] if better else [node]
            self.changed |= bool(better)
            return better or outputs

        return transform(graph, visit)

    def _from_the_start(self, node: Node, inputs: list[Value]) -> list[Value] | None:
        """Our indices may count from the end. The runtimes would read before the tensor."""
        if node.op != "gather" or inputs[1].dtype.kind == "u":
            return None
        x, indices = inputs
        size = x.shape[node.attrs["axis"]]
        if indices.data is not None:
            return remake(node, [x, constant(indices.data.astype(np.int64) % max(size, 1), np.int32)])
        indices = cast(indices, np.int32)
        return remake(node, [x, add(indices, mul(cast(less(indices, 0), np.int32), size))])

    def _tidied(self, node: Node, only_user: bool) -> list[Value] | None:
        x, y = node.inputs[0], node.outputs[0]
        if node.op == "convert" and x.data is not None:
            return [constant(store(real(x), y.quant).array, quant=y.quant)]
        if x.quant != y.quant:
            return None
        if node.op == "clip" and y.quant and saturation_clips(y.quant, **node.attrs):
            return [x]
        if x.op != "reshape" or (source := x.producer.inputs[0]).quant != x.quant:
            return None
        if node.op == "reshape":
            return [reshape(source, y.shape)]
        if node.op == "clip" and only_user and source.op in ("conv", "matmul") and source.rank <= 4:
            return [reshape(remake(node, [source])[0], y.shape)]
        return None

    def _lowered(self, node: Node) -> list[Value] | None:
        operator = OPERATORS[node.op]
        if not all(value.size for value in node.outputs):
            return [constant(np.zeros(y.shape, y.dtype), quant=y.quant) for y in node.outputs]
        if node.op != "concat" and not all(value.size for value in node.inputs):
            return None
        ways = [
            *RESHAPINGS[node.op],
            *(RESHAPINGS[ANY_ELEMENTWISE] if operator.kind == "elementwise" else ()),
        ]
        for lower in ways + ([] if node.quantized else FORMULAS[node.op]):
            if result := lower(node, self.runtime):
                return as_list(result)
        if node.quantized:
            return self._in_float(node)
        if operator.decompose:
            return as_list(operator.decompose(*node.inputs, **node.attrs))
        moved = lower_integers.in_another_type(node, self.runtime)
        return [moved] if moved else None

    def _in_float(self, node: Node) -> list[Value] | None:
        if node.op == "convert" and not (node.inputs[0].quant and node.output.quant):
            return None
        self.in_float.append(node)
        return [convert(result, y.quant) for result, y in zip(in_float(node), node.outputs, strict=True)]

    def _line(self, node: Node) -> str:
        types = " and ".join(dict.fromkeys(kind(value) for value in node.inputs))
        what = (
            f"{node.op} from {types} to {node.outputs[0].dtype}"
            if node.op == "cast"
            else f"{node.op} on {types}"
        )
        if not all(value.size for value in node.inputs):
            what = f"{node.op} on an empty tensor"
        if node.op == "loop":
            what = "a loop that is too long to unroll"
        return f"{what}, in {node.sources[0]!r}" if node.sources else what
