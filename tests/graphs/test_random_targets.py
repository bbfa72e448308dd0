"""The generated C and the circle writer, on random graphs."""

import pytest

from circle.real_runtimes import RUN
from edgewright.formats.circle import lacking, read_circle, write_circle
from edgewright.ir import evaluate
from edgewright.passes import simplify
from graphs.checks import assert_all_close
from graphs.generator import random_graph, side_by_side
from kernels.harness import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("isa", "threads", "first"),
    [("c", 1, 2000), ("neon-dot", 4, 2020), ("avx2", 1, 2040), ("avx512", 3, 2060)],
)
def test_generated_c(isa, threads, first):
    graph, inputs = side_by_side(range(first, first + 14))
    assert_all_close(run(simplify(graph), inputs, isa, threads), evaluate(graph, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["tflite", "onert"])
def test_circle_writer(runtime):
    written = 0
    for seed in range(3000, 3060):
        print("seed", seed)
        graph, inputs = random_graph(seed)
        if lacking(simplify(graph), runtime):
            continue
        wanted = evaluate(graph, inputs)
        got = RUN[runtime](write_circle(graph, runtime), list(inputs.values()), list(wanted.values()))
        assert_all_close(dict(zip(wanted, got, strict=True)), wanted)
        written += 1
    assert written >= 50


def test_circle_files_read_back(tmp_path):
    for seed in range(4000, 4030):
        print("seed", seed)
        graph, inputs = random_graph(seed)
        (tmp_path / "model.circle").write_bytes(write_circle(graph, "tflite"))
        assert_all_close(evaluate(read_circle(tmp_path / "model.circle"), inputs), evaluate(graph, inputs))
