"""The kernel of every custom operator: its blocks are shared among the threads, and each runs the record."""

import math
from collections.abc import Sequence

from edgewright.ir.graph import ancestors
from edgewright.kernels.custom.sizes import choose_sizes, cycles_of
from edgewright.kernels.custom.values import Values
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.language.trace import Branch, Loop, Statement, Store, Update, results


def custom(f: Frame, group: Group) -> None:
    node = group.nodes[0]
    data = [*node.inputs, *node.outputs]
    arranged = choose_sizes(f, node.op, node.attrs["call"], data)
    trace, outer = arranged.trace(data), arranged.outer
    values, blocks = Values(f, trace), math.prod(outer)
    for block in f.loop(*f.split(blocks, blocks * cycles_of(trace.statements, f.lanes))):
        with f.block():
            for axis, size in enumerate(outer):
                f.line(f"ptrdiff_t o{axis} = {block // math.prod(outer[axis + 1 :]) % size};")
            _write(values, trace.statements)


def _write(values: Values, statements: Sequence[Statement]) -> None:
    f = values.f
    for each in statements:
        match each:
            case Store():
                values.store(each.place, each.value)
            case Update():
                values.update(each.values)
            case Loop():
                roots = list(results(each.body))
                used = {*roots, *(value for node in ancestors(roots) for value in node.inputs)}
                for value in each.known:
                    if value in used and values.takes_work(value):
                        values.view(value)
                for step in f.loop(0, len(each.steps)):
                    with f.block(), values.scope():
                        f.line(f"ptrdiff_t {each.counter} = {step * each.steps.step + each.steps.start};")
                        _write(values, each.body)
            case Branch():
                start, ends = f.scratch_bytes, []
                for header, side in ((f"if ({each.index} != 0)", each.interior), ("else", each.edge)):
                    f.scratch_bytes = start  # only one side runs
                    with f.block(header), values.scope():
                        _write(values, side)
                    ends.append(f.scratch_bytes)
                f.scratch_bytes = max(ends)
