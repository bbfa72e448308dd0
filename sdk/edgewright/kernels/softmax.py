"""Softmax along any axis."""

import functools
import math

from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.reduce import Reducer
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import CHAINS, all_floats, each_row, lanes_of, loads, sum_along, sum_down
from edgewright.simd import maths
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer

CYCLES = 10  # for each vector


def largest(f: Frame, source: Pointer, length: int) -> Vec:
    """It may drop a NaN, which still reaches the sum."""
    tops = [f.splat(-math.inf) for _ in f.counts(min(length, CHAINS * f.lanes))]
    for start, count in f.chunks(length, CHAINS * f.lanes):
        for top, (at, lanes) in zip(tops, lanes_of(f, start, count), strict=False):
            top.set(f.op("max", top, f.first(f.load(source + at, lanes), lanes, -math.inf)))
    return f.splat(f.total("max", functools.reduce(functools.partial(f.op, "max"), tops)))


def exponentiate(f: Frame, source: Pointer, target: Pointer, length: int, top: Vec) -> Vec:
    """Stores e to the power of each element less `top`, in whole vectors. Gives their sum."""

    def power(at: Index, lanes: int) -> Vec:
        result = maths.exp_negative(f.load(source + at, lanes) - top)
        f.store(target + at, [result])
        return result

    return sum_along(f, length, power)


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
        tops = Reducer(f, "max").columns(first, length, stride, count)

        def terms(row: Index) -> list[Vec]:
            pairs = zip(loads(f, first + row * stride, count), tops, strict=True)
            results = [maths.exp_negative(logits - top) for logits, top in pairs]
            f.store(powers + row * width, results)
            return results

        factors = [1 / total for total in sum_down(f, length, len(tops), terms)]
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
