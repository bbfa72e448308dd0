"""Logarithms as vector code, so that softplus, log-softmax and log spectra fuse like any activation."""

import math

from edgewright.simd.builder import Vec
from edgewright.simd.maths import polynomial

ROOT_HALF_BITS = 0x3F3504F3
# log(m) = 2 atanh(s), with s = (m - 1) / (m + 1), which is at most 0.172
ATANH = (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9)


def log(x: Vec) -> Vec:
    op = x.builder.op
    subnormal = op("less", x, 2.0**-126)
    bits = op("to_bits", op("where", subnormal, x * 2.0**24, x))
    exponent = op(
        "to_float", op("shift_right", op("add_int", bits, op("splat_int", str(-ROOT_HALF_BITS))), "23")
    )
    mantissa = op("from_bits", op("add_int", bits, op("shift_left", op("to_int", op("neg", exponent)), "23")))
    s = (mantissa - 1) / (mantissa + 1)
    result = polynomial(s * s, ATANH) * s + op("where", subnormal, exponent - 24, exponent) * math.log(2)
    result = op("where", op("less", x, math.inf), result, x)
    return op(
        "where", op("less_equal", x, 0.0), op("where", op("equal", x, 0.0), -math.inf, math.nan), result
    )


def log1p(x: Vec) -> Vec:
    """The logarithm of the rounded sum, mended by what the rounding lost."""
    op, total = x.builder.op, x + 1
    lost = (x - (total - 1)) / total
    return log(total) + op("where", op("equal", lost, lost), lost, 0.0)
