"""Greedy non-maximum suppression."""

from dataclasses import replace

import numpy as np

from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.control import loop
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.operator import OPERATORS, apply_many, composite
from edgewright.ir.ordering import top


def _overlaps(boxes: Value, image: Term, a: Term, b: Term, threshold: Value) -> Term:
    one, other = ([at(boxes, image, box, k) for k in range(4)] for box in (a, b))
    height, width = ((one[k + 2].min(other[k + 2]) - one[k].max(other[k])).max(0) for k in (0, 1))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)]
    shared = height * width
    return shared / (areas[0] + areas[1] - shared) > threshold


def _best(scores: Value) -> tuple[Value, Value]:
    """The best box, and whether it is still a candidate."""
    best = m.reshape(top(scores, 1, largest=True), ())
    return best, e.less(-np.inf, m.gather(scores, best, 0))


@composite("suppress")
def _suppress(
    boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value, bound: int
) -> list[Value]:
    batch, classes, size = scores.shape
    candidates = m.reshape(e.where(e.less(floor, scores), scores, -np.inf), (batch * classes, size))

    def one_class(group: Value) -> list[Value]:
        def pick(_: Value, left: Value, best: Value) -> list[Value]:
            def survivor(box: Term) -> Term:
                gone = box.equals(best) | _overlaps(boxes, Term(group) / classes, box, Term(best), overlap)
                return gone.choose(-np.inf, at(left, box))

            rest = index_map([size], survivor)
            following, any_left = _best(rest)
            return [any_left, rest, following, best]

        left = m.gather(candidates, group, 0)
        best, any_left = _best(left)
        taken, _, _, picked = loop(pick, [left, best], bound, limit, any_left)
        return [constant(True), taken, picked]

    return loop(one_class, [], batch * classes)[1:]


def _compute(
    boxes: Array, scores: Array, limit: Array, overlap: Array, floor: Array, bound: int
) -> list[Array]:
    """The same on a shrinking list of candidates. Evaluating the loops would take a detector minutes."""
    rows = scores.reshape(-1, scores.shape[-1])
    taken, picked = np.zeros(len(rows), np.int64), np.zeros((len(rows), bound), np.int64)
    for group, row in enumerate(rows):
        lows, highs = np.split(boxes[group // scores.shape[1]].T, 2)
        areas, left = (highs - lows).prod(0), np.argsort(-row, kind="stable")[: np.sum(row > floor)]
        while left.size and taken[group] < min(limit.item(), bound):
            best, left = left[:1], left[1:]
            sides = np.minimum(highs[:, left], highs[:, best]) - np.maximum(lows[:, left], lows[:, best])
            shared = np.maximum(sides, 0).prod(0)
            left = left[~(shared / (areas[left] + areas[best] - shared) > overlap)]
            picked[group, taken[group]] = best[0]
            taken[group] += 1
    return [taken, picked]


OPERATORS["suppress"] = replace(OPERATORS["suppress"], compute=_compute)


def suppress(
    boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value, bound: int
) -> list[Value]:
    """For each image and class: how many boxes are kept, and which, best first, in a row of `bound`.

    `boxes` is [images, N, 4], each with its lower corner first, and `scores` [images, classes, N]. At most
    `limit` boxes are kept, of those that score above `floor` and overlap no kept one by more than `overlap`.
    """
    return apply_many("suppress", (boxes, scores, limit, overlap, floor), {"bound": bound})
