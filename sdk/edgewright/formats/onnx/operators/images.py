"""Operators that resample images."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, and_, mul

import numpy as np

from edgewright.formats.onnx.operators.indexing import scatter_rows
from edgewright.formats.onnx.operators.linear import window_of
from edgewright.formats.onnx.registry import integers, known, like, onnx_op, real_type, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Index, Term, at, checked, index_map
from edgewright.ir.graph import Value, constant
from edgewright.ir.limits import check_tensor
from edgewright.ir.linear import matmul
from edgewright.ir.operator import require
from edgewright.ir.resize import Sampling, resize

Taps = list[tuple[Term, Term]]  # along one axis: the whole positions that a sample reads, and their weights


@onnx_op("Resize", since=11)
def resize_(
    x: Value,
    roi: Value | None = None,
    scales: Value | Sequence[float] | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    axes = [m.axis_of(x, axis) for axis in axes or range(x.rank)]
    sources = [x.shape[axis] for axis in axes]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = known(roi, "roi").reshape(2, -1).T.tolist() if crops and roi else [(0, 1)] * len(axes)
    ratios: list[float | None] = [None] * len(axes)
    if targets := integers(sizes, "sizes"):
        if keep_aspect_ratio_policy != "stretch":
            pick = {"not_larger": min, "not_smaller": max}[keep_aspect_ratio_policy]
            ratio = pick(target / source for target, source in zip(targets, sources, strict=True))
            ratios, targets = [ratio] * len(axes), [int(ratio * source + 0.5) for source in sources]
    else:
        factors = np.asarray(known(scales, "scales") if isinstance(scales, Value) else scales, np.float32)
        ratios = factors.tolist()
        # In float32, as runtimes do: 0.7 times 10 must be 7.
        targets = [int(f * np.float32(source)) for f, source in zip(factors, sources, strict=True)]
    resized = dict(zip(axes, targets, strict=True))
    check_tensor(tuple(resized.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)
    style = Sampling(
        1,
        1,
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        None,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
    )
    samplings = {
        axis: replace(style, source=source, size=size, scale=scale, roi=(region[0], region[1]))
        for axis, source, size, scale, region in zip(axes, sources, targets, ratios, regions, strict=True)
        if crops or size != source or scale not in (None, 1)
    }
    result = resize(x, samplings)
    for axis, sampling in samplings.items() if crops else ():
        inside = (sampling.positions >= 0) & (sampling.positions <= sampling.source - 1)
        result = e.where(
            constant(inside.reshape(-1, *[1] * (x.rank - 1 - axis))), result, extrapolation_value
        )
    return result


@onnx_op("Upsample", "Resize")
def upsample(x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    factors = known(scales, "scales") if isinstance(scales, Value) else np.array(scales)
    # The nearest element is the one before where an axis grows, and the one after where it shrinks.
    for rounding, part in (("ceil", np.minimum(factors, 1)), ("floor", np.maximum(factors, 1))):
        x = resize_(
            x,
            None,
            part.tolist(),
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return x


def _linear_taps(position: Term) -> Taps:
    before = position.floor()
    return [(before, 1 - (position - before)), (before + 1, position - before)]


def _cubic_taps(position: Term) -> Taps:
    a, before = -0.75, position.floor()
    taps = []
    for offset in (-1, 0, 1, 2):
        d = abs(position - before - offset)
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        taps.append((before + offset, near if offset in (0, 1) else a * (((d - 5) * d + 8) * d - 4)))
    return taps


def _samples(x: Value, leading: Sequence[Index], axes: Sequence[Taps]) -> list[Term]:
    """The weighted elements around a position. Those outside the image are zero."""
    terms = []
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        sizes = x.shape[len(leading) :]
        inside = reduce(and_, (place.within(size) for place, size in zip(places, sizes, strict=True)))
        element = at(x, *leading, *(place.to(np.int64) for place in places))
        terms.append(inside.choose(reduce(mul, weights) * element, 0))
    return terms


def _sample(x: Value, leading: Sequence[Index], axes: Sequence[Taps]) -> Term:
    first, *rest = _samples(x, leading, axes)
    return sum(rest, first)


@onnx_op("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    space, mode, dtype = x.shape[2:], mode.removeprefix("bi"), real_type(x)
    supported(mode in ("nearest", "linear", "cubic"), f"mode {mode!r}")
    supported(padding_mode in ("zeros", "border", "reflection"), f"padding mode {padding_mode!r}")
    require(
        (grid.shape[0], grid.shape[-1], grid.rank) == (x.shape[0], len(space), x.rank),
        f"{grid} does not fit {x}",
    )
    supported(len(space) <= 3, "a grid of more than three dimensions")
    image = e.cast(x, real_type(grid))

    def padded(position: Term, size: int) -> Term:
        if padding_mode == "reflection" and size > 1:
            edge, span = (0, size - 1) if align_corners else (-0.5, size)
            position = span - abs(abs(position - edge) % (2 * span) - span) + edge
        return position if padding_mode == "zeros" else position.max(0).min(size - 1)

    def taps(unit: Term, size: int) -> Taps:
        position = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        if mode == "cubic":
            return [(padded(place, size), weight) for place, weight in _cubic_taps(position)]
        position = padded(position, size)
        return _linear_taps(position) if mode == "linear" else [(position.rint(), Term(like(grid, 1)))]

    def element(n: Term, *i: Term) -> Term:
        *place, channel = i
        units = [at(grid, n, *place, len(space) - 1 - axis) for axis in range(len(space))]
        return _sample(image, (n, channel), list(map(taps, units, space)))

    # With the channels innermost, each position's taps are worked out once.
    return e.cast(m.move_axis(index_map((*grid.shape[:-1], x.shape[1]), element), -1, 1), dtype)


@onnx_op("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
    opset: int,
) -> Value:
    centred = (
        coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else opset >= 16
    )
    require(rois.shape == (images.size, 4), f"regions of {list(rois.shape)} for {images.size} images")
    bins, dtype = (output_height, output_width), real_type(x)
    # With no ratio given, the samples in a bin grow with the region, which may be a little larger than x.
    most = [sampling_ratio or -(-size // count) + 1 for size, count in zip(x.shape[2:], bins, strict=True)]

    def along(roi: Term, axis: int, cell: Term, sample: Term) -> tuple[Taps, Term, Term]:
        start, end = (at(rois, roi, k - axis) * spatial_scale - 0.5 * centred for k in (1, 3))
        width = (end - start if centred else (end - start).max(1)) / bins[axis]
        samples = Term(like(x, sampling_ratio))
        if not sampling_ratio:
            samples = checked(width.ceil().max(0).to(np.int64), most[axis] + 1).to(dtype)
        position = start + cell.to(dtype) * width + (sample.to(dtype) + 0.5) * width / samples
        size = x.shape[2 + axis]
        counts = (sample.to(dtype) < samples) & (position >= -1) & (position <= size)
        return _linear_taps(position.max(0).min(size - 1)), counts, samples

    def element(roi: Term, channel: Term, row: Term, column: Term, down: Term, across: Term) -> Term:
        axes = along(roi, 0, row, down), along(roi, 1, column, across)
        taps, counts, samples = [a[0] for a in axes], [a[1] for a in axes], [a[2] for a in axes]
        leading = (checked(at(images, roi), x.shape[0]), channel)
        if mode == "max":
            taken = (down.to(dtype) < samples[0].max(1)) & (across.to(dtype) < samples[1].max(1))
            best = (counts[0] & counts[1]).choose(reduce(Term.max, _samples(x, leading, taps)), 0)
            return taken.choose(best, -np.inf)
        return (counts[0] & counts[1]).choose(_sample(x, leading, taps) / (samples[0] * samples[1]), 0)

    if mode == "max" or not 0 < sampling_ratio <= 3:
        return index_map((images.size, x.shape[1], *bins), element, most, "max" if mode == "max" else "sum")
    pixels = m.move_axis(x, 1, -1)

    def average(roi: Term, row: Term, column: Term, channel: Term) -> Term:
        """With the channels innermost, each bin's places and weights are worked out once."""
        axes: list[Taps] = [[], []]
        for (axis, cell), sample in itertools.product(enumerate((row, column)), range(sampling_ratio)):
            taps, counts, samples = along(roi, axis, cell, Term(constant(sample)))
            last = x.shape[2 + axis] - 1
            axes[axis] += [(i.min(last).to(np.int64), counts.choose(w / samples, 0)) for i, w in taps]
        image, corners = checked(at(images, roi), x.shape[0]), itertools.product(*axes)
        return reduce(add, (at(pixels, image, i, j, channel) * (a * b) for (i, a), (j, b) in corners))

    return m.move_axis(index_map((images.size, *bins, x.shape[1]), average), -1, 1)


