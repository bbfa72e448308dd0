"""Loops and branches. A body is compiled like any graph, with the fast kernels and an arena of its own."""

import numpy as np

from edgewright.ir.graph import Value
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.simd.index import Pointer, c_type, variable


def _pointers(f: Frame, values: tuple[Value, ...]) -> list[Pointer]:
    return [f.pointer(value) for value in values]


@kernel("branch")
def branch(f: Frame, group: Group) -> None:
    node = group.output.producer
    (condition, *inputs), outputs = _pointers(f, node.inputs), _pointers(f, node.outputs)
    with f.block(f"if ({condition[0]})"):
        f.call(node.attrs["then"], inputs, outputs)
    with f.block("else"):
        f.call(node.attrs["otherwise"], inputs, outputs)


@kernel("loop")
def loop(f: Frame, group: Group) -> None:
    """The state goes back and forth between the loop's outputs and scratch memory, so no step copies it."""
    node = group.output.producer
    carried, bound = node.attrs["carried"], node.attrs["bound"]
    limit, first, *inputs = _pointers(f, node.inputs)
    count, state, stacks = (
        f.pointer(node.outputs[0]),
        node.outputs[1 : 1 + carried],
        node.outputs[1 + carried :],
    )
    old = [f.hold(f.pointer(value), writable=True) for value in state]
    new = [f.scratch(value.size, value.dtype) for value in state]
    for value, target, source in zip(state, old, inputs, strict=False):
        f.line(f"__builtin_memcpy({target}, {source}, {value.nbytes});")
    step, go = f.declare("int64_t", 0), f.declare("uint8_t", first[0])
    rows = [f.pointer(value) + variable(step) * (value.size // max(bound, 1)) for value in stacks]
    with f.block(f"for (; {go} && {step} < {limit[0]} && {step} < {bound}; {step}++)"):
        index, again = Pointer(f"&{step}", np.dtype(np.int64)), Pointer(f"&{go}", np.dtype(bool))
        f.call(node.attrs["body"], [index, *old, *inputs[carried:]], [again, *new, *rows])
        for a, b in zip(old, new, strict=True):
            f.line(f"{{ {c_type(a.dtype)} *spare = {a}; {a} = {b}; {b} = spare; }}")
    f.line(f"{count[0]} = {step};")
    for value, source in zip(state, old, strict=True):
        f.line(f"if ({step} % 2) __builtin_memcpy({f.pointer(value)}, {source}, {value.nbytes});")
    for value, rest in zip(stacks, rows, strict=True):
        f.line(f"__builtin_memset({rest}, 0, ({bound} - {step}) * {value.nbytes // max(bound, 1)});")
