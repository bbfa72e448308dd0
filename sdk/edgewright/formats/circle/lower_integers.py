"""Plain integers and booleans have few kernels. These are the exact ways round the missing ones."""

import math
from collections.abc import Callable

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.lower_control import JOINS
from edgewright.formats.circle.lower_math import clip_by_bounds
from edgewright.formats.circle.lowering import lowers
from edgewright.ir import elementwise as e
from edgewright.ir.graph import Node, Value, constant
from edgewright.ir.movement import concat, reshape, sliced
from edgewright.ir.operator import OPERATORS, apply
from edgewright.targets.runtimes import Runtime

_WIDE = ("int32", "int64")
_EXACT_IN_FLOAT = 1 << 23  # below this, so is a quotient
_FORMULAS: dict[str, Callable[..., Value]] = {
    "absolute": lambda x: e.maximum(x, e.neg(x)),
    "clip": clip_by_bounds,
    "expand": lambda x, shape: e.add(x, constant(np.zeros(shape, x.dtype))),
    "fmod": lambda a, b: e.sub(a, e.mul(e.div(a, b), b)),
    "maximum": lambda a, b: e.where(e.less(a, b), b, a),
    "minimum": lambda a, b: e.where(e.less(a, b), a, b),
    "neg": lambda x: e.sub(0, x),
    "where": lambda condition, a, b: e.add(b, e.mul(e.cast(condition, a.dtype), e.sub(a, b))),
}


@lowers(*_FORMULAS)
def _formula(node: Node, _: Runtime) -> Value | None:
    return _FORMULAS[node.op](*node.inputs, **node.attrs) if kind(node.inputs[-1]) in _WIDE else None


@lowers("bit_xor")
def _differs(node: Node, _: Runtime) -> Value | None:
    return e.bit_not(e.equal(*node.inputs)) if node.output.dtype == bool else None


@lowers("reduce")
def _by_halves(node: Node, _: Runtime) -> Value | None:
    x, join = node.inputs[0], JOINS[node.attrs["kind"]]
    if kind(x) not in _WIDE:
        return None
    for axis in node.attrs["axes"]:
        while half := x.shape[axis] // 2:
            parts = (slice(half), slice(half, 2 * half), slice(2 * half, None))
            first, second, odd = (sliced(x, {axis: part}) for part in parts)
            x = concat([join(first, second), *([odd] if odd.size else [])], axis)
    return x


def _carried(node: Node) -> tuple[Value, ...]:
    """The inputs whose type chooses the kernel."""
    return node.inputs[1:] if node.op == "where" else node.inputs[:1] if node.op == "gather" else node.inputs


def _picks(node: Node) -> bool:
    """Whether each element of its result is one of its inputs'."""
    choosing = node.op in ("where", "maximum", "minimum") or node.attrs.get("kind") in ("max", "min")
    return choosing or OPERATORS[node.op].kind == "movement"


def _largest(x: Value, known: dict[Value, float], depth: int = 0) -> float:
    """A bound on the size of an integer tensor's elements."""
    if x not in known:
        known[x] = 256.0**x.dtype.itemsize if x.dtype.kind in "iu" else 1 if x.dtype == bool else math.inf
        if x.data is not None:
            known[x] = float(np.abs(x.data.astype(np.float64)).max(initial=0))
        elif x.node and x.dtype.kind == "i" and depth < 64:
            node, sizes = x.node, [_largest(each, known, depth + 1) for each in _carried(x.node)]
            if node.op == "top":
                known[x] = node.inputs[0].shape[-1]
            elif node.op in ("add", "sub", "mul"):
                known[x] = math.prod(sizes) if node.op == "mul" else sum(sizes)
            elif node.op in ("cast", "div", "neg", "absolute") or _picks(node):
                known[x] = max(*sizes, abs(node.attrs.get("value", 0)))
    return known[x]


def in_another_type(node: Node, runtime: Runtime) -> Value | None:
    """Runs a node in a type that holds every value that it can meet."""
    carried = _carried(node)
    dtype = carried[0].dtype
    if node.op in ("cast", "bitcast", "reshape", "conv", "matmul", "loop") or dtype.kind not in "biu":
        return None
    small = all(_largest(x, {}) < _EXACT_IN_FLOAT for x in carried)
    if dtype.kind == "b" or (small and (_picks(node) or node.op in ("div", "top"))):
        other: type = np.float32
    elif dtype.itemsize < 4:
        other = np.int32
    elif node.op == "transpose" and dtype == np.int32 and runtime.has("TRANSPOSE", "int64"):
        other = np.int64
    else:
        return _from_slices(node)
    inputs = [e.cast(x, other) if x in carried else x for x in node.inputs]
    return e.cast(apply(node.op, *inputs, **node.attrs), node.output.dtype)


def _from_slices(node: Node) -> Value | None:
    """A short list can be put together one element at a time."""
    x, y = node.inputs[0], node.output
    if node.op not in ("transpose", "gather") or y.size > 256 or any(i.data is None for i in node.inputs[1:]):
        return None
    numbered = constant(np.arange(x.size).reshape(x.shape))
    places = apply(node.op, numbered, *node.inputs[1:], **node.attrs).array.ravel().tolist()
    flat = reshape(x, [-1])
    return reshape(concat([sliced(flat, {0: slice(place, place + 1)}) for place in places], 0), y.shape)
