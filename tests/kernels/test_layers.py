"""Seeded chains of convolutions and pools over odd shapes, in float and integers, against the evaluator."""

import os
import random

import numpy as np
import pytest

from edgewright.codegen import estimate, generate
from edgewright.ir import Graph, Quant, constant, placeholder
from edgewright.ir.elementwise import add, clip, convert, mul
from edgewright.ir.integer import reproducible
from edgewright.ir.linear import Window, average_pool, conv, matmul, pool
from edgewright.ir.movement import concat, reshape, sliced, transpose
from edgewright.ir.operator import apply
from edgewright.ir.reductions import mean, softmax
from edgewright.targets.cpu import Cpu
from kernels import harness
from kernels.harness import Cases, every_isa

SEED = int(os.environ.get("EDGE_TEST_SEED", 0))
CHANNELS = (1, 2, 3, 5, 8, 16, 19, 32, 40, 67, 96)


@pytest.fixture(autouse=True)
def any_plan(monkeypatch):
    """Every plan must be right, not only the ones that the cost model likes."""
    chance = random.Random(SEED)
    monkeypatch.setattr(estimate, "cycles", lambda chain, cpu: chance.random() ** 0.25)


def random_window(cases, space):
    if min(space) > 2 and cases.pick(True, False):
        return Window.of((3, 3), pads=[(1, 1), (1, 1)])
    taps = [cases.pick(1, 2, 3, 3, 5) for _ in space]
    dilations = [cases.pick(1, 1, 1, 2) for _ in space]
    pads = []
    for size, count, dilation in zip(space, taps, dilations, strict=True):
        before = cases.pick(*range(count))
        pads.append((before, max(cases.pick(*range(count)), (count - 1) * dilation + 1 - size - before)))
    return Window.of(taps, [cases.pick(1, 1, 2, 3) for _ in space], dilations, pads)


def weights(cases, shape, channel_axis, integers):
    if not integers:
        return constant(cases.normal(*shape) / np.float32(np.prod(shape) / shape[channel_axis]) ** 0.5)
    scale = cases.rng.uniform(
        0.001, 0.002, [size if a == channel_axis else 1 for a, size in enumerate(shape)]
    )
    if cases.pick(True, False, False, False):
        return constant(cases.rng.integers(0, 256, shape), quant=Quant.of(0.002, 100, np.uint8))
    return constant(cases.rng.integers(cases.pick(-128, -127, -127), 128, shape), quant=Quant.of(scale))


def quantized(cases, value, wide=True):
    """The same node with an integer output, whose range clips a little."""
    real = cases.expected(value)
    low, high = min(real.min() * 0.9, 0), max(real.max() * 0.9, 1e-3)
    dtype = cases.pick(np.int8, np.int8, np.uint8, *[np.int16] * wide)
    if dtype == np.int16:
        quant = Quant.of(max(high, -low) / 2000, 0, dtype)
    else:
        quant = Quant.of((high - low) / 255, np.iinfo(dtype).min + round(-low / (high - low) * 255), dtype)
    if value.node is None:
        return convert(value, quant)
    return apply(value.op, *value.node.inputs, quant=quant, **value.node.attrs)


