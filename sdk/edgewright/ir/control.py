"""Loops and branches that are decided as the model runs. Their bodies are closed graphs."""

from collections.abc import Callable, Sequence

import numpy as np

from edgewright.ir.elementwise import convert
from edgewright.ir.evaluator import evaluate
from edgewright.ir.graph import Array, Graph, Value, constant, placeholder
from edgewright.ir.operator import Type, apply_many, core, require
from edgewright.ir.tracing import subgraph, trace


def _types(values: Sequence[Value]) -> list[Type]:
    return [(value.shape, value.dtype) for value in values]


def _run(body: Graph, arrays: Sequence[Array]) -> list[Array]:
    return list(evaluate(body, dict(zip(body.inputs, arrays, strict=True))).values())


def _loop_type(limit: Value, go: Value, *inputs: Value, body: Graph, carried: int, bound: int) -> list[Type]:
    again, *results = body.outputs.values()
    flags = [((), np.dtype(np.int64)), ((), np.dtype(bool)), ((), np.dtype(bool))]
    require(_types([limit, go, again]) == flags, "a loop takes an int64 limit and boolean conditions")
    require(_types(results[:carried]) == _types(inputs[:carried]), "the loop's values change their shapes")
    stacks = [((bound, *value.shape), value.dtype) for value in results[carried:]]
    return [flags[0], *_types(inputs[:carried]), *stacks]


@core("loop", _loop_type)
def _loop(limit: Array, go: Array, *inputs: Array, body: Graph, carried: int, bound: int) -> list[Array]:
    state, step = list(inputs[:carried]), 0
    stacks = [np.zeros((bound, *v.shape), v.dtype) for v in list(body.outputs.values())[1 + carried :]]
    while go and step < min(int(limit), bound):
        go, *results = _run(body, [np.asarray(step), *state, *inputs[carried:]])
        state = results[:carried]
        for stack, row in zip(stacks, results[carried:], strict=True):
            stack[step] = row
        step += 1
    return [np.asarray(step), *state, *stacks]


def loop(
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    bound: int,
    limit: Value | None = None,
    go: Value | None = None,
) -> list[Value]:
    """Calls `step(index, *state)` while it says so, at most `bound` and at most `limit` times.

    A step gives [go on, *new state, *rows]. The loop gives [steps taken, *last state, *stacks], where each
    stack has `bound` rows, and zeros after the last step.
    """
    state = [convert(value, None) for value in state]
    parameters = [placeholder((), np.int64), *(placeholder(value.shape, value.dtype) for value in state)]
    body, captured = trace(step, parameters)
    inputs = [limit or constant(bound, np.int64), go or constant(True), *state, *captured]
    return apply_many("loop", inputs, {"body": body, "carried": len(state), "bound": bound})


def _branch_type(condition: Value, *inputs: Value, then: Graph, otherwise: Graph) -> list[Type]:
    require(not condition.rank and condition.dtype == bool, "a branch takes one boolean")
    first, second = (list(graph.outputs.values()) for graph in (then, otherwise))
    require(_types(first) == _types(second), f"the branches give different shapes: {first} and {second}")
    return _types(first)


@core("branch", _branch_type)
def _branch(condition: Array, *inputs: Array, then: Graph, otherwise: Graph) -> list[Array]:
    return _run(then if condition else otherwise, inputs)


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Runs only one of the two. Both of the node's graphs take all its inputs after the condition."""
    traced = {"then": trace(then, []), "otherwise": trace(otherwise, [])}
    inputs = list(dict.fromkeys(value for _, captured in traced.values() for value in captured))
    bodies = {}
    for name, (body, captured) in traced.items():
        own = dict(zip(captured, body.inputs.values(), strict=True))
        parameters = [own.get(value) or placeholder(value.shape, value.dtype) for value in inputs]
        bodies[name] = subgraph(parameters, list(body.outputs.values()))
    return apply_many("branch", [condition, *inputs], bodies)
