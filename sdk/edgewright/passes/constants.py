"""Questions that rules ask about constants, and about arithmetic with them."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from edgewright.ir.graph import Array, Value

_RING = {"add": Polynomial.__add__, "sub": Polynomial.__sub__, "mul": Polynomial.__mul__}


def is_real(x: Value) -> bool:
    """Whether algebra may regroup x. Half floats round and overflow too soon for that."""
    return x.dtype in (np.float32, np.float64)


def scalar(value: Value) -> float | None:
    """The number in a constant of one element."""
    return (
        float(value.data.item()) if value.data is not None and value.size == 1 and not value.quant else None
    )


def near(number: float | None, wanted: float) -> bool:
    """Equal, but for how exporters round such constants as the root of two."""
    return number is not None and math.isclose(number, wanted, rel_tol=1e-5)


def along(value: Value, like: Value, axis: int) -> Array | None:
    """A constant that, broadcast to `like`, varies on this axis alone: as a float64 vector."""
    if value.data is None or value.quant or value.rank > like.rank:
        return None
    sizes = (1,) * (like.rank - value.rank) + value.shape
    if sizes[axis] != value.size or value.size not in (1, like.shape[axis]):
        return None
    return np.broadcast_to(value.data.astype(np.float64).ravel(), like.shape[axis])


def _affine_step(value: Value) -> tuple[Value, float, float] | None:
    if value.op not in ("add", "sub", "mul", "div") or value.producer.quantized:
        return None
    a, b = value.producer.inputs
    if (number := scalar(b)) and a.shape == value.shape:
        steps = {"add": (1, number), "sub": (1, -number), "mul": (number, 0), "div": (1 / number, 0)}
        return a, *steps[value.producer.op]
    if (number := scalar(a)) and b.shape == value.shape and value.op != "div":
        return b, *{"add": (1, number), "sub": (-1, number), "mul": (number, 0)}[value.producer.op]
    return None


def affine_forms(value: Value, depth: int = 3) -> Iterator[tuple[Value, float, float]]:
    """Each (base, scale, shift) for which value = base * scale + shift, from value itself inwards."""
    scale, shift = 1.0, 0.0
    yield value, scale, shift
    for _ in range(depth):
        if not (step := _affine_step(value)):
            return
        value, scale, shift = step[0], scale * step[1], shift + scale * step[2]
        yield value, scale, shift


def multiples(value: Value) -> list[tuple[Value, float]]:
    """Each (base, scale) for which value = base * scale, from value itself inwards."""
    return [(base, scale) for base, scale, shift in affine_forms(value) if shift == 0]


def _polynomial(value: Value, x: Value, depth: int) -> Polynomial | None:
    if value is x:
        return Polynomial([0, 1])
    if (number := scalar(value)) is not None:
        return Polynomial([number])
    if not depth or value.op not in (*_RING, "div") or value.producer.quantized:
        return None
    a, b = (_polynomial(operand, x, depth - 1) for operand in value.producer.inputs)
    if a is None or b is None:
        return None
    if value.op == "div":
        return a / b.coef[0] if b.degree() == 0 and b.coef[0] else None
    return _RING[value.producer.op](a, b)


def is_polynomial(value: Value, x: Value, *coefficients: float) -> bool:
    """Whether value is this polynomial of x, however it is bracketed. The constant term comes first."""
    found = _polynomial(value, x, depth=6)
    return (
        found is not None
        and len(found) == len(coefficients)
        and all(map(near, map(float, found.coef), coefficients))
    )
