"""What the random graphs do not reach of the ONNX writer: other types, control flow, and names."""

import numpy as np
import pytest

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import Graph, constant, evaluate, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir.control import branch, loop
from edgewright.ir.linear import Window, conv, matmul, pool
from edgewright.ir.movement import pad, reshape, sliced
from edgewright.ir.operator import apply, standing_for
from edgewright.ir.ordering import accumulate, scatter, top
from edgewright.ir.reductions import reduce
from edgewright.passes import channels_last
from graphs.checks import assert_all_close, graph_of, inputs_for, normal, operators, run_as_onnx, weights


def check(*results):
    graph = graph_of(*results)
    inputs = inputs_for(graph)
    assert_all_close(run_as_onnx(graph, inputs), evaluate(graph, inputs))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_integer_arithmetic(dtype):
    a, b = placeholder([4, 9], dtype), placeholder([9], dtype)
    binary = (e.add, e.sub, e.mul, e.maximum, e.less, e.equal, e.bit_xor)
    check(
        *(op(a, b) for op in binary),
        *(op(a, 3) for op in (e.div, e.fmod, e.shift_left, e.shift_right)),
        e.where(e.less(a, b), a, b),
        e.clip(a, 3),
        pad(a, [(1, 0), (0, 2)], 5),
        reduce(a, "max", [0]),
        accumulate(a, "sum", 1),
        top(a, 3, True),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_narrow_products_are_exact(dtype):
    x = e.mul(placeholder([1, 3, 5, 5], dtype), 60 if dtype == "int16" else 1)
    w, window = constant(normal(4, 3, 3, 3) * 30, np.int8), Window.of([3, 3], pads=[(1, 1), (0, 1)])
    check(conv(x, w, None, window), matmul(x, constant(normal(5, 2) * 30, np.int8)), pool(x, "max", window))


def test_other_operators():
    x, flags = placeholder([5, 3]), placeholder([5, 3], bool)
    check(
        e.saturate(e.mul(x, 200), 3, -128, 127, np.int8),
        e.clip(e.div(x, 0), 1),
        *(apply(op, e.mul(x, size)) for op in ("expm1", "log1p") for size in (0.1, 1e-20)),
        e.where(flags, e.bit_not(flags), flags),
        reduce(sliced(flags, {0: slice(0)}), "max", [0]),
        accumulate(x, "prod", 0),
        *(scatter(x, constant([3, -1]), weights(2, 3), kind) for kind in ("set", "sum", "max")),
    )


@pytest.mark.parametrize("limit", [0, 2, 9])
def test_loops_and_branches(limit):
    x, offset = placeholder([3]), placeholder([3])

    def step(index, total):
        (result,) = branch(e.less(index, 1), lambda: [e.add(total, offset)], lambda: [total])
        return [e.less(index, 3), e.mul(result, 2), result]

    check(*loop(step, [x], 6, constant(limit, np.int64)))


def test_any_value_may_be_an_output():
    x = placeholder([2])
    y = e.neg(x)
    graph = Graph({"x": x}, {"x": x, "again": x, "Neg_output": y, "twin": y, "fixed": weights(2)})
    assert_all_close(run_as_onnx(graph, inputs_for(graph)), evaluate(graph, inputs_for(graph)))


def test_names_survive_and_channels_last_leaves_no_trace():
    with standing_for("stem"):
        wide = conv(placeholder([1, 3, 6, 6]), weights(16, 3, 3, 3), None, Window.of([3, 3]))
    wide.name = "features"
    turned = channels_last(graph_of(e.clip(wide, 0)))
    assert operators(turned)["transpose"] == 2
    first, second = write_onnx(turned).graph.node
    assert (first.op_type, first.name, first.output[0], second.op_type) == (
        "Conv",
        "stem",
        "features",
        "Relu",
    )


def test_an_operator_that_onnx_lacks_is_named():
    with standing_for("bits"):
        y = apply("bitcast", reshape(placeholder([2]), [1, 2]), dtype=np.dtype(np.int32))
    with pytest.raises(UnsupportedError, match=r"bitcast \(bits\)"):
        write_onnx(graph_of(y))
