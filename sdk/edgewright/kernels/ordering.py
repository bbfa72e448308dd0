"""Sorting, running totals, scatters and non-maximum suppression."""

import math

import numpy as np

from edgewright.kernels.copies import copy
from edgewright.kernels.epilogue import Group
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.kernels.scalar import HALF, JOINS, SINGLE, Scalar, Scalars
from edgewright.simd.index import Pointer, variable


class _Heap:
    """The best indices of one row so far, with the worst of them on top. It lives in the output."""

    def __init__(self, f: Frame, row: Pointer, heap: Pointer, largest: bool) -> None:
        self.f, self.c, self.row, self.heap, self.largest = f, Scalars(f), row, heap, largest

    def key(self, index: str) -> Scalar:
        key = self.c.let(f"{self.row}[{index}]", self.row.dtype)
        return self.c.cast(key, SINGLE) if key.dtype == HALF else key

    def beats(self, a: Scalar, b: Scalar) -> str:
        """NaN is larger than any number."""
        high, low = (a, b) if self.largest else (b, a)
        return f"(!({high} <= {low}) && {low} == {low})" if a.dtype.kind == "f" else f"({high} > {low})"

    def before(self, i: str, j: str) -> str:
        a, b = self.key(i), self.key(j)
        return f"({self.beats(a, b)} || (!{self.beats(b, a)} && {i} < {j}))"

    def sink(self, item: object, start: object, size: object) -> None:
        """Puts `item` in the place `start`, or as far below it as it belongs."""
        f, heap = self.f, self.heap
        item, hole = f.declare("int64_t", item), f.declare("ptrdiff_t", start)
        with f.block(f"for (ptrdiff_t child; (child = 2 * {hole} + 1) < {size}; {hole} = child)"):
            with f.block(f"if (child + 1 < {size})"):
                f.line(f"child += {self.before(f'{heap}[child]', f'{heap}[child + 1]')};")
            f.line(f"if (!{self.before(item, f'{heap}[child]')}) break;")
            f.line(f"{heap}[{hole}] = {heap}[child];")
        f.line(f"{heap}[{hole}] = {item};")

    def select(self, length: int, count: int) -> None:
        f, heap = self.f, self.heap
        for i in f.loop(0, count):
            f.line(f"{heap[i]} = {i};")
        for i in f.loop(0, count // 2):
            self.sink(heap[count // 2 - 1 - i], count // 2 - 1 - i, count)
        worst = self.key(heap[0])
        for i in f.loop(count, length):
            with f.block(f"if {self.beats(self.key(str(i)), worst)}"):
                self.sink(i, 0, count)
                f.line(f"{worst} = {self.key(heap[0])};")
        for i in f.loop(1, count):
            last = f.declare("int64_t", heap[count - i])
            f.line(f"{heap[count - i]} = {heap[0]};")
            self.sink(last, 0, count - i)


@kernel("top")
def top(f: Frame, group: Group) -> None:
    node = group.output.producer
    (x,), count = node.inputs, node.attrs["count"]
    length = x.shape[-1]
    for row in f.loop(*f.split(x.size // length, x.size * count.bit_length())):
        heap = f.hold(f.pointer(node.output) + row * count, writable=True)
        _Heap(f, f.hold(f.pointer(x) + row * length), heap, node.attrs["largest"]).select(length, count)


@kernel("accumulate")
def accumulate(f: Frame, group: Group) -> None:
    node, c = group.output.producer, Scalars(f)
    (x,), axis = node.inputs, node.attrs["axis"]
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    for outer in f.loop(*f.split(math.prod(x.shape[:axis]), x.size)):
        source, target = (f.pointer(value) + outer * (length * inner) for value in (x, node.output))
        for column in f.loop(0, inner):
            f.line(f"{target[column]} = {source[column]};")
        for row, column in f.loops([(1, length), inner]):
            place = row * inner + column
            terms = c.let(target[place - inner], x.dtype), c.let(source[place], x.dtype)
            f.line(f"{target[place]} = {c.apply(JOINS[node.attrs['kind']], *terms)};")


@kernel("scatter")
def scatter(f: Frame, group: Group) -> None:
    node, c = group.output.producer, Scalars(f)
    (x, indices, updates), kind = node.inputs, node.attrs["kind"]
    width = math.prod(x.shape[1:])
    copy(f, f.view(x), f.view(node.output))
    for update in f.loop(0, indices.size):
        row = c.checked(c.let(f.pointer(indices)[update], indices.dtype), x.shape[0])
        target = f.pointer(node.output) + variable(row.text) * width
        for column in f.loop(0, width):
            new = c.let(f.pointer(updates)[update * width + column], x.dtype)
            joined = new if kind == "set" else c.apply(JOINS[kind], c.let(target[column], x.dtype), new)
            f.line(f"{target[column]} = {joined};")


@kernel("suppress", when=lambda node: node.inputs[1].dtype == SINGLE)
def suppress(f: Frame, group: Group) -> None:
    """Keeps a list of the candidates, which each pick shortens: most boxes are looked at only once."""
    node, c = group.output.producer, Scalars(f)
    (images, classes, size), bound = node.inputs[1].shape, node.attrs["bound"]
    boxes, scores, limit, overlap, floor, taken, picked = map(f.pointer, node.inputs + node.outputs)
    left = f.scratch(size, np.int32)
    for row in f.loop(*f.split(images * classes, images * classes * size)):
        own, corners = f.hold(scores + row * size), f.hold(boxes + row // classes * (4 * size))
        count, kept = f.counter(0), f.counter(0)
        for start, lanes in f.chunks(size, f.lanes):
            above = f.op("where", f.op("less", f.splat(floor[0]), f.load(own + start, lanes)), 1.0, 0.0)
            with f.block(f"if ({f.total('max', above)} > 0)"):
                for i in f.loop(start, start + lanes):
                    f.line(f"if ({own[i]} > {floor[0]}) {left}[{count}++] = {i};")
        with f.block(f"for (; {count} && {kept} < {limit[0]} && {kept} < {bound}; {kept}++)"):
            best, before = f.declare("ptrdiff_t", left[0]), f.let(count)
            for i in f.loop(1, before):
                f.line(f"if ({own}[{left[i]}] > {own}[{best}]) {best} = {left[i]};")
            f.line(f"{picked[row * bound + kept]} = {best};")
            f.line(f"{count} = 0;")
            for i in f.loop(0, before):
                box = f.declare("ptrdiff_t", left[i])
                a, b = ([c.let(f"{corners}[4 * {n} + {k}]", SINGLE) for k in range(4)] for n in (box, best))
                starts = [c.apply("maximum", a[k], b[k]) for k in (0, 1)]
                sides = [c.apply("sub", c.apply("minimum", a[k + 2], b[k + 2]), starts[k]) for k in (0, 1)]
                shared = c.apply("mul", *(c.apply("clip", side, low=0, high=math.inf) for side in sides))
                areas = " + ".join(f"({p[2]} - {p[0]}) * ({p[3]} - {p[1]})" for p in (a, b))
                apart = f"!({shared} / ({areas} - {shared}) > {overlap[0]})"
                f.line(f"if ({box} != {best} && {apart}) {left}[{count}++] = {box};")
        f.line(f"{taken[row]} = {kept};")
        for i in f.loop(kept, bound):
            f.line(f"{picked[row * bound + i]} = 0;")
