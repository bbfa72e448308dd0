"""The inner loop of every product: a tile of sums, held in registers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgewright.kernels.frame import Frame, aligned
from edgewright.kernels.sums import LONGEST_SUM, Totals, is_long
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer, Sum, c_type
from edgewright.simd.isa import Multiplier

LATENCY = 4  # cycles of a multiply-add; every core that we model starts two a cycle, and two loads
TILE_CYCLES = 12  # to start and end a tile's loops
Right = Callable[[Index, int], str | Vec]  # the weights of one step, for one vector of columns
CACHE_LINE = 64
MANY_ROWS = 120  # which most heights of tile divide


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
        if f.cpu.small or total < f.cpu.l1_bytes or step_bytes < 4 * tiles:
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
    totals: Totals | None = None,
) -> None:
    """Adds to sums[row][column] the products of `length` adjacent elements from left[row].

    The rows lie in one tensor, at fixed distances. A step takes `multiplier.depth` elements; weights past
    `length` must be zero. With `slack`, loads may run past the last element. The steps of one iteration
    start at a multiple of `unit`. With `totals`, every product ends up in those instead.
    """
    m = multiplier
    load = m.depth * m.steps
    overlap = len(left) > 1 and left[1].offset - left[0].offset in range(length)

    def multiply(start: Index, count: int) -> None:
        if overlap and m.steps == 1:  # or the compiler keeps each activation for the next pixel, and spills
            f.forget(left[0])
        columns, step = range(len(sums[0])), start // m.depth
        activations = _activations(f, m, [row + start for row in left], count, slack)
        if m.steps == 1 and len(sums) > 1:
            weights = [right(step, column) for column in columns]
            for each, (spread, _) in zip(sums, activations, strict=True):
                for total, weight in zip(each, weights, strict=True):
                    total.set(m.add.format(total, spread, weight, 0))
                f.pin(each, m.pin)
            return
        held = list(activations)
        for lane, column in itertools.product(range(-(-count // m.depth)), columns):
            weight = right(step + lane, column)
            for row, (name, first) in enumerate(held):
                sums[row][column].set(m.add.format(sums[row][column], name, weight, first + lane, row % 2))
            if m.blocks or column % 2 or column == columns[-1]:  # one instruction can load two columns
                f.pin([total for each in sums for total in each[max(column - 1, 0) : column + 1]], m.pin)

    size = len(sums) * len(sums[0]) * m.steps
    # Enough work in an iteration to hide its counter and branch. Short runs have no loop.
    loads = (
        length
        if length <= 4 * m.depth
        else max(-(-unit // m.steps), 4 if size < 8 else 2 if size < 16 else 1)
    )
    long = is_long(m, length)
    blocks = totals or (Totals(f, m, sums) if long else None)
    block = aligned(-(-length // -(-length // LONGEST_SUM)), loads * load) if long else length
    for first, elements in f.chunks(length, block):
        for start, count in f.chunks(elements, loads * load):
            if ahead:
                ahead.advance(-(-count // m.depth))
            for offset in range(0, count, load):
                multiply(first + start + offset, min(load, count - offset))
        if blocks:
            blocks.end_block()
    if blocks and not totals:
        blocks.reload()


def _activations(
    f: Frame, m: Multiplier, rows: Sequence[Pointer], count: int, slack: bool
) -> Iterator[tuple[str, int]]:
    """Loads `count` elements of each row. Gives its register, and the step of it at which they start."""
    load = m.depth * m.steps
    spare = load - count  # elements of a load that a row does not need

    def place(row: Pointer) -> int:
        gap = row.offset - rows[0].offset
        assert row.base == rows[0].base
        assert not isinstance(gap, Sum)
        return gap

    def overruns(row: Pointer) -> bool:
        return not slack and place(row) + spare > max(map(place, rows))

    def readable(row: Pointer) -> Pointer:
        return _copy(f, row, count, load) if overruns(row) else row

    if m.blocks:
        for pair in zip(rows[::2], [*rows[1::2], rows[-1]], strict=False):
            yield from [(f.declare(m.left[0], m.left[1].format(*map(readable, pair))), 0)] * 2
        return
    # The short runs of neighbouring pixels overlap, so one load may serve several.
    loaded: dict[int, str] = {}
    for row in rows:
        at = place(row)
        back = next((n for n in range(0, spare + 1, m.depth) if at - n in loaded), None)
        if back is None:
            # At the end of a tensor, a load reaches back instead of past it.
            back = spare if overruns(row) and spare % m.depth == 0 and at >= spare else 0
            name = f.declare(m.left[0], m.left[1].format(row + -back if back else readable(row)))
            if spare >= m.depth:  # or the compiler loads each step on its own
                f.pin([name], m.pin)
            if back or not overruns(row):  # a copy holds one row alone
                loaded[at - back] = name
        else:
            name = loaded[at - back]
        yield name, back // m.depth


def _copy(f: Frame, source: Pointer, count: int, size: int) -> Pointer:
    """So many elements, with zeros after them."""
    name = f.name("t")
    f.line(f"{c_type(source.dtype)} {name}[{size}] = {{0}};")
    f.line(f"__builtin_memcpy({name}, {source}, {count * source.dtype.itemsize});")
    return Pointer(name, source.dtype)


def plain_weights(f: Frame, multiplier: Multiplier, source: Pointer) -> str:
    """One vector of weights, stored as the multiplier reads them."""
    return f.declare(multiplier.right[0], multiplier.right[1].format(source))


def spread_evenly(total: int, most: int, pairs: bool = False) -> list[tuple[int, int]]:
    """`total` in the fewest pieces of at most `most`: how many of each size. `pairs` keeps sizes even."""
    if pairs and most > 1:
        *first, (count, size) = [(n, 2 * each) for n, each in spread_evenly(-(-total // 2), most // 2)]
        return [piece for piece in (*first, (count - total % 2, size), (total % 2, size - 1)) if piece[0]]
    pieces = -(-total // most)
    size, larger = divmod(total, pieces)
    return [(count, each) for count, each in ((larger, size + 1), (pieces - larger, size)) if count]


def tiles(f: Frame, total: int, most: int, pairs: bool = False) -> Iterator[tuple[Index, int]]:
    """Loops over the start and size of each piece."""
    start = 0
    for count, size in spread_evenly(total, most, pairs):
        for index in f.loop(start, start + count * size, size):
            yield index, size
        start += count * size


def fits(multiplier: Multiplier, registers: int, rows: int, vectors: int) -> bool:
    rows += rows % 2 if multiplier.blocks else 0
    operands = rows + 2 if multiplier.steps > 1 or rows == 1 else vectors + 1
    return rows * vectors + operands + multiplier.spare <= (multiplier.registers or registers)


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
    any_rows: bool = False,
) -> tuple[float, int, int]:
    """The cycles, rows and vectors of the best tile for `rows` x `vectors` sums of so many `steps`.

    `ways` threads divide the vectors, and the cycles are the slowest one's. Stores are cheapest in groups of
    `whole` vectors. If `even`, every tile has the same rows, and the last may hang over. With
    `any_rows`, its vectors are the same whatever the rows and the threads.
    """

    def cycles(height: int, width: int) -> float:
        m, height = multiplier, height + (height % 2 if multiplier.blocks else 0)
        products, loads = height * width * m.add_cycles * (1 + m.spare / 2), height / m.steps + width
        step = max(products, loads / 2, LATENCY) + loads * m.load_cycles + width / 8
        return steps * step + TILE_CYCLES + height * -(-width // whole) * (whole > 1)

    def total(height: int, width: int) -> float:
        panels = -(-vectors // width)
        full, rest = divmod(min(vectors, -(-panels // ways) * width), width)
        pieces = (
            [(-(-rows // height), height)] if even else spread_evenly(rows, height, bool(multiplier.blocks))
        )
        time = sum(n * (full * cycles(size, width) + bool(rest) * cycles(size, rest)) for n, size in pieces)
        # Each kind of tile is more code to compile and to fetch.
        return time * (1 + 0.005 * len(pieces) * (1 + bool(vectors % width)))

    widths: Sequence[int] = range(1, min(vectors, 16) + 1)
    if any_rows:
        widths = choose_tile(multiplier, registers, MANY_ROWS, vectors, steps, whole=whole)[2:]
    shapes = itertools.product(
        range(1, min(rows + bool(multiplier.blocks), multiplier.most_rows) + 1), widths
    )
    return min((total(*shape), *shape) for shape in shapes if fits(multiplier, registers, *shape))
