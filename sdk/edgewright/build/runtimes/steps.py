"""Cuts a circle model into models of one operator, so that its layers can be timed and checked one by one."""

import itertools
import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from edgewright.build.runtimes import Payload
from edgewright.codegen.library import Step, Tap
from edgewright.codegen.memory import Lifetime, place
from edgewright.formats.circle.packing import Operation, pack
from edgewright.formats.circle.writer import Written
from edgewright.ir import Value
from edgewright.ir.linear import macs


def with_steps(written: Written, hidden: Sequence[str]) -> Payload:
    """model.circle, and the files that runners/circle.h reads. `hidden` are the outputs that are state."""
    ends = {value: index for index, value in enumerate((*written.inputs.values(), *written.outputs.values()))}
    shown = [value for name, value in written.outputs.items() if name not in hidden]
    lifetimes = _lifetimes(written.operations, ends)
    offsets, arena_bytes = place(lifetimes)
    changes = np.zeros(len(written.operations) + 1, np.int64)
    for life in lifetimes.values():
        changes[[life.first, life.last + 1]] += life.size, -life.size
    skeletons, records, steps = bytearray(), [], []
    for operation, live in zip(written.operations, changes.cumsum().tolist(), strict=False):
        y, inputs = operation.output, _computed(operation)
        part = pack({f"x{i}": x for i, x in enumerate(inputs)}, {"y": y}, [operation], "circle")
        pieces, done = [], 0
        for key, own in [*sorted(part.constants.items(), key=lambda item: item[1].start), (None, None)]:
            skeleton = part.content[done : own.start if own else None]
            pieces.append((0, len(skeletons), len(skeleton)))
            skeletons += skeleton
            if own:
                pieces.append((1, written.packed.constants[key].start, len(own)))
                done = own.stop
        tensors = [(ends.get(x, -1), offsets.get(x, 0), x.nbytes) for x in (*inputs, y)]
        records.append([len(part.content), len(pieces), len(tensors), *itertools.chain(*pieces, *tensors)])
        visible = y.name and (y in offsets or y in shown)
        taps = (_tap(y, shown.index(y) if y in shown else None, offsets.get(y, 0)),) if visible else ()
        steps.append(_step(operation, live, taps))
    starts = itertools.accumulate(map(len, records[:-1]), initial=len(records))
    files = {
        "model.circle": written.content,
        "steps.bin": np.array([*starts, *itertools.chain(*records)], "<i8").tobytes(),
        "skeletons.bin": bytes(skeletons),
        "steps.json": json.dumps(list(map(asdict, steps)), default=lambda number: number.item()).encode(),
    }
    weights_bytes = sum(map(len, written.packed.constants.values()))
    return Payload(files, weights_bytes, arena_bytes, steps=len(steps), notes=written.notes)


def _computed(operation: Operation) -> list[Value]:
    return list(dict.fromkeys(x for x in operation.builtin.inputs if x.data is None))


def _lifetimes(operations: Sequence[Operation], ends: Mapping[Value, int]) -> dict[Hashable, Lifetime]:
    last = {x: step for step, operation in enumerate(operations) for x in _computed(operation)}
    inner = ((step, each.output) for step, each in enumerate(operations) if each.output not in ends)
    return {y: Lifetime(size=y.nbytes, first=step, last=last[y]) for step, y in inner}


def _tap(y: Value, output: int | None, offset: int) -> Tap:
    scale, zero = (float(y.quant.scale), int(y.quant.zero)) if y.quant else (None, 0)
    return Tap(y.name, y.shape, y.dtype.name, y.axes, scale, zero, output, offset)


def _step(operation: Operation, live: int, taps: tuple[Tap, ...]) -> Step:
    y, builtin = operation.output, operation.builtin
    moved = sum(value.nbytes for value in (*builtin.inputs, y))
    precision = y.dtype.name.replace("float", "fp")
    return Step(
        operation.sources, builtin.name, precision, sum(map(macs, operation.nodes)), moved, live, taps
    )
