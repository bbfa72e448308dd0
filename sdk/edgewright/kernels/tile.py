"""The inner loop of every product: a tile of sums, held in registers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgewright.kernels.frame import Frame
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer, c_type
from edgewright.simd.isa import Multiplier

LATENCY = 4  # cycles of a multiply-add; every core that we model starts two a cycle, and two loads
TILE_CYCLES = 12  # to start and end a tile's loops
Right = Callable[[Index, int], str | Vec]  # the weights of one step, for one vector of columns
CACHE_LINE = 64


@dataclass(frozen=True)
class Prefetcher:
    """Fetches the next block of weights, evenly, while the tiles work on this one.

    Otherwise a block's first tile would wait for memory, and memory would idle during the others.
    """

    f: Frame
    address: str
    rate: float  # bytes a step

    @staticmethod
    def of(
        f: Frame, block: Pointer, total: int, step_bytes: int, steps: int, tiles: int
    ) -> "Prefetcher | None":
        """For blocks of `steps` that so many `tiles` read. None if the weights are few, or well used."""
        if total < f.cpu.l1_bytes or step_bytes < 4 * tiles:
            return None
        address = f.declare("uintptr_t", f"(uintptr_t){block} + {step_bytes * steps}", "ahead")
        return Prefetcher(f, address, step_bytes / tiles)

    def advance(self, steps: int) -> None:
        size = math.ceil(self.rate * steps)
        for offset in range(0, size, CACHE_LINE):
            self.f.line(f"__builtin_prefetch((const void *)({self.address} + {offset}), 0, 2);")
        self.f.line(f"{self.address} += {size};")


def accumulate(
    f: Frame,
    multiplier: Multiplier,
    sums: Sequence[Sequence[Vec]],
    left: Sequence[Pointer],
    right: Right,
    length: int,
    slack: bool = False,
    unit: int = 1,
    ahead: Prefetcher | None = None,
) -> None:
    """Adds to sums[row][column] the products of `length` adjacent elements from left[row].

    A step takes `multiplier.depth` elements; weights past `length` must be zero. With `slack`, loads may run
    past the last element. The steps of one iteration start at a multiple of `unit`.
    """
    m = multiplier
    load = m.depth * m.steps

    def activations(row: int, start: Index, count: int) -> str:
        source = left[row] + start
        if count < load and not slack:
            name = f.name("t")
            f.line(f"{c_type(m.activation)} {name}[{load}] = {{0}};")
            f.line(f"__builtin_memcpy({name}, {source}, {count * m.activation.itemsize});")
            source = Pointer(name, m.activation)
        return f.declare(m.left[0], m.left[1].format(source))

    def multiply(start: Index, count: int) -> None:
        rows, columns, step = range(len(sums)), range(len(sums[0])), start // m.depth
        if m.steps == 1 and len(rows) > 1:
            weights = [right(step, column) for column in columns]
            for row in rows:
                spread = activations(row, start, count)
                for total, weight in zip(sums[row], weights, strict=True):
                    total.set(m.add.format(total, spread, weight, 0))
            return
        held = [activations(row, start, count) for row in rows]
        for lane, column in itertools.product(range(-(-count // m.depth)), columns):
            weight = right(step + lane, column)
            for row in rows:
                sums[row][column].set(m.add.format(sums[row][column], held[row], weight, lane))

    size = len(sums) * len(sums[0]) * m.steps
    # Enough work in an iteration to hide its counter and branch. Short runs have no loop.
    loads = (
        length
        if length <= 4 * m.depth
        else max(-(-unit // m.steps), 4 if size < 8 else 2 if size < 16 else 1)
    )
    for start, count in f.chunks(length, loads * load):
        if ahead:
            ahead.advance(-(-count // m.depth))
        for offset in range(0, count, load):
            multiply(start + offset, min(load, count - offset))


def plain_weights(f: Frame, multiplier: Multiplier, source: Pointer) -> str:
    """One vector of weights, stored as the multiplier reads them."""
    return f.declare(multiplier.right[0], multiplier.right[1].format(source))


def spread_evenly(total: int, most: int) -> list[tuple[int, int]]:
    """`total` in the fewest pieces of at most `most`: how many of each of at most two sizes."""
    pieces = -(-total // most)
    size, larger = divmod(total, pieces)
    return [(count, each) for count, each in ((larger, size + 1), (pieces - larger, size)) if count]


def tiles(f: Frame, total: int, most: int) -> Iterator[tuple[Index, int]]:
    """Loops over the start and size of each piece."""
    start = 0
    for count, size in spread_evenly(total, most):
        for index in f.loop(start, start + count * size, size):
            yield index, size
        start += count * size


def fits(multiplier: Multiplier, registers: int, rows: int, vectors: int) -> bool:
    operands = rows + 2 if multiplier.steps > 1 or rows == 1 else vectors + 1
    return rows * vectors + operands + multiplier.spare <= registers


@functools.cache
def choose_tile(
    multiplier: Multiplier,
    registers: int,
    rows: int,
    vectors: int,
    steps: int,
    ways: int = 1,
    whole: int = 1,
    even: bool = False,
) -> tuple[float, int, int]:
    """The cycles, rows and vectors of the best tile for `rows` x `vectors` sums of so many `steps`.

    `ways` threads divide the vectors, and the cycles are the slowest one's. Stores are cheapest in groups of
    `whole` vectors. If `even`, every tile has the same rows, and the last may hang over.
    """

    def cycles(height: int, width: int) -> float:
        products, loads = height * width, height / multiplier.steps + width
        step = max(products / 2 * (1 + multiplier.spare / 2), loads / 2, LATENCY) + loads / 10 + width / 8
        return steps * step + TILE_CYCLES + height * -(-width // whole) * (whole > 1)

    def total(height: int, width: int) -> float:
        panels = -(-vectors // width)
        full, rest = divmod(min(vectors, -(-panels // ways) * width), width)
        pieces = [(-(-rows // height), height)] if even else spread_evenly(rows, height)
        time = sum(n * (full * cycles(size, width) + bool(rest) * cycles(size, rest)) for n, size in pieces)
        # Each kind of tile is more code to compile and to fetch.
        return time * (1 + 0.005 * len(pieces) * (1 + bool(vectors % width)))

    shapes = itertools.product(range(1, min(rows, 14) + 1), range(1, min(vectors, 16) + 1))
    return min((total(*shape), *shape) for shape in shapes if fits(multiplier, registers, *shape))
