"""Attention, a block of queries at a time so that its scores stay in cache; and rotary embeddings."""

import math
from collections.abc import Iterator

from edgewright.ir.graph import Node
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.matmul import Panel, Product, matrix
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import all_floats, each_row, lanes_of
from edgewright.kernels.softmax import exponentiate
from edgewright.kernels.strided import contiguous, operands, placed, reads_views
from edgewright.kernels.view import View
from edgewright.simd.code import Span
from edgewright.simd.index import Index

QUERIES = (24, 32)  # in a block: whichever the tiles divide better

reads_views("attention", lambda i, view: contiguous(view) or (i in (1, 2) and contiguous(view, -2)))


class _Attention:
    def __init__(self, f: Frame, group: Group) -> None:
        self.f, self.node, self.out = f, group.nodes[0], Output.of(f, group)
        sides = operands(f, self.node)
        batch = max(side.shape[0] for side in sides[:3])
        self.q, k, self.v = (side.broadcast((batch, *side.shape[1:])) for side in sides[:3])
        (_, _, queries, depth), keys = self.q.shape, k.shape[2]
        self.masks = [mask.broadcast((*self.q.shape[:3], keys)) for mask in sides[3:]]
        self.shared = math.lcm(k.shape[1], self.v.shape[1])  # runs of query heads that read the same k and v
        self.k = View(k.pointer, (*k.shape[:2], depth, keys), (*k.strides[:2], k.strides[3], k.strides[2]))
        choices = [
            (
                Product(f, min(rows, queries), depth, keys),
                Product(f, min(rows, queries), keys, self.v.shape[3]),
            )
            for rows in QUERIES
        ]
        self.scoring, self.mixing = min(choices, key=lambda pair: sum(p.cycles for p in pair) / pair[0].rows)
        self.block = self.scoring.rows
        # An odd number of cache lines to a row keeps the rows out of each other's cache sets.
        stride = aligned(keys) + 16
        self.scores = View(f.scratch(self.block * stride), (self.block, keys), (stride, 1))
        self.factors = f.scratch(self.block)
        self.rooms = [
            product.room(side, product.columns, queries)
            for product, side in ((self.scoring, self.k), (self.mixing, self.v))
        ]

    def shares(self) -> Iterator[tuple[tuple[Index, ...], Span]]:
        """This part's heads and queries. Parts that divide the queries each pack every head."""
        f, (batch, heads, queries, _) = self.f, self.q.shape
        cycles = (self.scoring.cycles + self.mixing.cycles) * batch * heads * queries / self.block
        by_query = batch % f.threads and self.shared % f.threads and queries >= 2 * self.block * f.threads
        span = f.split(queries, cycles, self.block) if by_query else (0, queries)
        for index in each_row(f, (batch, self.shared), 0 if by_query else cycles):
            yield index, span

    def emit(self) -> None:
        f, (_, heads, queries, _) = self.f, self.q.shape
        members = heads // self.shared
        for (image, shared), span in self.shares():
            k, v = (
                matrix(side, image, shared // (self.shared // side.shape[1])) for side in (self.k, self.v)
            )
            keys, values = self.scoring.computed(k, self.rooms[0]), self.mixing.computed(v, self.rooms[1])
            for head in f.loop(shared * members, (shared + 1) * members):
                for first, rows in f.chunks(queries, self.block, span):
                    self._score((image, head), first, rows, keys)
                    self._mix((image, head), first, rows, values)

    def _score(self, head: tuple[Index, Index], first: Index, rows: int, keys: Panel) -> None:
        f, scale = self.f, self.node.attrs["scale"]
        for row, column, sums, count in self.scoring.sums(matrix(self.q, *head, first, rows=rows), keys):
            for total, (at, lanes) in zip(sums, lanes_of(f, column, count), strict=True):
                shifts = [f.load(m.at(*head, first + row, at), lanes, m.strides[-1]) for m in self.masks]
                f.store(self.scores.at(row, at), [f.op("fma" if shifts else "mul", total, scale, *shifts)])
        for row in f.loop(0, rows):
            scores = f.hold(self.scores.at(row), writable=True)
            f.store(self.factors + row, [exponentiate(f, scores, scores, self.scores.shape[1])], 1)

    def _mix(self, head: tuple[Index, Index], first: Index, rows: int, values: Panel) -> None:
        for row, column, sums, count in self.mixing.sums(matrix(self.scores, rows=rows), values):
            factor = self.f.splat(self.factors[row])
            self.out.store(placed(self.node, *head, first + row, column), [s * factor for s in sums], count)


@kernel("attention", "strided_attention", when=all_floats, fuses=True)
def attention(f: Frame, group: Group) -> None:
    _Attention(f, group).emit()


def _turns_halves(node: Node) -> bool:
    return all_floats(node) and not node.attrs["interleaved"]


reads_views("rotary", lambda i, view: contiguous(view), _turns_halves)


@kernel("rotary", "strided_rotary", when=_turns_halves, fuses=True)
def rotary(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    x, *angles = operands(f, node)
    half = x.shape[-1] // 2
    angles = [view.broadcast((*x.shape[:-1], half)) for view in angles]
    for index in each_row(f, x.shape[:-1], node.output.size / f.lanes * 2):
        for start, count in f.chunks(half, f.lanes):
            real, imaginary = (f.load(x.at(*index, start + offset), count) for offset in (0, half))
            cos, sin = (f.load(view.at(*index, start), count, view.strides[-1]) for view in angles)
            out.store(placed(node, *index, start), [real * cos - imaginary * sin], count)
            out.store(placed(node, *index, start + half), [imaginary * cos + real * sin], count)
