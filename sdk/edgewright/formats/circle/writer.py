"""Writes a graph as a circle or .tflite file for one runtime."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.builtins import builtin_for, reshaping, with_activation
from edgewright.formats.circle.legalize import Legal, fused_activation, legalize, scales_per_filter
from edgewright.formats.circle.packing import Operation, Packed, pack
from edgewright.formats.circle.schema import IDENTIFIERS
from edgewright.ir.graph import Graph, Value, placeholder
from edgewright.passes import simplify
from edgewright.targets.runtimes import RUNTIMES, Runtime, find_runtime


@dataclass(frozen=True)
class Written:
    packed: Packed
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    operations: Sequence[Operation]
    notes: tuple[str, ...]

    @property
    def content(self) -> bytes:
        return self.packed.content


def write_circle(graph: Graph, runtime: str = "circle") -> bytes:
    """For "luci", "onert", both of them ("circle"), or LiteRT ("tflite")."""
    return write_with_notes(simplify(graph), runtime).content


def lacking(graph: Graph, runtime: str) -> list[str]:
    """What the runtime cannot take of a simplified graph, even spelled out: a line each."""
    return legalize(graph, find_runtime(runtime)).lacking


def write_with_notes(graph: Graph, runtime: str) -> Written:
    """Takes a simplified graph."""
    target = find_runtime(runtime)
    if target.format not in IDENTIFIERS:
        raise UnsupportedError(f"{runtime} does not run circle files. Choose luci or onert.")
    legal = legalize(graph, target)
    if legal.lacking:
        raise UnsupportedError(_refusal(graph, target, legal.lacking))
    operations, outputs = list(_operations(legal.graph, target)), dict[str, Value]()
    for name, value in legal.graph.outputs.items():
        # Each output needs an operator of its own to write it, so an input, a constant or a repeat is copied.
        if value.node is None or value in outputs.values():
            copy = placeholder(value.shape, value.dtype, quant=value.quant)
            operations.append(Operation(reshaping(value, value.shape), copy))
            value = copy
        outputs[name] = value
    packed = pack(graph.inputs, outputs, operations, target.format)
    return Written(packed, graph.inputs, outputs, operations, _notes(legal, target))


def _refusal(graph: Graph, target: Runtime, lines: list[str]) -> str:
    others = [each.name for each in RUNTIMES.values() if each.format == "circle" and each.name != "circle"]
    able = [name for name in others if name != target.name and not lacking(graph, name)]
    who = {"circle": "A file for both luci and onert", "tflite": "A .tflite file"}.get(
        target.name, target.name
    )
    listed = "".join(f"\n  {line}" for line in lines[:8]) + (
        f"\n  and {len(lines) - 8} more" * (len(lines) > 8)
    )
    return f"{who} cannot take:{listed}\nUse --runtime {' or '.join([*able, 'native'])}."


def _notes(legal: Legal, target: Runtime) -> tuple[str, ...]:
    ops = sorted({node.op for node in legal.in_float} - {"convert"})
    notes = [f"For {target.name}, some quantized operators run in float: {', '.join(ops)}."] * bool(ops)
    if target.slow_per_channel and scales_per_filter(legal.graph) - {1}:
        notes.append("onert runs convolutions with a scale per channel far slower than float ones.")
    return tuple(notes)


def _operations(graph: Graph, runtime: Runtime) -> Iterator[Operation]:
    fused = {
        node.inputs[0]: (node, code)
        for node in graph.nodes
        if (code := fused_activation(node, graph, runtime))
    }
    for node in graph.nodes:
        if node.inputs[0] in fused:
            continue
        builtin, y = builtin_for(node, runtime), node.output
        assert builtin, node
        if y in fused:
            clip, code = fused[y]
            yield Operation(with_activation(builtin, code), clip.output, (node, clip))
        elif builtin.drops_axis:
            short = placeholder(y.shape[:-1], y.dtype)
            yield from (Operation(builtin, short, (node,)), Operation(reshaping(short, y.shape), y, (node,)))
        else:
            yield Operation(builtin, y, (node,))
