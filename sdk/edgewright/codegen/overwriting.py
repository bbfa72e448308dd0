"""Lets a residual block write its result over its shortcut, where memory is scarce."""

from collections.abc import Sequence

from edgewright.codegen.chain import Chain
from edgewright.codegen.planner import Planned
from edgewright.ir.graph import Graph, Node, Value
from edgewright.kernels.view import VIEW_OPS, Nested


def overwritten(graph: Graph, steps: Sequence[Planned], nested: Nested) -> Nested:
    """Each result that takes the place of an operand, which its step reads for the last time."""
    found: Nested = {}
    done: set[Node | None] = set()
    taken = {*nested, *(whole for whole, _ in nested.values())}

    def own(value: Value) -> bool:
        renamed = value.op == "reshape" or any(
            not user or user.op == "reshape" for user in graph.users[value]
        )
        return value.node is not None and value not in taken and not renamed

    for step in steps:
        chain = step.work
        groups = [stage.group for stage in chain.stages] if isinstance(chain, Chain) else [chain]
        done.update(node for group in groups for node in group.nodes)
        if not isinstance(chain, Chain) or not own(result := chain.stages[-1].group.output):
            continue
        for value in chain.stages[-1].group.operands:
            alike = (value.shape, value.dtype) == (result.shape, result.dtype)
            if alike and own(value) and done.issuperset(graph.users[value]) and _reads_ahead(chain, value):
                found[result] = found.get(value, (value, tuple(map(range, value.shape))))
                break
    return found


def _reads_ahead(chain: Chain, value: Value) -> bool:
    """Whether the chain has done with each element of `value` before it stores that of its result."""
    first, *rest = chain.stages
    groups = [stage.group for stage in chain.stages]
    if any(node.op in VIEW_OPS for group in groups for node in group.tail):
        return False
    if any(value in group.operands for group in groups[1:-1]):
        return False
    if first.source is not value and (not rest or value not in first.group.operands):
        return True
    # The head takes each row into its ring once, before any later stage can have reached that row.
    in_step = all(
        stage.window.spans[0] > stage.window.pads[0][0]
        and stage.height == first.height
        and stage.window.strides[0] == 1
        for stage in rest
    )
    return (
        bool(rest) and not first.source and chain.parts == 1 and in_step and rest[0].needs.layout != "planes"
    )
