"""The graph and its rewriter."""

import numpy as np
import pytest

from edgewright.ir import Quant, constant, evaluate, placeholder
from edgewright.ir.elementwise import add, convert, exp, mul, neg, sub, tanh
from edgewright.ir.operator import apply, standing_for
from edgewright.ir.rewrite import Const, Op, decompose, rewrite, rule
from edgewright.ir.strides import Strided
from edgewright.passes import channels_last, simplify
from graphs.checks import assert_same, graph_of, operators


@rule(Op("neg", Op("neg", "x")))
def double_negation(x):
    return x


@rule(Op("add", "a", Op("neg", "b")))
def subtraction(a, b):
    return sub(a, b)


def test_constants_fold_as_they_are_made():
    assert add(constant([1.0, 2.0]), 3).array.tolist() == [4, 5]


def test_rules_run_until_none_matches():
    x = y = placeholder([3])
    for _ in range(7):
        y = neg(y)
    graph = rewrite(graph_of(y), [double_negation])
    assert graph.outputs["y0"].producer.inputs == (x,)


def test_commutative_operators_match_either_way():
    a, b = placeholder([3]), placeholder([3])
    source = graph_of(add(neg(b), a), add(b, neg(a)))
    graph = rewrite(source, [subtraction])
    assert operators(graph) == {"sub": 2}
    assert_same(graph, source)


def test_a_value_that_others_use_is_not_swallowed():
    inner = neg(placeholder([3]))
    source = graph_of(neg(inner), inner)
    assert rewrite(source, [double_negation]) is source


def test_a_repeated_name_means_one_value_and_const_a_constant():
    a, b = placeholder([3]), placeholder([3])
    square = rule(Op("mul", "x", "x"))(lambda x: exp(x))
    scaled = rule(Op("mul", "x", Const("c")))(lambda x: tanh(x))
    graph = rewrite(graph_of(mul(a, a), mul(a, b), mul(2, b)), [square, scaled])
    assert [y.op for y in graph.outputs.values()] == ["exp", "mul", "tanh"]


def test_a_replacement_stands_for_all_that_it_replaced():
    with standing_for("first"):
        negated = neg(placeholder([3]))
    with standing_for("second"):
        y = add(placeholder([3]), negated)
    y.name = "sum"
    new = rewrite(graph_of(y), [subtraction]).outputs["y0"]
    assert (new.op, new.name, new.producer.sources) == ("sub", "sum", ("first", "second"))


def test_float_rules_leave_quantized_nodes_alone():
    quant = Quant.of(0.1)
    source = graph_of(apply("neg", apply("neg", convert(placeholder([3]), quant), quant=quant), quant=quant))
    assert rewrite(source, [double_negation]) is source


def test_decomposition_stops_at_what_is_kept():
    source = graph_of(apply("silu", placeholder([3])))
    assert operators(decompose(source, lambda node: node.op == "sigmoid")) == {"sigmoid": 1, "mul": 1}
    assert_same(decompose(source, lambda node: False), source)


def test_a_graph_deeper_than_the_stack():
    y = placeholder([1])
    for _ in range(3000):
        y = add(y, 1)
    assert evaluate(channels_last(simplify(graph_of(y))), {"x0": np.zeros(1)})["y0"] == 3000


@pytest.mark.parametrize("shape", [(4, 30), (2, 2, 5, 6), (20, 1, 3, 2), (120,)])
def test_strides_find_the_elements_of_a_view(shape):
    elements = np.arange(120).reshape(6, 4, 5)
    view = Strided.of(elements.shape).transposed((1, 2, 0)).reshaped(shape)
    runs = [run for axis in view.axes for run in axis]
    found = sum(np.ix_(*(np.arange(run.size) * run.stride for run in runs)))
    np.testing.assert_array_equal(found.reshape(shape), elements.transpose(1, 2, 0).reshape(shape))


def test_strides_refuse_a_reshape_across_runs():
    assert Strided.of((2, 3)).transposed((1, 0)).reshaped((2, 3)) is None
