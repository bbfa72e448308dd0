"""Places tensors in the arena, and constants in the weights."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import Array, Graph
from edgewright.ir.rewrite import subgraphs
from edgewright.kernels.frame import ALIGNMENT, aligned

STAMP_BYTES = 16
SHARED_FROM = 16 << 10  # bytes; a smaller constant may as well be stored twice


@dataclass
class Lifetime:
    size: int
    first: int  # step
    last: int


def place(lifetimes: Mapping[Hashable, Lifetime]) -> tuple[dict[Hashable, int], int]:
    """Offsets such that no two live blocks overlap, and the bytes needed. Largest first, lowest gap."""
    offsets: dict[Hashable, int] = {}
    placed = np.zeros((4, len(lifetimes)), np.int64)
    firsts, lasts, starts, ends = placed
    for i, (key, life) in enumerate(sorted(lifetimes.items(), key=lambda item: -item[1].size)):
        size, offset = aligned(life.size), 0
        live = np.flatnonzero((firsts[:i] <= life.last) & (lasts[:i] >= life.first))
        for start, end in sorted(zip(starts[live].tolist(), ends[live].tolist(), strict=True)):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[key], placed[:, i] = offset, (life.first, life.last, offset, offset + size)
    return offsets, int(ends.max(initial=0))


def branches_share_weights(graph: Graph) -> bool:
    """As those of a model with several shapes do."""

    def digests(body: Graph) -> set[bytes]:
        own = {
            hashlib.sha256(value.array.tobytes()).digest()
            for value in body.users
            if value.data is not None and value.rank > 1 and value.nbytes >= SHARED_FROM
        }
        return own.union(*(digests(inner) for node in body.nodes for inner in subgraphs(node).values()))

    branches = (node.attrs for node in graph.nodes if node.op == "branch")
    return any(digests(sides["then"]) & digests(sides["otherwise"]) for sides in branches)


class Weights:
    """Arrays in the order that they are first read. Equal ones are stored once. A stamp comes first."""

    def __init__(self) -> None:
        self._parts = [bytes(ALIGNMENT)]
        self._size = ALIGNMENT
        self._offsets: dict[bytes, int] = {}

    def add(self, array: Array) -> int:
        data = np.ascontiguousarray(array).tobytes()
        key = hashlib.sha256(data).digest()
        if key not in self._offsets:
            self._offsets[key] = self._size
            self._parts += [data, bytes(-len(data) % ALIGNMENT)]
            self._size += aligned(len(data))
        return self._offsets[key]

    def sealed(self, code: str) -> tuple[bytes, bytes]:
        """The file, and its stamp: a hash of the weights and of the code that reads them."""
        stamp = hashlib.sha256(code.encode() + b"".join(self._offsets)).digest()[:STAMP_BYTES]
        return b"".join([stamp.ljust(ALIGNMENT, b"\0"), *self._parts[1:]]), stamp
