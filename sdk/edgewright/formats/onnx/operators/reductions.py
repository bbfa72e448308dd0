"""Reductions, and softmax with its kin."""

from collections.abc import Callable

import numpy as np

from edgewright.formats.onnx.operators.indexing import positions
from edgewright.formats.onnx.operators.selection import top_along
from edgewright.formats.onnx.operators.shapes import Integers, flatten, without
from edgewright.formats.onnx.registry import integers, onnx_op, real_type
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import Value
from edgewright.ir.reductions import log_of_sum, log_softmax, mean, reduce, softmax

Reduction = Callable[[Value, list[int]], Value]


def total(x: Value, axes: list[int]) -> Value:
    return reduce(x, "sum", axes)


def _in_floats(meaning: Reduction) -> Reduction:
    def reduction(x: Value, axes: list[int]) -> Value:
        if real_type(x).kind == "f":
            return meaning(x, axes)
        return e.cast(meaning(e.cast(x, np.float64), axes), x.dtype)

    return reduction


def _mean(x: Value, axes: list[int]) -> Value:
    """A sum of integers may not fit their type, although their mean does."""
    narrow = real_type(x).kind in "iu" and x.dtype.itemsize < 8
    return e.cast(mean(e.cast(x, np.int64), axes), x.dtype) if narrow else mean(x, axes)


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    peak = reduce(x, "max", axes)
    shift = e.where(e.less(e.absolute(peak), np.inf), peak, 0)
    return e.add(e.log(total(e.exp(e.sub(x, shift)), axes)), shift)


def _reduction(name: str, meaning: Reduction) -> None:
    @onnx_op(name)
    def reduction(
        x: Value, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        reduced = integers(axes, "axes") or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = meaning(x, reduced)
        return result if keepdims else without(result, reduced)


_reduction("ReduceMean", _mean)
_reduction("ReduceSum", total)
_reduction("ReduceProd", lambda x, axes: reduce(x, "prod", axes))
_reduction("ReduceMax", lambda x, axes: reduce(x, "max", axes))
_reduction("ReduceMin", lambda x, axes: reduce(x, "min", axes))
_reduction("ReduceL1", lambda x, axes: total(e.absolute(x), axes))
_reduction("ReduceL2", _in_floats(lambda x, axes: e.sqrt(total(e.mul(x, x), axes))))
_reduction("ReduceSumSquare", lambda x, axes: total(e.mul(x, x), axes))
_reduction("ReduceLogSum", _in_floats(lambda x, axes: e.log(total(x, axes))))
_reduction("ReduceLogSumExp", _in_floats(_log_sum_exp))


def _softmax_terms(x: Value) -> Value | None:
    """The powers, if x is sum(exp(y - max(y)))."""
    chain = [x]
    for op in ("reduce", "exp", "sub", "reduce"):
        if chain[-1].op != op:
            return None
        chain.append(chain[-1].producer.inputs[-1])
    _, powers, shifted, peak, y = chain
    axes = x.producer.attrs["axes"]
    kinds = [x.producer.attrs, peak.producer.attrs] == [
        {"kind": kind, "axes": axes} for kind in ("sum", "max")
    ]
    return powers if kinds and shifted.producer.inputs[0] is y else None


@onnx_op("Log")
def log(x: Value) -> Value:
    powers = _softmax_terms(x)
    return log_of_sum(powers, x.producer.attrs["axes"]) if powers else e.log(x)


def _hardmax(x: Value, axis: int) -> Value:
    places = positions(x.shape[axis], x.rank - 1 - m.axis_of(x, axis))
    return e.cast(e.equal(top_along(x, axis, 1, largest=True), places), real_type(x))


def _along_axis(name: str, meaning: Callable[[Value, int], Value]) -> None:
    """Before opset 13, these operators took all the axes from `axis` on as one."""

    @onnx_op(name)
    def flattened(x: Value, *, axis: int = 1) -> Value:
        if m.axis_of(x, axis) == x.rank - 1:
            return meaning(x, -1)
        return m.reshape(meaning(flatten(x, axis=axis), -1), x.shape)

    onnx_op(name, since=13)(lambda x, *, axis=-1: meaning(x, axis))


_along_axis("Softmax", softmax)
_along_axis("LogSoftmax", log_softmax)
_along_axis("Hardmax", _hardmax)