def layer(cases, x, integers):
    channels, kind = (
        x.shape[3],
        cases.pick("dense", "dense", "point", "point", "depth", "depth", "group", "pool"),
    )
    window = Window.of((1, 1)) if kind == "point" else random_window(cases, x.shape[1:3])
    if kind == "pool":
        window = Window.of(window.taps, window.strides, pads=[(t // 2, t // 2) for t in window.taps])
        return cases.pick(pool(x, "max", window, True), average_pool(x, window, channels_last=True))
    divisors = [n for n in (2, 3, 4, 5) if channels % n == 0] or [1]
    groups = {"depth": channels, "group": cases.pick(*divisors)}.get(kind, 1)
    outputs = channels if kind == "depth" else groups * cases.pick(*CHANNELS[: 8 if groups > 1 else None])
    w = weights(cases, (outputs, *window.taps, channels // groups), 0, integers)
    return conv(x, w, constant(cases.normal(outputs) / 4), window, groups, True)


def epilogue(cases, y, before):
    kind = cases.pick("none", "relu", "relu6", "swish", "residual", "gate")
    if kind == "residual":
        return add(y, before if before.shape == y.shape else cases.input(cases.normal(*y.shape)))
    if kind == "gate":
        shape = [cases.pick(1, size) for size in y.shape]
        return mul(y, cases.input(cases.normal(*shape)))
    return {"none": y, "relu": clip(y, 0), "relu6": clip(y, 0, 0.6), "swish": apply("hard_swish", y)}[kind]


def network(cases, integers):
    batch, height, width = cases.pick(1, 1, 1, 2), cases.pick(1, 4, 7, 13, 22), cases.pick(1, 5, 9, 17, 33)
    planar, channels = cases.pick(True, False), cases.pick(*CHANNELS)
    x = cases.input(
        cases.normal(*((batch, 3, height, width) if planar else (batch, height, width, channels)))
    )
    x = quantized(cases, x) if integers else x
    x = transpose(x, (0, 2, 3, 1)) if planar else x
    for _ in range(cases.pick(1, 2, 3, 4)):
        y = layer(cases, x, integers)
        y = quantized(cases, y) if integers and cases.pick(True, False) else y
        y = epilogue(cases, y, x)
        x = quantized(cases, y) if integers and not y.quant else y
    cases.output(x, " <- ".join(str(node.attrs.get("window", node.op)) for node in upstream(x)))


def upstream(value):
    while value.node:
        yield value.node
        value = value.node.inputs[0]


@every_isa
def test_float_layers(isa):
    cases = Cases([SEED, *isa.encode()])
    for _ in range(14):
        network(cases, integers=False)
    cases.check(isa, threads=3)


@every_isa
def test_integer_layers_give_the_evaluators_bits(isa):
    cases = Cases([SEED, 1, *isa.encode()])
    for _ in range(14):
        network(cases, integers=True)
    cases.check(isa, threads=2, tolerance=0)


@every_isa
def test_few_outputs_of_a_wide_filter(isa):
    """Adjacent pixels then share a vector, also where the width is no multiple of them."""
    for integers in (False, True):
        cases = Cases([SEED, 7, integers])
        for outputs, taps, stride, width in [(1, 3, 1, 32), (1, 9, 2, 45), (2, 7, 1, 23), (3, 9, 1, 31)]:
            planar = outputs == 2
            x = cases.input(cases.normal(*((2, 3, 5, width) if planar else (1, 4, width, 9))))
            x = quantized(cases, x, wide=False) if integers else x
            x = transpose(x, (0, 2, 3, 1)) if planar else x
            window = Window.of((3, taps), (1, stride), pads=[(1, 1), (cases.pick(0, 1), cases.pick(0, 2))])
            w = weights(cases, (outputs, 3, taps, x.shape[3]), 0, integers)
            y = conv(x, w, constant(cases.normal(outputs)), window, 1, True)
            cases.output(quantized(cases, y) if integers else clip(y, 0), str(window))
        cases.check(isa, threads=2, tolerance=0 if integers else 1e-5)


@every_isa
def test_matrix_products(isa):
    cases = Cases([SEED, 2, *isa.encode()])
    for integers in (False, True) * 4:
        rows, inner, columns = cases.pick(1, 3, 31, 60), cases.pick(1, 7, 24, 130), cases.pick(1, 10, 64, 203)
        x = cases.input(cases.normal(*cases.pick((), (2,), (2, 1, 3)), rows, inner))
        x = quantized(cases, x) if integers else x
        y = matmul(x, weights(cases, (inner, columns), 1, integers), constant(cases.normal(columns)))
        y = epilogue(cases, y, x)
        cases.output(quantized(cases, y) if integers else y, f"{x.shape} x {columns}")
    cases.check(isa, threads=2)


@every_isa
def test_narrow_weights_with_float_activations(isa):
    cases = Cases(3)
    for rows, inner, bits, groups in [
        (1, 192, 4, 6),
        (9, 189, 4, 9),
        (5, 131, 4, 1),
        (7, 160, 8, 1),
        (2, 160, 8, 5),
    ]:
        quant = Quant.of(cases.rng.uniform(0.01, 0.1, (groups, 133)), bits=bits)
        w = constant(cases.rng.integers(*quant.limits, (inner, 133), endpoint=True), quant=quant)
        cases.output(matmul(cases.input(cases.normal(rows, inner)), w, constant(cases.normal(133))))
    w = weights(cases, (50, 3, 3, 40), 0, integers=True)
    cases.output(conv(cases.input(cases.normal(1, 5, 6, 40)), w, None, Window.of((3, 3)), 1, True))
    cases.check(isa)


@every_isa
def test_integer_extremes(isa):
    cases = Cases(4)
    # A saturating dot product would stop at 32767 a pair.
    full = cases.input(np.full((1, 64), 255, np.uint8), Quant.of(1, 0, np.uint8))
    cases.output(matmul(full, constant(np.full((64, 3), 127), quant=Quant.of(1))), "dot")
    # Two products of the least bytes do not fit 16 bits.
    least = cases.input(np.full((3, 64), -128, np.int8), Quant.of(1))
    sums = [matmul(least, constant(np.full((64, 5), weight), quant=Quant.of(1))) for weight in (-128, -127)]
    # Weights near 1e-7 leave a bias of 5 no room in the sum.
    image = cases.input(cases.rng.integers(-128, 128, (1, 4, 4, 3)).astype(np.int8), Quant.of(0.02, 3))
    tiny = constant(np.full((3, 3, 3, 1), 100), quant=Quant.of(np.reshape([1e-9, 1e-6, 1e-2], (3, 1, 1, 1))))
    cases.output(conv(image, tiny, constant([5, 5, 5], np.float32), Window.of((3, 3)), 3, True), "bias")
    huge = cases.input(np.float32([-np.inf, -1e30, -300, -0.5, 0.5, 1.5, 2.5, 300, 3e9, 1e30, np.inf]))
    for quant in (
        Quant.of(1, -7),
        Quant.of(1, 200, np.uint8),
        Quant.of(1, 0, np.int16),
        Quant.of(1, 9, np.int16),
    ):
        cases.output(convert(huge, quant))
    for value in sums:
        cases.output(value, "least")
    results = cases.results(isa)
    for name, got, want in results:
        np.testing.assert_array_equal(got, want, err_msg=name)
    assert (results[0][1] == 64 * 255 * 127).all()
    np.testing.assert_allclose(results[1][1][..., 0], 5, rtol=1e-4)


@every_isa
def test_parts_that_live_inside_their_whole(isa):
    cases = Cases([SEED, 5, *isa.encode()])

    def same_size(x):
        window = cases.pick(Window.of((1, 1)), Window.of((3, 3), pads=[(1, 1), (1, 1)]))
        if cases.pick(True, False, False):
            return pool(x, "max", window, True)
        w = weights(cases, (cases.pick(1, 9, 20), *window.taps, x.shape[3]), 0, integers=False)
        return conv(x, w, None, window, 1, True)

    for _ in range(5):
        x = same_size(cases.input(cases.normal(cases.pick(1, 2), 6, 7, 10)))
        half = sliced(x, {3: slice(x.shape[3] // 2, None)})
        inner = concat([half, same_size(half), x, x], 3)
        outer = concat([inner, clip(same_size(inner), 0)], 3)
        cases.output(layer(cases, sliced(outer, {cases.pick(0, 1, 2, 3): slice(0, 3)}), integers=False))
        cases.output(concat([reshape(same_size(outer), (-1,)), reshape(same_size(x), (-1,))], 0))
    cases.check(isa, threads=2)


def test_concatenation_and_slicing_copy_nothing():
    x = placeholder((1, 8, 8, 16))
    w = constant(np.ones((16, 1, 1, 16), np.float32))
    first = conv(x, w, None, Window.of((1, 1)), 1, True)
    joined = concat([first, pool(first, "max", Window.of((3, 3), pads=[(1, 1), (1, 1)]), True)], 3)
    last = conv(sliced(joined, {3: slice(8, 24)}), w, None, Window.of((1, 1)), 1, True)
    library = generate(Graph({"x": x}, {"y": last}), Cpu("neon"))
    assert [step.kernel for step in library.steps] == ["matmul", "max pool", "matmul"]
    assert library.arena_bytes == joined.nbytes


@every_isa
def test_sums_and_functions_of_integers_give_the_evaluators_bits(isa):
    cases = Cases([SEED, 6])
    window = Window.of((3, 3), pads=[(1, 1), (1, 1)])
    for _ in range(3):
        x = quantized(cases, cases.input(cases.normal(2, 9, 7, 37) * 2))
        for y in (
            mean(x, [1, 2]),
            mean(x, [3]),
            average_pool(x, window, channels_last=True),
            softmax(x, cases.pick(1, 3)),
            *(apply(name, x) for name in ("sigmoid", "tanh", "silu", "sin")),
            apply("gelu", x, approximate=False),
        ):
            stored = quantized(cases, y)
            assert reproducible(stored.node)
            cases.output(stored, y.op)
            # The integer meaning is the float one, to within rounding.
            real = apply(y.op, convert(x, None), quant=stored.quant, **y.node.attrs)
            assert np.abs(cases.expected(real).astype(int) - cases.expected(stored)).max() <= 1
    cases.check(isa, threads=2, tolerance=0)


def test_a_microcontrollers_residual_blocks_work_in_place(monkeypatch):
    monkeypatch.setattr(harness, "Cpu", lambda isa: Cpu(isa, 0, 0))
    cases, window = Cases(SEED), Window.of((3, 3), pads=[(1, 1), (1, 1)])

    def convolved(x):
        return conv(x, weights(cases, (8, 3, 3, 8), 0, integers=False), None, window, 1, True)

    x = convolved(cases.input(cases.normal(1, 40, 9, 8)))
    for _ in range(3):
        x = add(convolved(clip(convolved(x), 0)), x)
    cases.output(mean(x, [2]))
    cases.check("c")
    assert generate(Graph(cases.inputs, cases.outputs), Cpu("c", 0, 0)).arena_bytes < 1.5 * x.nbytes


@every_isa
def test_float_depthwise_layers_between_integer_ones(isa):
    """Their neighbours' scales are folded into their weights."""
    cases, point = Cases([SEED, 7]), Window.of((1, 1))
    for activation in (
        lambda y: y,
        lambda y: clip(y, 0),
        lambda y: clip(y, 0, 0.5),
        lambda y: clip(y, -0.2, 0.5),
    ):
        x = quantized(cases, cases.input(cases.normal(1, 6, 9, 12)))
        wide = activation(conv(x, weights(cases, (21, 1, 1, 12), 0, True), None, point, 1, True))
        w, bias = weights(cases, (21, 3, 3, 1), 0, False), constant(cases.normal(21) / 4)
        y = activation(conv(wide, w, bias, Window.of((3, 3), pads=[(1, 1), (1, 1)]), 21, True))
        cases.output(mul(y, cases.rng.uniform(0.5, 30, 21)))
    cases.check(isa)


def test_a_sum_too_large_for_int32_is_made_in_float():
    cases = Cases(0)
    x = cases.input(np.full((1, 1024), 32767, np.int16), Quant.of(1, 0, np.int16))
    cases.output(matmul(x, constant(np.full((1024, 2), 127), quant=Quant.of(1))))
    ((_, got, want),) = cases.results("c")
    np.testing.assert_allclose([got, want], 1024 * 32767 * 127, rtol=1e-5)
