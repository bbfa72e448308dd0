"""Transcendental functions of float vectors, good to a few parts in ten million.

The polynomials are minimax fits.
"""

import math
from collections.abc import Sequence

from edgewright.simd.builder import Vec

LOG2_E = math.log2(math.e)
# (2^f - 1) / f for |f| <= 1/2
EXP2 = (0.693147, 0.24022242, 0.05550734, 0.009671519, 0.0013264724)
# the same for 0 <= f <= 1
EXP2_UPWARD = (0.6931513, 0.24016444, 0.05579994, 0.009016995, 0.0018671467)
# log2(erfc(a)) / a for 0 <= a <= 4, weighted by erfc
LOG2_ERFC = (
    -1.6279094,
    -0.9184021,
    -0.14856358,
    0.028465867,
    -0.0010560142,
    -0.0012924132,
    0.00037662694,
    -3.5940382e-05,
)
# Taylor series in x^2, for where the closed forms cancel
TANH = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835)
ERF = tuple(2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10, -1 / 42, 1 / 216))
ROUNDER = 1.5 * 2**23  # adding it leaves an integer in the low bits


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = x.builder.splat(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = x.builder.op("fma", result, x, coefficient)
    return result


def clip(x: Vec, low: float, high: float) -> Vec:
    """Keeps a NaN."""
    x = x if low == -math.inf else x.builder.op("max", low, x)
    return x if high == math.inf else x.builder.op("min", high, x)


def extreme(kind: str, a: Vec, b: Vec) -> Vec:
    """The "max" or "min" that keeps a NaN from either side."""
    op = a.builder.op
    return op(kind, a, b) if a.builder.isa.keeps_nans else op("where", op("equal", a, a), op(kind, a, b), a)


def exp2(x: Vec, low: float = -127, high: float = 128) -> Vec:
    """2^x, which may be 0 below -126. Pass an infinite `low` or `high` if x cannot leave that end."""
    b = x.builder
    if "ldexp" in b.isa.templates:
        return b.op("ldexp", polynomial(b.op("fraction", x), (1, *EXP2_UPWARD)), x)
    x = clip(x, low, high)
    biased = x + (ROUNDER + 127)
    power = b.op("from_bits", b.op("shift_left", b.op("to_bits", biased), "23"))
    return polynomial(x - (biased - (ROUNDER + 127)), (1, *EXP2)) * power


def exp_negative(x: Vec) -> Vec:
    """e^x for x <= 0, as softmax needs it."""
    return exp2(x * LOG2_E, high=math.inf)


def exp(x: Vec) -> Vec:
    if "ldexp" in x.builder.isa.templates:
        return exp2(x * LOG2_E)
    # The square of the half reaches both ends of the range, where one exponent field does not.
    half = exp2(x * (LOG2_E / 2), -80, 65)
    return half * half


def _one_plus_exp2(x: Vec) -> Vec:
    return exp2(x) + 1


def sigmoid(x: Vec) -> Vec:
    return 1 / _one_plus_exp2(x * -LOG2_E)


def silu(x: Vec) -> Vec:
    return x / _one_plus_exp2(x * -LOG2_E)


def _near_zero(x: Vec, series: Sequence[float], elsewhere: Vec) -> Vec:
    op = x.builder.op
    return op("where", op("less", op("absolute", x), 0.3), polynomial(x * x, series) * x, elsewhere)


def tanh(x: Vec) -> Vec:
    return _near_zero(x, TANH, 1 - 2 / _one_plus_exp2(x * (2 * LOG2_E)))


def erf(x: Vec) -> Vec:
    op = x.builder.op
    size = 1 - exp2(polynomial(clip(op("absolute", x), -math.inf, 4), (0, *LOG2_ERFC)), -math.inf, math.inf)
    return _near_zero(x, ERF, op("where", op("less", x, 0.0), op("neg", size), size))


def gelu(x: Vec, approximate: bool) -> Vec:
    if approximate:
        root = -2 * LOG2_E * math.sqrt(2 / math.pi)
        return x / _one_plus_exp2(polynomial(x * x, (root, 0.044715 * root)) * x)
    # max(x, 0) less |x| times the normal distribution's tail, which is erfc(|x| / sqrt 2) / 2.
    size = clip(x.builder.op("absolute", x), -math.inf, 4 * math.sqrt(2))
    terms = [term * 0.5 ** (power / 2) for power, term in enumerate(LOG2_ERFC, 1)]
    return clip(x, 0, math.inf) - size * exp2(polynomial(size, (-1, *terms)), -math.inf, math.inf)


def floor(x: Vec) -> Vec:
    op, nearest = x.builder.op, x.builder.op("rint", x)
    return op("where", op("less", x, nearest), nearest - 1, nearest)


def ceil(x: Vec) -> Vec:
    return x.builder.op("neg", floor(x.builder.op("neg", x)))
