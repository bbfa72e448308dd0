"""Resizing in one pass: each output pixel sums a few input pixels, which tables name."""

import math

import numpy as np

from edgewright.ir.graph import Node
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import CHAINS, all_floats, each_row, loads
from edgewright.simd.builder import Vec
from edgewright.simd.index import Pointer

MOST_TAPS = 16  # with more, resizing one axis after another takes far fewer multiplies


def _taps(node: Node) -> int:
    return math.prod(each.table[0].shape[1] for each in node.attrs["samplings"] if each)


@kernel("resize", when=lambda node: all_floats(node) and _taps(node) <= MOST_TAPS, fuses=True)
def resize(f: Frame, group: Group) -> None:
    node = group.nodes[0]
    x, samplings = node.inputs[0], node.attrs["samplings"]
    pixel = (1,) if samplings[-1] else ()
    source, out = f.view(x).reshaped(x.shape + pixel), Output.of(f, group).reshaped(node.output.shape + pixel)
    assert source
    assert out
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
