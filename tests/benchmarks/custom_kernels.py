"""Times kernels written in the language beside the built-in ones, on this machine.

    PYTHONPATH=tests python tests/benchmarks/custom_kernels.py [--threads N] [--board B] [KERNEL ...]

Each figure is the median of 15 rounds of `session.run`. The two sides take turns.
"""

import argparse
import statistics
import time

import numpy as np

import edgewright as ew
from custom import samples
from edgewright.api.kernels import outputs_of
from edgewright.ir import Graph, constant, placeholder
from edgewright.ir.linear import Window, conv, matmul
from edgewright.ir.operator import apply

PRODUCTS = [
    (16, 16, 16),
    (13, 37, 29),
    (128, 128, 128),
    (197, 193, 211),
    (1024, 1024, 1024),
    (1001, 999, 1003),
]
ROWS = [(1, 10), (1, 1000), (64, 64), (49, 49), (591, 197), (1024, 1024), (1001, 999), (4, 50257)]


def attention(q, k, v):
    scores = matmul(q, apply("transpose", k, axes=(0, 2, 1)))
    scaled = apply("mul", scores, constant(q.shape[-1] ** -0.5, np.float32))
    return matmul(apply("softmax", scaled, axis=2), v)


def convolution(x, w):
    return conv(x, w, constant(np.zeros(w.shape[0], np.float32)), Window.of((3, 3)), 1, False)


# The kernel, the built-in operator, which input is a constant, and the shapes of the inputs.
CASES = {
    "matmul": (samples.matmul, matmul, None, [[(m, k), (k, n)] for m, k, n in PRODUCTS]),
    "weights": (samples.matmul, matmul, 1, [[(m, k), (k, n)] for m, k, n in [*PRODUCTS, (1, 2048, 1000)]]),
    "softmax": (samples.softmax, lambda x: apply("softmax", x, axis=1), None, [[shape] for shape in ROWS]),
    "rms_norm": (samples.rms_norm, lambda *x: apply("rms_norm", *x, epsilon=1e-6), 1, [[(128, 576), (576,)]]),
    "attention": (samples.attention, attention, None, [[(3, 197, 64)] * 3, [(2, 1024, 64)] * 3]),
    "conv": (samples.conv, convolution, 1, [[(1, 64, 30, 30), (64, 64, 3, 3)]]),
}


def microseconds(sessions, feed):
    start = time.perf_counter()
    for _ in range(3):
        sessions[0].run(feed)
    calls = 1 + int(0.003 / (time.perf_counter() - start))
    rounds = [[] for _ in sessions]
    for _ in range(15):
        for session, times in zip(sessions, rounds, strict=True):
            run, start = session.run, time.perf_counter()
            for _ in range(calls):
                run(feed)
            times.append((time.perf_counter() - start) / calls * 1e6)
    return [statistics.median(times) for times in rounds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--board", default="host")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    print(f"{'kernel':10}{'inputs':34}{'built-in µs':>12}{'custom µs':>12}{'speed':>7}")
    for name in options.kernels:
        kernel, built_in, weights, cases = CASES[name]
        for shapes in cases:
            arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
            values = [constant(a) if i == weights else placeholder(a.shape) for i, a in enumerate(arrays)]
            inputs = {f"x{i}": value for i, value in enumerate(values) if i != weights}
            feed = {f"x{i}": array for i, array in enumerate(arrays) if i != weights}
            outputs = built_in(*values), *outputs_of(kernel.definition.bind(shapes, {}), values)
            models = (ew.load(Graph(inputs, {"y": output})) for output in outputs)
            sessions = [ew.build(model, options.board, threads=options.threads).open() for model in models]
            theirs, ours = (session.run(feed)["y"] for session in sessions)
            np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
            theirs, ours = microseconds(sessions, feed)
            label = " ".join("x".join(map(str, shape)) for shape in shapes)
            print(f"{name:10}{label:34}{theirs:12.2f}{ours:12.2f}{theirs / ours:7.0%}", flush=True)


if __name__ == "__main__":
    main()
