"""Constants, shapes, and operators that rearrange a tensor."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from edgewright.formats.onnx.registry import integers, number, onnx_op, supported
from edgewright.ir import movement as m
from edgewright.ir.elementwise import broadcast, where
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.limits import check_tensor
from edgewright.ir.operator import require

Integers = Value | list[int] | None  # an attribute in old opsets, and an input in new ones


@onnx_op("Constant")
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    forms: list[tuple[Any, str | None]] = [
        (value, None),
        (sparse_value, None),
        (value_float, "f4"),
        (value_floats, "f4"),
    ]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    (result,) = (constant(data, dtype) for data, dtype in forms if data is not None)
    return result


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return m.expand(constant(fill), integers(shape, "shape"))


@onnx_op("Identity")
def identity(x: Any = None) -> list[Any]:
    return [x]


@onnx_op("Shape")
def shape_(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], np.int64)


@onnx_op("Size")
def size_(x: Value) -> Value:
    return constant(x.size, np.int64)


@onnx_op("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = integers(shape, "shape")
    return m.reshape(
        x, [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)]
    )


@onnx_op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return m.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze(x: Value, axes: Integers = None) -> Value:
    return without(x, integers(axes, "axes") or [axis for axis, size in enumerate(x.shape) if size == 1])


@onnx_op("Unsqueeze")
def unsqueeze(x: Value, axes: Integers) -> Value:
    added = integers(axes, "axes")
    rank, sizes = x.rank + len(added), iter(x.shape)
    require(len({axis % rank for axis in added if -rank <= axis < rank}) == len(added), f"bad axes {added}")
    return m.reshape(x, [1 if axis in added or axis - rank in added else next(sizes) for axis in range(rank)])


def without(x: Value, axes: Iterable[int]) -> Value:
    """Drops axes of size 1."""
    dropped = {m.axis_of(x, axis) for axis in axes}
    return m.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def stack(parts: Sequence[Value], axis: int) -> Value:
    return m.concat([unsqueeze(part, [axis]) for part in parts], axis)


@onnx_op("Transpose")
def transpose(x: Value, *, perm: Iterable[int] | None = None) -> Value:
    return m.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@onnx_op("Expand")
def expand(x: Value, shape: Value) -> Value:
    return m.expand(x, broadcast(x.shape, tuple(integers(shape, "shape"))))


@onnx_op("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return m.concat([part for part in parts if part.size] or parts, axis)


@onnx_op("Slice")
def slice_(
    x: Value, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None
) -> Value:
    firsts, lasts = integers(starts, "starts"), integers(ends, "ends")
    strides = integers(steps, "steps") or [1] * len(firsts)
    parts = {}
    for axis, first, last, step in zip(
        integers(axes, "axes") or range(len(firsts)), firsts, lasts, strides, strict=True
    ):
        # Going backwards from before the start, ONNX still takes element 0, where Python takes none.
        parts[axis] = slice(max(first, -x.shape[m.axis_of(x, axis)]), last, step)
    return m.sliced(x, parts)


@onnx_op("Split")
def split_(
    x: Value, split: Integers = None, *, axis: int = 0, num_outputs: int = 0, outputs: int = 0
) -> list[Value]:
    total, count = x.shape[m.axis_of(x, axis)], num_outputs or outputs
    sizes = integers(split, "split")
    require(num_outputs in (0, outputs), f"cannot split into {num_outputs} parts with {outputs} outputs")
    require(not sizes or sum(sizes) == total, f"cannot split {total} elements into {sizes}")
    edges = accumulate(sizes or [-(-total // count)] * outputs, initial=0)
    return [m.sliced(x, {axis: slice(start, stop)}) for start, stop in pairwise(edges)]


@onnx_op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return m.gather(x, indices, axis)


@onnx_op("Pad")
def old_pad(x: Value, *, pads: list[int], mode: str = "constant", value: float = 0) -> Value:
    return pad(x, pads, constant(value), mode=mode)


@onnx_op("Pad", since=11)
def pad(
    x: Value, pads: Integers, value: Value | None = None, axes: Integers = None, *, mode: str = "constant"
) -> Value:
    amounts = integers(pads, "pads")
    padded = [m.axis_of(x, axis) for axis in integers(axes, "axes") or range(x.rank)]
    require(len(amounts) == 2 * len(padded), f"{len(amounts)} pads for {len(padded)} axes")
    pairs = {axis: (amounts[i], amounts[i + len(padded)]) for i, axis in enumerate(padded)}
    # A negative pad crops, and what it cannot take from x it takes from the other side's padding.
    x, sizes = (
        m.sliced(x, {axis: slice(max(-a, 0), min(b, 0) or None) for axis, (a, b) in pairs.items()}),
        x.shape,
    )
    widths = [(0, 0)] * x.rank
    for axis, (a, b) in pairs.items():
        added = sizes[axis] + a + b - x.shape[axis]
        require(added >= 0, f"pads of {a} and {b} are more than an axis of {sizes[axis]}")
        widths[axis] = (min(max(a, 0), added), min(max(b, 0), added))
    if mode == "constant":
        if value and value.size and value.data is None:
            inside = m.pad(m.expand(constant(True), x.shape), widths)
            return where(inside, m.pad(x, widths), m.reshape(value, ()))
        return m.pad(x, widths, number(value, "value") if value and value.size else 0)
    supported(mode in ("reflect", "edge", "wrap"), f"padding mode {mode!r}")
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        check_tensor((before + size + after,), np.dtype(np.int64))
        sources = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
        borders = [_taken(x, border, axis) for border in (sources[:before], sources[before + size :])]
        x = concat(borders[0], x, borders[1], axis=axis) if before or after else x
    return x


def _taken(x: Value, indices: Array, axis: int) -> Value:
    """A gather, but as a view if the indices are evenly spaced."""
    steps = set(np.diff(indices).tolist()) or {1}
    if len(steps) > 1 or not indices.size:
        return m.gather(x, constant(indices), axis)
    step = steps.pop()
    from_first = m.sliced(x, {axis: slice(int(indices[0]), None, step or 1)})
    taken = m.sliced(from_first, {axis: slice(indices.size if step else 1)})
    return m.expand(taken, (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))


@onnx_op("Dropout")
def dropout(
    x: Value, ratio: Value | float | None = None, training: Value | None = None, *, seed: int = 0
) -> list[Value]:
    if training and number(training, "training mode"):
        dropped = number(ratio, "ratio") if isinstance(ratio, Value) else 0.5
        supported(dropped == 0, "random dropout, from a model exported in training mode,")
    return [x, m.expand(constant(True), x.shape)]


@onnx_op("Tile")
def tile(x: Value, repeats: Value) -> Value:
    for axis, (size, count) in enumerate(zip(x.shape, integers(repeats, "repeats"), strict=True)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if count != 1:
            x = m.expand(unsqueeze(x, [axis]), (*before, count, size, *after))
            x = m.reshape(x, (*before, count * size, *after))
    return x


@onnx_op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, height, width = x.shape
    if mode == "DCR":
        blocks = m.transpose(
            m.reshape(x, (batch, blocksize, blocksize, -1, height, width)), (0, 3, 4, 1, 5, 2)
        )
    else:
        blocks = m.transpose(
            m.reshape(x, (batch, -1, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3)
        )
    return m.reshape(blocks, (batch, -1, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = m.reshape(x, (batch, channels, height, blocksize, width, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return m.reshape(m.transpose(blocks, order), (batch, -1, height, width))
