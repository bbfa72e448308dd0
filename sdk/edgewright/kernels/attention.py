"""Attention, with no matrix of scores in memory; and rotary embeddings.

A block of queries meets one block of keys after another. Each query keeps its largest score so far, and
what it has summed fades whenever that grows.
"""

import math
from collections.abc import Iterator

import numpy as np

from edgewright.ir.attention import SWAMPING
from edgewright.ir.graph import Array, Node
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.matmul import Panel, Product, matrix
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import CHAINS, all_floats, each_row, lanes_of, loads
from edgewright.kernels.softmax import exponentiate, largest
from edgewright.kernels.strided import contiguous, operands, placed, reads_views
from edgewright.kernels.view import View
from edgewright.simd import maths
from edgewright.simd.code import Span
from edgewright.simd.index import Index, variable

QUERIES = (24, 32)  # in a block: whichever the tiles divide better
KEYS = 128  # in a block, if there are many times more
LINE = 16  # floats in a cache line

reads_views("attention", lambda i, view: contiguous(view) or (i in (1, 2) and contiguous(view, -2)))


def _reaches(mask: Array, queries: int, keys: int) -> Array:
    """For each query, how many keys come before those that a constant mask hides for good."""
    mask = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (queries, keys))).reshape(-1, queries, keys)
    hidden = mask <= SWAMPING
    # A query that sees no key well gives the hidden ones their share.
    hidden &= mask.max(-1, keepdims=True) > SWAMPING / 2
    return keys - np.argmin(np.flip(hidden.all(0), -1), -1)


