"""Kernels in compiled C on every instruction set, and in NumPy, against results worked out without them."""

import math

import numpy as np
import pytest

import edgewright as ew
from custom import samples
from custom.checks import Checks, some_isas
from edgewright import Tensor
from edgewright import language as el
from kernels.harness import every_isa


def softmax(x):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(float) - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def conv(x, w, stride, padding, dilation):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    spans = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    return np.einsum("ncpqrs,ocrs->nopq", windows[:, :, ::stride, ::stride, ::dilation, ::dilation], w)


@some_isas
def test_add_softmax_and_rms_norm(isa):
    checks = Checks(1)
    for shape in [(), (3, 7), (2, 5, 67), (37, 1001)]:
        x, y = checks.normal(*shape) + np.zeros(shape, "f"), checks.normal(*shape) + np.zeros(shape, "f")
        checks.case(samples.add, [np.asarray(x), np.asarray(y)], np.asarray(x + y))
        if shape:
            weight = checks.normal(shape[-1])
            checks.case(samples.softmax, [x * 30 - 200], softmax(x * 30 - 200))
            norm = x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True) + 0.5) * weight
            checks.case(samples.rms_norm, [x, weight], norm, constants=[1], eps=0.5)
    odd = checks.normal(4, 70)
    odd[0, 3], odd[1, 69], odd[2, 5:] = np.nan, np.nan, -np.inf
    checks.case(samples.softmax, [odd], softmax(odd))
    checks.verify(isa, threads=3)


@some_isas
def test_matmul(isa):
    checks = Checks(2)
    for (m, k, n), sizes in [
        ((1, 1, 1), {}),
        ((1, 70, 33), {}),
        ((45, 131, 77), {}),
        ((21, 29, 43), {"m": 20, "k": 9, "n": 37}),
    ]:
        a, b = checks.normal(m, k), checks.normal(k, n)
        for constants in ([], [1]):
            checks.case(samples.matmul, [a, b], a.astype(float) @ b, constants=constants, **sizes)
    checks.verify(isa, threads=2)


@some_isas
def test_convolution_and_attention(isa):
    checks = Checks(3)
    for batch, stride, padding, dilation, sizes in [(1, 1, 0, 1, {}), (2, 2, 1, 2, {"n": 16, "k": 7})]:
        x, w = checks.normal(batch, 3, 11, 9), checks.normal(5, 3, 3, 2)
        options = {"stride": stride, "padding": padding, "dilation": dilation}
        checks.case(samples.conv, [x, w], conv(x, w, **options), constants=[1], **options, **sizes)
    for causal, sizes in [(False, {}), (True, {"m": 8, "n": 6})]:
        q, k, v = checks.normal(2, 2, 16, 10), checks.normal(2, 2, 19, 10), checks.normal(2, 2, 19, 7)
        scores = q.astype(float) @ k.swapaxes(2, 3) / math.sqrt(10)
        scores = np.where(np.tri(16, 19, dtype=bool) | (not causal), scores, -np.inf)
        checks.case(samples.attention, [q, k, v], softmax(scores) @ v, causal=causal, **sizes)
    checks.verify(isa, threads=2)


@every_isa
def test_every_instruction_set(isa):
    checks = Checks(8)
    x, w, q = checks.normal(5, 19), checks.normal(19, 21), checks.normal(1, 5, 3)
    checks.case(samples.softmax, [x], softmax(x))
    checks.case(samples.matmul, [x, w], x.astype(float) @ w, constants=[1], n=17)
    checks.case(samples.attention, [q, q, q], softmax(q @ q[0].T / math.sqrt(3)) @ q, n=2)
    checks.verify(isa)


def whole(*tensors):
    return [tensor.tile((-1,) * len(tensor.shape)) for tensor in tensors]


