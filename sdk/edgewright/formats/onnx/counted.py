"""Tensors whose size depends on the data, such as NonZero's: a buffer as large as can be needed, and a count.

`carrying` takes such a tensor through further operators.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.formats.onnx.sizes import folded, size_of
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import at, index_map
from edgewright.ir.graph import Array, Graph, Value, constant
from edgewright.ir.ordering import accumulate, scatter


@dataclass(frozen=True)
class Counted:
    """The buffer's rows after the count may hold anything."""

    buffer: Value
    axis: int
    count: Value  # an int64 scalar

    @property
    def bound(self) -> int:
        return self.buffer.shape[self.axis]

    def used(self) -> Value:
        """Whether each row comes before the count."""
        return index_map([self.bound], lambda row: row < self.count)

    def filled(self, number: e.Operand) -> Value:
        """The buffer, with this after the count."""
        used = m.reshape(self.used(), (-1, *[1] * (self.buffer.rank - 1 - self.axis)))
        return e.where(used, self.buffer, number)


def counted(buffer: Value, axis: int, count: Value) -> Value | Counted:
    """The buffer is cut to the most that the count can be. One known at build time makes a plain tensor."""
    size, bound = size_of(count), buffer.shape[axis]
    count = folded(count if size.low >= 0 and size.high <= bound else e.clip(count, 0, bound))
    buffer = m.sliced(buffer, {axis: slice(size_of(count).high)})
    return Counted(buffer, axis, count) if count.data is None else buffer


def buffer_of(item: Any) -> Any:
    return item.buffer if isinstance(item, Counted) else item


def insisted(x: Value, condition: Value) -> Value:
    """x, in a run where the condition holds. Any other run fails, as on an index outside a tensor."""
    condition = folded(condition)
    if condition.data is not None and condition.data:
        return x
    return m.gather(m.reshape(x, (1, *x.shape)), e.cast(e.bit_not(condition), np.int64), 0)


def true_places(flags: Value) -> tuple[Value, Value]:
    """Where a list of booleans is true, and then zeros; and how many are true."""
    if flags.data is not None or not flags.size:
        found = np.flatnonzero(flags.array if flags.size else [])
        return constant(found), constant(found.size)
    size, totals = flags.size, accumulate(e.cast(flags, np.int64), "sum", 0)
    # The others all go to one spare place. No table of the places is kept, since a detector has millions.
    targets = e.where(flags, e.sub(totals, 1), size)
    own = index_map([size], lambda i: at(flags, i).choose(i, 0))
    places = scatter(m.expand(constant(0, np.int64), [size + 1]), targets, own)
    return m.sliced(places, {0: slice(size)}), m.gather(totals, constant(-1), 0)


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
