"""Describes each step of a program, for profiles and for verification layer by layer."""

import numpy as np

from edgewright.codegen.library import Step, Tap
from edgewright.codegen.program import Call, Program
from edgewright.ir.graph import Node, Value
from edgewright.ir.linear import macs
from edgewright.kernels.view import storage


def steps_of(program: Program) -> tuple[Step, ...]:
    change = np.zeros(len(program.calls) + 1, np.int64)
    for life in program.lifetimes.values():
        change[life.first] += life.size
        change[life.last + 1] -= life.size
    return tuple(
        _step(program, call, int(live)) for call, live in zip(program.calls, change.cumsum(), strict=False)
    )


def _step(program: Program, call: Call, live_bytes: int) -> Step:
    nodes = [node for group in call.groups for node in group.nodes]
    nodes.sort(key=lambda node: not _macs(node))  # the first product names the step
    products = [node.inputs[0] for node in nodes if node.op == "dense"] or call.results
    kinds = ("int8" if value.dtype.name == "uint8" else value.dtype.name for value in products)
    return Step(
        sources=tuple(dict.fromkeys(source for node in nodes for source in node.sources)),
        kernel=call.kernel,
        precision="+".join(dict.fromkeys(kind.replace("float", "fp") for kind in kinds)),
        macs=sum(map(_macs, nodes)),
        bytes=sum(value.nbytes for value in call.frame.tensors),
        arena_bytes=live_bytes,
        taps=tuple(tap for value in call.results if (tap := _tap(program, value))),
        choices=tuple(call.frame.chosen),
    )


def _macs(node: Node) -> int:
    filter = node.attrs.get("filter")
    return node.output.size * filter.weights[0].size if filter else macs(node)


def _tap(program: Program, value: Value) -> Tap | None:
    place, quant = program.places.get(storage(value)), program.quants.get(value)
    if not value.name or not place or place.area == "state" or (quant and quant.scale.ndim):
        return None
    scale, zero = (float(quant.scale), int(quant.zero)) if quant else (None, 0)
    output, offset = (place.at, 0) if place.area == "outputs" else (None, place.at)
    return Tap(value.name, value.shape, value.dtype.name, value.axes, scale, zero, output, offset)
