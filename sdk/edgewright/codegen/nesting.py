"""Concatenation and slicing without copies: a part lives inside the whole."""

from collections import defaultdict

from edgewright.codegen.groups import in_tail, is_stage
from edgewright.ir.graph import Graph, Node, Value
from edgewright.kernels.copies import joined_ranges
from edgewright.kernels.view import Nested, storage

DEEPEST = 100  # every address is found level by level, so from here on a part is copied


def nested_values(graph: Graph) -> Nested:
    """Any kernel can use a part that is contiguous. Only some can use one that has gaps."""
    users: dict[Value, list[Node | None]] = defaultdict(list)
    for value, nodes in graph.users.items():
        users[storage(value)] += nodes
    nested: Nested = {}
    gaps: dict[Value, bool] = {}
    depths: dict[Value, int] = defaultdict(int)

    def try_nesting(value: Value, whole: Value, ranges: tuple[range, ...], made_in_place: bool) -> None:
        if value.node is None or not value.size or value in nested or None in users[value]:
            return
        depth = depths[storage(whole)] + 1
        has_gaps = not _contiguous(ranges, whole) or gaps.get(storage(whole), False)
        takes_gaps = made_in_place and all(user and _reads_gaps(user) for user in users[value])
        if depth <= DEEPEST and (takes_gaps or not has_gaps):
            nested[value], gaps[value], depths[value] = (whole, ranges), has_gaps, depth

    # Wholes before their parts: outer concatenations first, and inner slices last.
    for node in reversed(graph.nodes):
        if node.op == "concat":
            for part, ranges in zip(node.inputs, joined_ranges(node), strict=True):
                value = storage(part)
                in_place = value is part and part.node is not None and _writes_gaps(part.node)
                try_nesting(value, node.output, ranges, in_place)
    for node in graph.nodes:
        # A slice that goes into a concatenation has been given its place already, and is copied there.
        if node.op == "slice" and all(part.step == 1 for part in node.attrs["ranges"]):
            try_nesting(node.output, node.inputs[0], node.attrs["ranges"], made_in_place=True)
    return nested


def _contiguous(ranges: tuple[range, ...], whole: Value) -> bool:
    first = next((axis for axis, part in enumerate(ranges) if len(part) > 1), len(ranges))
    return tuple(map(len, ranges[first + 1 :])) == whole.shape[first + 1 :]


def _writes_gaps(node: Node) -> bool:
    return is_stage(node) or node.op == "concat" or in_tail(node)


def _reads_gaps(node: Node) -> bool:
    if node.op != "dense":
        return node.op == "concat" or is_stage(node) or in_tail(node)
    filter = node.attrs["filter"]
    # A row of the filter reads its pixels as one run, unless they are first copied to be padded.
    return not filter.planar and (
        not filter.window or filter.window.taps[1] == 1 or any(filter.window.pads[1])
    )
