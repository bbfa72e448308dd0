"""Lets a kernel read its inputs through the reshapes, transposes and slices before it, with no copy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from edgewright.ir.graph import Array, Node, Shape, Value, placeholder
from edgewright.ir.operator import OPERATORS, apply, core
from edgewright.ir.rewrite import Op, remake, rule
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import lowering
from edgewright.kernels.rows import all_floats
from edgewright.kernels.view import VIEW_OPS, View
from edgewright.simd.index import Pointer


class Reading(NamedTuple):
    """Where an operand's elements lie in the input that holds them."""

    offset: int
    shape: Shape
    strides: Shape


Accepts = Callable[[int, View], bool]  # whether a kernel can read its n-th operand through this view


def _views(x: Value, depth: int = 6) -> list[tuple[Value, View]]:
    """Each tensor that x is a view of, the furthest first."""
    views = []
    if depth and x.op in ("reshape", *VIEW_OPS):
        for base, view in _views(x.producer.inputs[0], depth - 1):
            if further := view.reshaped(x.shape) if x.op == "reshape" else view.through(x.producer):
                views.append((base, further))
    return [*views, (x, View.dense(Pointer("", x.dtype), x.shape))]


def contiguous(view: View, axis: int = -1) -> bool:
    return not view.shape or view.strides[axis] == 1 or view.shape[axis] == 1


def reads_views(op: str, accepts: Accepts, takes: Callable[[Node], bool] = all_floats) -> None:
    """Defines `strided_OP`, and lowers OP to it. With `order`, it stores its result transposed."""
    plain, name = OPERATORS[op], f"strided_{op}"

    def infer(*bases: Value, readings: tuple[Reading, ...], order: Shape, **attrs: Any) -> Any:
        y = apply(op, *(placeholder(reading.shape) for reading in readings), **attrs)
        return tuple(y.shape[axis] for axis in order), y.dtype

    @core(name, infer)
    def compute(*bases: Array, readings: tuple[Reading, ...], order: Shape, **attrs: Any) -> Array:
        operands = (
            as_strided(np.ravel(base)[offset:], shape, [base.itemsize * stride for stride in strides])
            for base, (offset, shape, strides) in zip(bases, readings, strict=True)
        )
        result = plain.compute(*operands, **attrs)
        return np.transpose(result[0] if isinstance(result, list) else result, order)

    @lowering
    @rule(Op(op, name="y"))
    def read_in_place(y: Value) -> Value | None:
        if not takes(y.producer):
            return None
        bases, readings = [], []
        for i, x in enumerate(y.producer.inputs):
            base, view = next(pair for pair in _views(x) if accepts(i, pair[1]))
            assert isinstance(view.pointer.offset, int)
            bases.append(base)
            readings.append(Reading(view.pointer.offset, view.shape, view.strides))
        return apply(name, *bases, readings=tuple(readings), order=tuple(range(y.rank)), **y.producer.attrs)

    @lowering
    @rule(Op("transpose", Op(name, name="x"), name="y"))
    def write_in_place(x: Value, y: Value) -> Value | None:
        order = tuple(x.producer.attrs["order"][axis] for axis in y.producer.attrs["axes"])
        return remake(x.producer, x.producer.inputs, order=order)[0] if order[-1] == y.rank - 1 else None


def operands(f: Frame, node: Node) -> list[View]:
    if "readings" not in node.attrs:
        return [f.view(x) for x in node.inputs]
    pairs = zip(node.inputs, node.attrs["readings"], strict=True)
    return [View(f.pointer(base) + offset, shape, strides) for base, (offset, shape, strides) in pairs]


def placed(node: Node, *index: Any) -> list[Any]:
    """An index into the plain operator's result, as an index into the stored one."""
    return [index[axis] for axis in node.attrs.get("order", range(len(index)))]
