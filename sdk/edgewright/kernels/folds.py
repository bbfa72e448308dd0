"""The "sum", "max" or "min" of many vectors, which the caller computes or loads."""

import functools
import math
from collections.abc import Callable

from edgewright.ir.reductions import identity
from edgewright.kernels.frame import Frame
from edgewright.kernels.rows import CHAINS, lanes_of
from edgewright.kernels.scalar import SINGLE
from edgewright.simd import maths
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index

BLOCK = 128  # rounding grows with the length of a running sum, so long ones are summed in blocks


def join(kind: str, nans: bool, a: Vec, b: Vec) -> Vec:
    """Without `nans`, an extreme is quicker, and may drop a NaN."""
    if kind == "sum":
        return a + b
    return maths.extreme(kind, a, b) if nans else a.builder.op(kind, a, b)


def fold_down(
    f: Frame, kind: str, rows: int, vectors: int, terms: Callable[[Index], list[Vec]], nans: bool = True
) -> list[Vec]:
    """Of `terms(row)`, lane by lane."""

    def fold(first: Index, count: int) -> list[Vec]:
        totals = [f.splat(identity(kind, SINGLE)) for _ in range(vectors)]
        blocks = count > 2 * BLOCK and kind == "sum"
        for row, height in f.chunks(count, BLOCK ** int(math.log(count - 1, BLOCK)) if blocks else 1):
            parts = fold(first + row, height) if blocks else terms(first + row)
            for total, part in zip(totals, parts, strict=True):
                total.set(join(kind, nans, total, part))
        return totals

    return fold(0, rows)


def fold_along(f: Frame, kind: str, length: int, term: Callable[[Index, int], Vec], nans: bool = True) -> Vec:
    """Of `term(start, lanes)` over a run of adjacent elements. The result is in every lane."""
    width, neutral = CHAINS * f.lanes, identity(kind, SINGLE)
    whole, rest = divmod(length, width)

    def terms(start: Index, count: int) -> list[Vec]:
        return [f.first(term(at, lanes), lanes, neutral) for at, lanes in lanes_of(f, start, count)]

    parts = fold_down(f, kind, whole, CHAINS, lambda row: terms(row * width, width), nans) if whole else []
    vector = functools.reduce(functools.partial(join, kind, nans), parts + terms(whole * width, rest))
    result = f.splat(f.total(kind, vector))
    if kind == "sum" or not nans:
        return result
    # An extreme across lanes may drop a NaN, but a sum does not.
    return result + f.splat(f.total("sum", f.op("where", f.op("equal", vector, vector), -0.0, vector)))
