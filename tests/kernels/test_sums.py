"""Long float sums, and products in float16."""

import numpy as np
import pytest

from edgewright.codegen import generate
from edgewright.ir import Graph, constant
from edgewright.ir.elementwise import add, cast, clip
from edgewright.ir.linear import Window, conv, matmul
from edgewright.ir.movement import transpose
from edgewright.ir.operator import apply
from edgewright.targets.cpu import Cpu
from kernels.harness import Cases, some_isas


@some_isas("c", "neon-dot", "avx2")
def test_long_sums_keep_their_digits(isa):
    """One running sum of these would be off by 1e-4, and one that starts at the bias would not move."""
    cases, length = Cases(0), 36_000
    tenths, ones = np.full((3, length), 0.1, np.float32), np.ones((length, 5), np.float32)
    image = cases.input(np.full((1, 3, 4, length // 9), 0.1, np.float32))
    filters = constant(np.ones((5, 3, 3, length // 9), np.float32))
    cases.output(matmul(cases.input(tenths), constant(ones)))
    cases.output(matmul(cases.input(tenths), cases.input(ones)))
    cases.output(conv(image, filters, None, Window.of((3, 3)), 1, True))
    cases.output(matmul(cases.input(tenths), constant(ones), constant(np.full(5, 2.0**22, np.float32))))
    *plain, (_, biased, _) = cases.results(isa)
    for name, got, _ in plain:
        np.testing.assert_allclose(got, 3600, rtol=5e-6, err_msg=name)
    np.testing.assert_array_equal(biased, 2**22 + 3600)


def in_half(op, x, *constants, **attrs):
    terms = (constant(array, np.float16) for array in constants)
    return cast(apply(op, cast(x, np.float16), *terms, **attrs), np.float32)


def half_cases():
    cases = Cases(1)

    def layer(x, outputs, taps, stride=1, groups=1):
        w = cases.normal(outputs, taps, taps, x.shape[3] // groups)
        window = Window.of((taps, taps), (stride, stride), pads=[(taps // 2, taps // 2)] * 2)
        terms = w / np.float32(w[0].size ** 0.5), cases.normal(outputs)
        return in_half("conv", x, *terms, window=window, groups=groups, channels_last=True)

    x = layer(transpose(cases.input(cases.normal(1, 3, 13, 21)), (0, 2, 3, 1)), 19, 3, 2)
    y = clip(layer(clip(layer(x, 44, 1), 0, 6), 44, 3, groups=44), 0)
    y = add(layer(y, 19, 1), x)
    cases.output(layer(layer(layer(y, 36, 3), 6, 3, groups=2), 1, 5))
    for rows, inner, columns in [(1, 700, 70), (31, 7, 12), (9, 1, 1), (14, 300, 33)]:
        w = cases.normal(inner, columns) / np.float32(inner**0.5)
        cases.output(in_half("matmul", cases.input(cases.normal(rows, inner)), w, cases.normal(columns)))
    return cases


@some_isas("c", "neon-dot")
def test_float16_products(isa):
    # A sum of 256 halves is rounded 256 times, by up to 2^-11 each.
    half_cases().check(isa, threads=2, tolerance=8e-3)


@pytest.mark.parametrize(("isa", "used"), [("neon-dot", True), ("neon", False)])
def test_float16_arithmetic_is_used_where_it_exists(isa, used):
    cases = half_cases()
    assert ("vfmaq_laneq_f16" in generate(Graph(cases.inputs, cases.outputs), Cpu(isa)).source) == used