class InNumPy:
    """The functions of the language, from NumPy's own."""

    erf = staticmethod(np.vectorize(math.erf))
    rsqrt = staticmethod(lambda x: x**-0.5)
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    silu = staticmethod(lambda x: x / (1 + np.exp(-x)))
    gelu = staticmethod(lambda x: x * (1 + InNumPy.erf(x / math.sqrt(2))) / 2)

    def __getattr__(self, name):
        return getattr(np, name)


FORMULAS = [
    lambda m, x, y: (2 - x) / (3 + abs(y)) - -x * np.float32(2) + x**2 + y**3 + 1 / (1 + x**4),
    lambda m, x, y: m.exp(x) + m.tanh(y) + m.erf(x) + m.sigmoid(y) + m.silu(x) + m.gelu(y),
    lambda m, x, y: m.log(m.abs(x)) + m.sin(100 * y) * m.cos(x) + abs(x) ** y[0] / 1e3 + 2**y + x**5,
    lambda m, x, y: m.floor(x) + 3 * m.ceil(y) + 9 * m.round(x) + m.sqrt(abs(x)) + m.rsqrt(1 + abs(y)),
    lambda m, x, y: m.where((x > 0) & ~(y <= x) | (m.floor(x) == -1), m.maximum(x, y), m.minimum(x, 0.5)),
    lambda m, x, y: (
        (x >= y) * 2 + (m.round(x) != 0) + m.where((x < y).T, 1, y.T).T + m.sum(x > 0, 1)[:, None]
    ),
    lambda m, x, y: (
        m.sum(x, 0) + m.max(x * y, 0, keepdims=True) + m.min(y, -1)[:, None] + m.mean(x) + m.max(y)
    ),
    lambda m, x, y: m.sum(x.T, 1) + m.min(x.T + 1, 0)[:, None] + m.sum(x[:, None] * y[None], (0, 1)),
    lambda m, x, y: x[::-1] + y[2] + x[:, -1:] + x[1, 2] + x * np.arange(37),
    lambda m, x, y: (
        m.dot(m.dot(x, y.T) / 9, x) + m.dot(x[:, 0], y) + m.dot(x, y[0])[:, None] + m.dot(x[0], y[1])
    ),
    lambda m, x, y: m.dot(x.T, y)[:5] + m.dot(x, np.eye(37)[::-1]) + m.dot(x[:, :5], y[::-1, ::-1]),
    lambda m, x, y: m.zeros((5, 1)) + m.full((37,), 3),
    lambda m, x, y: 4,
]


def by_formula(x, y, out, number=0):
    out[...] = FORMULAS[number](el, x, y)


@some_isas
def test_functions_mean_what_numpys_do(isa):
    checks, kernel = Checks(4), ew.make(whole, by_formula, [Tensor("m n")] * 3)
    x, y = checks.normal(5, 37), checks.normal(5, 37)
    for number, formula in enumerate(FORMULAS):
        checks.case(kernel, [x, y], np.broadcast_to(formula(InNumPy(), x, y), x.shape), number=number)
    checks.verify(isa)


def row_by_row(*tensors):
    return [tensor.tile((1, 20)).tile((-1, 1)).squeeze(1, level=1).squeeze(0, level=2) for tensor in tensors]


def running_sum(x, out):
    total = 0
    for k in range(x.shape[0]):
        total += x[k]
        out[k] = total


def swapped_variables(x, out):
    a, b, count = x[0], x[1], 0
    for k in range(x.shape[0] - 1, -1, -1):
        a, b = b, a - x[k] + b[::-1]
        count += 1  # noqa: SIM113
        out[x.shape[0] - 1 - k] = a / count


def reversed_in_place(x, out):
    state = x[0]
    for k in range(x.shape[0]):
        state = state[::-1] + x[k]
        out[k] = state


def nested_loops(x, out):
    for i in range(x.shape[0]):
        total = x[i] * 0
        for j in range(0, x.shape[0] - 1, 2):
            total = total / 2 + x[j + 1] * x[i]
        out[i] = total


