"""Transposed convolution, as one ordinary convolution for each phase of its stride.

Output o takes input i through tap k where o + pad = i * stride + k * dilation. So the outputs of one
remainder by the stride, a phase, all use the same taps, and no multiply is spent on inserted zeros.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgewright.ir.graph import Shape, Value, constant
from edgewright.ir.linear import Window, conv, image_parts, image_shape
from edgewright.ir.movement import concat, expand, pad, reshape, sliced, transpose
from edgewright.ir.operator import apply, composite, require

MOST_PHASES = 64  # that may each be a convolution, with code of its own


@dataclass(frozen=True)
class _Phase:
    """One phase along one axis: its output j reads input j + first + n * step through taps[n]."""

    taps: range
    first: int
    step: int

    @property
    def reads(self) -> tuple[int, int, int]:
        return len(self.taps), self.first, self.step


def _phases(taps: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    common = math.gcd(stride, dilation)
    phases = []
    for position in range(before, before + stride):
        last = max((k for k in range(taps) if (position - k * dilation) % stride == 0), default=-1)
        first = (position - last * dilation) // stride
        phases.append(_Phase(range(last, -1, -stride // common), first, dilation // common))
    return phases


def output_space(space: Shape, window: Window, extra: Shape) -> Shape:
    require(len(space) == len(window.taps), f"a {len(window.taps)}-D window on a {len(space)}-D image")
    axes = zip(space, window.strides, window.spans, window.pads, extra, strict=True)
    sizes = tuple((size - 1) * stride + span - sum(pads) + more for size, stride, span, pads, more in axes)
    require(min(sizes) > 0, f"padding of {list(window.pads)} leaves no output")
    return sizes


def _phase_conv(
    x: Value, w: Value, bias: Value, phase: Sequence[_Phase], counts: Shape, groups: int, channels_last: bool
) -> Value:
    batch, space, _ = image_parts(x.shape, channels_last)
    crops, pads = {}, []
    for axis, (part, count, size) in enumerate(zip(phase, counts, space, strict=True), 2 - channels_last):
        stop = part.first + count + (len(part.taps) - 1) * part.step
        if not part.taps or stop <= 0 or part.first >= size:
            by_channel = reshape(bias, image_shape(1, (1,) * len(space), bias.size, channels_last))
            return expand(by_channel, image_shape(batch, counts, bias.size, channels_last))
        crops[axis] = slice(max(part.first, 0), stop)
        pads.append((max(-part.first, 0), max(stop - size, 0)))
    window = Window.of([len(part.taps) for part in phase], (), [part.step for part in phase], pads)
    return conv(sliced(x, crops), w, bias, window, groups, channels_last)


def _interleaved(joined: Value, strides: Shape, channels_last: bool) -> Value:
    """Spreads the phases, which lie one after another among the channels, over the image."""
    batch, counts, depth = image_parts(joined.shape, channels_last)
    channels, rank = depth // math.prod(strides), len(strides)
    if channels_last:
        split = reshape(joined, (batch, *counts, *strides, channels))
        order = (0, *(axis for i in range(rank) for axis in (1 + i, 1 + rank + i)), -1)
    else:
        split = reshape(joined, (batch, *strides, channels, *counts))
        order = (0, 1 + rank, *(axis for i in range(rank) for axis in (2 + rank + i, 1 + i)))
    space = tuple(count * stride for count, stride in zip(counts, strides, strict=True))
    return reshape(transpose(split, order), image_shape(batch, space, channels, channels_last))


def _runs_swapped(x: Value, axis: int, outer: int, inner: int) -> Value:
    """An axis of [outer][inner][the rest], as [inner][outer][the rest]."""
    if 1 in (outer, inner):
        return x
    split = reshape(x, (math.prod(x.shape[:axis]), outer, inner, math.prod(x.shape[axis:]) // outer // inner))
    return reshape(transpose(split, (0, 2, 1, 3)), x.shape)


@composite("conv_transpose")
def _conv_transpose(
    x: Value, w: Value, bias: Value, window: Window, extra: Shape, groups: int, channels_last: bool
) -> Value:
    require(image_parts(w.shape, channels_last)[1] == window.taps, "the filter does not fit its window")
    sizes = output_space(image_parts(x.shape, channels_last)[1], window, extra)
    first_axis, befores, starts = 2 - channels_last, [before for before, _ in window.pads], [0] * len(sizes)
    many = math.prod(window.strides) > MOST_PHASES and max(window.dilations) == 1
    if many:
        # With whole strides of taps, and the padding cut off afterwards, every phase reads the same inputs.
        zeros = [(0, -taps % stride) for taps, stride in zip(window.taps, window.strides, strict=True)]
        w = pad(w, [(0, 0)] * first_axis + zeros + [(0, 0)] * channels_last)
        befores, starts = starts, befores
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    counts = tuple(-(-end // stride) for end, stride in zip(ends, window.strides, strict=True))
    taps = image_parts(w.shape, channels_last)[1]
    phases = list(itertools.product(*map(_phases, taps, window.strides, window.dilations, befores)))

    def filter_of(phase: Sequence[_Phase]) -> Value:
        taps = (slice(part.taps.start, None, part.taps.step) for part in phase)
        return sliced(w, dict(enumerate(taps, first_axis)))

    if (groups == 1 or many) and len({tuple(part.reads for part in phase) for phase in phases}) == 1:
        # Every phase reads the same inputs, so one wide convolution makes them all.
        filters, biases = concat([filter_of(phase) for phase in phases], 0), concat([bias] * len(phases), 0)
        filters, biases = (_runs_swapped(terms, 0, len(phases), groups) for terms in (filters, biases))
        joined = _phase_conv(x, filters, biases, phases[0], counts, groups, channels_last)
        joined = _runs_swapped(joined, joined.rank - 1 if channels_last else 1, groups, len(phases))
    else:
        parts = [_phase_conv(x, filter_of(p), bias, p, counts, groups, channels_last) for p in phases]
        joined = concat(parts, -1 if channels_last else 1)
    image = _interleaved(joined, window.strides, channels_last)
    return sliced(image, dict(enumerate(map(slice, starts, ends), first_axis)))


def swap_filter(w: Value, groups: int) -> Value:
    """Between ONNX's and torch's [C, O / groups, *taps] and a convolution's [O, C / groups, *taps]."""
    outer, taps, inner = image_parts(w.shape, False)
    require(groups > 0 and outer % groups == 0, f"a filter of {list(w.shape)} has no {groups} groups")
    split = reshape(w, (groups, outer // groups, inner, math.prod(taps)))
    return reshape(transpose(split, (0, 2, 1, 3)), (groups * inner, outer // groups, *taps))


def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None,
    window: Window,
    groups: int = 1,
    channels_last: bool = False,
    extra: Sequence[int] = (),
) -> Value:
    """w is laid out as a convolution's, and is not flipped: see `swap_filter`.

    The window's pads are cut from the output, and `extra` (the output padding) lengthens its end.
    """
    bias = bias or constant(np.zeros(w.shape[0], np.float32 if x.quant or w.quant else x.dtype))
    extra = tuple(map(int, extra)) or (0,) * len(window.taps)
    require(len(extra) == len(window.taps), f"output padding of {list(extra)} for {len(window.taps)} axes")
    return apply(
        "conv_transpose", x, w, bias, window=window, extra=extra, groups=groups, channels_last=channels_last
    )
