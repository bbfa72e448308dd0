"""Softmax along any axis, and its logarithm along the last."""

import math

from edgewright.ir.graph import Node
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.folds import fold_along, fold_down
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.reduce import columns
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import CHAINS, all_floats, each_row, loads
from edgewright.simd import maths
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer
from edgewright.simd.logarithm import log1p

CYCLES = 10  # for each vector


def largest(f: Frame, source: Pointer, length: int) -> Vec:
    """It may drop a NaN, which still reaches the sum."""
    return fold_along(f, "max", length, lambda at, lanes: f.load(source + at, lanes), nans=False)


def exponentiate(f: Frame, source: Pointer, target: Pointer, length: int, top: Vec) -> Vec:
    """Stores e to the power of each element less `top`, in whole vectors. Gives their sum."""

    def power(at: Index, lanes: int) -> Vec:
        result = maths.exp_negative(f.load(source + at, lanes) - top)
        f.store(target + at, [result])
        return result

    return fold_along(f, "sum", length, power)


def _along_rows(f: Frame, out: Output) -> None:
    length = out.shape[-1]
    powers, rows = f.scratch(aligned(length, f.lanes)), f.view(out.group.nodes[0].inputs[0])
    for index in each_row(f, out.shape[:-1], CYCLES * math.prod(out.shape) / f.lanes):
        row = f.hold(rows.at(*index))
        factor = 1 / exponentiate(f, row, powers, length, largest(f, row, length))
        for start, count in f.chunks(length, CHAINS * f.lanes):
            out.store((*index, start), [power * factor for power in loads(f, powers + start, count)], count)


def _down_columns(f: Frame, out: Output, axis: int) -> None:
    x = out.group.nodes[0].inputs[0]
    out = out.reshaped((*x.shape[: axis + 1], math.prod(x.shape[axis + 1 :]))) or out
    source, length, width = f.view(x).reshaped(out.shape), x.shape[axis], 2 * f.lanes
    assert source
    powers, stride = f.scratch(length * width), source.strides[axis]

    def column(index: tuple[Index, ...], count: int) -> None:
        first = f.hold(source.at(*index[:axis], 0, *index[axis:]))
        tops = columns(f, "max", first, length, stride, count)

        def terms(row: Index) -> list[Vec]:
            pairs = zip(loads(f, first + row * stride, count), tops, strict=True)
            results = [maths.exp_negative(logits - top) for logits, top in pairs]
            f.store(powers + row * width, results)
            return results

        factors = [1 / total for total in fold_down(f, "sum", length, len(tops), terms)]
        for row in f.loop(0, length):
            pairs = zip(loads(f, powers + row * width, count), factors, strict=True)
            out.store((*index[:axis], row, *index[axis:]), [power * factor for power, factor in pairs], count)

    for index, count in f.split_loops(out.fixed(axis, 0).shape, CYCLES * x.size / f.lanes, width):
        column(index, count)


@kernel("softmax", when=all_floats, fuses=True)
def softmax(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    if node.attrs["axis"] == node.output.rank - 1:
        _along_rows(f, out)
    else:
        _down_columns(f, out, node.attrs["axis"])


def _takes_log(node: Node) -> bool:
    return all_floats(node) and node.attrs["axis"] == node.output.rank - 1


@kernel("log_softmax", when=_takes_log, fuses=True)
def log_softmax(f: Frame, group: Group) -> None:
    """The largest elements' ones are counted apart, or they would round away what the others add."""
    x, out = group.nodes[0].inputs[0], Output.of(f, group)

    def write(index: tuple[Index, ...], row: Pointer, length: int) -> None:
        top = largest(f, row, length)

        def ones(at: Index, lanes: int) -> Vec:
            return f.op("where", f.op("equal", f.load(row + at, lanes), top), 1.0, 0.0)

        def rest(at: Index, lanes: int) -> Vec:
            shifted = f.load(row + at, lanes) - top
            return f.op("where", f.op("equal", shifted, 0.0), 0.0, maths.exp_negative(shifted))

        total = log1p(fold_along(f, "sum", length, ones) - 1 + fold_along(f, "sum", length, rest))
        for start, count in f.chunks(length, CHAINS * f.lanes):
            out.store((*index, start), [each - top - total for each in loads(f, row + start, count)], count)

    for index in each_row(f, x.shape[:-1], CYCLES * x.size / f.lanes):
        write(index, f.hold(f.view(x).at(*index)), x.shape[-1])
