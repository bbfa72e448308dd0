"""Resizing: each output pixel sums a few input pixels, which tables name."""

import math

import numpy as np

from edgewright.ir.graph import Node, Value
from edgewright.ir.movement import transpose
from edgewright.ir.resize import Sampling
from edgewright.ir.resize import resize as resized
from edgewright.ir.rewrite import Op, rule
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel, lowering
from edgewright.kernels.rows import CHAINS, all_floats, each_row, loads
from edgewright.simd.builder import Vec
from edgewright.simd.index import Pointer, variable

MOST_TAPS = 16  # each is written out, for every vector of a run


def _taps(node: Node) -> int:
    return math.prod(each.table[0].shape[1] for each in node.attrs["samplings"] if each)


def _takes(node: Node) -> bool:
    samplings = filter(None, node.attrs["samplings"])
    return all_floats(node) and all(each.table[0].shape[1] <= MOST_TAPS for each in samplings)


def _doubles_last_axis(node: Node) -> bool:
    last = node.attrs["samplings"][-1]
    return bool(last) and _taps(node) == 1 and last.same_as(Sampling(last.source, 2 * last.source))


def _outer_axis_apart(y: Value) -> tuple[Value, int, Sampling]:
    """The input resized on all but y's outermost resized axis; and that axis, with its sampling."""
    samplings = y.producer.attrs["samplings"]
    (axis, outer), *inner = ((axis, each) for axis, each in enumerate(samplings) if each)
    return resized(y.producer.inputs[0], dict(inner)), axis, outer


@lowering
@rule(Op("resize", name="y"))
def axis_by_axis(y: Value) -> Value | None:
    """The outer axis's pass then works on whole rows, and the inner one's on fewer of them."""
    samplings = y.producer.attrs["samplings"]
    short_runs = samplings[-1] or y.shape[-1] < 32
    if sum(map(bool, samplings)) < 2 or not (short_runs or _taps(y.producer) > 4):
        return None
    if _doubles_last_axis(y.producer):
        return None
    rows, axis, outer = _outer_axis_apart(y)
    return resized(rows, {axis: outer})


@lowering
@rule(Op("transpose", Op("resize", name="large"), name="y"))
def transpose_while_small(large: Value, y: Value) -> Value | None:
    rows, axis, outer = _outer_axis_apart(large)
    axes = y.producer.attrs["axes"]
    if outer.size <= outer.source or axes[-1] == axis:
        return None
    return resized(transpose(rows, axes), {axes.index(axis): outer})


def _double(f: Frame, node: Node, out: Output) -> None:
    source, samplings = f.view(node.inputs[0]), node.attrs["samplings"][:-1]
    tables = [each and f.pack(each.table[0]) for each in samplings]
    for row in each_row(f, out.shape[:-1], math.prod(out.shape) / f.lanes):
        nearest = (variable(table[at]) if table else at for table, at in zip(tables, row, strict=True))
        first = f.hold(source.at(*nearest))
        for start, count in f.chunks(source.shape[-1], f.lanes):
            vector = f.load(first + start, count)
            halves = [f.op(side, vector, vector) for side in ("zip_low", "zip_high")]
            out.store((*row, 2 * start), halves[: len(f.counts(2 * count))], 2 * count)


@kernel("resize", when=_takes, fuses=True)
def resize(f: Frame, group: Group) -> None:
    node, whole = group.nodes[0], Output.of(f, group)
    x, samplings = node.inputs[0], node.attrs["samplings"]
    if "zip_low" in f.isa.templates and _doubles_last_axis(node):
        _double(f, node, whole)
        return
    kept = max(axis for axis, each in enumerate(samplings) if each) + 1
    out = whole.reshaped((*whole.shape[:kept], math.prod(whole.shape[kept:]))) or whole
    source = f.view(x).reshaped(x.shape[:kept] + out.shape[kept:])
    assert source
    tables = {
        axis: (
            f.pack(each.table[0] * np.int64(source.strides[axis])),
            f.pack(each.table[1].astype(np.float32)),
        )
        for axis, each in enumerate(samplings)
        if each
    }
    for index in each_row(f, out.shape[:-1], node.output.size / f.lanes * (1 + _taps(node))):
        corner = source.at(*(0 if axis in tables else at for axis, at in enumerate(index)))
        taps: list[tuple[str, list[str]]] = [(str(corner), [])]
        for axis, (offsets, weights) in tables.items():
            count = samplings[axis].table[0].shape[1]
            taps = [
                (f"{start} + {offsets[at]}", [*factors, weights[at]] if count > 1 else factors)
                for start, factors in taps
                for at in (index[axis] * count + tap for tap in range(count))
            ]
        starts = [f.hold(Pointer(f"({start})", x.dtype)) for start, _ in taps]
        shares = [f.splat(f"({' * '.join(factors)})") for _, factors in taps if factors]
        for channel, count in f.chunks(out.shape[-1], CHAINS * f.lanes):
            results: list[Vec] = loads(f, starts[0] + channel, count)
            results = [result * shares[0] for result in results] if shares else results
            for start, share in zip(starts[1:], shares[1:], strict=True):
                pairs = zip(loads(f, start + channel, count), results, strict=True)
                results = [f.op("fma", value, share, result) for value, result in pairs]
            out.store((*index, channel), results, count)