@onnx_op("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1) -> Value:
    def edges(roi: Term, axis: int, cell: Term) -> tuple[Term, Term]:
        start, end = ((at(rois, roi, k - axis) * spatial_scale + 0.5).floor() for k in (2, 4))
        width, index = (end - start + 1).max(1) / pooled_shape[axis], cell.to(rois.dtype)
        return (index * width).floor() + start, ((index + 1) * width).ceil() + start

    def element(roi: Term, channel: Term, *i: Term) -> Term:
        spans = [edges(roi, axis, i[axis]) for axis in (0, 1)]
        inside = [
            (a <= p.to(rois.dtype)) & (p.to(rois.dtype) < b) for (a, b), p in zip(spans, i[2:], strict=True)
        ]
        image = checked(at(rois, roi, 0).to(np.int64), x.shape[0])
        return (inside[0] & inside[1]).choose(at(x, image, channel, *i[2:]), -np.inf)

    best = index_map((rois.shape[0], x.shape[1], *pooled_shape), element, x.shape[2:], "max")
    return e.where(e.equal(best, -np.inf), 0, best)


@onnx_op("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    batch, channels, *space = x.shape
    window = window_of(tuple(space), w.shape[2:], strides, dilations, pads)
    out, rank = window.positions(tuple(space)), len(space)
    supported(rank <= 3, "an image of more than three dimensions")
    shifts = m.reshape(offsets, (batch, offset_group, *window.taps, rank, *out))
    gains = mask and m.reshape(mask, (batch, offset_group, *window.taps, *out))

    def patch(n: Term, channel: Term, *i: Term) -> Term:
        tap, place, part = i[:rank], i[rank:], channel / (channels // offset_group)
        axes = []
        for k in range(rank):
            regular = place[k] * window.strides[k] + tap[k] * window.dilations[k] - window.pads[k][0]
            axes.append(_linear_taps(regular.to(real_type(x)) + at(shifts, n, part, *tap, k, *place)))
        sample = _sample(x, (n, channel), axes)
        return sample * at(gains, n, part, *tap, *place) if gains else sample

    patches = m.reshape(
        index_map((batch, channels, *window.taps, *out), patch), (batch, group, -1, math.prod(out))
    )
    result = m.reshape(
        matmul(m.reshape(w, (group, w.shape[0] // group, -1)), patches), (batch, w.shape[0], *out)
    )
    return e.add(result, m.reshape(bias, (-1, *[1] * rank))) if bias else result


@onnx_op("Col2Im")
def col_to_image(
    x: Value,
    image: Value,
    block: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    space = tuple(integers(image, "image shape"))
    window = window_of(space, integers(block, "block shape"), strides, dilations, pads)
    out = window.positions(space)
    blocks = m.reshape(x, (x.shape[0], -1, *window.taps, *out))

    def element(n: Term, channel: Term, *i: Term) -> Term:
        place, tap = i[: len(space)], i[len(space) :]
        hits, sources = [], []
        for k, stride in enumerate(window.strides):
            distance = place[k] + window.pads[k][0] - tap[k] * window.dilations[k]
            hits.append(distance.within(out[k] * stride) & (distance % stride).equals(0))
            sources.append(distance / stride)
        return reduce(and_, hits).choose(at(blocks, n, channel, *tap, *sources), 0)

    return index_map((*blocks.shape[:2], *space), element, window.taps)


@onnx_op("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = window_of(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], window.strides, window.taps, window.pads, strict=True)
    natural = (*x.shape[:2], *((size - 1) * stride + taps - sum(pad) for size, stride, taps, pad in axes))
    sizes = tuple(integers(shape, "output shape")) or natural
    return m.reshape(scatter_rows(m.expand(like(x, 0), [math.prod(sizes)]), indices, x), sizes)
