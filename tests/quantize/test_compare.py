"""A collapse cannot pass, wherever it hides."""

import json

import numpy as np
import pytest

from edgewright.errors import EdgeError
from edgewright.ir import Graph, Quant, evaluate, placeholder
from edgewright.ir.elementwise import convert, mul
from edgewright.ir.movement import concat, reshape, transpose
from edgewright.measure.classes import top_classes
from edgewright.measure.compare import Criteria, compare

RNG = np.random.default_rng(0)


def judged(expected, actual, snr_db=None):
    """Both as [run, ...]."""
    value = placeholder(expected.shape[1:], expected.dtype)
    criteria = Criteria.of(Graph({"x": value}, {"y": value}), snr_db)
    return compare(criteria, [{"y": y} for y in expected], [{"y": y} for y in actual])


@pytest.mark.parametrize(
    "arrange",
    [
        lambda y: y,
        lambda y: transpose(y, (0, 2, 1)),
        lambda y: reshape(transpose(y, (0, 2, 1)), (1, -1)),
        lambda y: mul(y, 2),
        lambda y: concat([y, y], 2),
    ],
)
@pytest.mark.parametrize("snr_db", [None, 20])
def test_lost_scores_fail_beside_large_boxes(arrange, snr_db):
    boxes, scores = placeholder((1, 4, 30)), placeholder((1, 2, 30))
    graph = Graph({"boxes": boxes, "scores": scores}, {"y": arrange(concat([boxes, scores], 1))})
    inputs = {"boxes": 640 * RNG.random(boxes.shape), "scores": 0.05 * RNG.random(scores.shape)}
    criteria = Criteria.from_json(json.loads(json.dumps(Criteria.of(graph, snr_db).to_json())))
    right, lost = evaluate(graph, inputs), evaluate(graph, inputs | {"scores": np.zeros(scores.shape)})
    assert compare(criteria, [right], [right]).ok
    verdicts = compare(criteria, [right], [lost]).verdicts
    assert {verdict.ok for verdict in verdicts} == {True, False}


def test_float_is_held_to_a_ten_thousandth_of_the_largest_value():
    y = np.float32([[10, 1, 0]])
    assert judged(y, y + 0.0009).ok
    with pytest.raises(EdgeError, match=r"y: off by 1\.1e-04"):
        judged(y, y + 0.0011).require()


@pytest.mark.parametrize("snr_db", [None, 20])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_one_unexpected_nan_fails_and_an_expected_one_passes(snr_db, odd):
    y = RNG.standard_normal((32, 10))
    spoilt = y.copy()
    spoilt[7, 3] = odd
    assert not judged(y, spoilt, snr_db).ok
    assert not judged(spoilt, y, snr_db).ok
    assert judged(spoilt, spoilt, snr_db).ok
    json.dumps(judged(y, spoilt, snr_db).to_json(), allow_nan=False)


def test_a_shared_offset_hides_no_collapse():
    logits = RNG.standard_normal((16, 100)) - 30
    assert judged(logits, logits + 0.05 * RNG.standard_normal(logits.shape), 20).ok
    assert not judged(logits, np.full_like(logits, -30), 20).ok


def test_one_odd_sample_in_sixteen_is_forgiven_but_not_two():
    y = RNG.standard_normal((16, 100))
    assert judged(y, y * (np.arange(16) >= 1)[:, None], 20).ok
    assert not judged(y, y * (np.arange(16) >= 2)[:, None], 20).ok


def test_indices_are_right_or_wrong():
    y = np.arange(1000, 1100)[None]
    assert not judged(y, y + (y == 1000)).ok
    assert judged(y, y + (y == 1000), 20).ok
    assert not judged(y, y + 1, 20).ok


def test_a_wrong_shape_fails():
    assert "expected [4], got [2, 2]" in judged(np.ones((1, 4)), np.ones((1, 2, 2))).summary


def test_stored_integers_are_compared_as_real_numbers():
    x = placeholder((100,))
    graph = Graph({"x": x}, {"y": convert(x, Quant.of(1 / 255, -128))})
    real = RNG.random(100)
    (verdict,) = compare(Criteria.of(graph), [{"y": real}], [evaluate(graph, {"x": real})]).verdicts
    assert verdict.snr_db == pytest.approx(48, abs=2)


def test_top_classes():
    assert top_classes(np.float32([[0.25, 0.75]]), ["a", "b"]) == [("b", 0.75), ("a", 0.25)]
    assert top_classes(np.log([[4, 12]]), ["a", "b"], 1) == [("b", pytest.approx(0.75))]
    with pytest.raises(EdgeError, match="3 labels"):
        top_classes(np.ones((1, 2)), ["a", "b", "c"])
