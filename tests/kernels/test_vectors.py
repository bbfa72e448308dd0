"""Elementwise arithmetic, views, copies and reductions, against the evaluator and float64."""

import math

import numpy as np

from edgewright.ir import elementwise as ew
from edgewright.ir.linear import Window, pool
from edgewright.ir.movement import concat, expand, pad, reshape, sliced, transpose
from edgewright.ir.operator import apply
from edgewright.ir.reductions import mean, reduce
from kernels.harness import Cases, every_isa

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, -1e-30, 88.6, -87, 200, -200, 2.5, -3.5, 1e10])
erf = np.vectorize(math.erf)
# Each function in float64, and the absolute error allowed beside a relative one of 1e-5.
FUNCTIONS = {
    "exp": (np.exp, 1e-37),
    "tanh": (np.tanh, 0),
    "erf": (erf, 0),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 1e-37),
    "floor": (np.floor, 0),
    "ceil": (np.ceil, 0),
    "rint": (np.rint, 0),
    "sqrt": (np.sqrt, 0),
    "log": (np.log, 0),
    "log1p": (np.log1p, 0),
}


@every_isa
def test_functions_over_their_whole_range(isa):
    cases = Cases(0)
    sizes = np.geomspace(1e-6, 88, 3000)
    array = np.concatenate([SPECIAL, sizes, -sizes]).astype(np.float32)
    x = cases.input(array)
    for name in FUNCTIONS:
        cases.output(apply(name, x), name)
    for (name, got, _), (function, floor) in zip(cases.results(isa), FUNCTIONS.values(), strict=True):
        with np.errstate(all="ignore"):
            want = function(array.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=floor, err_msg=name)


@every_isa
def test_sines_near_their_zeros_and_far_out(isa):
    cases = Cases(0)
    sizes = np.concatenate([np.arange(5300) * np.pi / 2, np.geomspace(1e-6, 3e38, 3000)])
    array = np.concatenate([SPECIAL, sizes, -sizes, cases.normal(3000) * 100]).astype(np.float32)
    x = cases.input(array)
    for name in ("sin", "cos"):
        cases.output(apply(name, x), name)
    for (name, got, _), function in zip(cases.results(isa), (np.sin, np.cos), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(got, function(array.astype(np.float64)), 3e-7, 1e-12, err_msg=name)


@every_isa
def test_a_max_pool_keeps_a_nan_wherever_it_lies(isa):
    cases = Cases(0)
    image = cases.normal(1, 6, 7, 42)
    image[0, *np.indices((6, 7)).reshape(2, -1), np.arange(42)] = np.nan
    for window in (Window.of((2, 2), (2, 2)), Window.of((3, 3), (2, 1), pads=[(1, 1), (1, 1)])):
        cases.output(pool(cases.input(image), "max", window, True))
    cases.check(isa, tolerance=0)


@every_isa
def test_activations_keep_nans(isa):
    cases = Cases(1)
    x = cases.input(np.concatenate([[np.nan], np.linspace(-12, 12, 1001)]).astype(np.float32))
    other = cases.input(cases.arrays["x0"][::-1].copy())
    for value in (
        apply("silu", x),
        apply("hard_swish", x),
        apply("gelu", x, approximate=False),
        apply("gelu", x, approximate=True),
        apply("prelu", x, other),
        ew.clip(x, 0, 6),
        ew.maximum(x, other),
        ew.minimum(x, other),
        ew.less_equal(x, other),
        ew.cast(ew.equal(x, x), np.float32),
    ):
        cases.output(value, value.op)
    cases.check(isa, tolerance=2e-7)


@every_isa
def test_log_softmax(isa):
    cases, wanted = Cases(0), []
    for shape, axis in [((3, 1000), 1), ((20, 5, 7), 2), ((1, 1), 1), ((9, 33), 0)]:
        array = (cases.normal(*shape) * 8).round()  # so that some rows have two largest
        array.flat[1::5] = -np.inf  # masked
        cases.output(apply("log_softmax", cases.input(array), axis=axis), str(shape))
        wanted.append(array - np.logaddexp.reduce(array.astype(np.longdouble), axis, keepdims=True))
    for (name, got, _), want in zip(cases.results(isa), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-13, err_msg=name)


@every_isa
def test_views_broadcasts_and_copies(isa):
    cases = Cases(2)
    for dtype in ("float32", "float32", "float32", "int8", "int16", "bool", "int64", "float64"):
        shape = [cases.pick(1, 2, 5, 19, 70) for _ in range(3)]
        x = cases.input((cases.normal(*shape) * 50).round().astype(dtype))
        view = transpose(sliced(x, {cases.pick(0, 1, 2): slice(None, None, cases.pick(-1, 2))}), (2, 0, 1))
        cases.output(view)
        cases.output(concat([x, sliced(x, {1: slice(1)}), x], 1))
        cases.output(concat([x, x], 2))
        cases.output(pad(x, [(cases.pick(0, 2), cases.pick(0, 1)) for _ in shape], 1))
        cases.output(expand(reshape(x, (-1, 1)), (2, x.size, 3)))
        if dtype == "float32":
            row = cases.input(cases.normal(*(cases.pick(1, size) for size in view.shape)))
            mask = cases.input(cases.normal(*view.shape[1:]) > 0)
            cases.output(ew.where(mask, ew.sub(view, row), 3))
    cases.check(isa, threads=2, tolerance=0)


@every_isa
def test_reductions(isa):
    cases = Cases(3)
    for shape, axes in [
        ((3, 7, 70), [2]),
        ((2, 9, 5, 37), [1, 2]),
        ((300, 150), [0]),
        ((4, 1, 3), [0, 1, 2]),
        ((40, 300, 1), [1]),
        ((2, 6, 3, 4), [1]),
    ]:
        array = cases.normal(*shape)
        cases.output(ew.add(mean(cases.input(array), axes), cases.input(cases.normal(1))), str(shape))
        array = array.copy()
        array.flat[cases.rng.integers(array.size)] = np.nan
        cases.output(reduce(cases.input(array), cases.pick("max", "min"), axes), str(shape))
    # One running float32 sum of these would be off in the third digit.
    cases.output(reduce(cases.input(np.full((500_000, 2), 0.1, np.float32)), "sum", [0]), "long")
    cases.check(isa, threads=2)
