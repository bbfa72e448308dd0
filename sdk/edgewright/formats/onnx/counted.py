"""Tensors whose size depends on the data, such as NonZero's: a buffer as large as can be needed, and a count.

Such a tensor can go on through any operator that treats its rows apart from each other.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.errors import InputError, UnsupportedError
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.graph import Array, Graph, Value, placeholder

# These either keep the rows apart and in order, or else change how many there are, which `carry` notices.
ROW_BY_ROW = re.compile(
    "Abs|Add|And|Cast|CastLike|Ceil|Clip|Div|Equal|Exp|Floor|(Greater|Less)(OrEqual)?|Log|Max|Min|Mod|Mul|Neg|"
    "Not|Or|Pow|Relu|Round|Sigmoid|Sqrt|Sub|Tanh|Where|(Arg|Reduce)(Max|Min)|ReduceMean|ReduceSum|"
    "Concat|Expand|Flatten|Gather|GatherND|Identity|Reshape|Slice|Split|Squeeze|Transpose|Unsqueeze"
)


@dataclass(frozen=True)
class Counted:
    buffer: Value
    axis: int
    count: Value  # an int64 scalar

    def cleared(self) -> Value:
        """The buffer, with zeros after the count."""
        rows = np.arange(self.buffer.shape[self.axis]).reshape(-1, *[1] * (self.buffer.rank - 1 - self.axis))
        return e.where(e.less(rows, self.count), self.buffer, 0)


def counted(buffer: Value, axis: int, count: Value) -> Value | Counted:
    """A count that is known at build time makes a plain tensor."""
    if count.data is not None:
        return m.sliced(buffer, {axis: slice(int(count.data))})
    return Counted(buffer, axis, count)


def carry(op: str, inputs: Sequence[Any], apply: Callable[[list[Any]], list[Value]]) -> list[Counted]:
    """Applies an operator to the buffers, and finds where their rows went by trying it with one row more."""
    first = next(item for item in inputs if isinstance(item, Counted))
    bound = first.buffer.shape[first.axis]
    refusal = UnsupportedError(
        f"{op} cannot take a tensor whose size depends on the data in this way; "
        "cut the model before this node (onnx.utils.extract_model), and do the rest in your program"
    )
    if not ROW_BY_ROW.fullmatch(op) or any(
        isinstance(i, Counted) and i.count is not first.count for i in inputs
    ):
        raise refusal
    gathers = op.startswith("Gather")
    # Stale rows must not be taken for indices.
    buffers = [(i.cleared() if gathers else i.buffer) if isinstance(i, Counted) else i for i in inputs]
    try:
        results = apply(buffers)
        trials = [apply([_resized(item, bound + more) for item in inputs]) for more in (1, 2**10)]
    except InputError:
        raise refusal from None
    axes = []
    for result, *longer in zip(results, *trials, strict=True):
        moved = [axis for axis in range(result.rank) if longer[0].shape[axis : axis + 1] == (bound + 1,)]
        moved = [axis for axis in moved if result.shape[axis] == bound]
        if (
            len(moved) != 1
            or longer[1].shape[moved[0]] != bound + 2**10
            or _mixes(op, first, result, moved[0])
        ):
            raise refusal
        axes += moved
    return [Counted(result, axis, first.count) for result, axis in zip(results, axes, strict=True)]


def _resized(item: Any, rows: int) -> Any:
    if not isinstance(item, Counted):
        return item
    shape = item.buffer.shape
    return placeholder((*shape[: item.axis], rows, *shape[item.axis + 1 :]), item.buffer.dtype)


def _mixes(op: str, source: Counted, result: Value, axis: int) -> bool:
    """Whether rows were reordered, although their number stayed."""
    if op in ("Reshape", "Flatten"):
        return bool(np.prod(result.shape[:axis]) != np.prod(source.buffer.shape[: source.axis]))
    return result.op == "slice" and op == "Slice" and result.producer.attrs["ranges"][axis].step != 1


def padded(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Another runtime's outputs as the graph gives them: with zeros up to the bound, and with the counts."""
    results = dict(outputs)
    for name, (count, axis) in graph.counts.items():
        results[count] = np.asarray(outputs[name].shape[axis], np.int64)
        sizes = zip(graph.outputs[name].shape, outputs[name].shape, strict=True)
        results[name] = np.pad(outputs[name], [(0, bound - size) for bound, size in sizes])
    return {name: results[name] for name in graph.outputs}


def trimmed(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs as the source model gives them: cut to their counts, and without those."""
    results = dict(outputs)
    for name, (count, axis) in graph.counts.items():
        results[name] = outputs[name].take(range(int(results.pop(count))), axis)
    return results
