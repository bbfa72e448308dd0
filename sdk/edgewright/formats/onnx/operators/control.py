"""If, Loop and Scan, and the sequences and optionals that they pass around.

A sequence is a tuple of values at build time, so its length never depends on the data.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from edgewright.errors import InputError
from edgewright.formats.onnx.counted import Counted, buffer_of, counted, insisted
from edgewright.formats.onnx.operators.indexing import replaced
from edgewright.formats.onnx.operators.shapes import split_, stack, without
from edgewright.formats.onnx.registry import NeedsConstant, integers, number, onnx_op, supported
from edgewright.formats.onnx.scope import Body, Item
from edgewright.ir import control
from edgewright.ir import movement as m
from edgewright.ir.elementwise import bit_not
from edgewright.ir.graph import Value, constant
from edgewright.ir.limits import MAX_UNROLLED_STEPS, LimitError
from edgewright.ir.operator import ShapeError, require

_FOR_EVER = np.iinfo(np.int64).max
Values = tuple[Value, ...]


class _HasCounts(NeedsConstant):
    """A subgraph gives a tensor whose size depends on the data."""


def _tensors(items: Sequence[Item], decider: Value) -> list[Value]:
    if any(isinstance(item, Counted) for item in items):
        raise _HasCounts("condition or trip count, which decides a size,", decider)
    if not all(isinstance(item, Value) for item in items):
        raise NeedsConstant("condition or trip count, which decides more than tensors,", decider)
    return list(items)


@onnx_op("If")
def if_(condition: Value, *, then_branch: Body, else_branch: Body) -> list[Item]:
    if condition.data is not None:
        return then_branch() if number(condition, "condition") else else_branch()
    flag = m.reshape(condition, ())
    try:
        return control.branch(
            flag, lambda: _tensors(then_branch(), flag), lambda: _tensors(else_branch(), flag)
        )
    except _HasCounts:
        return _counted_branch(flag, then_branch, else_branch)
    except ShapeError as error:
        failure = error
    # With the inputs' shapes pinned, often only one branch makes sense. To take the other is then an error.
    fitting = []
    for body, taken in ((then_branch, flag), (else_branch, bit_not(flag))):
        try:
            results = _tensors(body(), flag)
        except ShapeError:
            continue
        fitting.append([insisted(result, taken) for result in results])
    if len(fitting) == 2:
        raise NeedsConstant("condition, which decides a shape,", condition)
    if not fitting:
        raise failure
    then_branch.note(f"One branch of an If does not fit these shapes ({failure}): a run that takes it fails.")
    return fitting[0]


def _counted_branch(flag: Value, *bodies: Body) -> list[Item]:
    """Where either branch gives a count, both do, and the shorter buffer is padded."""
    open_axes: dict[int, tuple[int, int]] = {}  # by output: the axis, and the bound
    for index, pair in enumerate(zip(*(body() for body in bodies), strict=True)):
        if axes := {x.axis for x in pair if isinstance(x, Counted)}:
            supported(len(axes) == 1, "a result whose size depends on the data along two axes")
            open_axes[index] = min(axes), max(buffer_of(x).shape[min(axes)] for x in pair)

    def with_counts(body: Body) -> list[Value]:
        results, counts = body(), []
        for index, (axis, bound) in open_axes.items():
            x, buffer = results[index], buffer_of(results[index])
            counts.append(x.count if isinstance(x, Counted) else constant(x.shape[axis], np.int64))
            pads = replaced([(0, 0)] * buffer.rank, axis, (0, bound - buffer.shape[axis]))
            results[index] = m.pad(buffer, pads)
        return _tensors([*counts, *results], flag)

    given = control.branch(flag, *(partial(with_counts, body) for body in bodies))
    results: list[Item] = given[len(open_axes) :]
    for (index, (axis, _)), count in zip(open_axes.items(), given, strict=False):
        results[index] = counted(results[index], axis, count)
    return results


@onnx_op("Loop")
def loop(trips: Value | None = None, go: Value | None = None, *state: Item, body: Body) -> list[Item]:
    state += (None,) * (len(body.graph.input) - 2 - len(state))
    known = [item for item in (trips, go, *state, *body.captured()) if isinstance(item, Value)]
    if all(isinstance(item, Value) for item in state) and any(value.data is None for value in known):
        try:
            return _rolled(trips, go, state, body)
        except (NeedsConstant, ShapeError):
            pass  # Shapes change from step to step, or depend on the step's number.
    return _unrolled(trips, go, state, body)


def _rolled(trips: Value | None, go: Value | None, state: Values, body: Body) -> list[Item]:
    fixed = trips is not None and trips.data is not None
    bound = max(number(trips, "trip count"), 0) if trips and fixed else _FOR_EVER
    stacks = len(body.graph.output) - 1 - len(state)
    if stacks and bound == _FOR_EVER:
        raise NeedsConstant("trip count", trips or go or constant(0))
    stops_early = go is not None and not (go.data is not None and go.data.all())

    def step(index: Value, *carried: Value) -> list[Value]:
        nonlocal stops_early
        again, *results = _tensors(body(index, constant(True), *carried), index)
        again = m.reshape(again, ()) if go else constant(True)
        stops_early |= again.data is None or not again.data
        return [again, *results]

    limit, first = (m.reshape(value, ()) if value else None for value in (trips, go))
    count, *results = control.loop(step, state, bound, limit, first)
    rows = [counted(result, 0, count) if stops_early else result for result in results[len(state) :]]
    return [*results[: len(state)], *rows]


def _unrolled(trips: Value | None, go: Value | None, state: Sequence[Item], body: Body) -> list[Item]:
    count = number(trips, "trip count") if trips else _FOR_EVER
    steps: list[list[Value]] = []
    while len(steps) < count and (go is None or number(go, "condition")):
        if len(steps) == MAX_UNROLLED_STEPS:
            raise LimitError(f"it must be unrolled, and takes more than {MAX_UNROLLED_STEPS} steps")
        again, *results = body(constant(len(steps), np.int64), constant(True), *state)
        go, state = go and again, results[: len(state)]
        steps.append(results[len(state) :])
    if steps:
        return [*state, *(stack(rows, 0) for rows in zip(*steps, strict=True))]
    rows = body(constant(0, np.int64), constant(True), *state)[1 + len(state) :]
    return [*state, *(constant(np.empty((0, *row.shape), row.dtype)) for row in rows)]


def _flipped(x: Value, direction: int) -> Value:
    return m.sliced(x, {0: slice(None, None, -1)}) if direction else x


@onnx_op("Scan", since=9)
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    state, series = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    zeros = [0] * (len(inputs) + len(body.graph.output))
    series = tuple(
        _flipped(m.move_axis(x, axis, 0), direction)
        for x, axis, direction in zip(
            series, scan_input_axes or zeros, scan_input_directions or zeros, strict=False
        )
    )
    require(len({x.shape[0] for x in series}) == 1, "its inputs differ in length")

    def step(index: Value, *carried: Value) -> list[Value]:
        return [constant(True), *_tensors(body(*carried, *(m.gather(x, index, 0) for x in series)), index)]

    _, *results = control.loop(step, state, series[0].shape[0])
    stacks = zip(
        results[len(state) :], scan_output_axes or zeros, scan_output_directions or zeros, strict=False
    )
    return [*results[: len(state)], *(m.move_axis(_flipped(x, back), 0, axis) for x, axis, back in stacks)]


@onnx_op("Scan")
def batched_scan(
    lengths: Value | None, *inputs: Value, body: Body, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Value]:
    supported(lengths is None, "sequence_lens")

    def step(index: Value) -> list[Value]:
        sample = [m.gather(x, index, 0) for x in inputs]
        return [
            constant(True),
            *scan(*sample, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions),
        ]

    return control.loop(step, [], inputs[0].shape[0])[1:]


def _position(position: Value | None, length: int, default: int) -> int:
    index: int = number(position, "position") if position else default
    if not -length <= index <= default:
        raise InputError(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


onnx_op("SequenceEmpty")(lambda *, dtype=0: ())
onnx_op("SequenceConstruct")(lambda *items: items)
onnx_op("SequenceLength")(lambda items: constant(len(items), np.int64))
onnx_op("Optional")(lambda item=None, *, type=None: [item])
onnx_op("OptionalHasElement")(lambda item=None: constant(item is not None))


@onnx_op("OptionalGetElement")
def optional_element(item: Item = None) -> Item:
    require(item is not None, "its optional is empty")
    return item


@onnx_op("SequenceInsert")
def sequence_insert(items: Values, item: Value, position: Value | None = None) -> Values:
    index = _position(position, len(items), len(items))
    return (*items[:index], item, *items[index:])


@onnx_op("SequenceErase")
def sequence_erase(items: Values, position: Value | None = None) -> Values:
    index = _position(position, len(items), len(items) - 1)
    return items[:index] + items[index + 1 :]


@onnx_op("SequenceAt")
def sequence_at(items: Values, position: Value) -> Value:
    if position.data is None and len({item.shape for item in items}) == 1:
        return m.gather(stack(items, 0), m.reshape(position, ()), 0)
    return items[_position(position, len(items), len(items) - 1)]


@onnx_op("SequenceMap")
def sequence_map(*inputs: Item, body: Body) -> list[Values]:
    rows = [body(*(x[i] if isinstance(x, tuple) else x for x in inputs)) for i in range(len(inputs[0]))]
    return [tuple(row[output] for row in rows) for output in range(len(body.graph.output))]


@onnx_op("ConcatFromSequence")
def concat_from_sequence(items: Values, *, axis: int, new_axis: int = 0) -> Value:
    return stack(items, axis) if new_axis else m.concat(items, axis)


@onnx_op("SplitToSequence")
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Values:
    total, sizes = x.shape[m.axis_of(x, axis)], integers(split, "split") or [1]
    if split is None or split.rank == 0:
        if total > MAX_UNROLLED_STEPS * sizes[0]:
            raise LimitError(f"it makes a sequence of more than {MAX_UNROLLED_STEPS} tensors")
        sizes = [min(sizes[0], total - start) for start in range(0, total, sizes[0])]
    parts = split_(x, sizes, axis=axis)
    return tuple(parts if split or keepdims else (without(part, [axis]) for part in parts))
