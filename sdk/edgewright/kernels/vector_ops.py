"""The elementwise operators that have vector code. These are the ones that fuse into other kernels."""

import math
from collections.abc import Callable

import numpy as np

from edgewright.ir.graph import DType, Node
from edgewright.simd import logarithm, maths, trigonometry
from edgewright.simd.builder import Vec

STORED = {np.dtype(name) for name in ("float32", "int32", "int16", "int8", "uint8", "bool")}


def _primitive(name: str) -> Callable[..., Vec]:
    return lambda *inputs: inputs[0].builder.op(name, *inputs)


def _hard_sigmoid(x: Vec, alpha: float = 1 / 6, beta: float = 0.5) -> Vec:
    # Not a fused multiply-add: an integer model must round as the evaluator does.
    return maths.clip(x * alpha + beta, 0, 1)


def _prelu(x: Vec, slope: Vec) -> Vec:
    return x.builder.op("where", x.builder.op("less", x, 0.0), x * slope, x)


def whole_numbers(x: Vec, zero: int, low: int, high: int, dtype: DType) -> Vec:
    """`saturate` up to where a store of `dtype` takes over: that adds `zero`, and clips to the type."""
    limits, saturates = np.iinfo(dtype), x.builder.isa.saturates
    # Where the conversion does not saturate, it gives the least integer.
    floor = -math.inf if low == limits.min else low - zero
    ceiling = math.inf if high == limits.max and saturates else high - zero
    return x.builder.op("to_int", maths.clip(x, floor, ceiling))


def _saturate(x: Vec, zero: int, low: int, high: int, dtype: DType) -> Vec:
    op = x.builder.op
    steps = op("to_int", maths.clip(x, low - zero, high - zero))
    return op("add_int", steps, op("splat_int", str(zero))) if zero else steps


def _cast(x: Vec, dtype: DType) -> Vec:
    op = x.builder.op
    if x.kind == "mask":
        x = op("where", x, 1.0, 0.0)
        return x if dtype == np.float32 else op("to_int", x)
    return op("to_float", x) if dtype == np.float32 else x


FLOAT_OPS: dict[str, Callable[..., Vec]] = {
    **{name: _primitive(name) for name in ("add", "sub", "mul", "div", "neg", "absolute", "sqrt", "rint")},
    **{name: _primitive(name) for name in ("less", "less_equal", "equal", "where")},
    **{name: getattr(maths, name) for name in ("clip", "floor", "ceil", "exp", "tanh", "erf")},
    **{name: getattr(maths, name) for name in ("sigmoid", "silu", "gelu", "exp_negative")},
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "maximum": lambda a, b: maths.extreme("max", a, b),
    "minimum": lambda a, b: maths.extreme("min", a, b),
    "cap": lambda x, most: x.builder.op("min", most, x),
    "round_within": lambda x, low, high: x.builder.op("round_within", x, str(low), str(high)),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: x * _hard_sigmoid(x),
    "prelu": _prelu,
    "convert": lambda x: x,
}


def vector_op(node: Node) -> Callable[..., Vec] | None:
    """The node's vector code, which takes its inputs and attributes; None if it has none."""
    if node.op == "to_half":
        return FLOAT_OPS["convert"]  # the store rounds
    if not node.inputs or any(value.dtype not in STORED for value in node.inputs + node.outputs):
        return None
    source = node.inputs[-1].dtype
    if node.op == "cast":
        target = node.output.dtype
        exact = target == np.float32 or (np.can_cast(source, target) and target.kind != "b")
        return _cast if exact and source != np.float32 else None
    if node.op == "saturate":
        return _saturate if source == np.float32 and node.output.dtype.itemsize < 4 else None
    if source == np.int32 and node.op == "add":
        return _primitive("add_int")
    return FLOAT_OPS.get(node.op) if source == np.float32 else None
