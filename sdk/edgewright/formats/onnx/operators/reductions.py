"""Reductions, softmax and norms."""

from collections.abc import Callable

from edgewright.formats.onnx.operators.shapes import Integers, flatten
from edgewright.formats.onnx.registry import integers, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import Value
from edgewright.ir.reductions import mean, reduce, softmax


def without(x: Value, axes: list[int]) -> Value:
    """Drops axes that were reduced to size 1."""
    dropped = {m.axis_of(x, axis) for axis in axes}
    return m.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _reduction(name: str, meaning: Callable[[Value, list[int]], Value]) -> None:
    @onnx_op(name)
    def reduction(
        x: Value, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        reduced = integers(axes, "axes") or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = meaning(x, reduced)
        return result if keepdims else without(result, reduced)


_reduction("ReduceMean", mean)
_reduction("ReduceSum", lambda x, axes: reduce(x, "sum", axes))
_reduction("ReduceProd", lambda x, axes: reduce(x, "prod", axes))
_reduction("ReduceMax", lambda x, axes: reduce(x, "max", axes))
_reduction("ReduceMin", lambda x, axes: reduce(x, "min", axes))


def _along_axis(name: str, meaning: Callable[[Value, int], Value]) -> None:
    """Before opset 13, these operators took all the axes from `axis` on as one."""

    @onnx_op(name)
    def flattened(x: Value, *, axis: int = 1) -> Value:
        if m.axis_of(x, axis) == x.rank - 1:
            return meaning(x, -1)
        return m.reshape(meaning(flatten(x, axis=axis), -1), x.shape)

    onnx_op(name, since=13)(lambda x, *, axis=-1: meaning(x, axis))


_along_axis("Softmax", softmax)


@onnx_op("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    centre: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    supported(not training_mode, "training mode")
    factor = e.div(scale, e.sqrt(e.add(variance, epsilon)))
    shape = scale.shape + (1,) * (x.rank - 1 - scale.rank)
    return e.add(e.mul(x, m.reshape(factor, shape)), m.reshape(e.sub(bias, e.mul(centre, factor)), shape))
