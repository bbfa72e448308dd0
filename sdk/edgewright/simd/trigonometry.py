"""Sines and cosines of float vectors."""

import math

import numpy as np

from edgewright.simd.builder import Vec
from edgewright.simd.index import Pointer
from edgewright.simd.maths import polynomial

REACH = 2.0**13  # below it, a count of half turns times any of the first three PI_PARTS is exact
PI_PARTS = [math.floor(math.pi * 2**bits) % 2**11 / 2**bits for bits in (9, 20, 31)]
PI_PARTS.append(math.pi - sum(PI_PARTS))
SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)]  # (sin(r) - r) / r^3, in r^2


def sin(x: Vec) -> Vec:
    turns = x.builder.op("rint", x * (1 / math.pi))
    return _mended(x, _sine(x, turns, turns), "sinf")


def cos(x: Vec) -> Vec:
    turns = x.builder.op("rint", x * (1 / math.pi) + 0.5)
    return _mended(x, _sine(x, turns - 0.5, turns), "cosf")


def _sine(x: Vec, turns: Vec, flips: Vec) -> Vec:
    """Of `x` less so many half `turns`, with its sign changed `flips` times."""
    op = x.builder.op
    for part in PI_PARTS:
        x = op("fma", turns, -part, x)
    square = x * x
    result = op("fma", polynomial(square, SINE), square * x, x)
    return op("from_bits", op("add_int", op("to_bits", result), op("shift_left", op("to_int", flips), "31")))


def _mended(x: Vec, result: Vec, function: str) -> Vec:
    """A vector with a lane out of reach goes to the C library, which knows enough digits of pi."""
    b = x.builder
    far = b.total("sum", b.op("where", b.op("less", b.op("absolute", x), REACH), 0.0, 1.0))
    with b.block(f"if (__builtin_expect({far} > 0, 0))"):
        lanes = Pointer(b.name("t"), np.dtype(np.float32))
        b.line(f"float {lanes}[{b.lanes}];")
        b.store(lanes, [x])
        for lane in b.loop(0, b.lanes):
            b.line(f"{lanes[lane]} = __builtin_{function}({lanes[lane]});")
        result.set(b.load(lanes))
    return result
