"""Fuses elementwise nodes into the kernel whose result they read."""

import numpy as np

from edgewright.ir.graph import Graph, Node
from edgewright.kernels.epilogue import Group
from edgewright.kernels.registry import kernel_for
from edgewright.kernels.vector_ops import STORED, vector_op
from edgewright.kernels.view import VIEW_OPS, Nested

LONGEST_TAIL = 48  # a tail is written out once for every register of a tile


def is_stage(node: Node) -> bool:
    if node.op == "pool":
        x = node.inputs[0]
        return x.rank == 4 and x.dtype == np.float32 and node.attrs["channels_last"]
    return node.op in ("dense", "depthwise")


def in_tail(node: Node) -> bool:
    if (own := kernel_for(node)) and not own.general:
        return False
    return node.output.dtype in STORED if node.op in VIEW_OPS else vector_op(node) is not None


def runs(node: Node) -> bool:
    """Whether some kernel takes the node as it is."""
    if node.op == "reshape" or not any(value.size for value in node.outputs):
        return True
    return is_stage(node) or in_tail(node) or kernel_for(node) is not None


def group_nodes(graph: Graph, nested: Nested) -> list[Group]:
    """In an order that can run. What only renames memory is in no group."""
    groups: list[Group] = []
    homes: dict[Node | None, Group] = {}  # of the nodes in tails
    for node in reversed(graph.nodes):
        if node.op == "reshape" or not any(value.size for value in node.outputs):
            continue
        if node.op == "slice" and node.output in nested and nested[node.output][0] is node.inputs[0]:
            continue
        tail, own = in_tail(node), kernel_for(node)
        value = node.outputs[0]
        users = graph.users[value]
        home = homes.get(users[0]) if len({homes.get(user) for user in users}) == 1 else None
        if home and not (tail and node.op in VIEW_OPS):
            # A value that is read through a view, or broadcast, would be computed more than once.
            direct = value.shape == home.output.shape and not any(
                user and user.op in VIEW_OPS for user in users
            )
            anchors = not home.anchor and (is_stage(node) or (own and own.fuses))
            # The other branch of a residual is best stored while it is narrow.
            direct &= not (home.anchor and node.op == "saturate")
            home = home if direct and (len(home.tail) < LONGEST_TAIL if tail else anchors) else None
        if not home:
            groups.append(home := Group(value))
        if tail:
            home.tail.insert(0, node)
            homes[node] = home
        else:
            home.anchor = node
    return groups[::-1]
