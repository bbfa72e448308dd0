"""Loops, branches, sorts and scans as straight lines of operators, which every runtime takes."""

import numpy as np

from edgewright.formats.circle.lower_shapes import around
from edgewright.formats.circle.lowering import lowers
from edgewright.ir import elementwise as e
from edgewright.ir.graph import Graph, Node, Value, constant
from edgewright.ir.limits import MAX_UNROLLED_STEPS
from edgewright.ir.movement import concat, gather, reshape, sliced
from edgewright.ir.ordering import top
from edgewright.ir.reductions import reduce
from edgewright.ir.rewrite import remake, transform
from edgewright.ir.tracing import inline
from edgewright.targets.runtimes import Runtime

JOINS = {"sum": e.add, "prod": e.mul, "max": e.maximum, "min": e.minimum}
MAX_GUESSED_STEPS = 256  # of a loop that may stop early, a scatter, or the rounds of a sort
MAX_COMPARISONS = 1 << 22


def unroll(graph: Graph) -> Graph:
    """Every step and both branches run, and SELECT keeps the results that count. A long loop stays."""

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op == "branch":
            bodies = (_harmless(unroll(node.attrs[name])) for name in ("then", "otherwise"))
            return [
                _pick(inputs[0], *pair) for pair in zip(*(inline(b, inputs[1:]) for b in bodies), strict=True)
            ]
        return _unrolled(*inputs, **node.attrs) if node.op == "loop" else None

    return transform(graph, visit)


def _pick(condition: Value, a: Value, b: Value) -> Value:
    return e.where(condition, a, b) if condition.data is None else a if condition.data else b


def _harmless(body: Graph) -> Graph:
    """A step whose result is dropped may still compute any index."""

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "gather" or inputs[1].data is not None:
            return None
        size = inputs[0].shape[node.attrs["axis"]]
        return remake(node, [inputs[0], e.clip(e.cast(inputs[1], np.int32), -size, size - 1)])

    return transform(body, visit)


def _unrolled(
    limit: Value, go: Value, *inputs: Value, body: Graph, carried: int, bound: int
) -> list[Value] | None:
    if not 0 < bound <= MAX_UNROLLED_STEPS:
        return None
    body, state, taken = _harmless(unroll(body)), list(inputs[:carried]), constant(0, np.int64)
    stacks: list[list[Value]] = [[] for _ in range(len(body.outputs) - 1 - carried)]
    for step in range(bound):
        go = e.bit_and(go, e.less(step, limit))
        if go.data is None and bound > MAX_GUESSED_STEPS:
            return None
        taken = e.add(taken, e.cast(go, np.int64))
        again, *results = inline(body, [constant(step, np.int64), *state, *inputs[carried:]])
        state = [_pick(go, new, old) for new, old in zip(results, state, strict=False)]
        for stack, row in zip(stacks, results[carried:], strict=True):
            stack.append(reshape(_pick(go, row, constant(np.zeros(row.shape, row.dtype))), (1, *row.shape)))
        go = e.bit_and(go, again)
    return [taken, *state, *(concat(stack, 0) for stack in stacks)]


@lowers("accumulate")
def _accumulate(node: Node, _: Runtime) -> Value:
    """Each round joins every element to the one twice as far back as in the last."""
    rows, join, reach = around(node.inputs[0], node.attrs["axis"]), JOINS[node.attrs["kind"]], 1
    while reach < rows.shape[1]:
        done, later, earlier = (
            sliced(rows, {1: part}) for part in (slice(reach), slice(reach, None), slice(-reach))
        )
        rows, reach = concat([done, join(later, earlier)], 1), 2 * reach
    return reshape(rows, node.output.shape)


@lowers("top")
def _top(node: Node, _: Runtime) -> Value | None:
    x, y, count = node.inputs[0], node.output, node.attrs["count"]
    size = x.shape[-1]
    rows, places = reshape(x, (-1, size)), constant(np.arange(size), np.float32)
    if x.dtype != np.float32:
        if count > 1 or size >= 1 << 24:
            return None
        best = reduce(rows, "max" if node.attrs["largest"] else "min", [1])
        return reshape(top(e.cast(e.equal(rows, best), np.float32), 1, True), y.shape)
    if not node.attrs["largest"]:
        return top(e.neg(x), count, True)
    if count == 1:
        return reshape(top(rows, 1, True), y.shape)
    if x.size * size <= MAX_COMPARISONS and count > 4:
        # An element's rank is the number that beat it, and the earlier of two equal ones wins.
        own, other = reshape(rows, (-1, 1, size)), reshape(rows, (-1, size, 1))
        earlier = constant(~np.tri(size, dtype=bool))
        beaten = e.bit_or(e.less(own, other), e.bit_and(e.equal(own, other), earlier))
        ranks = reduce(e.cast(beaten, np.float32), "sum", [1])
        found = e.where(e.equal(ranks, np.arange(count)[:, None]), places, 0)
        return reshape(e.cast(reduce(found, "sum", [2]), np.int64), y.shape)
    if count > MAX_GUESSED_STEPS:
        return None
    picks, left = [], constant(np.ones(rows.shape, bool))
    for _round in range(count):
        best = reduce(e.where(left, rows, -np.inf), "max", [1])
        # onert's maximum starts from the lowest finite number, so -inf needs the second test.
        wins = e.bit_and(left, e.bit_or(e.equal(rows, best), e.less_equal(best, np.finfo(np.float32).min)))
        picks.append(top(e.cast(wins, np.float32), 1, True))
        left = e.bit_and(left, e.bit_not(e.equal(e.cast(picks[-1], np.float32), places)))
    return reshape(concat(picks, 1), y.shape)


@lowers("scatter")
def _scatter(node: Node, _: Runtime) -> Value | None:
    (x, indices, updates), how = node.inputs, node.attrs["kind"]
    size = x.shape[0]
    if indices.data is not None and (how == "set" or len(set(indices.data % size)) == indices.size):
        sources = np.arange(size)
        sources[indices.data] = size + np.arange(indices.size)
        new = updates if how == "set" else JOINS[how](gather(x, constant(indices.data % size), 0), updates)
        return gather(concat([x, new], 0), constant(sources, np.int32), 0)
    if indices.size > MAX_GUESSED_STEPS:
        return None
    rows = np.arange(size).reshape(size, *[1] * (x.rank - 1))
    for place in range(indices.size):
        index, update = (sliced(each, {0: slice(place, place + 1)}) for each in (indices, updates))
        here = e.bit_or(e.equal(index, rows), e.equal(index, rows - size))
        x = e.where(here, update if how == "set" else JOINS[how](x, update), x)
    return x
