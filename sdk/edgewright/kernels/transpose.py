"""Transposes that change the innermost axis, a square of registers at a time."""

from edgewright.ir.graph import Node
from edgewright.kernels.epilogue import Group, Output
from edgewright.kernels.frame import Frame
from edgewright.kernels.registry import kernel
from edgewright.kernels.rows import all_floats, lanes_of
from edgewright.kernels.view import View, coalesced, dense_strides
from edgewright.simd.builder import Vec
from edgewright.simd.index import Index, Pointer

LINE = 16  # floats in a cache line: a block reads and writes whole ones
SHORTEST = 4  # with a shorter side, gathering elements one by one is quicker


def turned(f: Frame, source: Pointer, stride: int, rows: int, columns: int) -> list[Vec]:
    """Each column of a block of at most lanes by lanes elements, as a vector."""
    if "zip_low" not in f.isa.templates or rows * columns <= 2 * f.lanes:
        return [f.load(source + column, rows, stride) for column in range(columns)]
    vectors = [f.load(source + row * stride, columns) for row in range(rows)]
    vectors += vectors[:1] * (f.lanes - rows)
    half = f.lanes // 2
    # Each round rotates the bits of an element's place by one, so these many swap row and column.
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [f.op(side, *pair) for pair in pairs for side in ("zip_low", "zip_high")]
    return vectors[:columns]


def _takes(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    if not all_floats(node):
        return False
    nowhere = Pointer("", y.dtype)
    source = View(nowhere, y.shape, tuple(dense_strides(x.shape)[axis] for axis in node.attrs["axes"]))
    short = source.reshaped(coalesced([source, View.dense(nowhere, y.shape)]))
    if not short or 1 not in short.strides[:-1]:
        return False
    return min(short.shape[-1], short.shape[short.strides.index(1)]) >= SHORTEST


def _block(f: Frame, source: View, out: Output, corner: tuple[Index, Index], height: int, width: int) -> None:
    # A long tail is written out once, after the block has passed through memory.
    block = Pointer(f.name("t"), source.pointer.dtype)
    f.line(f"float {block}[{LINE * LINE}];")
    for row, rows in f.chunks(height, f.lanes):
        for column, columns in f.chunks(width, f.lanes):
            first = source.at(corner[0] + row, corner[1] + column)
            for i, vector in enumerate(turned(f, first, source.strides[1], columns, rows)):
                f.store(block + ((row + i) * LINE + column), [vector])
    for row in f.loop(0, height, unroll=not out.group.tail and f.lanes >= LINE):
        vectors = [f.load(block + at) for at, _ in lanes_of(f, row * LINE, width)]
        out.store((corner[0] + row, corner[1]), vectors, width)


@kernel("transpose", when=_takes, fuses=True)
def transpose(f: Frame, group: Group) -> None:
    node, out = group.nodes[0], Output.of(f, group)
    whole = f.view(node.inputs[0]).through(node)
    shape = coalesced([whole, out.target, *out.views.values()])
    source, short = whole.reshaped(shape), out.reshaped(shape)
    assert source
    assert short
    across = source.strides.index(1)
    others = [axis for axis in range(len(shape) - 1) if axis != across]
    for index, width in f.split_loops(
        (*(shape[axis] for axis in others), shape[-1]), node.output.size / 4, LINE
    ):
        matrix, target = source, short
        for axis, at in reversed(list(zip(others, index, strict=False))):
            matrix, target = matrix.fixed(axis, at), target.fixed(axis, at)
        for row, height in f.chunks(shape[across], LINE):
            _block(f, matrix, target, (row, index[-1]), height, width)
