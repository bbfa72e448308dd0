"""Float sums, maxima and minima along axes."""

import functools
import math
from typing import Any

import numpy as np

from edgewright.ir.graph import Array, Node, Value
from edgewright.ir.operator import OPERATORS, apply, core
from edgewright.ir.reductions import identity
from edgewright.ir.rewrite import Op, rule
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel, lowering
from edgewright.simd import maths
from edgewright.simd.builder import Vec
from edgewright.simd.index import Pointer

BLOCK = 128  # rounding grows with the length of a running sum, so long ones are summed in blocks


def takes(node: Node) -> bool:
    """The reduced axes must be neighbours, apart from axes of size 1."""
    x, axes = node.inputs[0], node.attrs["axes"]
    if node.output.dtype != np.float32 or node.attrs["kind"] == "prod" or not axes or not x.size:
        return False
    return math.prod(x.shape[axes[0] : axes[-1] + 1]) == x.size // node.output.size


class Reducer:
    def __init__(self, f: Frame, kind: str) -> None:
        self.f, self.kind = f, kind
        self.start = identity(kind, np.dtype(np.float32))

    def join(self, a: Vec, b: Vec) -> Vec:
        return a + b if self.kind == "sum" else maths.extreme(self.kind, a, b)

    def load(self, source: Pointer, count: int) -> Vec:
        vector = self.f.load(source, count)
        return vector if vector.kind == "float" else self.f.op("to_float", vector)

    def columns(self, source: Pointer, rows: int, stride: int, width: int) -> list[Vec]:
        """Reduces `rows` runs of `width` elements, lane by lane."""
        f, counts = self.f, self.f.counts(width)
        totals = [f.splat(self.start) for _ in counts]
        blocks = rows > 2 * BLOCK and self.kind == "sum"
        for row, height in f.chunks(rows, BLOCK ** int(math.log(rows - 1, BLOCK)) if blocks else 1):
            at = source + row * stride
            loads = (self.load(at + i * f.lanes, count) for i, count in enumerate(counts))
            for total, part in zip(
                totals, self.columns(at, height, stride, width) if blocks else loads, strict=True
            ):
                total.set(self.join(total, part))
        return totals

    def run(self, source: Pointer, length: int) -> Vec:
        """Reduces adjacent elements. The result is in every lane."""
        f, width = self.f, 4 * self.f.lanes
        parts = self.columns(source, length // width, width, width) if length >= width else []
        for i, count in enumerate(f.counts(length % width)):
            parts.append(
                f.first(self.load(source + (length - length % width + i * f.lanes), count), count, self.start)
            )
        vector = functools.reduce(self.join, parts)
        result = f.splat(f.total(self.kind, vector))
        if self.kind == "sum":
            return result
        # An extreme across lanes may drop a NaN, but a sum does not.
        return result + f.splat(f.total("sum", f.op("where", f.op("equal", vector, vector), -0.0, vector)))


@core("reduce_integers", lambda x, **attrs: (OPERATORS["reduce"].infer(x, **attrs)[0], np.dtype(np.float32)))
def _reduce_integers(x: Array, **attrs: Any) -> Array:
    return OPERATORS["reduce"].compute(x.astype(np.float32), **attrs)


@lowering
@rule(Op("reduce", Op("cast", "x"), name="result"))
def widen_while_reducing(x: Value, result: Value) -> Value | None:
    narrow = x.dtype.name in ("int8", "uint8", "int16") and takes(result.producer)
    return apply("reduce_integers", x, **result.producer.attrs) if narrow else None


@kernel("reduce", "reduce_integers", when=takes, fuses=True)
def reduce(f: Frame, group: Group) -> None:
    node = group.anchor
    assert node
    x, last = node.inputs[0], node.attrs["axes"][-1]
    length, inner = x.size // node.output.size, math.prod(x.shape[last + 1 :])
    reducer, out = Reducer(f, node.attrs["kind"]), Output.of(f, group)
    out = out.reshaped((*out.shape[: last + 1], inner)) or out
    source = f.view(x).reshaped((*x.shape[: last + 1], *out.shape[last + 1 :]))
    assert source
    for index, count in f.split_loops(out.shape, x.size / f.lanes, f.lanes * f.isa.registers // 4):
        at = source.at(*index)
        results = reducer.columns(at, length, inner, count) if inner > 1 else [reducer.run(at, length)]
        out.store(index, results, count)
