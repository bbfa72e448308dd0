"""Concatenation, padding, and copies of the types that have no vector code."""

from collections.abc import Iterator

from edgewright.ir.graph import Node, Value, constant
from edgewright.kernels.elementwise import sweep
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.kernels.vector_ops import STORED
from edgewright.kernels.view import VIEW_OPS, View, coalesced, storage


def copy(f: Frame, source: View, target: View) -> None:
    if 0 in target.shape:
        return
    if target.pointer.dtype in STORED:
        value = Value(target.shape, target.pointer.dtype)
        sweep(Output(f, Group(value), {value: source}, target))
        return
    shape = coalesced([source, target])
    short_source, short_target = source.reshaped(shape), target.reshaped(shape)
    assert short_source
    assert short_target
    for index in f.loops(shape):
        f.line(f"{short_target.at(*index)[0]} = {short_source.at(*index)[0]};")


@kernel(*VIEW_OPS, "convert", general=True)
def strided_copy(f: Frame, group: Group) -> None:
    node = group.output.producer
    source = f.view(node.inputs[0])
    copy(f, source if node.op == "convert" else source.through(node), f.view(node.output))


def joined_ranges(node: Node) -> Iterator[tuple[range, ...]]:
    """Where each input of a concatenation goes."""
    axis, start = node.attrs["axis"], 0
    for part in node.inputs:
        ranges = [range(size) for size in part.shape]
        ranges[axis] = range(start, start + part.shape[axis])
        yield tuple(ranges)
        start += part.shape[axis]


@kernel("concat")
def concat(f: Frame, group: Group) -> None:
    node = group.output.producer
    for part, ranges in zip(node.inputs, joined_ranges(node), strict=True):
        if f.nested.get(storage(part)) != (node.output, ranges):
            copy(f, f.view(part), f.view(node.output).sliced(ranges))


@kernel("pad")
def pad(f: Frame, group: Group) -> None:
    node = group.output.producer
    target, fill = f.view(node.output), f.view(constant(node.attrs["value"], node.output.dtype))
    ranges = [range(size) for size in target.shape]
    for axis, (before, after) in enumerate(node.attrs["pads"]):
        end = target.shape[axis] - after
        for border in (range(before), range(end, end + after)):
            part = target.sliced([*ranges[:axis], border, *ranges[axis + 1 :]])
            copy(f, fill.broadcast(part.shape), part)
        ranges[axis] = range(before, end)
    copy(f, f.view(node.inputs[0]), target.sliced(ranges))
