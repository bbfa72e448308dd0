"""Float sums, maxima and minima along axes."""

import math
from typing import Any

import numpy as np

from edgewright.ir.graph import Array, Node, Value
from edgewright.ir.operator import OPERATORS, apply, core
from edgewright.ir.rewrite import Op, rule
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.folds import fold_along, fold_down
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel, lowering
from edgewright.kernels.rows import lanes_of
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer


def takes(node: Node) -> bool:
    """The reduced axes must be neighbours, apart from axes of size 1."""
    x, axes = node.inputs[0], node.attrs["axes"]
    if node.output.dtype != np.float32 or node.attrs["kind"] == "prod" or not axes or not x.size:
        return False
    return math.prod(x.shape[axes[0] : axes[-1] + 1]) == x.size // node.output.size


def _real(f: Frame, source: Pointer, count: int) -> Vec:
    vector = f.load(source, count)
    return vector if vector.kind == "float" else f.op("to_float", vector)


def columns(f: Frame, kind: str, source: Pointer, rows: int, stride: int, width: int) -> list[Vec]:
    """Reduces `rows` runs of `width` elements, lane by lane."""

    def terms(row: Index) -> list[Vec]:
        return [_real(f, source + at, lanes) for at, lanes in lanes_of(f, row * stride, width)]

    return fold_down(f, kind, rows, len(f.counts(width)), terms)


def _run(f: Frame, kind: str, source: Pointer, length: int) -> Vec:
    return fold_along(f, kind, length, lambda at, lanes: _real(f, source + at, lanes))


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
    kind, out = node.attrs["kind"], Output.of(f, group)
    out = out.reshaped((*out.shape[: last + 1], inner)) or out
    source = f.view(x).reshaped((*x.shape[: last + 1], *out.shape[last + 1 :]))
    assert source
    for index, count in f.split_loops(out.shape, x.size / f.lanes, f.lanes * f.isa.registers // 4):
        at = source.at(*index)
        results = columns(f, kind, at, length, inner, count) if inner > 1 else [_run(f, kind, at, length)]
        out.store(index, results, count)
