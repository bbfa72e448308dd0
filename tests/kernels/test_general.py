"""The general kernels against the evaluator: every operator on every plain type, at its awkward values."""

import itertools

import numpy as np
import pytest

from edgewright.ir import elementwise as e
from edgewright.ir import linear
from edgewright.ir.movement import gather
from edgewright.ir.operator import apply
from edgewright.ir.ordering import accumulate, scatter, top
from edgewright.ir.reductions import reduce
from kernels.harness import Cases

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("isa", ["c", "neon-dot"])]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
TYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
ORDER = ["equal", "less", "less_equal", "maximum", "minimum"]
BITS = ["bit_and", "bit_or", "bit_xor"]
ARITHMETIC = ["add", "sub", "mul", "div", "fmod"]


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(
                [0, -0.0, 0.5, -1.5, 2.5, 3e-6, 300.7, -129, 65520, 1e19, 3e9, np.inf, -np.inf, np.nan], dtype
            )
    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 8, 33, 64, limits.max, limits.max - 1, limits.min, -1, -2, -7]
    return np.array([number for number in numbers if number >= limits.min], dtype)


def test_exact_operators(isa):
    cases = Cases(0)
    for dtype in TYPES:
        values = awkward(dtype)
        a, b = cases.input(values[:, None]), cases.input(values)
        binary = {"b": BITS, "f": ARITHMETIC}.get(
            dtype.kind, [*BITS, *ARITHMETIC, "power", "shift_left", "shift_right"]
        )
        unary = {"b": ["bit_not"], "f": ["neg", "absolute", "floor", "ceil", "rint", "sqrt"]}
        for op in ORDER + binary:
            cases.output(apply(op, a, b), f"{op} {dtype}")
        for op in unary.get(dtype.kind, ["bit_not", "neg", "absolute"]):
            cases.output(apply(op, b), f"{op} {dtype}")
        for target in TYPES:
            cases.output(e.cast(b, target), f"{dtype} to {target}")
        cases.output(e.where(e.less(a, b), a, b), f"where {dtype}")
    cases.check(isa, tolerance=0)


def test_every_float16_converts_exactly(isa):
    cases = Cases(0)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    cases.output(e.cast(cases.input(halves), np.float32))
    for near in (ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))):
        cases.output(e.cast(cases.input(near), np.float16))
    cases.check(isa, threads=3, tolerance=0)


def test_ordering_reductions_and_products(isa):
    cases = Cases(1)
    for dtype in map(np.dtype, ("u1", "i2", "i4", "i8", "f2", "f4", "f8")):

        def small(*shape, dtype=dtype):
            return cases.input(cases.rng.integers(0, 4, shape).astype(dtype))

        rows = cases.input(cases.rng.choice(awkward(dtype), (3, 41)))
        for count, largest in itertools.product((1, 6, 41), (False, True)):
            cases.output(top(rows, count, largest), f"top {count} {largest} {dtype}")
        x, places = small(3, 4, 5), cases.input(np.array([2, -1, 0, 2]))
        for kind in ("sum", "prod", "max", "min"):
            cases.output(reduce(x, kind, cases.pick([0], [0, 2], [1])), f"reduce {kind} {dtype}")
            cases.output(scatter(x, places, small(4, 4, 5), kind), f"scatter {kind} {dtype}")
        cases.output(scatter(x, places, small(4, 4, 5)), f"scatter {dtype}")
        cases.output(accumulate(x, "sum", cases.pick(0, 1, 2)), f"accumulate {dtype}")
        cases.output(gather(x, places, cases.pick(0, 1, 2)), f"gather {dtype}")
        cases.output(linear.matmul(x, small(2, 1, 5, 3)), f"matmul {dtype}")
        window = linear.Window.of((2, 2, 3), (1, 2, 1), (2, 1, 1), ((1, 0), (0, 1), (1, 1)))
        volume = small(2, 4, 3, 4, 5)
        cases.output(linear.conv(volume, small(6, 2, 2, 2, 3), None, window, 2), f"conv {dtype}")
        cases.output(linear.pool(volume, "max", window), f"pool {dtype}")
    cases.check(isa, threads=2, tolerance=0)


def test_logarithms(isa):
    cases = Cases(2)
    spread = np.float32([*2 ** cases.rng.uniform(-149, 128, 500), *cases.rng.uniform(0.5, 2, 500)])
    x = cases.input(np.concatenate([awkward(spread.dtype), spread, -spread, np.float32([-1, 1, 3.4e38])]))
    cases.output(e.log(x))
    cases.output(e.log1p(x))
    for _, got, want in cases.results(isa):
        np.testing.assert_allclose(got, want, rtol=5e-7, atol=2e-45)