class _Attention:
    def __init__(self, f: Frame, group: Group) -> None:
        self.f, self.node, self.out = f, group.nodes[0], Output.of(f, group)
        sides = operands(f, self.node)
        batch = max(side.shape[0] for side in sides[:3])
        self.q, k, self.v = (side.broadcast((batch, *side.shape[1:])) for side in sides[:3])
        queries, (keys, depth) = self.q.shape[2], k.shape[2:]
        self.k = View(k.pointer, (*k.shape[:2], depth, keys), (*k.strides[:2], k.strides[3], k.strides[2]))
        self.masks = [mask.broadcast((*self.q.shape[:3], keys)) for mask in sides[3:]]
        self.shared = math.lcm(k.shape[1], self.v.shape[1])  # runs of query heads that read the same k and v
        known = self.node.inputs[3].data if self.masks else None
        self._choose_blocks(np.full(queries, keys) if known is None else _reaches(known, queries, keys))
        self._take_scratch()

    def _choose_blocks(self, reaches: Array) -> None:
        f, (_, _, queries, depth), (_, _, keys, width) = self.f, self.q.shape, self.v.shape
        skips = reaches.mean() < keys - KEYS / 4
        span = KEYS // 2 if skips and keys <= 2 * KEYS else KEYS if skips or keys > 3 * KEYS else keys
        heights = [min(rows * (2 if keys > 3 * KEYS else 1), queries) for rows in QUERIES]
        choices = [(Product(f, rows, depth, span), Product(f, rows, span, width)) for rows in heights]
        self.scoring, self.mixing = min(choices, key=lambda pair: sum(p.cycles for p in pair) / pair[0].rows)
        self.rows, self.span = self.scoring.rows, min(aligned(span, self.scoring.width), keys)
        ends = np.maximum.reduceat(reaches, range(0, queries, self.rows))
        self.ends = f.pack(np.minimum(ends + -ends % self.span, keys).astype(np.int32)) if skips else None

    def _take_scratch(self) -> None:
        f, width = self.f, self.v.shape[3]

        def table(columns: int) -> View:
            # An odd number of cache lines to a row keeps the rows out of each other's cache sets.
            stride = aligned(columns, max(LINE, f.lanes)) | max(LINE, f.lanes)
            return View(f.scratch(self.rows * stride), (self.rows, columns), (stride, 1))

        self.scores, self.sums = table(self.span), table(width)
        self.tops, self.peaks, self.fades, self.totals = (f.scratch(aligned(self.rows)) for _ in range(4))
        self.rooms = self.scoring.room(self.k, self.q.shape[2]), self.mixing.room(self.v, self.q.shape[2])

    def _shares(self) -> Iterator[tuple[tuple[Index, ...], Span]]:
        """This part's heads and queries. Parts that divide the queries each pack every head."""
        f, (batch, heads, queries, _) = self.f, self.q.shape
        blocks = batch * heads * queries / self.rows * self.v.shape[2] / self.span
        cycles = (self.scoring.cycles + self.mixing.cycles) * blocks
        by_query = batch % f.threads and self.shared % f.threads and queries >= 2 * self.rows * f.threads
        span = f.split(queries, cycles, self.rows) if by_query else (0, queries)
        for index in each_row(f, (batch, self.shared), 0 if by_query else cycles):
            yield index, span

    def emit(self) -> None:
        f, (_, heads, queries, _) = self.f, self.q.shape
        members = heads // self.shared
        for (image, shared), span in self._shares():
            k, v = (
                matrix(side, image, shared // (self.shared // side.shape[1])) for side in (self.k, self.v)
            )
            keys, values = self.scoring.computed(k, self.rooms[0]), self.mixing.computed(v, self.rooms[1])
            for head in f.loop(shared * members, (shared + 1) * members):
                for first, rows in f.chunks(queries, self.rows, span):
                    self._attend((image, head, first), rows, keys, values)

    def _attend(self, corner: tuple[Index, Index, Index], rows: int, keys: Panel, values: Panel) -> None:
        f, (_, _, length, width) = self.f, self.v.shape
        for row in f.loop(0, rows, f.lanes):
            # Not minus infinity, so that a block of hidden keys gives zeros and not NaNs.
            f.store(self.tops + row, [f.splat(float(np.finfo(np.float32).min))])
            f.store(self.totals + row, [f.splat(0)])
        if self.span < length:
            for at in f.loop(0, rows * self.sums.strides[0], f.lanes):
                f.store(self.sums.pointer + at, [f.splat(0)])
        end = f.let(variable(self.ends[corner[2] // self.rows])) if self.ends else length
        for first, count in f.chunks(length, self.span, (0, end)):
            self._score(corner, rows, keys, first, count)
            self._weigh(rows, count)
            self._mix(rows, values, first, count)
        for row in f.loop(0, rows):
            factor = 1 / f.splat(self.totals[row])
            for column, count in f.chunks(width, CHAINS * f.lanes):
                results = [total * factor for total in loads(f, self.sums.at(row, column), count)]
                self.out.store(placed(self.node, *corner[:2], corner[2] + row, column), results, count)

    def _score(self, corner: tuple[Index, ...], rows: int, keys: Panel, first: Index, span: int) -> None:
        f, scale, queries = self.f, self.node.attrs["scale"], matrix(self.q, *corner, rows=rows)
        for row, column, sums, count in self.scoring.sums(queries, keys, span, (0, first)):
            for total, (at, lanes) in zip(sums, lanes_of(f, column, count), strict=True):
                index = (*corner[:2], corner[2] + row, first + at)
                shifts = [f.load(mask.at(*index), lanes, mask.strides[-1]) for mask in self.masks]
                f.store(self.scores.at(row, at), [f.op("fma" if shifts else "mul", total, scale, *shifts)])

    def _weigh(self, rows: int, span: int) -> None:
        f = self.f
        for row in f.loop(0, rows):
            f.store(self.peaks + row, [largest(f, self.scores.at(row), span)], 1)
        for row, count in f.chunks(rows, f.lanes):
            before = f.load(self.tops + row, count)
            after = f.op("max", f.load(self.peaks + row, count), before)
            f.store(self.tops + row, [after])
            f.store(self.fades + row, [maths.exp_negative(before - after)])
        for row in f.loop(0, rows):
            scores = f.hold(self.scores.at(row), writable=True)
            added = exponentiate(f, scores, scores, span, f.splat(self.tops[row]))
            f.store(self.totals + row, [added + f.splat(f"({self.totals[row]} * {self.fades[row]})")], 1)

    def _mix(self, rows: int, values: Panel, first: Index, span: int) -> None:
        f, weights = self.f, View(self.scores.pointer, (rows, span), self.scores.strides)
        for row, column, sums, _ in self.mixing.sums(weights, values, corner=(first, 0)):
            target = self.sums.at(row, column)
            if self.span < self.v.shape[2]:
                fade, earlier = f.splat(self.fades[row]), loads(f, target, len(sums) * f.lanes)
                sums = [f.op("fma", old, fade, new) for old, new in zip(earlier, sums, strict=True)]
            f.store(target, sums)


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