def counter_as_a_number(x, out):
    kept = [0, 0]
    for k in range(x.shape[0]):
        out[k] = x[k] * k
    for k in range(x.shape[0]):
        kept[0] += x[k]
    for k in range(x.shape[0]):
        if k == 2:
            out[k] = kept[0]
    for row, factor in [(0, 5), (-1, 7)]:
        out[row] = x[row] * factor


@some_isas
def test_loops_mean_what_pythons_do(isa):
    checks = Checks(5)
    x = checks.normal(6, 41)
    for application in (running_sum, swapped_variables, reversed_in_place, nested_loops, counter_as_a_number):
        want = np.empty(x.shape)
        for start in range(0, 41, 20):
            application(x[:, start : start + 20].astype(float), want[:, start : start + 20])
        checks.case(ew.make(row_by_row, application, [Tensor((6, "n"))] * 2), [x], want)
    checks.verify(isa)


def in_short_runs(x, scale, top, mean):
    return x.tile((1, 16)), scale, top.tile((1, 1)), mean.tile((1, 1))


def statistics(x, scale, top, mean):
    top, mean = el.max(x) * scale, el.mean(x)  # noqa: F841


@some_isas
def test_a_short_last_block_holds_only_real_elements(isa):
    checks = Checks(6)
    tensors = (Tensor("m n"), Tensor(0), Tensor("m runs"), Tensor("m runs"))
    kernel = ew.make(in_short_runs, statistics, tensors, lambda x, _: [(x[0], -(-x[1] // 16))] * 2)
    for length in (33, 40):
        x = -1 - abs(checks.normal(3, length))
        runs = np.split(x, [16, 32], axis=1)
        top, mean = (np.stack([how(run, 1) for run in runs], 1) for how in (np.max, np.mean))
        checks.case(kernel, [x, np.array(2, "f")], top * 2, mean)
    checks.verify(isa)


@pytest.mark.slow
def test_a_call_on_arrays():
    rng = np.random.default_rng(7)
    a, b = rng.standard_normal((300, 700), np.float32), rng.standard_normal((500, 700), np.float32).T
    want = a.astype(float) @ b
    np.testing.assert_allclose(samples.matmul(a, b), want, atol=1e-3)
    out = np.empty((500, 300), np.float32).T
    assert samples.matmul(a, b, out) is out
    np.testing.assert_allclose(out, want, atol=1e-3)


def recurrent(x, w, out):
    state = el.zeros(x[0].shape)
    for t in range(x.shape[0]):
        state = el.tanh(el.dot(state, w.T) / 4 + x[t])
        out[t] = state


def by_time(x, w, out):
    x, out = (
        each.tile((1, 3, -1)).tile((-1, 1, 1)).flatten(level=1).squeeze(0, level=2) for each in (x, out)
    )
    return x, w.tile((-1, -1)).unsqueeze(0).expand(x.shape), out


def neighbours(x, out):
    x = x.pad([(1, 1), (1, 1)]).tile((6, 10), strides=(4, 8))
    return x, out.tile((4, 8))


def brightest(x, out):
    out[...] = el.maximum(el.maximum(x[:-2, 1:-1], x[2:, 1:-1]), el.maximum(x[1:-1, :-2], x[1:-1, 2:]))


@some_isas
def test_a_recurrence_and_a_stencil(isa):
    checks = Checks(9)
    x, w, states = checks.normal(5, 7, 19), checks.normal(19, 19), [np.zeros((7, 19))]
    for step in x:
        states.append(np.tanh(states[-1] @ w.T / 4 + step))
    kernel = ew.make(by_time, recurrent, (Tensor("t b n"), Tensor("n n"), Tensor("t b n")))
    for constants in ([], [1]):
        checks.case(kernel, [x, w], np.stack(states[1:]), constants=constants)
    image = checks.normal(12, 24)
    around = np.pad(image, 1, constant_values=-np.inf)
    want = np.max([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]], 0)
    kernel = ew.make(neighbours, brightest, (Tensor("h w", other=-np.inf), Tensor("h w")))
    checks.case(kernel, [image], want)
    checks.verify(isa, threads=2)
