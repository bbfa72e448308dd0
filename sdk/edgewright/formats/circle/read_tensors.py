"""circle's operators that rearrange, pick and count, in ours."""

import itertools
import math
from functools import partial

import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.call import READERS, Call, activated, reads
from edgewright.formats.circle.schema import sampling
from edgewright.ir import elementwise as e
from edgewright.ir.control import branch, loop
from edgewright.ir.graph import Value, constant
from edgewright.ir.limits import check_tensor
from edgewright.ir.movement import Pads, axis_of, concat, expand, gather, pad, reshape, sliced, transpose
from edgewright.ir.operator import require
from edgewright.ir.ordering import accumulate, scatter, top
from edgewright.ir.reductions import reduce
from edgewright.ir.resize import resize
from edgewright.ir.tracing import inline


def _number(call: Call, index: int) -> int:
    return _numbers(call, index, 1)[0]


def _numbers(call: Call, index: int, count: int) -> list[int]:
    numbers = call.numbers(index)
    require(len(numbers) == count, f"input {index} has {len(numbers)} numbers, not {count}")
    return numbers


def _pairs(call: Call, index: int, count: int) -> Pads:
    numbers = _numbers(call, index, 2 * count)
    require(min(numbers, default=0) >= 0, f"input {index} is negative")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _expanded(x: Value, shape: list[int]) -> Value:
    check_tensor(tuple(shape), x.dtype)
    return expand(x, shape)


