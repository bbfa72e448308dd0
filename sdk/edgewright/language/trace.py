"""Records what an application does to one block, as statements over values of the IR.

Every shape in a record is fixed. Where one depends on whether a block is the last, the code is recorded
twice, under a branch: so the interior never pays for the edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewright.ir.graph import Node, Shape, Value, ancestors, placeholder
from edgewright.ir.operator import ShapeError
from edgewright.language.blocks import Block, value_of
from edgewright.language.places import Counter, Machine, Names, Place, mentions
from edgewright.language.refusals import KernelError
from edgewright.simd.index import Index, Sum, variable

LONGEST_UNROLLED = 64


@dataclass(frozen=True, eq=False)
class Store:
    place: Place
    value: Value


@dataclass(frozen=True, eq=False)
class Update:
    """Gives variables their next values, all at once."""

    values: dict[Value, Value]


@dataclass(frozen=True, eq=False)
class Loop:
    counter: str
    steps: range
    body: list[Statement]
    known: list[Value]  # before it starts


@dataclass(frozen=True, eq=False)
class Branch:
    index: Sum
    interior: list[Statement]
    edge: list[Statement]  # where the index is zero
    share: float  # of the times that it is


Statement = Store | Update | Loop | Branch


def results(statements: Sequence[Statement]) -> Iterator[Value]:
    """Every value that the statements put somewhere."""
    for each in statements:
        if isinstance(each, Store):
            yield each.value
        elif isinstance(each, Update):
            yield from each.values.values()
        else:
            yield from results(each.body if isinstance(each, Loop) else each.interior + each.edge)


def mean_cost(statements: Sequence[Statement], cost: Callable[[Node], float]) -> float:
    """The sum of `cost` over the nodes that run, for the average block."""
    total = 0.0
    for each in statements:
        if isinstance(each, Loop):
            total += len(each.steps) * mean_cost(each.body, cost)
        elif isinstance(each, Branch):
            total += (1 - each.share) * mean_cost(each.interior, cost) + each.share * mean_cost(
                each.edge, cost
            )
    plain = [each for each in statements if isinstance(each, Store | Update)]
    return total + sum(map(cost, ancestors(results(plain))))


class _Undecided(BaseException):
    """Goes up to the loop that can decide, past any handler of the user's."""


class _Reshaped(ShapeError):
    pass


class Trace(Machine):
    """The outer level counts in the variables o0, o1 and so on, and loops in k0, k1 and so on."""

    def __init__(
        self, outer: Shape, run: Callable[[Machine, tuple[Index, ...]], None], probing: bool
    ) -> None:
        self.probing = probing
        self.loads: dict[Value, Place] = {}
        self.statements: list[Statement] = []
        self._ranges = {f"o{axis}": range(size) for axis, size in enumerate(outer)}
        self._assumed: dict[Sum, bool] = {}
        index = tuple(variable(name) if len(steps) > 1 else 0 for name, steps in self._ranges.items())
        self.statements = self._record(lambda: run(self, index), r"o\d+")

    def is_zero(self, index: Index) -> bool:
        if not isinstance(index, Sum):
            return index == 0
        (name, factor), *others = index.terms
        if name in self._ranges and not others:
            at, rest = divmod(-index.constant, factor)
            if rest or at not in self._ranges[name]:
                return False
            index = Sum(((name, 1),), -at)
        if index in self._assumed:
            return self._assumed[index]
        if any(zero and other.terms == index.terms for other, zero in self._assumed.items()):
            return False
        raise _Undecided(index)

    def load(self, place: Place) -> Value:
        value = placeholder(place.shape)
        self.loads[value] = place
        return value

    def store(self, place: Place, value: Value) -> None:
        self.statements.append(Store(place, value))

    def _record(self, action: Callable[[], None], counters: str) -> list[Statement]:
        around, self.statements = self.statements, []
        try:
            action()
            return self.statements
        except _Undecided as undecided:
            (index,) = undecided.args
            if not mentions(index, counters):
                raise
        finally:
            self.statements = around
        sides = []
        try:
            for self._assumed[index] in (False, True):
                sides.append(self._record(action, counters))
        finally:
            del self._assumed[index]
        times = math.prod(len(steps) for name, steps in self._ranges.items() if mentions(index, name))
        return [Branch(index, sides[0], sides[1], 1 / times)]

    def roll(self, steps: range, names: Names, changed: list[str], body: Callable[[Any], None]) -> range:
        carried = [name for name in changed if name in names]
        numeric = all(isinstance(names[name], Block | int | float | np.number) for name in carried)
        peeled = False
        while numeric and len(steps) > 1:
            try:
                self._loop(steps, names, carried, body)
                return range(0)
            except (KernelError, ShapeError) as error:
                if peeled or not isinstance(error, _Reshaped):
                    if len(steps) > LONGEST_UNROLLED:
                        raise
                    break
            # The first step goes by itself, as it makes a block of `total = 0`.
            body(steps[0])
            steps, peeled = steps[1:], True
        return steps

    def _loop(self, steps: range, names: Names, carried: list[str], body: Callable[[Any], None]) -> None:
        """Changes nothing if it fails. Names that the body makes end with it."""
        before, counter = dict(names), f"k{len(self._ranges)}"
        first = {name: value_of(names[name]) for name in carried}
        variables = {name: placeholder(value.shape, value.dtype) for name, value in first.items()}
        inside = before | {name: Block(value) for name, value in variables.items()}

        def step() -> None:
            _reset(names, inside)
            body(Counter(variable(counter), steps))
            after = {name: value_of(names[name]) for name in carried}
            for name, value in after.items():
                if (value.shape, value.dtype) != (first[name].shape, first[name].dtype):
                    raise _Reshaped(f"{name} changes its shape or type within a loop of {len(steps)} steps")
            self.statements.append(Update({variables[name]: value for name, value in after.items()}))

        self._ranges[counter] = steps
        try:
            statements = self._record(step, counter)
        finally:
            del self._ranges[counter]
            _reset(names, before)
        blocks = [each for each in before.values() if isinstance(each, Block)]
        known = [each.value for each in blocks if not isinstance(each, Place) or "value" in vars(each)]
        self.statements.append(Update({variables[name]: value for name, value in first.items()}))
        self.statements.append(Loop(counter, steps, statements, known))
        _reset(names, inside)


def _reset(names: Names, to: Names) -> None:
    names.clear()
    names.update(to)
