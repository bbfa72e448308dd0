"""How far two right implementations of a model may differ on the self-check's inputs."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from edgewright.errors import EdgeError
from edgewright.ir import Array, Graph, Node, constant, evaluate
from edgewright.ir.evaluator import evaluate_node
from edgewright.ir.integer import load, reproducible, store
from edgewright.ir.linear import macs
from edgewright.ir.operator import apply_many
from edgewright.ir.rewrite import subgraphs
from edgewright.measure.source import Arrays, stream
from edgewright.quantize.criteria import differences

_NUDGE = 1e-5  # of an input
_SHAKE = 1e-4  # of a float layer's largest value: about a hundred times what kernels differ by
_SIGNS = np.array([-1, 1], np.float32)
_MOST_TRIALS = 16
_CHEAP_MACS = 1e8  # a larger model gets only two trials
_ENOUGH_ERRORS = 24


def on_knife_edge(graph: Graph, feeds: Sequence[Arrays], outputs: Sequence[Arrays]) -> tuple[str, ...]:
    """The outputs that jump when the inputs move by a few roundings, as a top-k of near-equal scores does.

    Two right implementations differ on those. Only a model that decides something from real numbers has any.
    """
    if not any(map(_decides, graph.nodes)) or any(node.quantized for node in graph.nodes):
        return ()
    random = np.random.default_rng(1)

    def nudged(array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        return np.asarray(array * random.normal(1, _NUDGE, array.shape), array.dtype)

    jumps = set()
    for _ in range(2):
        moved = [{name: nudged(array) for name, array in feed.items()} for feed in feeds]
        for before, after in zip(
            outputs, stream(graph, lambda feed: evaluate(graph, feed), moved), strict=True
        ):
            for name, array in before.items():
                a, b = array.astype(np.float64), after[name].astype(np.float64)
                smooth = 100 * _NUDGE * np.abs(a[np.isfinite(a)]).max(initial=0) * (array.dtype.kind == "f")
                if differences(a, b).max(initial=0) > smooth:
                    jumps.add(name)
    return tuple(name for name in graph.outputs if name in jumps)


def _decides(node: Node) -> bool:
    reads_reals = any(value.dtype.kind == "f" and value.data is None for value in node.inputs)
    steps = node.op in ("floor", "ceil", "rint", "sign", "loop", "branch")
    return reads_reals and (steps or any(value.dtype.kind != "f" for value in node.outputs))


@np.errstate(all="ignore")
def rounding_spread(graph: Graph, feeds: Sequence[Arrays], outputs: Sequence[Arrays]) -> dict[str, float]:
    """The most that each output of a mixed model moves, in its stored numbers, when its float layers shake.

    A float layer differs from board to board in its last bits. That flips some of the roundings after it, and
    later layers spread those. An output is left out if the trials gave too few errors to tell their size.
    """
    if any(inner.quantized for inner in _nested(graph)):
        return {}
    errors: dict[str, list[Array]] = {name: [] for name in outputs[0]}
    trials = _MOST_TRIALS if sum(map(macs, graph.nodes)) <= _CHEAP_MACS else 2
    with contextlib.suppress(EdgeError):  # such as an index that was shaken too far
        for trial in range(trials):
            # Trials come in opposite pairs, so a rounding that is near a tie flips in one of the two.
            shaken = partial(_shaken, np.random.default_rng(trial // 2), (-1) ** trial)
            runs = stream(graph, partial(evaluate, graph, run_node=shaken), feeds)
            for name, found in errors.items():
                before, after = (np.array([run[name] for run in side], float) for side in (outputs, runs))
                found.append(differences(before, after))
            if trial % 2 and all(map(_is_enough, errors.values())):
                break
    return {name: float(np.max(found, initial=0)) for name, found in errors.items() if _is_enough(found)}


def _nested(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in subgraphs(node).values():
            yield from (*body.nodes, *_nested(body))


def _shaken(random: np.random.Generator, sign: int, node: Node, arrays: Sequence[Array]) -> list[Array]:
    def shake(array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        size = sign * _SHAKE * np.abs(array[np.isfinite(array)]).max(initial=0)
        return np.asarray(array + size * random.choice(_SIGNS, array.shape), array.dtype)

    if reproducible(node):
        return evaluate_node(node, arrays)
    if not any(value.quant for value in node.outputs):
        return list(map(shake, evaluate_node(node, arrays)))
    reals = [load(constant(array), value.quant) for array, value in zip(arrays, node.inputs, strict=True)]
    results = zip(apply_many(node.op, reals, node.attrs), node.outputs, strict=True)
    return [store(constant(shake(real.array)), value.quant).array for real, value in results]


def _is_enough(trials: Sequence[Array]) -> bool:
    """Errors count by their size, so a softmax with one large class gives about one a trial."""
    squares = np.square(trials)
    return len(trials) >= _MOST_TRIALS or bool(squares.sum() ** 2 > _ENOUGH_ERRORS * np.square(squares).sum())