def _with_axis(x: Value, axis: int) -> Value:
    require(-x.rank - 1 <= axis <= x.rank, f"axis {axis} is outside a tensor of shape {list(x.shape)}")
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _without(x: Value, axes: list[int]) -> Value:
    dropped = {axis_of(x, axis) for axis in axes}
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def _pieces(x: Value, axis: int, sizes: list[int]) -> list[Value]:
    whole = x.shape[axis_of(x, axis)]
    require(sum(sizes) == whole and min(sizes) >= 0, f"{whole} elements do not split into {sizes}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [sliced(x, {axis: slice(*pair)}) for pair in bounds]


@reads("RESHAPE")
def _reshape(call: Call) -> Value:
    if (given := call.optional(1)) and given.rank == 1:
        return reshape(call[0], call.numbers(1))
    shape = call.options("Reshape").newShape
    return reshape(call[0], call.outputs[0].shape if shape is None else shape)


@reads("SQUEEZE")
def _squeeze(call: Call) -> Value:
    x, axes = call[0], call.options("Squeeze").squeezeDims
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return _without(x, ones if axes is None or not len(axes) else axes.tolist())


READERS["EXPAND_DIMS"] = lambda call: _with_axis(call[0], _number(call, 1))
READERS["TRANSPOSE"] = lambda call: transpose(call[0], _numbers(call, 1, call[0].rank))
READERS["BROADCAST_TO"] = lambda call: _expanded(call[0], call.numbers(1))
READERS["FILL"] = lambda call: _expanded(call[1], call.numbers(0))
READERS["SHAPE"] = lambda call: constant(
    call[0].shape, np.int64 if call.outputs[0].dtype == np.int64 else np.int32
)
READERS["RANK"] = lambda call: constant(call[0].rank, np.int32)
READERS["EMBEDDING_LOOKUP"] = lambda call: gather(call[1], call[0], 0)
READERS["SELECT_V2"] = lambda call: call.apply("where", call[0], call[1], call[2])


@reads("SELECT")
def _select(call: Call) -> Value:
    # Here a condition of one axis picks rows.
    condition = reshape(call[0], (*call[0].shape, *[1] * (call[1].rank - call[0].rank)))
    return call.apply("where", condition, call[1], call[2])


@reads("RANGE")
def _range(call: Call) -> Value:
    if any(call[index].data is None or call[index].size != 1 for index in range(3)):
        raise UnsupportedError("its bounds are computed from the data, and shapes must be static")
    start, stop, step = (call[index].array.item() for index in range(3))
    require(step != 0 and 0 <= (stop - start) / step < 1 << 26, f"it cannot count from {start} to {stop}")
    return constant(np.arange(start, stop, step), call[0].dtype)


@reads("CONCATENATION")
def _concatenation(call: Call) -> Value:
    options = call.options("Concatenation")
    parts = [e.convert(part, call.quant) for part in call.values]
    return activated(concat(parts, options.axis), options.fusedActivationFunction)


@reads("PACK")
def _pack(call: Call) -> Value:
    axis = call.options("Pack").axis
    return concat([_with_axis(part, axis) for part in call.values], axis)


@reads("UNPACK")
def _unpack(call: Call) -> list[Value]:
    axis = call.options("Unpack").axis
    return [_without(piece, [axis]) for piece in _pieces(call[0], axis, [1] * len(call.outputs))]


@reads("SPLIT")
def _split(call: Call) -> list[Value]:
    x, axis, count = call[1], _number(call, 0), len(call.outputs)
    return _pieces(x, axis, [x.shape[axis_of(x, axis)] // count] * count)


@reads("SPLIT_V")
def _split_v(call: Call) -> list[Value]:
    x, sizes, axis = call[0], _numbers(call, 1, len(call.outputs)), _number(call, 2)
    rest = x.shape[axis_of(x, axis)] - sum(sizes) - 1
    return _pieces(x, axis, [rest if size == -1 else size for size in sizes])


@reads("SLICE")
def _slice(call: Call) -> Value:
    x = call[0]
    bounds = zip(_numbers(call, 1, x.rank), _numbers(call, 2, x.rank), strict=True)
    return sliced(x, dict(enumerate(slice(at, None if size < 0 else at + size) for at, size in bounds)))


@reads("STRIDED_SLICE")
def _strided_slice(call: Call) -> Value:
    options, x, starts = call.options("StridedSlice"), call[0], call.numbers(1)
    entries = zip(starts, _numbers(call, 2, len(starts)), _numbers(call, 3, len(starts)), strict=True)
    parts: dict[int, slice] = {}
    dropped: list[int] = []
    inserted: list[int] = []
    axis = 0
    for entry, (start, stop, step) in enumerate(entries):
        bit = 1 << entry
        if options.ellipsisMask & bit:
            later = sum(not options.newAxisMask >> other & 1 for other in range(entry + 1, len(starts)))
            axis = x.rank - later
        elif options.newAxisMask & bit:
            inserted.append(axis - len(dropped) + len(inserted))
        else:
            require(step != 0, "it has a stride of zero")
            first = None if options.beginMask & bit else start
            if options.shrinkAxisMask & bit:
                parts[axis] = slice(first, (first or 0) + 1 or None)
                dropped.append(axis)
            else:
                parts[axis] = slice(
                    first, None if options.endMask & bit else stop + start * options.offset, step
                )
            axis += 1
    result = _without(sliced(x, parts), dropped)
    for axis in inserted:
        result = _with_axis(result, axis)
    return result


@reads("REVERSE_V2")
def _reverse(call: Call) -> Value:
    return sliced(call[0], dict.fromkeys(call.numbers(1), slice(None, None, -1)))


@reads("TILE")
def _tile(call: Call) -> Value:
    x = call[0]
    for axis, times in enumerate(_numbers(call, 1, x.rank)):
        before, after = x.shape[:axis], x.shape[axis:]
        if times != 1:
            x = reshape(
                _expanded(_with_axis(x, axis), [*before, times, *after]),
                (*before, times * after[0], *after[1:]),
            )
    return x


@reads("PAD")
@reads("PADV2")
def _pad(call: Call) -> Value:
    fill = call.real(2) if call.optional(2) else constant(0)
    if fill.data is None or fill.size != 1:
        raise UnsupportedError("its padding value is not one constant")
    return pad(call[0], _pairs(call, 1, call[0].rank), fill.data.item())


@reads("MIRROR_PAD")
def _mirror_pad(call: Call) -> Value:
    x, edge = call[0], int(call.options("MirrorPad").mode == 0)  # REFLECT leaves the edge out
    for axis, (before, after) in enumerate(_pairs(call, 1, x.rank)):
        size = x.shape[axis]
        require(max(before, after) <= max(size - edge, 0), "it pads by more than there is to mirror")
        ends = (slice(edge, edge + before), slice(size - edge - after, size - edge))
        head, tail = (sliced(sliced(x, {axis: end}), {axis: slice(None, None, -1)}) for end in ends)
        x = concat([part for part in (head, x, tail) if part.size or part is x], axis)
    return x


def _flat_index(indices: Value, sizes: tuple[int, ...]) -> Value:
    """One index for each run of coordinates along the last axis."""
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return _without(reduce(e.mul(e.cast(indices, np.int32), np.array(steps)), "sum", [-1]), [-1])


@reads("GATHER")
def _gather(call: Call) -> Value:
    options, x, indices = call.options("Gather"), call[0], call[1]
    axis, shared = axis_of(x, options.axis), options.batchDims + indices.rank * (options.batchDims < 0)
    if not shared:
        return gather(x, indices, axis)
    require(0 < shared <= axis and x.shape[:shared] == indices.shape[:shared], "its batch axes differ")
    rows = math.prod(x.shape[:axis])
    starts = np.arange(rows).reshape(*x.shape[:axis], *[1] * (indices.rank - shared)) * x.shape[axis]
    spread = reshape(indices, (*x.shape[:shared], *[1] * (axis - shared), *indices.shape[shared:]))
    return gather(reshape(x, (rows * x.shape[axis], *x.shape[axis + 1 :])), e.add(spread, starts), 0)


@reads("GATHER_ND")
def _gather_nd(call: Call) -> Value:
    x, indices = call[0], call[1]
    sizes = x.shape[: indices.shape[axis_of(indices, -1)]]
    return gather(reshape(x, (math.prod(sizes), *x.shape[len(sizes) :])), _flat_index(indices, sizes), 0)


@reads("ONE_HOT")
def _one_hot(call: Call) -> Value:
    axis, depth = call.options("OneHot").axis, _number(call, 1)
    indices = _with_axis(call[0], axis)
    require(0 <= depth < 1 << 24, f"a depth of {depth}")
    classes = np.arange(depth).reshape(depth, *[1] * (indices.rank - 1 - axis_of(indices, axis)))
    return call.apply("where", e.equal(indices, classes), call[2], call[3])


def _arg_best(call: Call, largest: bool) -> Value:
    x = call.real(0)
    axis = axis_of(x, _number(call, 1))
    rows = transpose(x, [*(other for other in range(x.rank) if other != axis), axis])
    return e.cast(_without(top(rows, 1, largest), [-1]), call.outputs[0].dtype)


READERS["ARG_MAX"] = partial(_arg_best, largest=True)
READERS["ARG_MIN"] = partial(_arg_best, largest=False)


@reads("TOPK_V2")
def _top_k(call: Call) -> list[Value]:
    x = call[0]
    places = top(call.real(0), _number(call, 1), True)
    starts = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1) * x.shape[-1]
    return [gather(reshape(x, [-1]), e.add(places, starts), 0), e.cast(places, call.outputs[-1].dtype)]


@reads("SCATTER_ND")
def _scatter_nd(call: Call) -> Value:
    indices, updates, shape = call[0], call.real(1), tuple(call.numbers(2))
    depth = indices.shape[axis_of(indices, -1)]
    zeros = _expanded(constant(0, updates.dtype), [math.prod(shape[:depth]), *shape[depth:]])
    rows = reshape(e.cast(_flat_index(indices, shape[:depth]), np.int64), [-1])
    return reshape(scatter(zeros, rows, reshape(updates, (rows.size, *shape[depth:])), "sum"), shape)


@reads("CUMSUM")
def _cumsum(call: Call) -> Value:
    options, x = call.options("Cumsum"), call.real(0)
    axis = axis_of(x, _number(call, 1))
    order = {axis: slice(None, None, -1 if options.reverse else 1)}
    x = sliced(x, order)
    if options.exclusive:
        x = sliced(pad(x, [(int(other == axis), 0) for other in range(x.rank)]), {axis: slice(-1)})
    return sliced(accumulate(x, "sum", axis), order)


def _called(call: Call, index: int, inputs: list[Value]) -> list[Value]:
    body = call.subgraph(index)
    types = [[(value.shape, value.dtype) for value in values] for values in (body.inputs.values(), inputs)]
    if types[0] != types[1] or any(value.quant for value in inputs):
        raise UnsupportedError(f"subgraph {index} changes its shapes as it runs, or takes quantized tensors")
    return inline(body, inputs)


@reads("IF")
def _if(call: Call) -> list[Value]:
    options, (condition, *inputs) = call.options("If"), call.values
    bodies = (options.thenSubgraphIndex, options.elseSubgraphIndex)
    return branch(reshape(condition, []), *(partial(_called, call, index, inputs) for index in bodies))


@reads("WHILE")
def _while(call: Call) -> list[Value]:
    options = call.options("While")
    if all(value.data is not None for value in call.values):
        raise UnsupportedError("it loops over constants alone: fold it before the export")

    def goes_on(state: list[Value]) -> Value:
        return reshape(_called(call, options.condSubgraphIndex, state)[0], [])

    def step(_: Value, *state: Value) -> list[Value]:
        after = _called(call, options.bodySubgraphIndex, list(state))
        return [goes_on(after), *after]

    return loop(step, call.values, np.iinfo(np.int32).max, go=goes_on(call.values))[1:]


def _resize(call: Call, name: str) -> Value:
    options, x, sizes = call.options(name), call[0], _numbers(call, 1, 2)
    require(x.rank == 4 and max(sizes) < 1 << 16, f"it cannot resize {list(x.shape)} to {sizes}")
    how = (name == "ResizeBilinear", options.alignCorners, options.halfPixelCenters)
    result = resize(x, {axis: sampling(x.shape[axis], sizes[axis - 1], *how) for axis in (1, 2)})
    return result if result is x or not x.quant else call.apply("resize", x, **result.producer.attrs)


READERS["RESIZE_BILINEAR"] = partial(_resize, name="ResizeBilinear")
READERS["RESIZE_NEAREST_NEIGHBOR"] = partial(_resize, name="ResizeNearestNeighbor")


def _image(x: Value, block: int) -> tuple[int, ...]:
    require(x.rank == 4 and block > 0, f"it cannot cut {list(x.shape)} into blocks of {block}")
    return x.shape


@reads("DEPTH_TO_SPACE")
def _depth_to_space(call: Call) -> Value:
    block = call.options("DepthToSpace").blockSize
    batch, height, width, depth = _image(call[0], block)
    swapped = transpose(reshape(call[0], (batch * height, width, block, depth // block)), (0, 2, 1, 3))
    return reshape(swapped, (batch, height * block, width * block, depth // block**2))


@reads("SPACE_TO_DEPTH")
def _space_to_depth(call: Call) -> Value:
    block = call.options("SpaceToDepth").blockSize
    batch, height, width, depth = _image(call[0], block)
    rows, columns = height // block, width // block
    swapped = transpose(reshape(call[0], (batch * rows, block, columns, block * depth)), (0, 2, 1, 3))
    return reshape(swapped, (batch, rows, columns, depth * block**2))


def _blocks(call: Call) -> tuple[list[int], Pads]:
    blocks = call.numbers(1)
    require(call[0].rank == len(blocks) + 2 and min(blocks, default=0) > 0, f"blocks of {blocks} do not fit")
    return blocks, _pairs(call, 2, len(blocks))


@reads("SPACE_TO_BATCH_ND")
def _space_to_batch(call: Call) -> Value:
    blocks, pads = _blocks(call)
    x = pad(call[0], ((0, 0), *pads, (0, 0)))
    batch, *space, depth = x.shape
    counts = [size // block for size, block in zip(space, blocks, strict=True)]
    split = reshape(x, (batch, *itertools.chain(*zip(counts, blocks, strict=True)), depth))
    order = (*range(2, split.rank - 1, 2), 0, *range(1, split.rank - 1, 2), -1)
    return reshape(transpose(split, order), (batch * math.prod(blocks), *counts, depth))


@reads("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> Value:
    blocks, crops = _blocks(call)
    batches, *counts, depth = call[0].shape
    batch, rank = batches // math.prod(blocks), len(blocks)
    split = reshape(call[0], (*blocks, batch, *counts, depth))
    order = (rank, *(axis for i in range(rank) for axis in (rank + 1 + i, i)), -1)
    space = [count * block for count, block in zip(counts, blocks, strict=True)]
    image = reshape(transpose(split, order), (batch, *space, depth))
    return sliced(image, {i + 1: slice(before, space[i] - after) for i, (before, after) in enumerate(crops)})
