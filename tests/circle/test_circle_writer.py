"""Every file that is written runs in each real runtime that has its operators, and matches the evaluator."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from circle.circle_cases import CASES, Maker, convolution, make, random_window
from circle.real_runtimes import TARGETS, operators, run_everywhere
from edgewright.errors import UnsupportedError
from edgewright.formats.circle import lacking, read_circle, write_circle, write_with_notes
from edgewright.formats.circle.file import File
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir.control import loop
from edgewright.ir.linear import Window, conv
from edgewright.ir.operator import apply, standing_for
from edgewright.targets.runtimes import RUNTIMES
from graphs.generator import random_graph

ALL = [(name, kind) for name, (_, kinds) in CASES.items() for kind in kinds]


def refused(name, kind, target):
    """Exactly what each runtime cannot take of these cases."""
    if kind == "float16":
        return target != "tflite"
    if target in ("onert", "circle") and kind in ("qint16", "int16", "int8"):
        return name != "there and back"
    return name == "division" and not RUNTIMES[target].has("DIV", kind)


@cache
def written(name, kind, target):
    graph, feed = make(name, kind)
    return graph, feed, write_circle(graph, target)


def assert_matches(got, wanted, graph, label):
    for actual, expected, value in zip(got, wanted, graph.outputs.values(), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
        if value.quant:
            # The runtimes round in fixed point, so a result near a half may fall the other way. No more.
            steps = actual.astype(int) - expected
            assert np.abs(steps).max() <= 1, label
            assert steps.size < 100 or abs(steps.mean()) < 0.2, label
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 0, 1e-4 * np.abs(expected).max(), err_msg=label)
        else:
            np.testing.assert_array_equal(actual, expected, label)


def check(graph, feed, content, target):
    wanted = list(evaluate(graph, feed).values())
    results = run_everywhere(content, target, [feed[name] for name in graph.inputs], wanted)
    back = read_circle(content)
    assert (list(back.inputs), list(back.outputs)) == (list(graph.inputs), list(graph.outputs))
    for label, got in {**results, "read back": evaluate(back, feed).values()}.items():
        assert_matches(got, wanted, graph, label)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "kind"), ALL)
def test_case(name, kind, target):
    if refused(name, kind, target):
        with pytest.raises(UnsupportedError, match=f"cannot take:\n.*{kind.removeprefix('q')}"):
            written(name, kind, target)
    else:
        check(*written(name, kind, target), target)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tflite", "onert", "luci"])
def test_the_cases_use_every_entry_of_the_table(target):
    files = (written(*case, target)[2] for case in ALL if not refused(*case, target))
    used = {(kind, name) for content in files for name, kinds, _ in operators(content) for kind in kinds}
    listed = {(kind, name) for kind, names in RUNTIMES[target].operators.items() for name in names}
    assert {entry for entry in listed - used if entry[1] not in ("RESHAPE", "SQUEEZE")} == set()
    assert used <= listed


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["float32", "qint8", "quint8"])
def test_random_windows(kind, target):
    for seed in range(50):
        print("seed", seed)
        graph, feed = make(f"{kind} {seed}", kind, random_window)
        check(graph, feed, write_circle(graph, target), target)


@pytest.mark.parametrize("target", [*TARGETS, "circle"])
@pytest.mark.parametrize("first", [0, 20])
def test_random_graphs(first, target):
    for seed in range(first, first + 20):
        print("seed", seed)
        graph, feed = random_graph(seed)
        check(graph, feed, write_circle(graph, target), target)


def names(case, kind, target):
    return Counter(name for name, _, _ in operators(written(case, kind, target)[2]))


@pytest.mark.parametrize("target", ["tflite", "onert", "luci", "circle"])
@pytest.mark.parametrize("kind", ["qint8", "quint8"])
@pytest.mark.parametrize(
    "case",
    [
        "conv, grouped",
        "conv, 1-D",
        "conv, rounded after ReLU",
        "dense by channel with ReLU",
        "max pool",
        "means",
    ],
)
def test_integer_layers_stay_in_integers(case, kind, target):
    assert "DEQUANTIZE" not in names(case, kind, target)


def test_onert_gets_uint8_where_that_is_its_fast_path():
    def types(case):
        content = written(case, "qint8", "onert")[2]
        return [kinds for name, kinds, _ in operators(content) if name == "CONV_2D"]

    assert (types("conv with one scale"), types("conv")) == ([{"quint8"}], [{"qint8"}])
    assert "far slower" in write_with_notes(make("conv", "qint8")[0], "onert").notes[0]


def test_circles_own_norms_are_used_where_the_runtime_has_them():
    assert names("instance norm", "float32", "luci")["INSTANCE_NORM"] == 2
    assert names("rms norm", "float32", "luci")["RMS_NORM"] == 3
    assert names("rms norm", "float32", "onert")["RMS_NORM"] == 3
    assert "RMS_NORM" not in names("rms norm", "float32", "tflite")


def test_a_file_says_what_it_is_and_aligns_its_weights():
    for target, identifier in (("circle", b"CIR0"), ("tflite", b"TFL3")):
        content = written("conv, grouped", "qint8", target)[2]
        start = np.frombuffer(content, np.uint8).ctypes.data
        assert content[4:8] == identifier
        assert {(buffer.data.ctypes.data - start) % 16 for buffer in File(content).model.buffers[1:]} == {0}
        assert content == write_circle(make("conv, grouped", "qint8")[0], target)


def test_unrolled_steps_share_their_weights():
    def build(m):
        from edgewright.ir.recurrent import lstm

        return lstm(m.x(20, 1, 256), m.w(64, 256), m.x(1, 64), m.x(1, 64))

    assert len(write_circle(make("long", "float32", build)[0])) < 3 * 64 * 256 * 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_bias_too_large_for_the_sum_runs_in_float(target):
    m = Maker("bias", "qint8")
    w = constant(np.full((2, 3, 3, 1), 100), quant=Quant.of(np.reshape([1e-9, 1e-3], (2, 1, 1, 1))))
    y = m.y(conv(m.x(1, 4, 4, 2), w, constant([5, 0], np.float32), Window.of((3, 3)), 2, True))
    graph = Graph(m.inputs, {"y": y})
    result = write_with_notes(graph, target)
    check(graph, m.feed, result.content, target)
    assert "run in float: conv" in result.notes[0]


@pytest.mark.parametrize("target", TARGETS)
def test_a_relus_zero_is_stored_as_zero(target):
    """luci's int8 kernels would give -127 for it."""
    graph, feed = make("relu", "qint8", lambda m: m.y(e.clip(convolution(m, (1, 9, 9, 3), 4, (3, 3)), 0)))
    (wanted,) = evaluate(graph, feed).values()
    for (got,) in run_everywhere(write_circle(graph, target), target, feed.values(), [wanted]).values():
        assert np.mean(got[wanted == -128] == -128) > 0.98


def test_a_refusal_names_the_operator_its_node_and_a_way_out():
    a, b = (placeholder([3], np.int32) for _ in range(2))
    with standing_for("ratio"):
        graph = Graph({"a": a, "b": b}, {"y": apply("div", a, b)})
    assert (lacking(graph, "onert"), lacking(graph, "luci")) == (["div on int32, in 'ratio'"], [])
    with pytest.raises(UnsupportedError, match=r"div on int32, in 'ratio'\nUse --runtime luci or native"):
        write_circle(graph)


def test_an_endless_loop_is_refused():
    x = placeholder([])
    _, y = loop(lambda _, total: [e.less(total, 9), e.add(total, 1)], [x], 1 << 40)
    with pytest.raises(UnsupportedError, match="a loop that is too long to unroll"):
        write_circle(Graph({"x": x}, {"y": y}))
